"""What all the solvers promise: closures, transforms, and a backward that gives way."""

import asyncio

import numpy as np
import pytest

import agrad as ag
from agrad.scipy.integrate import odeint, solve_ivp
from agrad.scipy.optimize import fixed_point, root
from tests.ops.derivatives import assert_close, leaf
from tests.support import square_with

# Each gives the value of `f(y)`, for a function that does not depend on `y`.
SOLVERS = {
    "odeint": lambda f: odeint(lambda y, t: f(y), 0.0, [0, 1])[-1, 0],
    "solve_ivp": lambda f: solve_ivp(lambda t, y: f(y), (0, 1), [0.0], t_eval=[1]).y[0, 0],
    "root": lambda f: root(lambda x: f(x) - x, [0.0]).x[0],
    "fixed_point": lambda f: fixed_point(f, [0.0], method="iteration")[0],
}
CUBES = {
    "ops": lambda w: w**3,
    "a view": lambda w: w[None][0] ** 3,
    "a checkpoint": lambda w: ag.checkpoint(lambda: w**3),
    "a Function": lambda w: w * square_with(lambda g, x: 2 * x * g)(w),
    "a transform": lambda w: ag.func.grad(lambda x: x * w**3)(1.0),
    "a solver": lambda w: SOLVERS["fixed_point"](lambda y: w**3),
    "a jitted function": ag.func.jit(lambda w: w**3),
    "a list": lambda w: ag.array([w, w, w]).prod(),
}


@pytest.fixture(params=SOLVERS)
def solve(request):
    return SOLVERS[request.param]


@pytest.mark.parametrize("way", CUBES)
def test_a_closed_over_tensor_gets_its_gradient_through(solve, way):
    w = leaf(2.0)
    solve(lambda y: CUBES[way](w)).backward_sync()
    assert_close(w.grad.item(), 12, 1e-6)


def test_a_computed_tensor_and_its_source_each_count_once(solve):
    w, calls = leaf(2.0), []
    square = w * w
    square.register_hook(lambda g: calls.append(1))
    solve(lambda y: square + w).backward_sync()
    assert_close(w.grad.item(), 5, 1e-6)
    assert calls == [1]


def test_a_tensor_that_is_returned_as_it_is_gets_its_gradient(solve):
    w = leaf([2.0])
    solve(lambda y: w).backward_sync()
    assert_close(w.grad.item(), 1, 1e-6)


def test_a_tensor_that_only_a_later_branch_reads_gets_its_gradient():
    early, late = leaf(1.0), leaf(2.0)
    odeint(lambda y, t: early if t < 1 else late, 0.0, [0, 4])[-1, 0].backward_sync()
    assert_close([early.grad.item(), late.grad.item()], [1, 3], 1e-5)


@pytest.mark.filterwarnings("ignore::agrad.StaleGradientWarning")
def test_backward_uses_the_weights_that_forward_used(solve):
    w, buffer = leaf(2.0), ag.tensor(1.0)
    loss = solve(lambda y: buffer * w**3)
    with ag.no_grad():
        w += 1
        buffer += 1
    loss.backward_sync(max_staleness=1)
    assert_close(w.grad.item(), 12, 1e-6)


def test_a_name_that_a_loop_binds_again_keeps_its_value():
    weights, total = [leaf(2.0), leaf(3.0)], 0
    for w in weights:
        total = total + odeint(lambda y, t: w * w, 0, [0, 1])[-1, 0]  # noqa: B023
    total.backward_sync()
    assert_close([w.grad.item() for w in weights], [4, 6], 1e-6)


def test_a_tensor_that_an_equal_one_has_replaced_is_refused(solve):
    weights = {"w": leaf(2.0)}
    loss = solve(lambda y: 3 * weights["w"])
    weights["w"] = leaf(2.0)
    with pytest.raises(ag.NotDifferentiableError, match="replaced another"):
        loss.backward_sync()


def test_an_array_in_args_is_kept_as_it_was():
    w, scale = leaf(2.0), np.ones(1)
    loss = root(lambda x, p: p["w"] * p["scale"] - x, [0.0], {"w": w, "scale": scale}).x
    scale *= 5
    loss.sum().backward_sync()
    assert_close(w.grad.item(), 1)


def test_a_function_that_has_changed_is_refused(solve):
    w, scale = leaf(2.0), np.ones(1)
    loss = solve(lambda y: w * scale)
    scale *= 5
    with pytest.raises(RuntimeError, match="other values in backward"):
        loss.backward_sync()
    assert w.grad is None


def test_a_function_that_converts_a_tensor_is_refused(solve):
    w = leaf(2.0)
    with pytest.raises(ag.NotDifferentiableError, match="a float"):
        solve(lambda y: float(w)).backward_sync()


def test_a_function_that_writes_to_an_outside_tensor_is_refused(solve):
    w, buffer = leaf(2.0), ag.zeros(1)

    def f(y):
        buffer[0] = w
        return buffer

    with pytest.raises(RuntimeError, match="writes to a tensor"):
        solve(f)


def test_a_function_that_caches_a_tensor_is_refused(solve):
    w, cache = leaf(2.0), []

    def f(y):
        if not cache:
            cache.append(w * w)
        return cache[0]

    with pytest.raises(RuntimeError, match="keeps a tensor"):
        solve(f)


def test_a_use_that_bypasses_the_parameter_is_refused(solve):
    w = leaf(2.0)
    with pytest.raises(ag.NotDifferentiableError, match="through `args`"):
        solve(lambda y: ag.func.grad(lambda x: x**3)(w)).backward_sync()


def test_a_module_is_trained_through_a_solver():
    layer, start = ag.nn.Linear(2, 2), np.array([1.0, -1.0])
    solved = odeint(lambda y, t: np.tanh(layer(y)), start, [0, 1e-3], rtol=1e-11, atol=1e-12)[-1]
    stepped = start + 1e-3 * np.tanh(layer(start))
    for got, wanted in zip(
        *(ag.grad_sync(y.sum(), layer.parameters()) for y in (solved, stepped)), strict=True
    ):
        assert_close(got.numpy(), wanted.numpy(), 1e-2)


def test_vmap_maps_a_closed_over_tensor_and_its_gradient(solve):
    mapped = ag.func.vmap(ag.func.value_and_grad(lambda w: solve(lambda y: w**3)))
    assert_close(mapped(np.array([1.0, 2.0])), [[1, 8], [3, 12]], 1e-6)


def test_jit_warns_and_then_gives_the_gradient_of_each_call(solve):
    gradient = ag.func.jit(ag.func.grad(lambda w: solve(lambda y: w * w * w.detach())))
    with pytest.warns(ag.JitWarning):
        assert_close(gradient(np.array(1.0)), 2, 1e-6)
    assert_close(gradient(np.array(2.0)), 8, 1e-6)


def test_a_hessian_goes_through(solve):
    assert_close(
        ag.func.hessian(lambda w: solve(lambda y: w[0] ** 2 * w[1]))([1.0, 2.0]),
        [[4, 2], [2, 0]],
        1e-6,
        1e-9,
    )


def oscillation(k):
    return odeint(lambda y, t: [y[1], -k * y[0]], [1, 0], [0, 3])[-1, 0]


def equilibrium(k):
    return root(lambda x: x**3 + x - k, np.ones(60)).x.sum()


@pytest.mark.parametrize("loss_of", [oscillation, equilibrium])
@pytest.mark.parametrize("way", ["awaited", "computed", "checkpointed"])
async def test_backward_lets_the_loop_turn_and_gives_the_same_bits(loss_of, way):
    k, turns = leaf(2.0), 0
    loss = ag.checkpoint(lambda: 2 * loss_of(k)) if way == "checkpointed" else 2 * loss_of(k)
    call = asyncio.ensure_future(
        ag.compute(loss.backward_sync) if way == "computed" else loss.backward()
    )
    while not call.done():
        turns += 1
        await asyncio.sleep(0)
    await call
    assert turns > 10
    assert k.grad.item() == ag.grad_sync(2 * loss_of(k), k)[0].item()


async def test_a_backward_that_is_cancelled_midway_writes_nothing():
    k, inside = leaf(2.0), asyncio.Event()

    def rate(y, t):
        if y.requires_grad:
            inside.set()
        return [y[1], -k * y[0]]

    call = asyncio.ensure_future(odeint(rate, [1, 0], [0, 6]).sum().backward())
    await inside.wait()
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    assert k.grad is None


async def test_solves_that_interleave_do_not_disturb_each_other():
    gradient = ag.func.grad(oscillation)
    together = await asyncio.gather(*(ag.compute(gradient, k) for k in (1.0, 2.0)))
    assert together == [gradient(1.0), gradient(2.0)]


@pytest.mark.parametrize(
    "solve",
    [
        lambda f: solve_ivp(lambda t, y: f(y), (0, 9), [0.0], rtol=1e-9),
        lambda f: fixed_point(f, [0.0], method="iteration"),
    ],
    ids=["solve_ivp", "fixed_point"],
)
async def test_under_compute_a_forward_in_plain_python_gives_way(solve):
    order = []

    def noting(name):
        return lambda y: (order.append(name), np.cos(y + np.zeros(20_000))[:1])[1]

    await asyncio.gather(*(ag.compute(solve, noting(name)) for name in "ab"))
    assert "".join(order).count("ab") > 5
