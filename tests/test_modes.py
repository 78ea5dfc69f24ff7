"""Grad mode belongs to the task."""

import asyncio

import pytest

import agrad as ag
from tests.support import hooked, leaf


async def test_one_no_grad_object_serves_tasks_that_overlap():
    block, inside, leave = ag.no_grad(), asyncio.Barrier(3), asyncio.Event()

    async def predict():
        with block:
            await inside.wait()
            await leave.wait()
            assert not await ag.to_thread(ag.is_grad_enabled)
        return ag.is_grad_enabled()

    tasks = asyncio.gather(predict(), predict())
    await inside.wait()
    assert (leaf(1.0) * 2).requires_grad
    leave.set()
    assert await tasks == [True, True]


async def test_functions_and_coroutines_may_be_decorated_with_or_without_parentheses():
    @ag.no_grad
    def plain():
        return ag.is_grad_enabled(), ag.enable_grad()(ag.is_grad_enabled)()

    @ag.no_grad()
    async def awaited():
        await asyncio.sleep(0)
        return ag.is_grad_enabled()

    assert (plain(), await awaited(), ag.is_grad_enabled()) == ((False, True), False, True)


def test_a_generator_has_its_mode_only_while_it_runs():
    seen = []

    @ag.no_grad()
    def steps():
        try:
            seen.append(((yield), ag.is_grad_enabled()))
            with ag.enable_grad():
                yield
                seen.append(ag.is_grad_enabled())
            yield
        except KeyError:
            yield ag.is_grad_enabled()
        finally:
            seen.append(ag.is_grad_enabled())

    generator = steps()
    next(generator)
    generator.send("sent")
    with ag.no_grad():
        next(generator)
        assert not ag.is_grad_enabled()
    assert (generator.throw(KeyError()), ag.is_grad_enabled()) == (False, True)
    generator.close()
    assert seen == [("sent", False), True, False]


async def test_so_has_an_async_generator():
    seen = []

    @ag.no_grad()
    async def steps():
        try:
            seen.append((yield ag.is_grad_enabled()))
            yield
        except KeyError:
            await asyncio.sleep(0)
            yield ag.is_grad_enabled()
        finally:
            seen.append(ag.is_grad_enabled())

    generator = steps()
    assert (await anext(generator), ag.is_grad_enabled()) == (False, True)
    await generator.asend("sent")
    assert await generator.athrow(KeyError()) is False
    await generator.aclose()
    assert seen == ["sent", False]


@pytest.mark.parametrize("create_graph", [False, True])
async def test_a_hook_records_only_under_create_graph(create_graph):
    seen = []
    loss = hooked(leaf(1.0), lambda grad: seen.append(ag.is_grad_enabled()))
    with ag.no_grad():
        await loss.backward(create_graph=create_graph)
    assert seen == [create_graph]


def test_a_decorated_async_generator_is_closed_once_at_shutdown_and_in_its_mode(run, caplog):
    recording = []

    @ag.no_grad
    async def stream():
        try:
            yield
        finally:
            await asyncio.sleep(0)
            recording.append(ag.is_grad_enabled())

    async def begin(streams):
        for each in streams:
            await anext(each)

    streams = [stream() for _ in range(8)]
    run(begin(streams))
    assert recording == [False] * 8
    assert not caplog.records


async def test_recording_resumes_when_another_task_closes_a_generator_inside_no_grad():
    async def stream():
        with ag.no_grad():
            yield

    abandoned = stream()
    await anext(abandoned)
    await asyncio.ensure_future(abandoned.aclose())
    assert ag.is_grad_enabled()
