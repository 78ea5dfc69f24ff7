"""What a replay gives: the function's bits, wherever its tensors come from and go."""

import asyncio
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import agrad as ag
from agrad import nn
from agrad.func import grad, hessian, jacobian, jit, vmap
from agrad.func.jitting.rule_table import _KEEP_NAN
from agrad.nn import functional as F
from tests.support import bits, chain, hooked, leaf, noise


def plain(function):
    return function


def counted(function):
    def wrapper(*args, **kwargs):
        wrapper.runs += 1
        return function(*args, **kwargs)

    wrapper.runs = 0
    return wrapper


def recurrent(wrap, w, u):
    cell = wrap(lambda x, h: np.tanh(x @ w + h @ u + (x * x) @ w))
    h = ag.zeros((2, 8), np.float32)
    for step in range(7):
        h = cell(noise(step, 2, 8), h)
    return np.sum(h)


def decayed(wrap, w, u):
    loss = wrap(lambda x: np.sum(np.tanh(np.tanh(x @ w) @ w) @ u @ w))
    return np.sum(w * u) + loss(noise(0, 2, 8)) + np.sum(w * w) + loss(noise(1, 2, 8))


def computed_arguments(wrap, w, u):
    mix = wrap(lambda a, b: np.sin(w) * a + w * np.cos(b) * a)
    return np.sum(mix(w * u, w + u) * mix(np.exp(w), w * 3) + mix(u * u, np.sin(w)))


def same_tensor_twice(wrap, w, u):
    product = wrap(lambda a, b: np.sum(a * b * b * w))
    return product(w, w) + product(w, u) + product(u, w) + product(u, u)


def returned_as_it_is(wrap, w, u):
    swap = wrap(lambda a: {"a": a, "twice": [w * a] * 2, "n": 3, "none": None})
    return sum(
        np.sum(r["a"] * r["twice"][0] + r["twice"][1]) * r["n"] for r in map(swap, [u, u, w])
    )


def own_buffer(wrap, w, u):
    def fill(a):
        out = ag.zeros((3, 8), np.float32)
        out[0] = 2
        for row in (1, 2):
            out[row] = out[row - 1] * a[row] + w[row].detach()
        return out

    fill = wrap(fill)
    return np.sum(fill(w) * fill(u) + fill(w * u) + fill(u + 1))


def rows_of_a_large_array(wrap, w, u):
    rows = wrap(lambda z: sum(np.sum(z[i] * z[i + 1]) for i in range(5)))
    return rows(np.tile(w, (9, 9))) + rows(np.tile(u * w, (9, 9)))


def slope_inside(wrap, w, u):
    slope = wrap(lambda x: np.sum(grad(lambda x: np.sum(np.tanh(x @ w) ** 2))(x) * u[0]))
    return slope(noise(0, 8)) * slope(noise(1, 8))


def checkpointed(wrap, w, u):
    inner = wrap(lambda x: ag.checkpoint(lambda: np.tanh(x @ w)) @ u)
    return np.sum(inner(w)) + np.sum(inner(u)) + ag.checkpoint(lambda: np.sum(inner(u)))


def nested(wrap, w, u):
    inner = wrap(lambda x: np.tanh(x @ w))
    outer = wrap(lambda x: inner(inner(x)) + vmap(inner)(x))
    return np.sum(outer(u) * outer(w * 2) * outer(u * 2))


CASES = [
    recurrent,
    decayed,
    computed_arguments,
    same_tensor_twice,
    returned_as_it_is,
    own_buffer,
    rows_of_a_large_array,
    slope_inside,
    checkpointed,
    nested,
]


@pytest.mark.parametrize("case", CASES)
def test_gradients_are_summed_in_the_order_of_a_plain_run(case):
    def gradients(wrap):
        tensors = [leaf(noise(seed, 8, 8) * 4) for seed in (1, 2)]
        loss = case(wrap, *tensors)
        return [bits(x) for x in (loss, *ag.grad_sync(loss, tensors))]

    assert gradients(jit) == gradients(plain)


@pytest.mark.parametrize("case", CASES)
def test_second_derivatives_agree(case):
    def curvature(wrap):
        w, u = (leaf(noise(seed, 8, 8).astype(float)) for seed in (1, 2))
        (slope,) = ag.grad_sync(case(wrap, w, u), w, create_graph=True)
        return [x.numpy() for x in ag.grad_sync(np.sum(slope**2), [w, u])]

    assert_allclose(curvature(jit), curvature(plain), rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("length", [2, 9, 300, 4000])
@pytest.mark.parametrize("shape", [(), (1,)])
def test_a_number_that_scales_many_vectors_gets_a_plain_run_s_bits(dtype, length, shape):
    def solve(rate, x):
        for _ in range(12):
            x = np.tanh(rate - x * rate) + x / rate + rate
        return np.sum(np.where(np.arange(length) > 0, x, 0))

    def gradients(function, first):
        rate, x = leaf(np.full(shape, 1.3, dtype)), noise(0, length).astype(dtype)
        x[0] = first  # which is masked, so NaN there must not reach the rate
        loss = np.sum(rate * 3) + function(rate, x) + function(rate, x * 2) + np.sum(rate * rate)
        (gradient,) = ag.grad_sync(loss, rate)
        assert np.isfinite(gradient.numpy())
        return bits(gradient)

    fast = jit(solve)
    for first in (1, 2, np.nan):
        assert gradients(fast, first) == gradients(solve, first)


def test_the_uses_of_a_large_input_are_summed_as_they_come(monkeypatch):
    monkeypatch.setattr("agrad.func.jitting.recorded_graph._TOO_MANY", 0)
    w = leaf(noise(0, 8, 8))
    fast = jit(lambda x: np.sum(x @ w @ w @ w))
    first, second = (ag.grad_sync(fast(noise(1, 8)), w)[0] for _ in range(2))
    assert len(fast(noise(1, 8))._node.parents) == 1
    assert bits(first) == bits(second)


@pytest.mark.parametrize("ufunc", sorted(_KEEP_NAN, key=str), ids=str)
def test_a_zero_gradient_stays_zero_through_nan_and_infinity(ufunc):
    def function(x, y):
        return np.sum(np.where([1, 0, 0, 0, 1], ufunc(*[x * y, y][: ufunc.nin]) * y, 0))

    def gradients(function):
        tensors = [leaf([1, np.nan, 0, -np.inf, 2]), leaf([2, 1, 0, np.inf, 3])]
        with np.errstate(all="ignore"):
            return [x.tolist() for x in ag.grad_sync(function(*tensors), tensors)]

    fast = jit(function)
    assert gradients(fast) == gradients(fast) == gradients(function)


def test_only_the_wanted_gradients_of_the_used_outputs_are_computed():
    fast = jit(lambda a, b: (a * a, a * b))
    a, b = leaf(2.0), leaf(3.0)
    for _ in range(3):
        assert ag.grad_sync(fast(a, b)[0], a)[0].item() == 4
        assert ag.grad_sync(fast(a, b)[1], b)[0].item() == 2


def test_a_replay_is_freed_and_goes_stale_like_any_node():
    w = leaf(2.0)
    fast = jit(lambda: w * w)
    fast()
    y = fast()
    y.backward_sync(retain_graph=True)
    y.backward_sync()
    assert w.grad.item() == 8
    with pytest.raises(ag.GraphFreedError):
        y.backward_sync()
    y = fast()
    with ag.no_grad():
        w -= 1
    with pytest.raises(ag.StaleGraphError):
        y.backward_sync(max_staleness=0)


def test_an_array_that_is_changed_after_the_call_changes_no_gradient():
    w, fast = leaf([1.0, 1.0]), jit(lambda x, w: np.sum(x * w))
    for _ in range(2):
        x = np.array([2.0, 3.0])
        y = fast(x, w)
        x[:] = 0
        assert ag.grad_sync(y, w)[0].tolist() == [2, 3]


def test_closed_over_tensors_are_looked_up_again_by_name():
    w, params = leaf(1.0), {"b": [ag.tensor(10.0)]}
    body = counted(lambda x: x * w + params["b"][0])
    fast = jit(body)
    for value in (1.0, 2.0, 3.0):
        w, params["b"][0] = leaf(value), ag.tensor(10 * value)
        y = fast(np.array(2.0))
        assert (y.item(), ag.grad_sync(y, w)[0].item()) == (12 * value, 2)
    assert body.runs == 1


def test_tensors_that_shared_an_array_at_first_are_told_apart():
    w = leaf([1.0])
    target = w.detach()
    fast = jit(lambda: w - target)
    fast()
    with ag.no_grad():
        w += 5
    assert fast().item() == 5


def test_a_frozen_parameter_and_another_model_get_programs_of_their_own():
    model = nn.Linear(1, 1, bias=False)
    fast, x = jit(lambda x: model(x)), np.ones((1, 1), np.float32)
    assert fast(x).requires_grad
    model.weight.requires_grad_(False)
    assert not fast(x).requires_grad
    model = nn.ReLU()
    assert fast(-x).item() == 0


def test_a_module_with_buffers_and_dropout_trains_to_the_same_bits():
    def state(wrap):
        nn.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 3))
        optimizer, forward = ag.optim.SGD(model.parameters(), 0.1), wrap(model)
        for seed in range(8):
            model.train(seed not in (3, 6))
            F.cross_entropy(forward(noise(seed, 4, 3)), [0, 1, 2, 0]).backward_sync()
            optimizer.step()
        return [bits(x) for x in model.state_dict().values()]

    assert state(jit) == state(plain)


def test_a_buffer_loses_no_update_between_threads():
    total = ag.zeros(3)

    @counted
    def add(x):
        nonlocal total
        total += np.sin(x) * 0 + 1
        return total * 2

    fast = jit(add)
    assert [fast(np.ones(3)).tolist() for _ in range(4)] == [[2 * n] * 3 for n in (1, 2, 3, 4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fast, [np.ones(3)] * 400))
    assert (total.tolist(), add.runs) == ([404] * 3, 2)


def test_an_error_names_the_line_that_was_recorded():
    def invert(a):
        return np.linalg.inv(a * 2)

    fast = jit(invert)
    fast(np.eye(2))
    with pytest.raises(np.linalg.LinAlgError) as caught:
        fast(np.zeros((2, 2)))
    assert f"{__file__}:{invert.__code__.co_firstlineno + 1}" in caught.value.__notes__[0]


def test_jacobians_batch_through_a_replay():
    body = counted(lambda x: np.tanh(np.outer(x, x)).sum(0))
    fast = jit(body)
    for seed in range(3):
        x = noise(seed, 9).astype(float)
        assert_allclose(jacobian(fast)(x), jacobian(body)(x))
        assert_allclose(
            hessian(lambda x: fast(x).sum())(x), jit(hessian(lambda x: body(x).sum()))(x)
        )


def test_a_jit_function_can_be_pickled():
    assert pickle.loads(pickle.dumps(jit(np.square)))(np.array(3.0)).item() == 9


def test_each_value_is_freed_after_its_last_use(no_collector):
    fast, x = jit(lambda x: chain(x, 50)), ag.zeros(100_000)
    fast(x)
    tracemalloc.start()
    fast(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * x.nbytes


async def test_a_long_replay_is_sliced_and_a_heavy_one_pooled():
    w, small = leaf(noise(0, 512, 512)), leaf(np.ones(2))
    heavy, light = jit(lambda: np.sum(np.tanh(w @ w))), jit(lambda: np.sum(chain(small, 5000)))
    heavy(), light()
    with ag.profile() as profile:
        await ag.compute(lambda: heavy().backward_sync())
    assert {(e.call, e.name, e.pooled) for e in profile.events} == {
        (n, "jit(<lambda>)", True) for n in (0, 1)
    }

    for work in (ag.compute(light), light().backward()):
        task, turns = asyncio.ensure_future(work), 0
        while not task.done():
            turns += 1
            await asyncio.sleep(0)
        assert turns >= 8
    assert small.grad.tolist() == [1, 1]


def test_per_example_gradients_are_replayed():
    each = vmap(grad(lambda p, x: np.tanh(F.linear(x, *p)).sum() + (x + p[1][0]).sum()), (None, 0))
    fast = jit(each)
    for seed in range(3):
        args = [noise(seed, 2, 3), noise(seed, 2)], noise(seed + 9, 5, 3)
        assert [bits(x) for x in fast(*args)] == [x.tobytes() for x in each(*args)]


async def test_an_async_hook_works_in_a_traced_call_under_compute():
    async def double(gradient):
        await asyncio.sleep(0)
        return gradient * 2

    def loss(x):
        return np.sum(hooked(x, double) ** 2)

    slopes = await ag.compute(vmap(grad(loss)), np.array([[1.0], [2.0]]))
    assert slopes.tolist() == [[4], [8]]
