"""A transaction: what a call holds back, and the one moment at which all of it becomes visible."""

from __future__ import annotations

from typing import Any

from agrad.engine.commit import ledger
from agrad.engine.drivers.requests import Kernel, UserCode
from agrad.errors import StaleGradientWarning, StaleGraphError, warn
from agrad.forks import GRAPH_LOCK
from agrad.graph import costs
from agrad.graph.leaf import Leaf, Precomputed


class Transaction:
    """The gradients, callbacks and first error of one call and of its inner calls.

    Attributes:
        open: The call has not been closed yet.
        retains: It fills `.grad` of the tensors that `retain_grad()` was called on.
        callbacks: After the commit, the user code that is still to run.
    """

    __slots__ = (
        "__weakref__", "_elements", "_gradients", "_max_staleness", "_precomputed", "_queued",
        "_versions", "callbacks", "committed", "error", "open", "retains",
    )  # fmt: skip

    def __init__(self, max_staleness: int | None, retains: bool) -> None:
        self.retains = retains
        self.open = True
        self.committed = False
        self.error: BaseException | None = None
        self.callbacks: list[UserCode] = []
        self._max_staleness = max_staleness
        self._gradients: list[tuple[Leaf, Any]] = []
        self._elements = 0  # in all of those
        self._precomputed: dict[Leaf, Precomputed] = {}
        self._queued: list[tuple[tuple[int, ...], UserCode]] = []  # callbacks, before the commit
        self._versions: dict[Leaf, int] = {}

    def depend_on(self, versions: dict[Leaf, int]) -> None:
        """Note how many writes each leaf had had when the forward pass first read it."""
        self._versions = versions
        if self._max_staleness is not None:  # now too, which spares the whole backward pass
            self._refuse_stale(self._max_staleness)

    def add(self, gradients: list[tuple[Leaf, Any]]) -> None:
        self._gradients += gradients
        for leaf, _ in gradients:
            self._elements += leaf.size

    def queue(self, callback: UserCode, path: tuple[int, ...]) -> None:
        """Have a callback run after the commit. `path` is that of the visit that queued it."""
        if self.committed:
            self.callbacks.append(callback)
        else:
            self._queued.append((path, callback))

    def fail(self, error: BaseException) -> None:
        """Note the first error. The driver then stops the call, and raises it to the caller."""
        if self.open and self.error is None:
            self.error = error

    def raise_if_failed(self) -> None:
        if self.error is not None:
            try:
                raise self.error
            finally:
                self.error = None  # its traceback holds this transaction

    def sums_to_precompute(self) -> Kernel | None:
        """The additions to `.grad`, if they are heavy. The commit itself cannot wait for the pool.

        Give the kernel's answer to `use_sums`.
        """
        if self._elements * costs.ELEMENT < costs.HEAVY:
            return None
        cost = sum(leaf.size for leaf, _ in self._gradients if not leaf.empty) * costs.ELEMENT
        if cost < costs.HEAVY:
            return None
        gradients = self._gradients[::-1]  # a retained leaf may come twice; its first part counts
        return Kernel(
            cost, lambda: {leaf: leaf.precompute(g) for leaf, g in gradients if not leaf.empty}
        )

    def use_sums(self, sums: dict[Leaf, Precomputed]) -> None:
        self._precomputed = sums

    def commit(self, place: ledger.Place) -> None:
        """Give every leaf its part, all or none, and queue the hooks that follow."""
        if self._max_staleness is None and (stale := self._describe_staleness(0)):
            warn(
                f"{stale} The gradient is right for the value that it saw. To accept up to n "
                "writes in silence, pass max_staleness=n to backward() or ag.grad(). Under a "
                "transform of ag.func, read weights that others train through .detach(), or "
                "model.snapshot().requires_grad_(False).",
                StaleGradientWarning,
            )
        gradients, key, precomputed = self._gradients, place.key, self._precomputed
        in_order = not gradients or ledger.can_keep_order(place, gradients)
        with GRAPH_LOCK:
            if self._max_staleness is not None:
                self._refuse_stale(self._max_staleness)
            try:
                for leaf, grad in gradients:
                    leaf.add(key, grad, precomputed.pop(leaf, None))
                self.committed = True
            except BaseException:  # Ctrl-C
                for leaf, _ in gradients:
                    leaf.withdraw(key)
                raise
        if not in_order:
            for leaf, _ in gradients:
                leaf.fold()
        self.callbacks.extend(self.pending_callbacks())

    def pending_callbacks(self) -> list[UserCode]:
        """What committing sets off: post-accumulate hooks, then callbacks, each in plan order.

        The order in which callbacks were queued would depend on how long other hooks had waited.
        """
        hooks = [
            UserCode("a post-accumulate hook", hook)
            for leaf, _ in self._gradients
            if leaf.after_commit
            for hook in leaf.after_commit.copy().values()
        ]
        if self._queued:
            hooks += [callback for _, callback in sorted(self._queued, key=lambda item: item[0])]
        return hooks

    def close(self, place: ledger.Place, on_loop: bool) -> None:
        """Leave the ledger, and only then let go of everything: see Note [Interrupts]."""
        self.open = False
        ledger.leave(place, self._gradients if self.committed else (), on_loop)
        self._gradients, self._precomputed, self._versions, self._queued = [], {}, {}, []
        self.error, self.callbacks = None, []

    def _refuse_stale(self, allowed: int) -> None:
        if stale := self._describe_staleness(allowed):
            raise StaleGraphError(
                f"{stale} That is more than max_staleness={allowed} allows. Run the forward pass "
                "again, or allow more."
            )

    def _describe_staleness(self, allowed: int) -> str | None:
        for leaf, seen in self._versions.items():
            if (writes := leaf.writes - seen) > allowed:
                times = "once" if writes == 1 else f"{writes} times"
                return (
                    f"a leaf of shape {leaf.shape} was written {times} since the forward pass "
                    "read it."
                )
        return None
