"""A user's test suite, which test_plugin.py runs under each async plugin. Most of it must fail."""

import asyncio
import threading
import unittest

import pytest

import agrad as ag

guarded = pytest.mark.agrad_guard
KEPT = []


def loss(hook=lambda grad: None):
    w = ag.tensor(1.0, requires_grad=True)
    w.register_hook(hook)
    return w * 2


async def forever(grad):
    await asyncio.Event().wait()


async def square(x):
    return x * x


@guarded
@pytest.mark.parametrize("count", [2])
async def test_tidy(count):
    await asyncio.gather(*(loss().backward() for _ in range(count)))


@guarded
async def test_cancels_and_waits():
    early, late = (asyncio.create_task(loss(forever).backward()) for _ in range(2))
    early.cancel()
    await asyncio.sleep(0)
    late.cancel()
    await asyncio.wait([early, late])


@guarded
async def test_fails_by_itself():
    raise TimeoutError("its own")


@guarded
async def test_leaves_a_call():
    KEPT.append(asyncio.create_task(loss(forever).backward()))


async def test_leaves_a_call_under_the_fixture(agrad_guard):
    KEPT.append(asyncio.create_task(loss(forever).backward()))


@guarded
class TestInAClass:
    async def test_leaves_a_call_some_tasks_down(self):
        async def descend(depth):
            await asyncio.create_task(descend(depth - 1) if depth else loss(forever).backward())

        KEPT.append(asyncio.create_task(descend(4)))


@guarded
class TestUnittest(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self):
        self.background = asyncio.create_task(loss(forever).backward())
        await asyncio.sleep(0)

    async def test_tidy_under_unittest(self):
        await loss().backward()

    async def test_leaves_a_call_under_unittest(self):
        KEPT.append(asyncio.create_task(loss(forever).backward()))

    @guarded(timeout=0.2)
    async def test_hangs_under_unittest(self):
        await self.background


@guarded
async def test_forgets_backward():
    loss().backward()


@guarded
def test_forgets_in_a_plain_test():
    loss().backward()


@guarded
async def test_forgets_and_keeps():
    KEPT.append(ag.func.grad(square)(1.0))


@guarded
async def test_forgets_compute():
    ag.compute(loss)


@guarded
async def test_forgets_batched():
    ag.func.batched(abs)(1.0)


@guarded
async def test_forgets_a_check():
    assert ag.testing.gradcheck(square, 1.0)


@guarded
async def test_forgets_and_so_fails():
    w = ag.tensor(1.0, requires_grad=True)
    (w * 2).backward()
    assert w.grad is not None


@pytest.fixture
async def stuck():
    """A call that is already waiting in its hook, however slow the machine."""
    entered = asyncio.Event()

    async def hook(grad):
        entered.set()
        await asyncio.Event().wait()  # for ever

    task = asyncio.create_task(loss(hook).backward())
    await entered.wait()
    yield task
    task.cancel()
    await asyncio.wait([task])


@guarded
async def test_has_a_fixture_with_a_call(stuck):
    assert not stuck.done()


@guarded(timeout=0.2)
async def test_hangs(stuck):
    await stuck


@guarded(timeout=0.01)
def test_blocks():
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):
            thread.join()


@guarded(timeout="soon")
def test_has_a_bad_timeout():
    pass


@guarded(5)
def test_has_a_bad_marker():
    pass


async def test_has_not_opted_in():
    KEPT.append(asyncio.create_task(loss(forever).backward()))
    await asyncio.sleep(0)
    KEPT[-1].cancel()
