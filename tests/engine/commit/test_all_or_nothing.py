"""A call that fails or is cancelled writes nothing, disturbs nobody, and leaves no task."""

import asyncio
import concurrent.futures
import dataclasses
import itertools
import threading
import weakref

import anyio
import numpy as np
import pytest
import trio

import agrad as ag
from agrad.engine.drivers import blocking
from tests.support import Gate, PoolGate, chain, hooked, in_pool, leaf, other_tasks, turns


def raising(error):
    def hook(*grad):
        raise error

    return hook


async def test_a_cancelled_call_writes_no_gradient_and_has_unwound_its_hooks():
    w, gate = leaf(1.0), Gate()
    call = asyncio.create_task((w * 2 + gate(w)).backward())
    await gate.entered.wait()

    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call

    assert (w.grad, gate.unwound, other_tasks()) == (None, True, set())


async def test_cancelling_does_not_wait_for_a_kernel():
    w = leaf(1.0)
    with PoolGate() as gate:
        call = asyncio.create_task((gate(w) + w).backward())
        await gate.entered.wait()
        call.cancel()
        await asyncio.wait([call])
        assert (w.grad, other_tasks()) == (None, set())


async def test_cancelling_at_any_turn_is_all_or_nothing():
    ag.configure(workers=0)

    async def pause(grad):
        await turns(2)

    for turn in itertools.count():
        a, b = leaf(1.0), leaf(1.0)
        kept = chain(a, 300)
        kept.retain_grad()
        loss = in_pool(kept) + ag.checkpoint(lambda x: hooked(x, pause) * x, b)
        call = asyncio.create_task(loss.backward())
        await turns(turn)
        call.cancel()
        await asyncio.wait([call])
        assert [x.grad is None for x in (a, b, kept)] == [call.cancelled()] * 3
        assert not other_tasks()
        if not call.cancelled():
            break
    assert turn > 10


async def test_a_second_cancel_reaches_a_hook_that_is_cleaning_up():
    entered, cleaning = asyncio.Event(), asyncio.Event()

    async def stubborn(grad):
        try:
            entered.set()
            await asyncio.Event().wait()
        finally:
            cleaning.set()
            await asyncio.Event().wait()

    call = asyncio.create_task(hooked(leaf(1.0), stubborn).backward())
    for event in (entered, cleaning):
        await event.wait()
        call.cancel()
    await asyncio.wait([call])
    assert call.cancelled()
    assert not other_tasks()


async def test_an_error_reaches_its_caller_as_it_was_with_one_note_that_names_the_op():
    w, error, gate = leaf(1.0), KeyError("mine"), Gate()

    async def nested(grad):
        with ag.enable_grad():
            inner = np.exp(w)
            inner.register_hook(raising(error))
        await inner.backward()

    bad, good = await asyncio.gather(
        (hooked(w, nested) + gate(w)).backward(), (w * 7).backward(), return_exceptions=True
    )
    assert bad is error
    assert error.__notes__ == ["Raised in a hook on the gradient of `exp`."]
    assert (good, w.grad.item(), gate.unwound) == (None, 7, True)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("error", [MemoryError, StopIteration])
async def test_an_error_in_a_kernel_reaches_its_caller(error, workers):
    ag.configure(workers=workers)
    w = leaf(1.0)
    with pytest.raises((error, RuntimeError)):
        await (in_pool(w, raising(error)) + w).backward()
    assert w.grad is None


def test_stop_iteration_from_a_hook_reaches_a_blocking_caller_as_it_was():
    with pytest.raises(StopIteration):
        hooked(leaf(1.0), raising(StopIteration)).backward_sync()


async def test_no_task_runs_between_a_commit_with_plain_hooks_and_the_next_line():
    w, seen = leaf(1.0), []
    w.register_post_accumulate_grad_hook(lambda tensor: None)

    async def step(scale):
        await (w * scale).backward()
        seen.append(w.grad.item())
        w.grad = None

    await asyncio.gather(*map(step, (2, 3, 5)))
    assert seen == [2, 3, 5]


@pytest.mark.parametrize("how", ["fails", "is cancelled"])
async def test_a_call_that_ends_early_frees_its_graph_without_the_collector(how, no_collector):
    async def attempt():
        gate, x = Gate(), np.exp(leaf(np.ones(3)))
        loss = in_pool(hooked(gate(x), raising(KeyError)) if how == "fails" else gate(x)).sum()
        witness = weakref.ref(x._array)
        call = asyncio.create_task(loss.backward())
        if how != "fails":
            await gate.entered.wait()
            call.cancel()
        await asyncio.wait([call])
        assert call.cancelled() or call.exception()
        return witness

    witness = await attempt()
    await turns(3)
    assert witness() is None


async def test_an_anyio_scope_cancels_a_call_without_spinning():
    w, cleaned = leaf(1.0), []

    async def hook(grad):
        try:
            scope.cancel()
            await anyio.sleep_forever()
        finally:
            await turns(20)
            cleaned.append(True)

    with anyio.CancelScope() as scope:
        await hooked(w, hook).backward()
    assert (scope.cancelled_caught, cleaned, w.grad) == (True, [True], None)


async def test_anyio_scopes_and_task_groups_work_inside_and_around_calls():
    w, inner = leaf(1.0), leaf(1.0)

    async def hook(grad):
        with ag.enable_grad():
            with anyio.move_on_after(0):
                await Gate()(inner).backward()
            async with anyio.create_task_group() as group:
                group.start_soon((inner * 2).backward)
                group.start_soon((inner * 3).backward)

    async with anyio.create_task_group() as group:
        for _ in range(2):
            group.start_soon(hooked(w, hook).backward)
    assert (w.grad.item(), inner.grad.item()) == (2, 10)


def test_under_trio_the_error_shows_a_way_that_works():
    w = leaf(3.0)

    async def main():
        loss = w * w
        with pytest.raises(RuntimeError, match=r"await ag\.to_thread\(t\.backward_sync\)"):
            await loss.backward()
        await ag.to_thread(loss.backward_sync)

    trio.run(main)
    assert w.grad.item() == 6
    assert not ag.open_calls()


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.parametrize("hook_is", ["plain", "async"])
def test_cancelling_to_thread_stops_its_blocking_call(backend, hook_is):
    w = leaf(1.0)

    async def main():
        def cancel(grad):
            portal.call(scope.cancel)

        loss = w * 2
        if hook_is == "async":
            loss = Gate()(loss)
        async with anyio.from_thread.BlockingPortal() as portal:
            with anyio.CancelScope() as scope:
                await ag.to_thread(hooked(loss, cancel).backward_sync)
        return scope.cancelled_caught

    assert anyio.run(main, backend=backend)
    assert w.grad is None


async def test_a_time_out_does_not_wait_for_to_thread_and_its_call_writes_nothing():
    w, loop = leaf(1.0), asyncio.get_running_loop()
    timed_out, ended, timeout = threading.Event(), asyncio.Event(), asyncio.timeout(None)

    def hook(grad):
        loop.call_soon_threadsafe(timeout.reschedule, 0)
        timed_out.wait()

    def work():
        try:
            hooked(w * 2, hook).backward_sync()
        finally:
            loop.call_soon_threadsafe(ended.set)

    with pytest.raises(TimeoutError):
        async with timeout:
            await ag.to_thread(work)
    timed_out.set()
    await ended.wait()
    assert w.grad is None


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_cancel_scope_waits_for_to_thread_and_keeps_its_result(backend):
    async def main():
        def work():
            anyio.from_thread.run_sync(scope.cancel)
            return "finished"

        with anyio.CancelScope() as scope:
            return await ag.to_thread(work)

    assert anyio.run(main, backend=backend) == "finished"


async def test_cancelling_to_thread_while_it_waits_for_a_thread_runs_nothing_and_frees_its_place():
    limiter, ran = anyio.to_thread.current_default_thread_limiter(), []
    limiter.total_tokens = 1
    async with limiter:
        task = asyncio.create_task(ag.to_thread(ran.append, "cancelled"))
        await turns(10)
        assert limiter.statistics().tasks_waiting == 1
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
    await ag.to_thread(ran.append, "next")
    assert ran == ["next"]


async def test_an_error_that_takes_no_note_still_reaches_its_caller():
    @dataclasses.dataclass(frozen=True)
    class Rejected(Exception):
        code: int

    async def hook(grad):
        raise Rejected(1)

    with pytest.raises(Rejected):
        await hooked(leaf(1.0), hook).backward()


async def test_a_cancelled_thread_does_not_commit_when_its_async_hook_returns(monkeypatch):
    monkeypatch.setattr(blocking, "_POLL_SECONDS", 60)
    w, loop = leaf(1.0), asyncio.get_running_loop()
    entered, ended, reply = asyncio.Event(), asyncio.Event(), concurrent.futures.Future()

    async def hook(grad):
        loop.call_soon_threadsafe(entered.set)
        await asyncio.wrap_future(reply)

    def work():
        try:
            hooked(w, hook).backward_sync()
        finally:
            loop.call_soon_threadsafe(ended.set)

    task = asyncio.create_task(ag.to_thread(work))
    await entered.wait()
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    reply.set_result(None)
    await ended.wait()
    assert w.grad is None
