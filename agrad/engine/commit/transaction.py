"""The one moment at which a call's gradients become visible, and the checks before it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from agrad.engine.commit import ledger
from agrad.engine.drivers.requests import Kernel, Steps, UserCode
from agrad.engine.settings import SETTINGS
from agrad.errors import GradientOrderWarning, StaleGradientWarning, StaleGraphError, warn
from agrad.forks import GRAPH_LOCK
from agrad.graph import costs

if TYPE_CHECKING:
    from agrad.engine.backward.call import Call

_warned_about = -1  # the ticket that was holding parts up at the last warning


def commit(call: Call) -> None:
    """Hand every leaf its part, all or none, and queue the hooks that follow. Never suspends."""
    if call.max_staleness is None and (stale := _staleness(call, 0)):
        warn(
            f"{stale} The gradient is right for the value that it saw. Pass max_staleness=n to "
            "accept up to n writes in silence.",
            StaleGradientWarning,
        )
    in_order = not call.gradients or not ledger.must_hold(call) or _may_hold(call)
    key, forecasts = call.key, call.forecasts
    with GRAPH_LOCK:
        refuse_stale(call)
        try:
            for leaf, grad in call.gradients:
                leaf.add(key, grad, forecasts.pop(leaf, None))
        except BaseException:  # Ctrl-C
            for leaf, _ in call.gradients:
                leaf.withdraw(key)
            raise
        call.committed = True
    if not in_order:
        for leaf, _ in call.gradients:
            leaf.fold()
    call.callbacks.extend(afterwards(call))


def afterwards(call: Call) -> list[UserCode]:
    """What committing sets off: post-accumulate hooks, then callbacks, each in plan order.

    The order in which callbacks were queued would depend on how long other hooks had waited.
    """
    hooks = [
        UserCode("a post-accumulate hook", hook)
        for leaf, _ in call.gradients
        if leaf.after_commit
        for hook in leaf.after_commit.copy().values()
    ]
    if call.queued:
        hooks += [callback for _, callback in sorted(call.queued, key=lambda entry: entry[0])]
    return hooks


def refuse_stale(call: Call) -> None:
    if call.max_staleness is not None and (stale := _staleness(call, call.max_staleness)):
        raise StaleGraphError(
            f"{stale} That is more than max_staleness={call.max_staleness} allows. Run the "
            "forward pass again, or allow more."
        )


def cost_of_adding(call: Call) -> float:
    """What it will cost to add this call's gradients to those that the leaves have now."""
    return sum(leaf.size for leaf, _ in call.gradients if not leaf.empty) * costs.ELEMENT


def forecast(call: Call, cost: float) -> Steps:
    """Do the commit's large sums in the pool beforehand, since the commit itself cannot wait."""
    gradients = call.gradients[::-1]  # a retained leaf may come twice, and its first part counts
    call.forecasts = yield Kernel(
        cost, lambda: {leaf: leaf.forecast(grad) for leaf, grad in gradients if not leaf.empty}
    )


def _staleness(call: Call, allowed: int) -> str | None:
    for leaf, seen in call.oldest.items():
        if (writes := leaf.writes - seen) > allowed:
            times = "once" if writes == 1 else f"{writes} times"
            return (
                f"a leaf of shape {leaf.shape} was written {times} since the forward pass read it."
            )
    return None


def _may_hold(call: Call) -> bool:
    global _warned_about
    if ledger.reserve([leaf for leaf, _ in call.gradients]):
        return True
    if (ticket := ledger.earliest_ticket()) != _warned_about:
        _warned_about = ticket
        warn(
            f"more than {SETTINGS.max_held_bytes} bytes of gradients are waiting for an earlier "
            "call that is still open. They are now added as they arrive: nothing is lost, but the "
            "last bits may differ between runs. See ag.open_calls(), or raise "
            "ag.configure(max_held_bytes=...).",
            GradientOrderWarning,
        )
    return False
