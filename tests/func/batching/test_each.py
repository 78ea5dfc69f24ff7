"""Hooks and `Function`s under `vmap`."""

import asyncio

import numpy as np
import pytest
from numpy.testing import assert_allclose

import agrad as ag
from agrad.func import grad, hessian, vjp, vmap

XS, W = np.random.default_rng(0).standard_normal((4, 3)), np.array([1.0, 2.0, 3.0])


class OnArrays(ag.Function):
    """`x * x * w`, and the place of the largest `x`."""

    @staticmethod
    def forward(ctx, x, w):
        ctx.x, ctx.w = x.numpy(), w.numpy()
        return ctx.x**2 * ctx.w, ctx.x.argmax()

    @staticmethod
    def backward(ctx, g, _):
        return g.numpy() * 2 * ctx.x * ctx.w, g.numpy() * ctx.x**2


class OnTensors(ag.Function):
    @staticmethod
    def forward(ctx, x, w):
        ctx.save_for_backward(x, w)
        return x * x * w, x.argmax()

    @staticmethod
    def backward(ctx, g, _):
        x, w = ctx.saved_tensors
        return g * 2 * x * w, g * x * x


class Awaited(ag.Function):
    @staticmethod
    async def forward(ctx, x):
        await asyncio.sleep(0)
        ctx.x = x.numpy()
        return ctx.x**2

    @staticmethod
    async def backward(ctx, g):
        await asyncio.sleep(0)
        return g.numpy() * 2 * ctx.x


def loss(function):
    def f(x, w):
        y, place = function(x, w)
        return np.sum(np.sin(y)) + y[place]

    return f


EXPECTED = loss(lambda x, w: (x * x * w, x.argmax()))


@pytest.mark.parametrize("function", [OnArrays, OnTensors])
@pytest.mark.parametrize("argnums", [0, 1])
def test_a_function_has_its_gradient_from_inside_and_outside(function, argnums):
    f, each = loss(function.apply), np.stack([grad(EXPECTED, argnums)(x, W) for x in XS])
    assert_allclose(vmap(grad(f, argnums), (0, None))(XS, ag.tensor(W)).numpy(), each)
    total = grad(lambda xs, w: vmap(f, (0, None))(xs, ag.tensor(w)).sum(), argnums)(XS, W)
    assert_allclose(total, each.sum(0) if argnums else each)


def test_a_function_keeps_its_second_derivative():
    f, w = loss(OnTensors.apply), ag.tensor(W)
    each = np.stack([hessian(EXPECTED)(x, w) for x in XS])
    assert_allclose(vmap(lambda x: hessian(f)(x, w))(XS), each)
    through = grad(lambda xs: vmap(lambda x: grad(f)(x, w))(xs).sum())(XS)
    assert_allclose(through, each.sum(1))


def test_a_function_loops_over_two_levels():
    f, cube = grad(loss(OnArrays.apply)), XS.reshape(2, 2, 3)
    slopes = vmap(vmap(lambda x: f(x, ag.tensor(W))))(cube)
    assert_allclose(slopes.reshape(4, 3), [grad(EXPECTED)(x, W) for x in XS])


def test_a_backward_that_reads_values_gets_the_cotangents_one_by_one():
    _, pullback = vjp(lambda x: OnArrays.apply(x, ag.tensor(W))[0], W)
    assert_allclose(vmap(pullback)(XS)[0], XS * 2 * W * W)


async def test_an_async_function_is_awaited_for_each_example():
    async def f(x):
        return np.sum(await Awaited.apply(x))

    assert_allclose(await vmap(grad(f))(XS), 2 * XS)


def test_a_backward_may_make_a_call_of_its_own():
    class Again(ag.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.x = x.detach().requires_grad_()
            return np.sin(x)

        @staticmethod
        @ag.enable_grad
        def backward(ctx, g):
            np.sin(ctx.x).backward_sync(g)
            return ctx.x.grad

    assert_allclose(vmap(grad(lambda x: Again.apply(x).sum()))(XS), np.cos(XS))


def in_place(g):
    g /= np.linalg.norm(g.numpy())


@pytest.mark.parametrize(
    "hook", [lambda g: g / np.linalg.norm(g), lambda g: g / np.linalg.norm(g.numpy()), in_place]
)
def test_a_hook_sees_one_examples_gradient_from_inside_and_outside(hook):
    def f(x):
        y = x * 2
        y.register_hook(hook)
        return y @ y

    expected = 2 * XS / np.linalg.norm(XS, axis=1, keepdims=True)
    assert_allclose(vmap(grad(f))(XS), expected)
    assert_allclose(grad(lambda xs: vmap(f)(xs).sum())(XS), expected)


def test_a_hook_on_the_argument_leaves_its_other_uses_alone():
    def f(x):
        x.register_hook(lambda g: g * 10)
        return x

    assert_allclose(grad(lambda xs: np.sum(vmap(f)(xs) + xs))(XS), np.full((4, 3), 11))
