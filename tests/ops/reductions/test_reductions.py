import itertools
import math

import numpy as np
import pytest

import agrad as ag
from tests.ops.derivatives import check, derivative, leaf

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize("zeros", list(itertools.product([0, 1], repeat=4)), ids=str)
def test_prod_is_right_to_third_order_with_any_zeros(zeros):
    x = np.array([2.0, 3, 5, 7]) * zeros
    for taken in [(), (0,), (2,), (0, 3), (1, 1)]:
        expected = [
            math.prod(np.delete(x, [*taken, i])) if len({*taken, i}) > len(taken) else 0
            for i in range(4)
        ]
        np.testing.assert_array_equal(derivative(np.prod, x, *taken), expected)


def test_prod_keeps_the_gradient_when_the_product_underflows():
    check(np.prod, [1e-200, 1e-200], [1e-200, 1e-200])


def test_a_zero_in_prod_wins_over_factors_that_overflow():
    check(np.prod, [0, 5, 1e200, 1e200], [INF, 0, 0, 0])


def test_prod_handles_each_lane_by_itself():
    check(lambda x: np.prod(x, 0), [[0, 2, 0], [3, 5, 0]], [[3, 5, 0], [0, 2, 0]])


def test_a_small_initial_keeps_prod_finite():
    assert np.prod(leaf([1e200, 1e200]), initial=1e-300).item() == pytest.approx(1e100)


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: np.max(x, 1), [[4, 4], [1, 2]], [[0.5, 0.5], [0, 1]]),
        (np.min, [-INF, 3, -INF], [0.5, 0, 0.5]),
        (np.max, [NAN, 3, NAN], [0.5, 0, 0.5]),
        (np.ptp, [2, 2], [0, 0]),
        (lambda x: np.max(x, initial=4), [4, 1], [0.5, 0]),
        (lambda x: np.max(x[1:], initial=x[0]), [4, 4, 4, 1], [1 / 3, 1 / 3, 1 / 3, 0]),
        (lambda x: np.max(x, initial=0, where=[False, True]), [4, 4], [0, 1]),
    ],
)
def test_ties_share_the_gradient(f, x, expected):
    check(f, x, expected)


def test_an_infinite_gradient_reaches_only_the_maximum():
    check(lambda x: np.sqrt(np.max(x)), [-1, 0], [0, INF])


@pytest.mark.parametrize(("f", "expected"), [(np.sum, 1), (np.mean, 0.5), (np.prod, 3)])
def test_where_keeps_a_nan_out_of_the_gradient(f, expected):
    check(lambda x: f(x, where=x == x), [3, NAN, 3], [expected, 0, expected])


def test_a_mask_changed_after_forward_keeps_the_gradient():
    x, mask = leaf([1, 2]), np.array([True, False])
    loss = np.sum(x, where=mask) + np.mean(x, where=mask) + np.max(x, where=mask, initial=0)
    mask[:] = False, True
    assert ag.grad_sync(loss, [x])[0].numpy().tolist() == [3, 0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_mean_has_numpys_bits(dtype, axis):
    x = np.random.default_rng(0).normal(size=(37, 301)).astype(dtype)
    np.testing.assert_array_equal(ag.mean(x, axis).numpy(), x.mean(axis), strict=True)


@pytest.mark.parametrize("f", [np.mean, np.max])
def test_half_precision_is_shared_among_more_elements_than_it_can_count(f):
    grad = derivative(f, np.zeros(2**17), dtype=np.float16)
    assert (grad == 2.0**-17).all()


@pytest.mark.parametrize("f", [np.sum, np.prod])
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 0), (50, 50)])
def test_scalars_and_empty_and_large_arrays_get_a_gradient_of_their_shape(f, shape):
    check(lambda x: f(x, axis=0), np.ones(shape), np.ones(shape))


def test_a_list_of_tensors_is_reduced():
    check(lambda x: ag.prod([x[0], 3.0, x[1]]), [2, 5], [15, 6])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: np.max(x, where=[True, False]), ValueError, "initial"),
        (lambda x: np.sum(x, initial=[1, 2]), ValueError, "single number"),
        (lambda x: np.sum(x, where=x), ag.NotDifferentiableError, "where"),
        (lambda x: np.sum(x, where=np.ones((3, 2), bool)), ValueError, "shape|dimensions"),
        (lambda x: np.mean(x, 1), np.exceptions.AxisError, "out of bounds"),
    ],
)
def test_bad_arguments_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(leaf([1, 2]))
