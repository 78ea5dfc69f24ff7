"""What work cannot do by itself, and so asks of its driver."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import TYPE_CHECKING, Any, NamedTuple

from agrad.errors import NestingError
from agrad.forks import fence

if TYPE_CHECKING:
    from agrad.engine.backward.call import Call
    from agrad.engine.instruments import Span


class UserCode(NamedTuple):
    """A hook, a callback or a `Function.backward`, with its arguments and its name for errors."""

    what: str
    function: Callable[..., Any]
    args: tuple[Any, ...] = ()

    def annotate(self, error: BaseException) -> None:
        """Say where an error came from: once, however many calls it then passes through."""
        if isinstance(error, NestingError):
            error.__traceback__ = None  # the same few frames, a hundred thousand times
        elif isinstance(error, Exception):
            notes = getattr(error, "__notes__", ())
            if not any(note.startswith("Raised in ") for note in notes):
                with contextlib.suppress(Exception):  # it may be a frozen dataclass
                    error.add_note(f"Raised in {self.what}.")


class Request:
    """Something that work waits for, until the driver calls `Work.resume`."""

    def release(self) -> None:
        """Let go of what it holds: it was answered, or the work has ended without the answer."""


class Kernel(Request):
    """Run arithmetic of our own. It waits for nothing and changes nothing that others see."""

    ended = False

    def __init__(self, cost: float, function: Callable[..., Any], *args: Any) -> None:
        self.cost = cost
        self._task: tuple[Callable[..., Any], tuple[Any, ...]] | None = (function, args)

    def prepare(self, name: str, context: Context, span: Span | None) -> None:
        """Say what to call it, which context it runs in, and where a profile wants its times."""
        self.name, self._context, self._span = name, context, span

    def run(self, pooled: bool = False) -> Any:
        with fence():
            return self.run_unfenced(pooled)

    def run_unfenced(self, pooled: bool = False) -> Any:
        """For a kernel that is made of ops, which take the fence one by one."""
        task, self._task = self._task, None
        if task is None:
            return None
        function, args = task
        context = self._context
        del self._context  # the scheduler keeps a job for a while, and this has the user's values
        if self._span is None:
            answer = context.run(function, *args)
        else:
            with self._span.timing(pooled):
                answer = context.run(function, *args)
        self.ended = True
        return answer

    def release(self) -> None:
        self._task = None


class Io(Kernel):
    """Read or write a file. That waits for the disk, so it stays out of the pool and the fence."""

    def run(self, pooled: bool = False) -> Any:
        return self.run_unfenced(pooled)


class Await(Request):
    """Await what user code returned, in a task of its own."""

    def __init__(self, code: UserCode, awaitable: Awaitable[Any], context: Context) -> None:
        self.code = code
        self.awaitable = awaitable
        self.context = context
        self.task: Any = None  # set by the scheduler

    def release(self) -> None:
        coroutine, self.task = self.awaitable, None
        if (
            inspect.iscoroutine(coroutine)
            and inspect.getcoroutinestate(coroutine) == "CORO_CREATED"
        ):
            coroutine.close()  # or Python would warn that it was never awaited


class InnerCall(Request):
    """Run an inner call, which belongs to the same transaction."""

    def __init__(self, call: Call) -> None:
        self.call = call

    def release(self) -> None:
        self.call.close()
