"""The context variables under which a call runs the user's code, and its own arithmetic."""

from __future__ import annotations

import contextvars
from typing import TYPE_CHECKING, Any

from agrad import forks
from agrad.graph.interpreter import Interpreter
from agrad.modes import MODE, QUIET, Mode

if TYPE_CHECKING:
    from agrad.engine.backward.visit import Visit

# The visit whose user code is running, in this task or in the one that created it.
RUNNING: contextvars.ContextVar[Visit | None] = contextvars.ContextVar(
    "agrad.running", default=None
)


class Contexts:
    """Taken from the caller when a call is made, since the call may run in another task.

    Attributes:
        mode: The caller's, except that it records only under `create_graph`.
        tracing: An interpreter follows values, so gradients are tensors and every sum is an op.
        for_rules: Has none of the caller's variables, so `np.errstate` cannot change a gradient.
    """

    __slots__ = ("_callers", "for_rules", "mode", "tracing")

    def __init__(self, create_graph: bool, outer: Contexts | None) -> None:
        self._callers: contextvars.Context = (
            contextvars.copy_context() if outer is None else outer._callers
        )
        mode = MODE.get() if outer is None else outer.mode
        self.tracing = mode.interpreter is not None and mode.interpreter.tracing
        # A traced call runs in its caller's `compute`. Any other is given to the scheduler.
        runner = mode.runner if self.tracing else None
        self.mode: Mode = Mode(
            create_graph, mode.interpreter, runner, mode.instruments, mode.shuffle
        )
        self.for_rules = QUIET.copy()
        if create_graph or self.tracing:
            self.for_rules.run(MODE.set, self.mode)

    def interpret_with(self, interpreter: Interpreter | None) -> None:
        """For an inner call whose graph was recorded under another interpreter than its host's."""
        self.tracing = interpreter is not None and interpreter.tracing
        runner = self.mode.runner if self.tracing else None
        self.mode = self.mode.replace(interpreter=interpreter, runner=runner)
        self.for_rules.run(MODE.set, self.mode)

    def for_user_code(self, visit: Visit) -> contextvars.Context:
        context = self._callers.copy()
        context.run(RUNNING.set, visit)
        context.run(MODE.set, self.mode)
        return context

    def callers(self) -> contextvars.Context:
        return self._callers.copy()

    def set_for_user_code(self, variable: contextvars.ContextVar[Any], value: Any) -> None:
        self._callers.run(variable.set, value)

    def release(self) -> None:
        self._callers = QUIET


def _leave_user_code() -> None:
    """A child forked inside a hook is not inside it any more: that call does not exist there."""
    if RUNNING.get() is not None:
        RUNNING.set(None)
        MODE.set(MODE.get().with_grad(True))


forks.in_child(_leave_user_code)
