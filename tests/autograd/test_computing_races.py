"""What another task does while a computed function has given way."""

import asyncio

import numpy as np
import pytest

import agrad as ag
from agrad.graph import costs
from agrad.primitives.op import primitive
from tests.support import leaf


@pytest.mark.parametrize("run", [lambda f: f(), ag.checkpoint], ids=["plain", "checkpoint"])
@pytest.mark.parametrize("columns", [slice(2), slice(None, None, 2)], ids=["dense", "gaps"])
async def test_a_gradient_uses_the_plain_arrays_that_the_forward_saw(run, columns):
    loop, batch, rows = asyncio.get_running_loop(), np.full(4, 2.0), np.array([0, 1])

    async def refill():
        batch[:], rows[:] = 7, 0

    def forward(w, x, rows):
        out = w[rows] * x
        asyncio.run_coroutine_threadsafe(refill(), loop).result(10)
        return out

    heavy = primitive(
        "heavy",
        forward,
        lambda g, x, rows: np.bincount(rows, g * x, 2),
        None,
        forward_cost=lambda *_: costs.HEAVY,
    )
    w = leaf([1.0, 3.0])
    y = await ag.compute(run, lambda: heavy(w, batch[columns], rows))
    await y.sum().backward()
    assert (y.tolist(), w.grad.tolist()) == ([2, 6], [2, 2])
