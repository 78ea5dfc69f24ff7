"""Running blocking work off the loop, with the task's modes."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import anyio.from_thread
import anyio.to_thread

from agrad.engine.drivers.blocking import INTERRUPT

P = ParamSpec("P")
T = TypeVar("T")

# Run in the task before its thread starts: a thread cannot tell which task it works for.
BEFORE_THREAD: list[Callable[[], None]] = []


async def to_thread(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Run `function` on a thread, in this task's grad mode. It works under asyncio and Trio.

    Use it for a heavy forward pass. The thread is AnyIO's, not one of agrad's pool, so the
    function may wait for anything. If this task is cancelled, a blocking call that the function
    is making stops and writes nothing; other code runs on to its end.
    """
    for prepare in BEFORE_THREAD:
        prepare()
    abandoned = threading.Event()

    def work() -> T:
        thread = threading.get_ident()

        def interrupt() -> None:
            if abandoned.is_set():  # asyncio's own cancel() does not wait for the thread
                raise asyncio.CancelledError
            if threading.get_ident() == thread:
                anyio.from_thread.check_cancelled()

        INTERRUPT.set(interrupt)
        return function(*args, **kwargs)

    try:
        return await anyio.to_thread.run_sync(work)
    except BaseException:
        abandoned.set()
        raise
