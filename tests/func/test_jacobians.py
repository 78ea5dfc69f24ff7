"""The two ways to a Jacobian, the choice between them, and their batches."""

import asyncio
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import agrad as ag
from agrad.func import grad, hessian, jacfwd, jacobian, jacrev, levels, spans

METHODS = pytest.mark.parametrize("method", [jacfwd, jacrev])
X = np.linspace(0.1, 1, 11)


@pytest.fixture
def passes(monkeypatch):
    calls = []

    def counted(*args, **kwargs):
        calls.append(None)
        return ag.grad_sync(*args, **kwargs)

    monkeypatch.setattr(levels, "grad_sync", counted)
    return calls


def chained(x):
    return np.sin(np.cumsum(x))


CHAINED = np.tril(np.ones((11, 11))) * np.cos(np.cumsum(X))[:, None]


@METHODS
def test_containers_shapes_and_dtypes_are_the_same_either_way(method):
    def f(p):
        return {"outer": np.outer(p["a"], p["b"]), "count": 3}

    a, b = np.arange(4, dtype=np.float32), np.arange(5.0)
    result = method(f)({"a": a, "b": b, "empty": np.zeros(0)})
    by_a = np.einsum("ik,j->ijk", np.eye(4), b).astype(np.float32)
    assert_allclose(result["outer"]["a"], by_a, strict=True)
    assert_allclose(result["outer"]["b"], np.einsum("i,jk->ijk", a, np.eye(5)), strict=True)
    assert result["outer"]["empty"].shape == (4, 5, 0)
    assert_allclose(result["count"]["b"], np.zeros(5), strict=True)


@METHODS
def test_complex_numbers_are_the_same_either_way(method):
    z = X + 1j
    assert_allclose(method(np.square)(z), np.diag(2 * z))
    assert_allclose(method(lambda z: abs(z) ** 2)(z), np.diag(2 * z))
    assert_allclose(method(lambda x: np.exp(1j * x))(X), np.diag(1j * np.exp(1j * X)))
    with pytest.raises(ag.NotDifferentiableError, match="not holomorphic"):
        method(np.conjugate)(z)


@METHODS
def test_an_infinite_derivative_stays_in_its_place(method):
    assert_allclose(method(np.sqrt)(np.array([0.0, 1, 1, 1])), np.diag([np.inf, 0.5, 0.5, 0.5]))


@METHODS
def test_a_jacobian_can_be_differentiated(method):
    slope = grad(lambda x: np.sum(method(lambda x: x**3)(x)))(X)
    assert_allclose(slope, 6 * X)


def test_a_square_jacobian_takes_one_pass_and_a_hessian_two(passes):
    assert_allclose(jacobian(chained)(X), CHAINED)
    assert len(passes) == 1
    assert_allclose(hessian(lambda x: np.sum(x**3))(X), np.diag(6 * X))
    assert len(passes) == 3


def test_a_tall_jacobian_goes_by_columns(passes):
    times = np.linspace(0, 1, 20_000)
    result = jacobian(lambda p: np.sin(p[0] * times) + p[1])(np.array([2.0, 0]))
    assert_allclose(result, np.stack([times * np.cos(2 * times), np.ones_like(times)], 1))
    assert len(passes) == 3


@METHODS
def test_batches_join_up(method, monkeypatch, passes):
    monkeypatch.setattr(spans, "_LARGEST", 5 * X.size)
    assert_allclose(method(chained)(X), CHAINED)
    assert len(passes) == 3 + (method is jacfwd)


def test_memory_is_that_of_one_batch():
    spread = np.linspace(0, 1, 500)
    tracemalloc.start()
    try:
        jacrev(lambda x: np.sum(np.outer(x, spread), axis=1))(np.ones(200))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 200 * 200 * 500 * 8 / 4


def test_a_hook_gets_one_true_gradient_for_each_row():
    seen = []

    def f(x):
        y = x * 2
        y.register_hook(seen.append)
        return y

    assert_allclose(jacobian(f)(X), 2 * np.eye(11))
    assert_allclose([g.numpy() for g in seen], np.eye(11))


def test_only_columns_need_a_backward_that_can_be_differentiated():
    class Spread(ag.Function):
        @staticmethod
        def forward(ctx, x):
            return np.full(300, x.item())

        @staticmethod
        def backward(ctx, g):
            return g.numpy().sum()

    assert_allclose(jacobian(Spread.apply)(1.0), np.ones(300))
    with pytest.raises(ag.NotDifferentiableError):
        jacfwd(Spread.apply)(1.0)


@METHODS
def test_a_checkpoint_is_replayed_for_a_whole_batch(method, passes):
    assert_allclose(method(lambda x: ag.checkpoint(chained, x))(X), CHAINED)
    assert len(passes) == 1 + (method is jacfwd)


async def test_the_batches_of_an_async_function_give_way_to_the_loop():
    async def deep(x):
        started.set()
        for _ in range(300):
            x = x * 1.001
        return x

    started, turns = asyncio.Event(), 0
    task = asyncio.create_task(jacrev(deep)(np.ones(200)))
    await started.wait()
    while not task.done():
        turns += 1
        await asyncio.sleep(0)
    assert_allclose(task.result(), np.eye(200) * 1.001**300)
    assert turns > 10
