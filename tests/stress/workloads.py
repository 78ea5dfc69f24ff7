"""Work that can be made large in one direction each. Every one checks its own result."""

import asyncio

import numpy as np

import agrad as ag
from tests.support import chain, hooked, leaf


async def concurrent_calls(size):
    w, opened = leaf(1.0), [asyncio.Event() for _ in range(size)]

    async def call(index):
        async def wait(grad):
            await opened[index].wait()

        await hooked(w, wait).backward()
        opened[index - 1].set()  # they end in reverse, so that every part is held

    calls = [asyncio.ensure_future(call(index)) for index in range(size)]
    opened[-1].set()
    await asyncio.gather(*calls)
    assert w.grad.item() == size


async def long_chain(size):
    w = leaf(np.ones(8))
    await chain(w, size).sum().backward()
    assert (w.grad.numpy() == 1).all()


async def deep_nesting(size):
    w = leaf(1.0)

    async def nest(levels):
        with ag.enable_grad():
            await (hooked(w, lambda grad: nest(levels - 1)) if levels else w).backward()

    await nest(size)
    assert w.grad.item() == size + 1


async def sibling_checkpoints(size):
    w = leaf(2.0)
    await sum(ag.checkpoint(lambda x: x * w, w) for _ in range(size)).backward()
    assert w.grad.item() == 4 * size


FULL_SIZES = {
    concurrent_calls: 10_000,
    long_chain: 1_000_000,
    deep_nesting: 20_000,
    sibling_checkpoints: 5_000,
}
