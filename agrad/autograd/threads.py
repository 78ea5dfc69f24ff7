"""Running blocking work off the loop, with the task's modes."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import threading
import types
from collections.abc import Callable, Coroutine, Generator
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import anyio.from_thread
import anyio.to_thread

from agrad.autograd.streams import Handover
from agrad.engine.drivers.blocking import INTERRUPT

P = ParamSpec("P")
T = TypeVar("T")

# Run in the task before its thread starts: a thread cannot tell which task it works for.
BEFORE_THREAD: list[Callable[[], None]] = []

_moments = itertools.count()


class _Wait:
    """A task's wait for its thread."""

    abandoned_at: int | None = None


_WAIT: ContextVar[_Wait | None] = ContextVar("agrad.wait", default=None)


async def to_thread(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Run `function` on a thread, with this task's grad mode and random generator.

    Use it for code that is not agrad's, or under Trio. Unlike `compute`, it leaves the order of
    tasks to the OS. The thread is AnyIO's, not one of agrad's pool, so the function may wait for
    anything. If this task is cancelled, a backward call that the function is making stops and
    writes nothing; other code runs on to its end.
    """
    for prepare in BEFORE_THREAD:
        prepare()
    wait, draws = _Wait(), Handover()

    def work() -> T:
        thread = threading.get_ident()

        def interrupt() -> None:
            if wait.abandoned_at is not None:  # asyncio's own cancel() does not wait for the thread
                raise asyncio.CancelledError
            if threading.get_ident() == thread:
                anyio.from_thread.check_cancelled()

        INTERRUPT.set(interrupt)
        _WAIT.set(wait)
        draws.begin_thread()
        try:
            return function(*args, **kwargs)
        finally:
            draws.end_thread()

    try:
        result = await _until_thrown_into(anyio.to_thread.run_sync(work))
    except BaseException as error:
        wait.abandoned_at = next(_moments)
        if not isinstance(error, GeneratorExit):  # that may arrive in any other task's context
            draws.take_back()
        raise
    draws.take_back()
    return result


@types.coroutine
def _until_thrown_into(waiting: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
    """Await a coroutine, but close it when the task gets an exception, so it cannot put that off.

    From 4.17, AnyIO holds back asyncio's own `cancel()` until the thread ends. A time-out would be
    late, and the thread would never hear of it and commit its gradients. `abandon_on_cancel` is no
    way out: it would also stop AnyIO's and Trio's cancel scopes from waiting for the thread.
    """
    with contextlib.closing(waiting):
        answer = None
        while True:
            try:
                request = waiting.send(answer)
            except StopIteration as end:
                result: T = end.value
                return result
            answer = yield request


def request_order() -> tuple[int, int]:
    """A key that sorts requests, such as saves, into the order in which the program made them.

    Whatever an abandoned thread still does belongs before all that its task went on to do.
    """
    now, wait = next(_moments), _WAIT.get()
    return (now if wait is None or wait.abandoned_at is None else wait.abandoned_at), now
