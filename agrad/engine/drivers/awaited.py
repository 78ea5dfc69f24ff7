"""The caller's side of an awaited call: hand it to the scheduler, commit it, clean up after it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

import anyio

from agrad.engine.backward.call import Call
from agrad.engine.commit.transaction import commit
from agrad.engine.drivers.scheduler import Scheduler
from agrad.graph import costs


async def run(call: Call, interrupt: Callable[[], None] | None = None) -> None:
    """Take a call from wherever it stands to its end. `interrupt` may raise before the commit."""
    try:
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            raise RuntimeError(
                "awaiting a call needs an asyncio event loop. Under Trio, use "
                "`await ag.to_thread(t.backward_sync)`; with no loop, `t.backward_sync()`."
            ) from None
        call.task = asyncio.current_task()
        call.start()
        if not call.committed:
            await _drive(loop, call)
            if interrupt is not None:
                interrupt()
            # In the caller's own task, with no suspension from here to the return: cancellation
            # is all or nothing, and no other task runs between a commit and the line after it.
            commit(call)
            if call.callbacks:
                call.begin_callbacks()
                while call.ready and call.request is None and call.error is None:
                    call.advance(costs.SLICE)
                call.raise_if_failed()
        if not call.finished:
            await _drive(loop, call)
        call.close()
    except BaseException:  # from `close` too: see Note [Interrupts]
        call.close()
        raise


async def _drive(loop: asyncio.AbstractEventLoop, call: Call) -> None:
    scheduler = Scheduler.of(loop)
    ours = scheduler.admit(call)
    try:
        await ours.done
        call.raise_if_failed()
    except GeneratorExit:  # the task is being destroyed, and cannot wait for anything
        scheduler.dismiss(ours)
        raise
    except BaseException:
        await _see_end(scheduler.dismiss(ours))
        call.error = None
        raise


async def _see_end(tasks: list[asyncio.Task[None]]) -> None:
    """Wait for cancelled hooks to unwind, so that a failed call leaves no task behind."""
    if all(task.done() for task in tasks):
        return
    cancelled = None
    with anyio.CancelScope(shield=True):  # AnyIO would cancel this wait again on every turn
        while tasks := [task for task in tasks if not task.done()]:
            try:
                await asyncio.wait(tasks)
            except asyncio.CancelledError as error:  # asyncio's own cancel(): pass it on
                cancelled = error
                for task in tasks:
                    task.cancel()
    if cancelled is not None:
        raise cancelled
