"""Transforms inside transforms and inside recorded code: no level is mixed up, none is dropped."""

import asyncio
import itertools
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import agrad as ag
from agrad.func import grad, hessian, hvp, jacobian, jvp, value_and_grad, vjp

# Each makes the derivative of a function from one number to one number.
DERIVATIVES = {
    "grad": grad,
    "jacobian": jacobian,
    "jvp": lambda f: lambda x: jvp(f, (x,), (1.0,))[1],
    "vjp": lambda f: lambda x: vjp(f, x)[1](1.0)[0],
}
each_derivative = pytest.mark.parametrize("d", DERIVATIVES.values(), ids=DERIVATIVES)
each_pair = pytest.mark.parametrize(
    ("outer", "inner"),
    [
        pytest.param(DERIVATIVES[a], DERIVATIVES[b], id=f"{a} of {b}")
        for a, b in itertools.product(DERIVATIVES, repeat=2)
    ],
)


@each_pair
def test_an_inner_level_holds_the_outer_variable_constant(outer, inner):
    assert outer(lambda x: x * inner(lambda y: x + y)(1.0))(1.0) == 1
    assert outer(lambda x: x * inner(lambda y: x + y)(x))(1.0) == 1
    assert outer(lambda x: x * inner(lambda y: x)(x))(1.0) == 0


@each_pair
def test_the_outer_level_sees_what_the_inner_one_closes_over(outer, inner):
    assert outer(lambda x: inner(lambda y: x * x * y)(5.0))(3.0) == 6
    assert outer(lambda x: x * inner(lambda y: x * y * y)(x))(3.0) == 54


def test_any_three_nest():
    for a, b, c in itertools.product(DERIVATIVES.values(), repeat=3):

        def f(x, b=b, c=c):
            return b(lambda y: c(lambda z: x * y * y * z * z)(x * y))(x)  # 6 x**4

        assert a(f)(2.0) == 192


def test_one_transform_nests_to_any_depth_and_in_itself():
    f = np.sin
    for _ in range(41):
        f = grad(f)
    assert f(0.3) == np.cos(0.3)

    slope = grad(lambda x, n: x * x * x * x if n == 0 else slope(x, n - 1))
    assert slope(2.0, 2) == 48


def test_values_aux_and_directions_stay_connected_to_the_outer_level():
    assert grad(lambda x: value_and_grad(lambda y: x * y * y)(x)[0])(2.0) == 12
    assert grad(lambda x: grad(lambda y: (y, x * y), has_aux=True)(x)[1])(2.0) == 4
    assert grad(lambda x: grad(lambda y: (y, x * x), has_aux=True)(1.0)[1])(2.0) == 4
    assert grad(lambda v: jvp(np.square, (3.0,), (v * v,))[1])(2.0) == 24
    assert grad(lambda v: hvp(lambda y: y * y * y)(3.0, v * v))(2.0) == 72
    assert grad(lambda x: hessian(lambda y: x * y * y * y)(x))(2.0) == 24
    _, pullback = vjp(np.square, 3.0)
    assert grad(lambda c: pullback(c * c)[0])(2.0) == 24


def test_one_array_in_two_places_is_two_variables():
    for x in (np.array(3.0), ag.tensor(3.0, requires_grad=True)):
        gradients = grad(lambda a, b: a * b * b, argnums=(0, 1))(x, x)
        assert [g.item() for g in gradients] == [9, 18]


@each_derivative
def test_a_result_stays_connected_to_the_users_leaves_and_writes_no_grad(d):
    w = ag.tensor(3.0, requires_grad=True)
    given, closed_over = d(lambda x: x * x * x)(w), d(lambda x: w * w * x)(1.0)
    assert w.grad is None

    assert ag.grad_sync(given, w)[0].item() == 18
    assert ag.grad_sync(closed_over, w)[0].item() == 6


@each_derivative
def test_the_graph_that_a_function_closes_over_is_not_spent(d):
    w = ag.tensor(3.0, requires_grad=True)
    square = w * w
    with ag.no_grad():
        d(lambda x: square * x)(square)
    square.backward_sync()

    assert w.grad.item() == 6


@each_derivative
def test_no_grad_around_a_transform_makes_its_result_a_constant(d):
    w = ag.tensor(3.0, requires_grad=True)
    with ag.no_grad():
        from_array, from_tensor = d(d(lambda x: w * x * x))(1.0), d(np.square)(w)
        assert not ag.is_grad_enabled()

    assert (type(from_array), from_array) == (np.float64, 6)
    assert (from_tensor.requires_grad, from_tensor.item()) == (False, 6)
    assert grad(lambda x: x * ag.no_grad(d(np.square))(x))(3.0) == 6


@each_derivative
def test_no_grad_inside_the_function_is_honoured(d):
    assert d(lambda x: x * ag.no_grad(np.square)(x))(3.0) == 9


def test_a_failure_leaves_no_level_and_no_mode_behind():
    leaked = []

    def fails(x):
        leaked.append(x)
        raise KeyError

    with ag.no_grad():
        with pytest.raises(KeyError):
            grad(fails)(2.0)
        assert not ag.is_grad_enabled()

    assert type(grad(lambda y: y * leaked[0])(1.0)) is np.float64


@each_pair
def test_levels_cross_a_checkpoint_either_way(outer, inner):
    def region(x):
        return inner(lambda y: y * y * y * x)(x * 2) * x  # 12 x**4

    assert outer(lambda x: ag.checkpoint(region, x))(2.0) == 384
    assert outer(inner(lambda x: ag.checkpoint(lambda y: y * y * y * x, x)))(2.0) == 48


@each_pair
def test_a_backward_may_be_written_with_a_transform(outer, inner):
    class Cube(ag.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x * x

        @staticmethod
        def backward(ctx, g):
            return vjp(lambda x: x * x * x, *ctx.saved_tensors)[1](g)

    assert outer(inner(Cube.apply))(2.0) == 12


def test_an_inner_level_may_run_on_another_thread():
    with ThreadPoolExecutor(1) as pool:
        slope = grad(lambda x: pool.submit(grad(lambda y: x * x * y), 1.0).result())(3.0)

    assert slope == 6


def test_levels_that_are_open_at_once_in_threads_do_not_mix():
    all_inside = threading.Barrier(4, timeout=60)

    def inner(y, x):
        all_inside.wait()
        return x * y * y

    with ThreadPoolExecutor(4) as pool:
        slopes = list(pool.map(grad(lambda x: grad(inner)(x, x)), [1.0, 2.0, 3.0, 4.0]))

    assert slopes == [4, 8, 12, 16]
    assert {type(slope) for slope in slopes} == {np.float64}


async def test_levels_that_are_open_at_once_in_tasks_do_not_mix():
    all_inside = asyncio.Barrier(8)

    async def inner(y, x):
        await all_inside.wait()
        return x * y * y

    async def outer(x):
        return sum(await asyncio.gather(grad(inner)(x, x), grad(inner)(1.0, x)))

    slopes = await asyncio.gather(*map(grad(outer), [1.0, 2.0, 3.0, 4.0]))

    assert slopes == [6, 10, 14, 18]
    assert {type(slope) for slope in slopes} == {np.float64}


async def test_an_inner_level_may_run_in_a_task_that_is_older_than_the_outer_one():
    requests = asyncio.Queue()

    async def serve():
        x = await requests.get()
        return await asyncio.to_thread(grad(lambda y: x * x * y), 1.0)

    async def outer(x):
        requests.put_nowait(x)
        return await server

    server = asyncio.create_task(serve())

    assert await grad(outer)(3.0) == 6


@pytest.mark.parametrize("d", [*DERIVATIVES.values(), hessian], ids=[*DERIVATIVES, "hessian"])
def test_the_graph_is_freed_without_the_collector(d, no_collector):
    saved = []

    def f(x):
        y = np.exp(x * np.ones(3))
        saved.append(weakref.ref(y._array))
        return np.sum(y * y)

    d(f)(1.0)

    assert saved[0]() is None
