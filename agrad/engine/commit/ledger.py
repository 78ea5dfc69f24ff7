"""The open calls of every thread, in the order they started, and what is put off for them.

No call ever waits for an earlier one. Instead, it leaves here the parts that it cannot fold yet
and the saved values that it cannot free yet.
"""

from __future__ import annotations

import heapq
import itertools
import math
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from agrad import forks
from agrad.engine.drivers import pool
from agrad.engine.settings import SETTINGS
from agrad.forks import GRAPH_LOCK
from agrad.graph import costs
from agrad.graph.leaf import Leaf
from agrad.graph.node import Node

if TYPE_CHECKING:
    from agrad.engine.backward.call import Call

_PART_OVERHEAD = 256  # bytes of an array's header and its key, so that tiny parts count too

_next_number = 0
_open: dict[int, Call] = {}
_tickets: OrderedDict[int, Call] = OrderedDict()  # top-level calls; the ticket is the number
_planning: OrderedDict[int, None] = OrderedDict()
_unfreed: list[tuple[int, int, list[Node]]] = []  # a heap, by the number of the call
_unfolded: list[tuple[int, int, weakref.ref[Leaf]]] = []  # a heap, by a leaf's earliest ticket
_sequence = itertools.count()
_held_at_most = 0  # bytes; made exact only when it passes the cap


def open_calls() -> list[Call]:
    close_abandoned(everywhere=True)
    with GRAPH_LOCK:
        return list(_open.values())


def enter(call: Call, top_level: bool) -> None:
    """Give a call its number."""
    global _next_number
    with GRAPH_LOCK:
        number = call.number = _next_number
        _next_number += 1
        _open[number] = call
        _planning[number] = None
        if top_level:
            _tickets[number] = call


def planned(call: Call) -> None:
    """The call has pinned all that it needs, or never will."""
    freed = []
    with GRAPH_LOCK:
        _planning.pop(call.number, None)
        while _unfreed and _unfreed[0][0] < next(iter(_planning), math.inf):
            freed.append(heapq.heappop(_unfreed)[2])
    for nodes in freed:
        _drop_saved(nodes)


def free(call: Call, nodes: list[Node]) -> None:
    """Drop what these nodes saved, as soon as no earlier call could still come to need it."""
    if _planning and call.owner is call:  # nobody else can reach an inner call's nodes
        with GRAPH_LOCK:
            earliest = _open.get(next(iter(_planning), call.number), call)
            if earliest.number < call.number and not _is_abandoned(earliest):
                heapq.heappush(_unfreed, (call.number, next(_sequence), nodes))
                return
    _drop_saved(nodes)


def leave(call: Call, committed: list[Leaf], on_loop: bool) -> None:
    """Strike a call off, and fold the parts that were held for it, its own among them."""
    if call.number in _planning:
        planned(call)
    with GRAPH_LOCK:
        _open.pop(call.number, None)
        _tickets.pop(call.number, None)
        horizon = _horizon()
        leaves = [leaf for leaf in committed if not leaf.settle(horizon)]
        while _unfolded and _unfolded[0][0] < horizon:
            if (leaf := heapq.heappop(_unfolded)[2]()) is not None:
                leaf.watched = False
                leaves.append(leaf)
        if not leaves:
            return
        heavy = on_loop and sum(leaf.cost_of_folding(horizon) for leaf in leaves) >= costs.HEAVY
    if heavy:
        pool.detach(_fold, leaves, horizon)
    else:
        _fold(leaves, horizon)


def must_hold(call: Call) -> bool:
    """Whether the parts that this call commits will have to wait for another call."""
    with GRAPH_LOCK:
        if not call.depth and _horizon() >= call.number:
            return False
    close_abandoned()
    with GRAPH_LOCK:
        return _horizon() < call.key[0] + bool(call.depth)


def reserve(leaves: Sequence[Leaf]) -> bool:
    """Count one more held part for each leaf, unless that would pass the cap."""
    global _held_at_most
    size = sum(map(_bytes_of_part, leaves))
    with GRAPH_LOCK:
        if _held_at_most + size > SETTINGS.max_held_bytes:
            _unfolded[:] = sorted(entry for entry in _unfolded if entry[2]() is not None)
            holders = filter(None, (entry[2]() for entry in _unfolded))
            _held_at_most = sum(len(leaf.parts) * _bytes_of_part(leaf) for leaf in holders)
        if _held_at_most + size > SETTINGS.max_held_bytes:
            return False
        _held_at_most += size
        return True


def earliest_ticket() -> int:
    with GRAPH_LOCK:
        return _horizon()


def close_abandoned(everywhere: bool = False) -> None:
    """Close calls whose loop was closed under them: all, or those that hold others up."""
    with GRAPH_LOCK:
        calls = (_open if everywhere else _tickets).values()
        found = list((filter if everywhere else itertools.takewhile)(_is_abandoned, calls))
    for call in found:
        call.close()


def _is_abandoned(call: Call) -> bool:
    task = call.task
    return task is not None and bool(task.get_loop().is_closed())


def _horizon() -> int:
    """Parts with a ticket below this have no earlier call to wait for."""
    return next(iter(_tickets), _next_number)


def _bytes_of_part(leaf: Leaf) -> int:
    return leaf.value.nbytes + _PART_OVERHEAD


def _drop_saved(nodes: list[Node]) -> None:
    for node in nodes:
        node.saved = None


def _fold(leaves: list[Leaf], horizon: float) -> None:
    for leaf in leaves:
        while True:
            leaf.fold(horizon)
            if not leaf.parts:
                break
            with GRAPH_LOCK:
                earlier, horizon = horizon, _horizon()
                if horizon == earlier:  # else a call left meanwhile, and did not see this leaf
                    if leaf.parts and not leaf.watched:
                        leaf.watched = True
                        entry = (leaf.parts[0][0][0], next(_sequence), weakref.ref(leaf))
                        heapq.heappush(_unfolded, entry)
                    break


def _forget_calls() -> None:
    for call in _open.values():
        call.open = False
    for table in (_open, _tickets, _planning, _unfreed):
        table.clear()


forks.in_child(_forget_calls)
