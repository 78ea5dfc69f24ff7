"""Debug mode: finds the stalls, hangs and NaNs of the user's own making, and names the line."""

from __future__ import annotations

import logging
import os
import warnings
import weakref
from collections.abc import Sequence
from contextvars import copy_context
from typing import Any

import numpy as np

from agrad import modes
from agrad.diagnostics.scopes import Watcher
from agrad.diagnostics.waits import definition, open_calls, quote
from agrad.diagnostics.watchdog import Watchdog
from agrad.engine.backward.call import Call
from agrad.engine.backward.visit import Procedure
from agrad.engine.commit.transaction import Transaction
from agrad.engine.drivers import blocking
from agrad.engine.drivers.requests import Await, UserCode
from agrad.engine.drivers.work import Work
from agrad.errors import DebugWarning, user_line
from agrad.graph.batched import Batched
from agrad.graph.node import Bundle, Node
from agrad.graph.patches import Patched

_MOST_CALLS_SHOWN = 50


class Debugger(Watcher):
    """What `ag.debug()` returns.

    Attributes:
        reports: The text of each finding so far. Each is also a `DebugWarning`.
    """

    checks_replays = True

    def __init__(self, slow: float, stalled: float) -> None:
        self.reports: list[str] = []
        self._slow, self._stalled = slow, stalled
        self._reported: set[tuple[str, str, int]] = set()
        self._not_finite: weakref.WeakSet[Transaction] = weakref.WeakSet()
        self._watchdog = Watchdog(min(slow, stalled, 0.2) / 4, stalled, self._report_stall)

    def recorded(self, node: Node) -> None:
        node.ensure_extras().origin = user_line()

    def opened(self, work: Work) -> None:
        self._watchdog.watch(work)

    def blocked_loop(self, call: Call) -> None:
        place = user_line()
        self._report(
            call,
            "blocked",
            place,
            f"a blocking call (backward_sync or grad_sync) at {quote(*place)} freezes this "
            "thread's event loop. Use `await t.backward()` or `await ag.grad(...)`.",
        )

    def ran_user_code(self, work: Work, code: UserCode, start: float, end: float) -> None:
        if end - start < self._slow:
            return
        place = definition(code.function)
        if not isinstance(work, Call):
            held, seconds = "the event loop", end - start
            place = self._watchdog.line_held(work) or place
            fix = (
                "Only agrad's ops give way, and none does below a compiled SciPy solver or with "
                "plain arrays alone. Use tensors there, or ag.to_thread()."
            )
        elif blocking.users_loop_is_running():
            held, seconds = "the event loop", end - start
            fix = "Make it `async def`, and await ag.to_thread() for its slow part."
        else:
            held, seconds = "the GIL", self._watchdog.longest_delay(start, end)
            fix = "That stalls every loop. Split the work, or use a function that releases the GIL."
        if seconds >= self._slow:
            text = f"{code.what}, at {quote(*place)}, held {held} for {seconds * 1000:.0f} ms."
            self._report(work, "slow", place, f"{text} {fix}")

    def computed(self, call: Call, node: Node, grad: Any, parts: Sequence[Any]) -> None:
        if isinstance(node.op, Procedure) and node.op.inner_nodes is not None:
            return  # each of those has been looked at
        if call.transaction in self._not_finite or not (found := _not_finite(parts)):
            return
        self._not_finite.add(call.transaction)
        origin = node.extras and node.extras.origin
        text = f"the backward of `{node.op.name}` gave {found}"
        if _not_finite([grad]):
            text += ", from a gradient that was not finite already (a hook's, or the one passed in)"
        if origin:
            text += f". Its forward ran at {quote(*origin)}."
        else:
            text += ". To see the line of its forward, run that in debug mode too."
        self._report(call, f"not finite in {node.op.name}", origin or user_line(), text)

    def replay_differs(self, text: str, place: tuple[str, int]) -> None:
        self._report(None, "replay", place, f"{text} See {quote(*place)}.")

    def _report_stall(self, stalled: list[Work]) -> None:
        """Runs on the watchdog's thread."""
        numbers = {call.place.number for call in stalled}
        calls = sorted(open_calls(), key=lambda call: call.number not in numbers)
        lines = [str(call) for call in calls[:_MOST_CALLS_SHOWN]]
        if len(calls) > _MOST_CALLS_SHOWN:
            lines.append(f"and {len(calls) - _MOST_CALLS_SHOWN} more: see ag.open_calls()")
        names = ", ".join(f"call {number}" for number in sorted(numbers)[:_MOST_CALLS_SHOWN])
        text = f"no progress for {self._stalled:g} s in {names}. The open calls:\n"
        text += "\n".join(lines)
        self.reports.append(text)
        try:
            warnings.warn_explicit(text, DebugWarning, *_stuck_code(stalled))
        except DebugWarning:  # warnings are errors, and this thread has nobody to raise to
            logging.getLogger("agrad").error("%s", text)

    def _report(self, work: Work | None, kind: str, place: tuple[str, int], text: str) -> None:
        if (kind, *place) not in self._reported:  # once, and not on every step of a training loop
            self._reported.add((kind, *place))
            self.reports.append(text)
            # Free-threaded Python keeps the warning filters in the context.
            context = work.contexts.callers() if isinstance(work, Call) else copy_context()
            context.run(lambda: warnings.warn_explicit(text, DebugWarning, *place))


def debug(*, slow: float = 0.05, stalled: float = 2.0) -> Debugger:
    """Watch the ops and calls inside `with ag.debug():`, and in the tasks created there.

    Each finding is a `DebugWarning` that names a file and a line. `AGRAD_DEBUG=1` in the
    environment turns it on for the whole process.

    Args:
        slow: Seconds for which a plain hook or `Function.backward` may hold the loop or the GIL.
        stalled: Seconds without progress after which the open calls are listed.
    """
    if not (slow > 0 and stalled > 0):
        raise ValueError(f"slow and stalled are seconds, above 0, but got {slow} and {stalled}.")
    return Debugger(slow, stalled)


def _stuck_code(stalled: list[Work]) -> tuple[str, int]:
    for call in reversed(stalled):
        awaiting = [request.code for request in list(call.waiting) if isinstance(request, Await)]
        for code in filter(None, [call.status.running, *awaiting]):
            return definition(code.function)
    return stalled[0].status.origin or ("<unknown>", 0)


def _not_finite(grads: Sequence[Any]) -> str | None:
    for grad in grads:
        for part in grad.parts.values() if isinstance(grad, Bundle) else [grad]:
            # Not through ops: to look is no part of the program that `jit` or `vmap` follows.
            values = np.asarray(part) if type(part) is Patched else getattr(part, "_array", part)
            values = values.all_examples() if isinstance(values, Batched) else values
            if values is not None and not np.isfinite(values).all():
                return "NaN" if np.isnan(values).any() else "inf"
    return None


if os.environ.get("AGRAD_DEBUG", "0") not in ("", "0"):
    modes.DEFAULT.instruments, modes.DEFAULT.unwatched = (debug(),), False
