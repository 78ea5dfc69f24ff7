"""The caller's side of an awaited call: hand it to the scheduler, commit it, clean up after it."""

from __future__ import annotations

import asyncio
import contextlib
import sys
from collections.abc import Callable

import anyio

from agrad.engine.backward.call import Call
from agrad.engine.drivers.scheduler import Entry, Scheduler
from agrad.graph import costs
from agrad.graph.kernels import Runner
from agrad.modes import MODE


async def run(
    call: Call, interrupt: Callable[[], None] | None = None, under_compute: bool = False
) -> None:
    """Take a call from wherever it stands to its end. `interrupt` may raise before the commit.

    With `under_compute`, the function of a `compute` has made the call, and waits for it.
    """
    try:
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            raise RuntimeError(
                "awaiting a call needs an asyncio event loop. Under Trio, use "
                "`await ag.to_thread(t.backward_sync)`; with no loop, `t.backward_sync()`."
            ) from None
        call.status.task = asyncio.current_task()
        call.start()
        if not call.transaction.committed:
            await _drive(loop, call, under_compute)
            if interrupt is not None:
                interrupt()
            # In the caller's own task, with no suspension from here to the return: cancellation
            # is all or nothing, and no other task runs between a commit and the line after it.
            call.commit()
            while call.ready and call.request is None and not call.failed:  # plain callbacks
                call.advance(costs.SLICE)
            call.transaction.raise_if_failed()
        if not call.finished:  # async callbacks
            await _drive(loop, call, under_compute)
        call.close()
    except BaseException:  # from `close` too: see Note [Interrupts]
        call.close()
        raise


async def _drive(loop: asyncio.AbstractEventLoop, call: Call, under_compute: bool) -> None:
    scheduler = Scheduler.of(loop)
    entry = scheduler.admit(call, under_compute, pause=not under_compute)
    refuse_reentered_loop(loop, scheduler, entry)
    try:
        await entry.done
        call.transaction.raise_if_failed()
    except GeneratorExit:  # the task is being destroyed, and cannot wait for anything
        scheduler.dismiss(entry)
        raise
    except BaseException:
        await wait_for_tasks(scheduler.dismiss(entry))
        raise


def refuse_reentered_loop(
    loop: asyncio.AbstractEventLoop, scheduler: Scheduler, entry: Entry
) -> None:
    """Fail work that is awaited from plain code that the scheduler itself is waiting for.

    nest_asyncio lets a plain hook call `asyncio.run`, and that would hang. An eager task also
    starts inside such code, but harmlessly, so look again when the loop next turns.
    """
    if _inside_a_slice(scheduler, entry, runner := MODE.get().runner):
        loop.call_soon(_fail_if_still_inside, scheduler, entry, runner)


def _inside_a_slice(scheduler: Scheduler, entry: Entry, runner: Runner | None) -> bool:
    in_hook = scheduler.advancing is not None and entry.work.place.depth > 0
    return in_hook or (runner is not None and runner.is_running())


def _fail_if_still_inside(scheduler: Scheduler, entry: Entry, runner: Runner | None) -> None:
    if _inside_a_slice(scheduler, entry, runner):
        entry.work.fail(
            RuntimeError(
                "asyncio.run() cannot run agrad's work from inside a plain hook or ag.compute(), "
                "because the scheduler is waiting for that code to return. Call backward_sync() "
                "or grad_sync() there, or make the hook `async def`."
            )
        )
        scheduler.dismiss(entry)


async def wait_for_tasks(tasks: list[asyncio.Task[None]]) -> None:
    """Wait for cancelled hooks to unwind, so that failed work leaves no task behind."""
    if all(task.done() for task in tasks):
        return
    cancelled = None
    with anyio_shield():  # AnyIO would cancel this wait again on every loop turn
        while tasks := [task for task in tasks if not task.done()]:
            try:
                await asyncio.wait(tasks)
            except asyncio.CancelledError as error:  # asyncio's own cancel(): pass it on
                cancelled = error
                for task in tasks:
                    task.cancel()
    if cancelled is not None:
        raise cancelled


def anyio_shield() -> contextlib.AbstractContextManager[object]:
    """A block that AnyIO's cancel scopes do not reach. asyncio's own `cancel()` still does."""
    return anyio.CancelScope(shield=True) if uses_anyio() else contextlib.nullcontext()


def uses_anyio() -> bool:
    """If not, the task is in no cancel scope, and making one would import AnyIO's back end."""
    return "anyio._backends._asyncio" in sys.modules
