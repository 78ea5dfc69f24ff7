import numpy as np
import pytest

import agrad as ag
from tests.ops.derivatives import slope, slopes


@pytest.mark.parametrize("function", [np.maximum, np.minimum, np.fmax, np.fmin])
def test_a_tie_is_shared(function):
    assert slopes(function, 2, 2) == [0.5, 0.5]


@pytest.mark.parametrize("function", [np.fmax, np.fmin])
def test_a_skipped_nan_gets_no_gradient(function):
    assert slopes(function, np.nan, 2) == [0, 1]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.longdouble])
@pytest.mark.parametrize("repeats", [1, 1000])
def test_the_side_that_is_not_chosen_is_spared_an_infinite_gradient(dtype, repeats):
    x, expected = [-1, 4] * repeats, [0, 0.25] * repeats
    assert slope(lambda t: np.sqrt(np.maximum(t, 0)), x, dtype).tolist() == expected
    assert slope(lambda t: np.sqrt(np.where(t > 0, t, 0)), x, dtype).tolist() == expected


def test_a_large_broadcast_gradient_is_masked():
    x = [-1, 4] * 1000
    assert slope(lambda t: np.maximum(t, 0).sum(), x).tolist() == [0, 1] * 1000


def test_clip_shares_the_gradient_with_a_bound_that_it_meets():
    dx, low, high = slopes(np.clip, [-1, 0, 1, 2, 3, 4], 0, 2)
    assert (dx.tolist(), low, high) == ([0, 0.5, 1, 0.5, 0, 0], 1.5, 2.5)


def test_clip_promotes_its_three_arguments_together():
    high = ag.tensor([2], np.float32, requires_grad=True)
    assert np.clip(np.array([1], np.int8), 0.5, high).dtype == np.float32


def test_clip_takes_bounds_that_an_integer_dtype_cannot_hold():
    assert np.clip(ag.tensor([0, 255], np.uint8), -1, 300).tolist() == [0, 255]


def test_where_with_only_a_condition_gives_plain_indices():
    (indices,) = np.where(ag.tensor([0.0, 2.0], requires_grad=True))
    assert type(indices) is np.ndarray
    assert indices.tolist() == [1]


def test_where_keeps_the_condition_that_it_saw():
    x, condition = ag.tensor([1.0, 2.0], requires_grad=True), np.array([True, False])
    loss = np.where(condition, x, 0).sum()
    condition[:] = False
    assert ag.grad_sync(loss, [x])[0].tolist() == [1, 0]


def test_select_takes_lists_that_hold_tensors_and_the_first_true_condition():
    conditions = np.array([[True, False], [True, True]])
    assert slope(lambda t: ag.select(conditions, [[t, t], [3 * t, 5 * t]]), 1) == 6


def test_nan_to_num_stops_the_gradient_of_each_replaced_part():
    assert slope(np.nan_to_num, [np.nan, np.inf, 2]).tolist() == [0, 0, 1]
    assert slope(lambda z: np.nan_to_num(z) * (1 - 1j), complex(np.nan, 2), complex) == 1j


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: ag.where(t > 0, t), ValueError, "both x and y"),
        (lambda t: np.select([t > 0], [t, t]), ValueError, "one choice for each"),
        (lambda t: np.select([t], [t]), TypeError, "must be booleans"),
        (lambda t: np.clip(t, 0, 1, max=2), ValueError, "not both"),
        (lambda t: np.nan_to_num(t, copy=False), ValueError, "in place"),
        (lambda t: np.nan_to_num(t, nan=t[0]), ag.NotDifferentiableError, "replacements"),
    ],
)
def test_arguments_that_cannot_be_honoured_raise(call, error, message):
    with pytest.raises(error, match=message):
        call(ag.tensor([1.0, 2.0], requires_grad=True))
