"""Transforms of async functions."""

import asyncio
import functools
import inspect

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import agrad as ag
from agrad.func import grad, hessian, hvp, jacobian, jvp, value_and_grad, vjp

X, V = np.array([0.5, -1.2]), np.array([1.0, 3.0])


def plain(x):
    return np.sum(np.sin(x) * x[0])


async def awaited(x):
    await asyncio.sleep(0)
    return plain(x)


class Model:
    async def __call__(self, x):
        return await awaited(x)


@pytest.mark.parametrize("transform", [grad, value_and_grad, jacobian, hessian, hvp])
def test_the_transform_of_an_async_def_is_one(transform):
    for f in (awaited, functools.partial(awaited), Model(), Model().__call__, grad(awaited)):
        assert inspect.iscoroutinefunction(transform(f))
    assert not inspect.iscoroutinefunction(transform(plain))


@pytest.mark.parametrize("f", [awaited, lambda x: awaited(x)], ids=["async def", "lambda"])
async def test_awaiting_gives_the_bits_of_the_plain_transform(f):
    for transform in (grad, jacobian, hessian):
        assert_array_equal(await transform(f)(X), transform(plain)(X), strict=True)
    assert_array_equal(await hvp(f)(X, V), hvp(plain)(X, V), strict=True)
    assert await jvp(f, (X,), (V,)) == jvp(plain, (X,), (V,))
    value, pullback = await vjp(f, X)
    assert value == (await value_and_grad(f)(X))[0] == plain(X)
    assert_array_equal((await pullback(1.0))[0], grad(plain)(X), strict=True)


async def test_an_async_backward_is_awaited_to_any_order():
    class Square(ag.Function):
        @staticmethod
        async def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        async def backward(ctx, g):
            await asyncio.sleep(0)
            return 2 * g * ctx.saved_tensors[0]

    assert await grad(Square.apply)(3.0) == 6
    assert await hessian(Square.apply)(3.0) == 2
    assert await jvp(Square.apply, (3.0,), (2.0,)) == (9, 12)


async def test_no_grad_around_an_awaited_transform_holds_before_and_after():
    w = ag.tensor(3.0, requires_grad=True)

    async def f(x):
        await asyncio.sleep(0)
        return w * x * x

    with ag.no_grad():
        result = await hessian(f)(1.0)
        assert not ag.is_grad_enabled()

    assert (type(result), result) == (np.float64, 6)


async def test_cancelling_a_transform_in_backward_leaves_no_call():
    entered = asyncio.Event()

    async def stall(g):
        entered.set()
        await asyncio.Event().wait()

    async def f(x):
        x.register_hook(stall)
        return x * x

    task = asyncio.create_task(grad(f)(1.0))
    await entered.wait()
    task.cancel()
    await asyncio.wait([task])

    assert task.cancelled()
    assert ag.open_calls() == []


def test_a_product_that_is_closed_before_it_starts_leaves_no_coroutine(recwarn):
    vjp(awaited, X).close()
    jvp(awaited, (X,), (V,)).close()

    assert not recwarn.list


def test_a_forgotten_await_is_reported_under_the_functions_name():
    with pytest.warns(RuntimeWarning, match=r"'grad\(awaited\)' was never awaited"):
        grad(awaited)(X)
