"""Deepest first starves nobody: what runs ahead of a short call is bounded, in logical time."""

import asyncio
import itertools
import threading

import numpy as np
import pytest

import agrad as ag
from agrad.graph import costs
from agrad.primitives.op import primitive
from tests.support import forward_in_pool, hooked, leaf

# A short call needs a few slices, and a family may use its lead before each.
BOUND = 3 * (costs.LEAD + costs.SLICE)
STEP = costs.SLICE // 10


class Busy:
    """Ops of a known cost in each direction, and the logical time that they have taken."""

    def __init__(self):
        self.time, self.started = 0, asyncio.Event()
        self._op = primitive("busy", self._spend, self._spend_backward, cost=lambda: STEP)

    def _spend(self, x):
        self.time += STEP
        return x + 0

    def _spend_backward(self, g):
        self.started.set()
        return self._spend(g)

    def chain(self, x, length):
        for _ in range(length):
            x = self._op(np.sin(x))
        return x


async def nested_calls(busy, depth=1):
    async def hook(grad):
        with ag.enable_grad():
            for _ in range(100 if depth == 1 else 1):
                await (nested_calls(busy, depth - 1) if depth > 1 else plain_graph(busy, 10))

    await hooked(leaf(1.0), hook).backward()


async def deeply_nested_calls(busy):
    await nested_calls(busy, 5)


async def nested_calls_at_once(busy):
    async def hook(grad):
        with ag.enable_grad():
            await asyncio.gather(*(plain_graph(busy, 20) for _ in range(50)))

    await hooked(leaf(1.0), hook).backward()


async def compute_in_a_hook(busy):
    def forward():
        busy.started.set()
        busy.chain(ag.tensor(1.0), 1000)

    await hooked(leaf(1.0), lambda grad: ag.compute(forward)).backward()


async def plain_graph(busy, length=1000):
    await busy.chain(leaf(1.0), length).backward()


async def checkpoint(busy):
    # The sine needs the replay, so that is over before `started`: a worker's time is not logical.
    await ag.checkpoint(lambda x: np.sin(busy.chain(x, 1000)), leaf(1.0)).backward()


async def short_call():
    await (leaf(1.0) * 2).backward()


async def short_compute():
    await ag.compute(np.sin, leaf(1.0))


@pytest.mark.parametrize("short", [short_call, short_compute])
@pytest.mark.parametrize(
    "long",
    [
        *(plain_graph, checkpoint, nested_calls, deeply_nested_calls),
        *(nested_calls_at_once, compute_in_a_hook),
    ],
)
async def test_a_short_call_waits_for_little_of_a_long_one(long, short):
    busy = Busy()
    call = asyncio.ensure_future(long(busy))
    await busy.started.wait()
    for _ in range(3):
        before = busy.time
        await short()
        assert busy.time - before <= BOUND
    assert not call.done()
    await call


@pytest.mark.parametrize("short", [short_call, short_compute])
async def test_a_short_call_does_not_wait_for_the_replay_of_a_checkpoint(short):
    loop, loop_thread = asyncio.get_running_loop(), threading.current_thread()
    replaying, released = asyncio.Event(), threading.Event()

    def forward(x):
        if threading.current_thread() is not loop_thread:
            loop.call_soon_threadsafe(replaying.set)
            released.wait()
        return x + 0

    held = primitive("held", forward, lambda g: g, cost=lambda: costs.HEAVY)
    w = leaf(1.0)
    call = asyncio.ensure_future(ag.checkpoint(lambda x: np.sin(held(x)), w).backward())
    await replaying.wait()
    try:
        await short()
        assert not call.done()
    finally:
        released.set()
    await call
    assert w.grad.item() == np.cos(1.0)


async def test_two_hooks_that_loop_over_nested_calls_take_turns():
    first, second, gaps = Busy(), Busy(), []
    both = asyncio.gather(nested_calls(first), nested_calls(second))
    for _ in itertools.takewhile(lambda _: not both.done(), itertools.count()):
        await asyncio.sleep(0)
        # Each forward is counted too, so a gap in backward shows as twice itself.
        gaps.append(abs(first.time - second.time) / 2)
    assert first.time == second.time > 10 * BOUND
    assert max(gaps) <= BOUND


async def test_alone_a_nested_call_still_goes_before_the_rest_of_its_outer_call():
    order = []

    async def hook(grad):
        with ag.enable_grad():
            await plain_graph(Busy(), 10)
        order.append("nested")

    rest = Busy().chain(hooked(leaf(1.0), lambda grad: order.append("outer")), 200)
    await (rest + hooked(leaf(1.0), hook)).backward()
    assert order == ["nested", "outer"]


@pytest.mark.parametrize("others", [1, 4])
async def test_the_light_jobs_of_a_short_compute_do_not_each_wait_for_a_long_job(others):
    ended = []

    def function(name, cost):
        for _ in range(10):
            forward_in_pool(leaf(1.0), cost=cost)
            ended.append(name)

    long = [ag.compute(function, "long", costs.LONG) for _ in range(others)]
    await asyncio.gather(*long, ag.compute(function, "short", costs.HEAVY))
    assert ended[:10] == ["short"] * 10
