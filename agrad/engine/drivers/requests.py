"""What a call cannot do by itself, and so asks of its driver."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Awaitable, Callable, Generator, Sequence
from contextvars import Context
from typing import TYPE_CHECKING, Any, NamedTuple

from agrad.errors import NestingError
from agrad.forks import fence
from agrad.graph.node import Node, Rules

if TYPE_CHECKING:
    from agrad.engine.backward.call import Call
    from agrad.engine.backward.visit import Visit


class UserCode(NamedTuple):
    """Call a hook or a `Function`. The call does this itself, unless it has to be awaited."""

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
    """Something that a visit is suspended on, until the driver calls `Call.resume`."""

    visit: Visit

    def release(self) -> None:
        """Let go of what it holds: it was answered, or the call has ended without the answer."""


class Kernel(Request):
    """Run arithmetic of our own. It waits for nothing and changes nothing that others see."""

    context: Context
    ended = False

    def __init__(self, cost: float, function: Callable[..., Any], *args: Any) -> None:
        self.cost = cost
        self._work: tuple[Callable[..., Any], tuple[Any, ...]] | None = (function, args)

    def run(self, pooled: bool = False) -> Any:
        work, self._work = self._work, None
        if work is None:
            return None
        with fence(), self.visit.timing(pooled):
            answer = self.context.run(work[0], *work[1])
        self.ended = True
        return answer

    def release(self) -> None:
        self._work = None


class Await(Request):
    """Await what user code returned, in a task of its own."""

    def __init__(self, code: UserCode, awaitable: Awaitable[Any], context: Context) -> None:
        self.code = code
        self.awaitable = awaitable
        self.context = context
        self.task: Any = None

    def release(self) -> None:
        coroutine, self.task = self.awaitable, None
        if (
            inspect.iscoroutine(coroutine)
            and inspect.getcoroutinestate(coroutine) == "CORO_CREATED"
        ):
            coroutine.close()


class Nested(Request):
    """Run an inner call, which belongs to the same transaction."""

    def __init__(self, call: Call) -> None:
        self.call = call

    def release(self) -> None:
        self.call.close()


Steps = Generator[UserCode | Kernel | Nested, Any, Any]


class Procedure(Rules):
    """The backward of a node that is more than rules on arrays: a `Function`, a checkpoint."""

    __slots__ = ()

    def backward(
        self, visit: Visit, node: Node, grad: Any, saved: Any, receivers: Sequence[Node | None]
    ) -> Steps:
        """Yield requests, and return a conforming gradient, or None, for each parent."""
        raise NotImplementedError
