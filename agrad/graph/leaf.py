"""Leaves: where gradients are collected, as a base plus parts that are summed in ticket order."""

from __future__ import annotations

import bisect
import math
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from agrad.forks import GRAPH_LOCK
from agrad.graph import costs
from agrad.graph.node import Extras, Node, Rules
from agrad.graph.order import OrderKey, top_level_key
from agrad.graph.partial_sums import PartialSums, extended, total_of, up_to
from agrad.graph.value import plain

_RETURNED = top_level_key(-1)  # of a gradient that was taken out and put back: before every ticket
_LEAF = Rules("leaf")
_key_of = itemgetter(0)


class Precomputed(NamedTuple):
    """What a leaf's gradient will be after a commit, unless something else changes it before."""

    epoch: int
    parts: int
    sums: PartialSums


class _Loan:
    def __init__(self) -> None:
        self.pid = os.getpid()  # a forked child does not have the borrower
        self.void = False


class Leaf(Node):
    """The accumulator of one tensor's gradient.

    Sums can be large, so they are computed outside the lock, and kept only if `_epoch` shows that
    nothing but new last parts came in between.

    Attributes:
        installed_writes: How many writes the tensor's value shows.
        pending_writes: A token for each optimiser step that has taken this gradient, and has yet
            to install its value.
        aside: The parts that each `clip_grad_norm_` under way is working on. They are still in
            the gradient for whoever reads or replaces it, but no step takes them.
    """

    __slots__ = (
        "__weakref__",
        "_base",
        "_epoch",
        "_known",
        "_loan",
        "_source",
        "after_commit",
        "aside",
        "fold_pending",
        "installed_writes",
        "parts",
        "pending_writes",
        "size",
        "value",
    )

    def __init__(self, value: NDArray[Any]) -> None:
        super().__init__(_LEAF, (), None, value.shape, value.dtype, costs.NODE)
        self.size = value.size
        self.value = value  # the tensor's current array
        self.installed_writes = 0
        self.pending_writes: set[object] = set()
        self.aside: dict[object, list[tuple[OrderKey, Any]]] = {}
        self.after_commit: dict[object, Callable[[], Any]] = {}
        self.parts: list[tuple[OrderKey, Any]] = []
        self.fold_pending = False  # whether the ledger will come back to fold the parts
        self._base: Any = None
        self._known: PartialSums = ()
        self._epoch = 0
        self._loan: _Loan | None = None
        self._source: weakref.ref[Extras] | None = None

    @property
    def writes(self) -> int:
        """What staleness is measured against. A step counts from when it takes the gradient."""
        return self.installed_writes + len(self.pending_writes)

    def drop_pending_writes(self) -> None:
        """Keep the steps under way off a value that is being restored, under the same lock."""
        self.installed_writes += len(self.pending_writes)
        self.pending_writes.clear()

    @property
    def retaining(self) -> Extras | None:
        """For a computed tensor: the extras of the one node whose gradient is kept here."""
        return None if self._source is None else self._source()

    def retain_at(self, node: Node) -> None:
        if (old := self.retaining) is not None:
            old.retained = None
        extras = node.ensure_extras()
        extras.retained, self._source = self, weakref.ref(extras)

    @property
    def empty(self) -> bool:
        return self._base is None and not self.parts

    def add(self, key: OrderKey, part: Any, precomputed: Precomputed | None = None) -> None:
        """Take one call's gradient. The caller holds the lock."""
        parts = self.parts
        if parts and key < parts[-1][0]:
            index = bisect.bisect(parts, key, key=_key_of)
            self._forget_sums(keep=index)
            parts.insert(index, (key, part))
            return
        parts.append((key, part))
        if precomputed is not None and precomputed[:2] == (self._epoch, len(parts) - 1):
            self._known = precomputed.sums

    def withdraw(self, key: OrderKey) -> None:
        """Undo `add`. The caller has held the lock since then."""
        self.parts = [part for part in self.parts if part[0] != key]
        self._forget_sums()

    def precompute(self, part: Any) -> Precomputed:
        """Do ahead of time the sum that adding a last part will need."""
        with GRAPH_LOCK:
            epoch, count, known = self._epoch, len(self.parts), self._known
            terms = self._terms(count)
        sums = extended(known, [*terms, part], count + 1)
        self._remember(epoch, up_to(sums, count))  # these hold even if the part is not the last
        return Precomputed(epoch, count, sums)

    def read(self) -> Any:
        """The gradient as it stands, or None. Reading does not fix the order of the parts."""
        with GRAPH_LOCK:
            if not self.parts and not self.aside:
                return self._base
            epoch, count, known = self._epoch, len(self.parts), self._known
            aside, terms = self._terms_aside(), self._terms(count)
        if aside or not count:
            return total_of(aside + terms)
        sums = extended(known, terms, count)
        self._remember(epoch, sums)
        return sums[-1][1]

    def fold_without_sum(self, horizon: float) -> bool:
        """Fold, if that takes no sum, as after most calls. The caller holds the lock."""
        parts = self.parts
        if len(parts) == 1 and self._base is None is self._loan and parts[0][0].ticket < horizon:
            self._restart(parts[0][1], [])
            return True
        return False

    def cost_of_folding(self, horizon: float) -> float:
        count = self._count_before(horizon)
        known = up_to(self._known, count)
        additions = count - known[-1][0] if known else count - (self._base is None)
        return max(additions, 0) * (costs.NODE + self.size * costs.ELEMENT)

    def fold(self, horizon: float = math.inf) -> None:
        """Merge into the base the parts whose tickets are below `horizon`."""
        while self.parts:
            with GRAPH_LOCK:
                epoch, count = self._epoch, self._count_before(horizon)
                if not count or self._is_lent():
                    return
                terms = self._terms(count)
            total = total_of(terms)
            with GRAPH_LOCK:
                if self._epoch == epoch:
                    self._restart(total, self.parts[count:])
                    return

    def replace(self, grad: Any) -> None:
        """Drop the base and the parts."""
        with GRAPH_LOCK:
            self._restart(grad, [])
            if self.aside or self._loan is not None:
                self.aside.clear()
                self._void_loan()

    def take(self, clear: bool) -> list[Any]:
        """The terms of the gradient for a step, not yet summed. The caller holds the lock."""
        terms = self._terms(len(self.parts))
        if clear and terms:
            self._restart(None, [])
            self._void_loan()
        return terms

    def give_back(self, terms: Sequence[Any]) -> None:
        """Undo `take`, beside whatever has arrived since. The caller holds the lock."""
        self._merge([(_RETURNED, term) for term in terms])

    def set_aside(self, owner: object) -> list[Any]:
        """Add the gradient to `aside[owner]`, and give its terms. The caller holds the lock."""
        if not self.empty:
            base = [] if self._base is None else [(_RETURNED, self._base)]
            self.aside[owner] = self.aside.get(owner, []) + base + self.parts
            self._restart(None, [])
        return [part for _, part in self.aside.get(owner, ())]

    def put_back(self, owner: object, instead: Any = None) -> None:
        """Undo `set_aside`, unless the gradient was replaced since. The caller holds the lock."""
        if (parts := self.aside.pop(owner, None)) is None:
            return
        if instead is not None:
            parts = [(_RETURNED, instead)]
            self._void_loan()
        self._merge(parts)

    def end_asides(self) -> None:
        """Put back all that is set aside, whose owners start over. The caller holds the lock."""
        for owner in list(self.aside):
            self.put_back(owner)

    @contextmanager
    def lend(self) -> Iterator[NDArray[Any]]:
        """Lend a private copy of the gradient, which becomes the base if the block succeeds."""
        with GRAPH_LOCK:
            if self._is_lent():
                raise RuntimeError(
                    "this tensor's gradient is already lent by mutable_grad(), and one of two "
                    "edits would be lost. Leave the other block first, or share a lock."
                )
            self.end_asides()
            loan = self._loan = _Loan()
            lent = {id(part) for part in self.parts}
            keep_alive, terms = list(self.parts), self._terms(len(self.parts))
        try:
            total = total_of(terms)
            array = np.zeros(self.shape, self.dtype) if total is None else np.array(plain(total))
            yield array
            edited = array.copy()  # the borrower may have kept a view
            array.flags.writeable = False
            with GRAPH_LOCK:
                if not loan.void:  # else it was set or taken meanwhile, which came later
                    self.end_asides()
                    self._restart(edited, [part for part in self.parts if id(part) not in lent])
            del keep_alive
        finally:
            if self._loan is loan:
                self._loan = None

    def _void_loan(self) -> None:
        if self._loan is not None:
            self._loan.void = True

    def _merge(self, parts: list[tuple[OrderKey, Any]]) -> None:
        base, parts = self._base, sorted(parts + self.parts, key=_key_of)
        if base is None and parts and parts[0][0] == _RETURNED:
            base = parts.pop(0)[1]
        self._restart(base, parts)

    def _terms_aside(self) -> list[Any]:
        return [part for parts in self.aside.values() for _, part in parts]

    def _is_lent(self) -> bool:
        return self._loan is not None and self._loan.pid == os.getpid()

    def _count_before(self, horizon: float) -> int:
        return bisect.bisect_left(self.parts, (horizon,), key=_key_of)

    def _terms(self, count: int) -> list[Any]:
        """What to add up to get the base plus the first `count` parts."""
        known = self._known and up_to(self._known, count)
        start, total = known[-1] if known else (0, self._base)
        terms = [] if total is None else [total]
        for _, part in self.parts[start:count]:
            terms.append(part)
        return terms

    def _restart(self, base: Any, parts: list[tuple[OrderKey, Any]]) -> None:
        # No call between these stores, so no KeyboardInterrupt either.
        self._base, self.parts, self._known = base, parts, ()
        self._epoch += 1

    def _remember(self, epoch: int, sums: PartialSums) -> None:
        with GRAPH_LOCK:
            known = self._known
            if self._epoch == epoch and sums and (not known or sums[-1][0] > known[-1][0]):
                self._known = sums

    def _forget_sums(self, keep: int = 0) -> None:
        """Drop the sums that include more than the first `keep` parts."""
        self._known = up_to(self._known, keep)
        self._epoch += 1


def take_all(leaves: Sequence[Leaf], clear: bool) -> list[Any]:
    """The gradients of many leaves at one instant: each call is in all of them or in none."""
    if not clear:
        for leaf in leaves:
            leaf.read()  # which keeps the sum for next time
    with GRAPH_LOCK:
        taken = [leaf._terms_aside() + leaf._terms(len(leaf.parts)) for leaf in leaves]
        if clear:
            for leaf in leaves:
                leaf.replace(None)
    return [total_of(terms) for terms in taken]


class Version(Node):
    """A leaf as it was between two writes. Graphs point here, and so know how stale they are."""

    __slots__ = ("leaf", "writes")

    def __init__(self, leaf: Leaf) -> None:
        super().__init__(_LEAF, (), None, leaf.shape, leaf.dtype, 0)
        self.leaf = leaf
        self.writes = leaf.installed_writes
