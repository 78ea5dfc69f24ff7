import itertools
import math

import numpy as np
import pytest

from tests.ops.derivatives import check, derivative, leaf


def cumprod_derivative(x, taken):
    """Of the sum of the running products, with respect to each index in `taken`."""
    if len(set(taken)) < len(taken):
        return 0
    return sum(math.prod(np.delete(x[: end + 1], taken)) for end in range(max(taken), len(x)))


@pytest.mark.parametrize("zeros", list(itertools.product([0, 1], repeat=4)), ids=str)
def test_cumprod_is_right_to_fourth_order_with_any_zeros(zeros):
    x = np.array([2.0, 3, 5, 7, 11]) * (*zeros, 1)
    for taken in [(), (0,), (2,), (3, 0), (1, 1), (4, 0, 2)]:
        expected = [cumprod_derivative(x, [*taken, i]) for i in range(5)]
        np.testing.assert_array_equal(derivative(np.cumprod, x, *taken), expected)


@pytest.mark.parametrize("length", range(1, 20))
def test_cumprod_with_a_zero_is_right_at_every_length(length):
    x = np.arange(length) % 3 + 1.0
    x[length // 2] = 0
    check(np.cumprod, x, [cumprod_derivative(x, [i]) for i in range(length)])


def test_cumprod_keeps_the_gradient_when_the_product_underflows():
    check(lambda x: np.cumprod(x)[-1], [1e-200, 1e-200], [1e-200, 1e-200])


def test_cumprod_keeps_a_gradient_that_underflows_against_the_product():
    check(lambda x: np.cumprod(x) * 1e-200, [1e-200], [1e-200])


def test_an_unused_nan_does_not_spoil_the_products_before_it():
    check(lambda x: np.cumprod(x)[:2], [2, 3, np.nan, 5], [4, 2, 0, 0])


def test_the_gradient_of_cumsum_counts_past_half_precision():
    assert derivative(np.cumsum, np.zeros(4096), dtype=np.float16)[0] == 4096


def test_vander_is_right_at_zero():
    check(lambda x: np.vander(x, 4), [0, 2], [1, 17])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (np.cumulative_sum, ValueError, "axis"),
        (lambda x: np.diff(x, -1), ValueError, "-1"),
        (lambda x: np.gradient(x, edge_order=2), ValueError, "needs 3 elements"),
        (lambda x: np.gradient(x, edge_order=3), ValueError, "1 or 2"),
        (lambda x: np.gradient(x, 1, 2, 3), TypeError, "each of the 2 axes"),
        (lambda x: np.gradient(x, [0, 1, 2], axis=0), ValueError, "2 coordinates"),
    ],
)
def test_bad_arguments_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(leaf(np.ones((2, 2))))
