"""`shuffled` changes the order of hooks, repeatably, and no gradient."""

import asyncio
import contextlib

import numpy as np

import agrad as ag
from agrad.testing import shuffled

SCALES = np.random.default_rng(0).normal(size=5) * 10.0 ** np.arange(5)


def branches(w, order, call=0):
    parts = [w * scale for scale in SCALES]
    for index, part in enumerate(parts):
        part.register_hook(lambda grad, index=index: order.append((call, index)))
    return np.sum(np.stack(parts))


async def three_calls(scope):
    w, order = ag.tensor(1.0, requires_grad=True), []
    with scope:
        await asyncio.gather(*(branches(w, order, call).backward() for call in range(3)))
    return tuple(order), w.grad.item()


async def test_each_seed_has_an_order_of_its_own_and_all_have_the_same_gradient():
    usual, gradient = await three_calls(contextlib.nullcontext())
    results = [await three_calls(shuffled(seed)) for seed in range(5)]

    assert results == [await three_calls(shuffled(seed)) for seed in range(5)]
    assert len({usual, *(order for order, _ in results)}) == 6
    assert len({tuple(call for call, _ in order) for order, _ in results}) > 1
    assert {(tuple(sorted(order)), g) for order, g in results} == {(tuple(sorted(usual)), gradient)}
    assert await three_calls(contextlib.nullcontext()) == (usual, gradient)


def test_blocking_calls_are_shuffled_too():
    def order_under(seed):
        order = []
        with shuffled(seed):
            branches(ag.tensor(1.0, requires_grad=True), order).backward_sync()
        return tuple(order)

    assert order_under(0) == order_under(0)
    assert len(set(map(order_under, range(5)))) > 1
