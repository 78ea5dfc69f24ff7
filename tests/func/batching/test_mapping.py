"""What `vmap` takes and gives, and how it nests with itself and with derivatives."""

import asyncio
import inspect
import pickle
from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import agrad as ag
from agrad import nn
from agrad.func import grad, hessian, jacfwd, jacrev, jvp, vjp, vmap
from agrad.nn import functional as F

rng = np.random.default_rng(0)
XS, W = rng.standard_normal((4, 3)), rng.standard_normal((3, 3))


def energy(x, w=W):
    return np.sum(np.tanh(x @ w) ** 2 * x[::-1])


def looped(function, xs=XS):
    return np.stack([function(x) for x in xs])


def test_the_function_runs_once_on_one_examples_shape():
    shapes = []
    result = vmap(lambda x: shapes.append(x.shape) or energy(x))(XS)
    assert shapes == [(3,)]
    assert_allclose(result, looped(energy), strict=True)


@pytest.mark.parametrize("in_axis", [0, 1, -1])
@pytest.mark.parametrize("out_axis", [0, 1, -1])
def test_examples_go_in_and_come_out_along_any_axis(in_axis, out_axis):
    x = rng.standard_normal((2, 3, 4))
    expected = np.stack([part.cumsum(0) for part in np.unstack(x, axis=in_axis)], out_axis)
    assert_allclose(vmap(lambda x: x.cumsum(0), in_axis, out_axis)(x), expected, strict=True)


def test_axes_follow_the_containers():
    Pair = namedtuple("Pair", "scaled label")

    def f(point, label, *, shift):
        return Pair({"y": point["x"] * point["scale"] + shift}, label)

    mapped = vmap(f, ({"scale": None, "x": 1}, None), Pair(1, None))
    result = mapped({"x": XS.T, "scale": 2}, "as it is", shift=np.arange(4))
    assert_allclose(result.scaled["y"], XS.T * 2 + np.arange(4))
    assert result.label == "as it is"


def test_a_result_that_no_example_changes_is_repeated_and_can_be_written():
    result = vmap(lambda x: np.ones(2))(XS)
    result[0] = 0
    assert result.tolist() == [[0, 0], [1, 1], [1, 1], [1, 1]]


def test_arrays_give_arrays_and_tensors_give_tensors():
    w = ag.tensor(W, requires_grad=True)
    assert type(vmap(energy)(XS)) is np.ndarray
    assert not vmap(energy)(ag.tensor(XS)).requires_grad
    assert vmap(lambda x: energy(x, w))(XS).requires_grad
    with ag.no_grad():
        assert type(vmap(lambda x: energy(x, w))(XS)) is np.ndarray


def test_no_examples_give_no_results():
    assert vmap(lambda x: x[:2] @ W[:2])(XS[:0]).shape == (0, 3)
    assert vmap(grad(energy))(XS[:0]).shape == (0, 3)


def test_writing_to_an_argument_leaves_the_callers_alone():
    def f(x):
        x[0] = 0
        return x

    xs = ag.tensor(XS)
    assert_array_equal(vmap(f)(xs).numpy(), XS * [0, 1, 1])
    assert_array_equal(xs.numpy(), XS)


def test_each_level_has_examples_of_its_own():
    table = vmap(lambda a: vmap(lambda b: energy(a * b))(W))(XS)
    assert_allclose(table, [[energy(a * b) for b in W] for a in XS])


def test_gradients_pass_through_two_levels_from_inside_and_outside():
    cube = rng.standard_normal((2, 4, 3))
    expected = np.stack([looped(grad(energy), xs) for xs in cube])
    assert_allclose(vmap(vmap(grad(energy)))(cube), expected)
    assert_allclose(vmap(grad(lambda xs: vmap(energy)(xs).sum()))(cube), expected)
    assert_allclose(grad(lambda cube: vmap(vmap(energy))(cube).sum())(cube), expected)


@pytest.mark.parametrize(
    "derivative",
    [
        hessian(energy),
        jacfwd(grad(energy)),
        jacrev(lambda x: np.outer(x, np.sin(x))),
        lambda x: jvp(energy, (x,), (x * x,))[1],
        lambda v: vjp(lambda x: np.sin(W @ x), W[0])[1](v)[0],
    ],
    ids=["hessian", "jacfwd", "jacrev", "jvp", "vjp"],
)
def test_any_derivative_can_be_mapped(derivative):
    assert_allclose(vmap(derivative)(XS), looped(derivative), atol=1e-12)


@pytest.mark.parametrize("argnums", [0, 1])
def test_per_example_gradients_can_be_differentiated(argnums):
    slope = grad(energy, 1)
    mapped = grad(lambda xs, w: np.sum(vmap(slope, (0, None))(xs, w) ** 2), argnums)
    loop = grad(lambda xs, w: sum(np.sum(slope(x, w) ** 2) for x in xs), argnums)
    assert_allclose(mapped(XS, W), loop(XS, W))


def test_rules_that_branch_on_values_keep_their_second_derivative():
    def f(x):
        values, vectors = np.linalg.eigh(np.diag(x) + W + W.T)
        return np.sum(values * vectors[0] ** 4)

    each = looped(hessian(f))
    assert_allclose(vmap(hessian(f))(XS), each)
    assert_allclose(grad(lambda xs: vmap(grad(f))(xs).sum())(XS), each.sum(1))
    assert_allclose(vmap(vmap(grad(f)))(XS.reshape(2, 2, 3)).reshape(4, 3), looped(grad(f)))


@pytest.mark.parametrize(
    "shared", [lambda w: w, lambda w: (w * 1).T, lambda w: grad(np.trace)(w) @ w]
)
def test_a_gradient_inside_does_not_hide_a_weight_from_outside(shared):
    def slope(x, w):
        return grad(lambda v, x: energy(x, v + shared(w)))(W, x)

    mapped = grad(lambda w: np.sum(vmap(slope, (0, None))(XS, w) ** 2))
    assert_allclose(mapped(W), grad(lambda w: sum(np.sum(slope(x, w) ** 2) for x in XS))(W))


def without_grad(x):
    with ag.no_grad():
        return x * 1


@pytest.mark.parametrize(
    "constant",
    [lambda x: x.detach(), without_grad, lambda x: grad(lambda y: y @ y / 2)(x.detach())],
)
def test_what_is_constant_inside_is_constant_from_outside(constant):
    slope = grad(lambda xs: np.sum(vmap(lambda x: x * constant(x))(xs)))(XS)
    assert_allclose(slope, XS)


def test_a_checkpoint_inside_keeps_its_gradient():
    def f(x):
        return ag.checkpoint(energy, x * 1)

    assert_allclose(vmap(grad(f))(XS), looped(grad(energy)))
    assert_allclose(grad(lambda xs: vmap(f)(xs).sum())(XS), looped(grad(energy)))


def test_a_checkpoint_outside_keeps_its_gradient():
    def total(xs):
        return np.sum(ag.checkpoint(vmap(grad(energy)), xs))

    assert_allclose(grad(total)(XS), looped(hessian(energy)).sum(1))


async def test_backward_reaches_the_weights_of_a_mapped_module():
    model = nn.Linear(3, 2, dtype=np.float64)
    await np.sum(vmap(model)(XS)).backward()
    assert_allclose(model.weight.grad.numpy(), np.tile(XS.sum(0), (2, 1)))


def test_each_example_draws_for_itself():
    nn.manual_seed(0)
    masks = vmap(lambda _: F.dropout(ag.ones(64), 0.5))(np.arange(8))
    assert len({mask.numpy().tobytes() for mask in ag.tensor(masks)}) == 8


async def test_an_async_function_is_awaited_while_other_tasks_work_as_usual():
    async def later(x):
        await asyncio.sleep(0)
        return energy(x)

    async def bystander():
        return bool(ag.tensor(1.0) > 0)

    assert inspect.iscoroutinefunction(vmap(later))
    slopes, seen = await asyncio.gather(vmap(grad(later))(XS), bystander())
    assert_allclose(slopes, looped(grad(energy)))
    assert seen


def test_debug_mode_looks_at_every_example():
    with ag.debug():
        assert_allclose(vmap(hessian(energy))(XS), looped(hessian(energy)), atol=1e-12)
        with pytest.warns(ag.DebugWarning, match="`sqrt` gave inf"):
            vmap(grad(np.sqrt))(np.array([1.0, 0.0]))


@pytest.mark.parametrize(
    "transformed",
    [
        lambda jit: jit(vmap(grad(energy))),
        lambda jit: vmap(jit(grad(energy))),
        lambda jit: grad(lambda xs: np.sum(jit(vmap(energy))(xs))),
        lambda jit: jit(jacfwd(vmap(energy))),
        lambda jit: jacrev(jit(vmap(energy))),
    ],
    ids=["outside", "inside", "under grad", "outside jacfwd", "under jacrev"],
)
def test_jit_changes_no_bit(transformed):
    fast, plain = transformed(ag.func.jit), transformed(lambda function: function)
    for xs in (XS, XS[::-1] * 2, XS - 1):
        assert_array_equal(np.asarray(fast(xs)), plain(xs))


def test_a_mapped_function_is_pickled():
    copy = pickle.loads(pickle.dumps(vmap(grad(energy), 1, 1)))
    assert_allclose(copy(XS.T), looped(grad(energy)).T)


def test_printing_shows_every_example(capsys):
    vmap(lambda x: print(x, repr(x), f"{x:.1f}") or x)(np.array([1.5, 2.5]))
    assert capsys.readouterr().out.count("[1.5 2.5]") == 3
