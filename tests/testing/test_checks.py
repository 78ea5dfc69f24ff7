"""gradcheck and gradgradcheck pass what is right, and name what is wrong."""

import asyncio

import numpy as np
import pytest

import agrad as ag
from agrad.testing import gradcheck, gradcheck_sync, gradgradcheck, gradgradcheck_sync
from tests.support import square_with

X = np.array([[0.5, -1.5], [2.0, 3.0]])


def plain(x, y):
    return np.tanh(x @ y), {"total": np.sum(x * x), "best": np.argmax(x)}


async def awaited(x, y):
    await asyncio.sleep(0)
    return plain(x, y)


@pytest.mark.parametrize("check", [gradcheck, gradgradcheck])
@pytest.mark.parametrize("f", [plain, awaited])
async def test_a_right_gradient_passes(check, f):
    assert await check(f, X, X[0]) is True


@pytest.mark.parametrize("check", [gradcheck_sync, gradgradcheck_sync])
@pytest.mark.parametrize("f", [plain, awaited])
def test_a_right_gradient_passes_the_blocking_twin(check, f):
    assert check(f, X, X[0]) is True


async def test_on_a_running_loop_the_blocking_twin_takes_plain_functions_only():
    assert gradcheck_sync(plain, X, X[0])
    with pytest.raises(RuntimeError, match=r"await gradgradcheck\("):
        gradgradcheck_sync(awaited, X, X[0])


def test_a_failure_names_the_input_the_element_and_both_values():
    square = square_with(lambda g, x: g * x * np.array([[2, 2], [5, 2]]))

    with pytest.raises(AssertionError) as caught:
        gradcheck_sync(lambda a, b: a + square(b), 1.0, X)

    assert str(caught.value).splitlines() == [
        "gradcheck: 1 of 20 derivatives differ (eps=1e-06, atol=1e-05, rtol=0.001). "
        "The worst is that",
        "  of output, element [1, 0]",
        "  by input 1, element [1, 0], which is 2.0",
        "  backward:           10",
        "  finite differences: 4",
    ]


def test_an_async_backward_is_checked(run):
    async def wrong(g, x):
        return 3 * g * x

    for check in (gradcheck_sync, lambda *args: run(gradcheck(*args))):
        with pytest.raises(AssertionError, match=r"backward: +3\n"):
            check(square_with(wrong), 1.0)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (square_with(lambda g, x: None), r"backward: +0\n"),
        (square_with(lambda g, x: g * np.nan), "backward: +nan"),
        (square_with(lambda g, x: 2 * x), "Does it multiply by `grad`"),
        (square_with(lambda g, x: 2 * x * abs(g)), "Does it multiply by `grad`"),
        (lambda x: x.numpy() ** 2, "finite differences: 3"),
        (lambda x: (x, x.item() ** 2), "of output 1\n"),
        (lambda x: x * np.random.default_rng().random(), "Seed its random draws"),
        (lambda x: x[None][x[None] > 1.5], "changes shape when input 0"),
        (lambda x: np.exp(x.astype(np.float32)), "less than double precision"),
    ],
)
def test_each_kind_of_fault_is_found(f, message):
    with pytest.raises(AssertionError, match=message):
        gradcheck_sync(f, 1.5)


@pytest.mark.parametrize(
    ("rule", "by"),
    [
        (lambda g, x: 2 * g * x.detach(), "by input 0"),
        (lambda g, x: 2 * g.detach() * x, "by the incoming gradient of output"),
    ],
)
def test_a_backward_that_is_cut_from_its_graph_fails_the_second_order_only(rule, by):
    assert gradcheck_sync(square_with(rule), X)
    with pytest.raises(AssertionError, match=f"of the gradient of input 0.*\n  {by}"):
        gradgradcheck_sync(square_with(rule), X)


def test_complex_numbers_are_checked_part_by_part():
    assert gradgradcheck_sync(square_with(lambda g, z: 2 * g * np.conj(z)), X + 1j)
    assert gradgradcheck_sync(lambda z, x: np.abs(z) * np.exp(1j * x), 1 + 2j, 0.5)
    with pytest.raises(AssertionError, match="imaginary part"):
        gradcheck_sync(square_with(lambda g, z: 2 * g * z), 1 + 2j)


def test_tensors_that_require_grad_are_checked_and_the_rest_are_constants():
    wrong, w = square_with(lambda g, x: g), ag.tensor(X, requires_grad=True)

    assert gradcheck_sync(lambda a, b, axis: np.sum(a * wrong(b), axis), w, ag.tensor(X), 0)


def test_a_check_changes_no_input_and_no_grad_and_works_under_no_grad():
    def f(x, constant):
        constant += 1
        x[0] = x[1] * outside
        return x * constant

    w, outside = ag.tensor(X, np.float32, requires_grad=True), ag.tensor(2.0, requires_grad=True)
    constant = np.ones(2)
    with ag.no_grad():
        assert gradgradcheck_sync(f, w, constant)

    assert (w.tolist(), constant.tolist()) == (X.tolist(), [1, 1])
    assert w.grad is outside.grad is None


def test_flat_functions_and_masked_outputs_pass():
    assert gradgradcheck_sync(lambda x: x * x * x, 0.0)
    assert gradgradcheck_sync(lambda x: np.where(x > 0, x, -np.inf), X)


def test_the_tolerances_decide():
    slightly_off = square_with(lambda g, x: 2.01 * g * x)

    assert gradcheck_sync(slightly_off, 1.0, rtol=0.01)
    assert gradcheck_sync(slightly_off, 1.0, atol=0.1)
    with pytest.raises(AssertionError):
        gradcheck_sync(slightly_off, 1.0)


async def test_a_check_lets_other_tasks_run():
    turns = []

    def f(x):
        asyncio.get_running_loop().call_soon(turns.append, None)
        seen.append(len(turns))
        return x * 2

    seen = []
    await gradcheck(f, X)

    assert seen == list(range(len(seen)))


def test_a_check_that_would_show_nothing_is_refused():
    w = ag.tensor(X, requires_grad=True)

    with pytest.raises(ValueError, match="nothing to check"):
        gradcheck_sync(lambda _: w * w, w)
    with pytest.raises(ValueError, match="nothing to check"):
        gradcheck_sync(np.argmax, w)
    with pytest.raises(ValueError, match=r"not gradcheck\(f, \(x, y\)\)"):
        gradcheck_sync(np.add, (X, X))
    with pytest.raises(TypeError, match="input 1 is a dict"):
        gradcheck_sync(lambda x, p: x * p["w"], w, {"w": w})
    with pytest.raises(ValueError, match="eps must be"):
        gradcheck_sync(np.sin, w, eps=0)


def test_a_result_or_a_class_in_place_of_the_function_is_named():
    class Cube(ag.Function):
        pass

    with pytest.raises(TypeError, match=r"a function and then its inputs.*ndarray first"):
        gradcheck_sync(X, np.sin)
    with pytest.raises(TypeError, match=r"pass Cube\.apply"):
        gradcheck_sync(Cube, X)
