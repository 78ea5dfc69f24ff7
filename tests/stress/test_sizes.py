"""Work and memory grow linearly with size, and memory stays flat from call to call.

Work is counted in function calls, which repeats exactly. `examples.benchmarks.scaling` times it.
"""

import asyncio
import contextlib
import cProfile
import tracemalloc

import numpy as np
import pytest

import agrad as ag
from tests.stress.sizes import FULL
from tests.stress.workloads import FULL_SIZES
from tests.support import Gate, hooked, in_pool, leaf


def work_and_memory(workload, size):
    tracemalloc.start()
    try:
        with cProfile.Profile() as profile:
            asyncio.run(workload(size))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    return sum(entry.callcount for entry in profile.getstats()), peak


@pytest.mark.parametrize("workload", FULL_SIZES, ids=lambda workload: workload.__name__)
def test_ten_times_the_size_takes_ten_times_the_work_and_memory(workload):
    size = FULL_SIZES[workload] if FULL else min(FULL_SIZES[workload] // 10, 20_000)
    small, large = (work_and_memory(workload, n) for n in (size // 10, size))
    assert large[0] < 11 * small[0]
    assert large[1] < 13 * small[1]


@pytest.mark.parametrize("behind_an_open_call", [False, True])
def test_memory_stays_flat_without_the_cycle_collector(no_collector, behind_an_open_call):
    w, calls = leaf(np.ones(4)), 100_000 if FULL else 3000

    async def passes(grad):
        return grad

    async def fails(grad):
        raise KeyError

    async def one_call(kind):
        match kind:
            case 0:
                await in_pool(w * w).sum().backward()
            case 1:
                await hooked(w, passes).sum().backward()
            case 2:
                await ag.checkpoint(np.tanh, w).sum().backward()
            case 3:
                await ag.grad(np.exp(w).sum(), w, create_graph=True)
            case 4:
                (leaf(np.ones(4)) * w).sum().backward_sync()
            case 5:
                with contextlib.suppress(KeyError):
                    await hooked(w, fails).sum().backward()
                w.grad = None

    async def memory_after(count):
        for index in range(count):
            await one_call(index % 6)
        return tracemalloc.get_traced_memory()[0]

    async def main():
        gate = Gate()
        if not behind_an_open_call:
            gate.open()
        earlier = asyncio.ensure_future(gate(leaf(1.0)).backward())
        warm = await memory_after(3600)  # until the interpreter's free lists of tuples are full
        growth = await memory_after(calls) - warm
        gate.open()
        await earlier
        return growth

    ag.configure(max_held_bytes=20_000)
    tracemalloc.start()
    try:
        assert asyncio.run(main()) < 20_000
    finally:
        tracemalloc.stop()
