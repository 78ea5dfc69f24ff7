"""The open calls of every thread, in the order they started, and what is put off for them.

A *part* is what one call adds to one leaf. A top-level call's number is its *ticket*, and nested
calls share it.

Say calls 5 and 6 share a
leaf, and 6 commits first. Floating-point addition is not associative, so the leaf must still
compute `(base + part5) + part6`. Call 6 does not wait for that. It leaves its part with the leaf,
and the ledger has it *folded* into the base once no call with an earlier ticket is open.

Saved values are put off likewise: call 6 frees none while call 5 is still planning, since 5 may
turn out to need them.
"""

from __future__ import annotations

import heapq
import itertools
import math
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from agrad import forks
from agrad.engine.drivers import pool
from agrad.engine.drivers.work import Work
from agrad.engine.settings import SETTINGS
from agrad.errors import GradientOrderWarning, NestingError, warn
from agrad.forks import GRAPH_LOCK
from agrad.graph import costs
from agrad.graph.leaf import Leaf
from agrad.graph.node import Node
from agrad.graph.order import OrderKey, nested_key, top_level_key

_PART_OVERHEAD = 256  # bytes of an array's header and its key, so that tiny parts count too
_FEW_LEAVES = 32  # how many a call may visit, on average, to count the bytes that are held

_next_number = 0
_open: dict[int, Work] = {}
_tickets: OrderedDict[int, Work] = OrderedDict()  # the top-level calls among those
_planning: OrderedDict[int, None] = OrderedDict()  # the calls that have no plan yet
_pending_frees: list[tuple[int, int, list[Node]]] = []  # a heap, by the number of the call
_pending_folds: list[tuple[int, int, weakref.ref[Leaf]]] = []  # a heap, by a leaf's earliest ticket
_sequence = itertools.count()
_held_at_most = 0  # bytes; an upper bound, which is made exact only when it passes the cap
_next_recount = 0  # the number of the first call that may make it exact again
_counted_behind = -1  # the ticket that was holding parts up at the last count
_warned_about = -1  # the ticket that was holding parts up at the last warning


class Place:
    """Where a piece of work stands among all the others. `enter` fills it in.

    Attributes:
        number: In the order of starting, across the process; -1 until then.
        parent: The number of the call whose hook or `Function` started it.
        ticket: The number of the top-level call that it belongs to.
        key: Where its parts go in a leaf's sum.
    """

    __slots__ = ("depth", "key", "number", "parent", "ticket")

    def __init__(self) -> None:
        self.number = self.ticket = -1
        self.parent: int | None = None
        self.depth = 0
        self.key: OrderKey

    def nest_under(self, outer: Place, name: str, position: int, child: int) -> None:
        """Before `enter`: it is the `child`th call from the node at `position` in `outer`."""
        self.parent, self.depth, self.ticket = outer.number, outer.depth + 1, outer.ticket
        if self.depth > SETTINGS.max_depth:
            raise NestingError(
                f"calls are nested more than {SETTINGS.max_depth} deep, under `{name}`. Does "
                "a hook or a Function.backward start a call that reaches it again? If this depth "
                "is meant, raise ag.configure(max_depth=...)."
            )
        self.key = nested_key(outer.key, position, child)


def is_open(place: Place) -> bool:
    return place.number in _open


def top_level_call(ticket: int) -> Work | None:
    """The call with this ticket, while it is open."""
    return _open.get(ticket)


def open_work() -> list[Work]:
    close_abandoned(everywhere=True)
    with GRAPH_LOCK:
        return list(_open.values())


def enter(work: Work, is_call: bool = True) -> None:
    """Give work its number. Only a call has a plan and parts, for which others are put off."""
    global _next_number
    place = work.place
    with GRAPH_LOCK:
        number = place.number = _next_number
        _next_number += 1
        _open[number] = work
        if is_call:
            _planning[number] = None
        if not place.depth:
            place.ticket, place.key = number, top_level_key(number)
            if is_call:
                _tickets[number] = work


def planned(place: Place) -> None:
    """The call holds all the saved values that it needs, or never will."""
    freed = []
    with GRAPH_LOCK:
        _planning.pop(place.number, None)
        while _pending_frees and _pending_frees[0][0] < next(iter(_planning), math.inf):
            freed.append(heapq.heappop(_pending_frees)[2])
    for nodes in freed:
        drop_saved(nodes)


def free(place: Place, nodes: list[Node]) -> None:
    """Drop what these nodes saved, as soon as no earlier call could still come to need it."""
    with GRAPH_LOCK:
        for number in _planning:
            if number >= place.number:
                break
            if not _open[number].status.abandoned:
                heapq.heappush(_pending_frees, (place.number, next(_sequence), nodes))
                return
    drop_saved(nodes)


def drop_saved(nodes: list[Node]) -> None:
    for node in nodes:
        node.saved = None


def leave(place: Place, committed: Sequence[tuple[Leaf, Any]], on_loop: bool) -> None:
    """Strike work off, and fold the parts that were held for it, its own among them."""
    if place.number in _planning:
        planned(place)
    with GRAPH_LOCK:
        _open.pop(place.number, None)
        _tickets.pop(place.number, None)
        horizon = _horizon()
        leaves = [leaf for leaf, _ in committed if not leaf.fold_without_sum(horizon)]
        while _pending_folds and _pending_folds[0][0] < horizon:
            if (leaf := heapq.heappop(_pending_folds)[2]()) is not None:
                leaf.fold_pending = False
                leaves.append(leaf)
        if not leaves:
            return
        heavy = on_loop and sum(leaf.cost_of_folding(horizon) for leaf in leaves) >= costs.HEAVY
    if heavy:
        pool.run_in_background(_fold, leaves, horizon)
    else:
        _fold(leaves, horizon)


def can_keep_order(place: Place, gradients: Sequence[tuple[Leaf, Any]]) -> bool:
    """Whether this call's parts can be folded in their turn. If the cap forbids that, warn."""
    global _warned_about
    if not _must_hold(place) or _reserve(sum(_bytes_of_part(leaf) for leaf, _ in gradients)):
        return True
    with GRAPH_LOCK:
        ticket = _horizon()
    if ticket != _warned_about:
        _warned_about = ticket
        warn(
            f"more than {SETTINGS.max_held_bytes} bytes of gradients are waiting for an earlier "
            "call that is still open. They are now added as they arrive: nothing is lost, but the "
            "last bits may differ between runs. See ag.open_calls(), or raise "
            "ag.configure(max_held_bytes=...).",
            GradientOrderWarning,
        )
    return False


def close_abandoned(everywhere: bool = False) -> None:
    """Close work whose loop was closed under it: all of it, or the calls that hold others up."""

    def abandoned(work: Work) -> bool:
        return work.status.abandoned

    with GRAPH_LOCK:
        if everywhere:
            found = list(filter(abandoned, _open.values()))
        else:
            found = list(itertools.takewhile(abandoned, _tickets.values()))
    for work in found:
        work.close()


def _horizon() -> int:
    """The earliest open ticket. Parts with a ticket below it have no call to wait for."""
    return next(iter(_tickets), _next_number)


def _must_hold(place: Place) -> bool:
    """Whether the parts that this call commits will have to wait for another call."""
    with GRAPH_LOCK:
        if not place.depth and _horizon() >= place.number:
            return False
    close_abandoned()
    with GRAPH_LOCK:  # a nested call waits for its own top-level call too
        return _horizon() <= place.ticket if place.depth else _horizon() < place.ticket


def _reserve(size: int) -> bool:
    """Count so many more bytes as held, unless that would pass the cap."""
    global _held_at_most, _next_recount, _counted_behind
    with GRAPH_LOCK:
        if _held_at_most + size > SETTINGS.max_held_bytes and (
            _next_number >= _next_recount or _horizon() != _counted_behind
        ):
            _counted_behind = _horizon()
            _held_at_most = _count_held_bytes()
            # Counting takes time in proportion to the leaves. So near the cap, where every call
            # would count, the next count is put off by a number of calls in the same proportion.
            at_cap = _held_at_most + size > SETTINGS.max_held_bytes * 7 // 8
            _next_recount = _next_number + (len(_pending_folds) // _FEW_LEAVES if at_cap else 0)
        if _held_at_most + size > SETTINGS.max_held_bytes:
            return False
        _held_at_most += size
        return True


def _count_held_bytes() -> int:
    """It also stops watching the leaves that hold nothing any more, or they would pile up."""
    entries, held = [], 0
    for entry in _pending_folds:
        if (leaf := entry[2]()) is not None:
            leaf.fold_pending = bool(leaf.parts or leaf.aside)
            if leaf.fold_pending:
                entries.append(entry)
                held += len(leaf.parts) * _bytes_of_part(leaf)
    _pending_folds[:] = sorted(entries)
    return held


def _bytes_of_part(leaf: Leaf) -> int:
    return leaf.value.nbytes + _PART_OVERHEAD


def _fold(leaves: list[Leaf], horizon: float) -> None:
    for leaf in leaves:
        while True:
            leaf.fold(horizon)
            if not leaf.parts:
                break
            with GRAPH_LOCK:
                earlier, horizon = horizon, _horizon()
                if horizon == earlier:  # else a call left meanwhile, and did not see this leaf
                    if leaf.parts and not leaf.fold_pending:
                        leaf.fold_pending = True
                        entry = (leaf.parts[0][0].ticket, next(_sequence), weakref.ref(leaf))
                        heapq.heappush(_pending_folds, entry)
                    break


def _forget_calls() -> None:
    for table in (_open, _tickets, _planning, _pending_frees):
        table.clear()


forks.in_child(_forget_calls)
