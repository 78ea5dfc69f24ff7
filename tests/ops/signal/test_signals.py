import numpy as np
import pytest

import agrad as ag
from tests.ops.derivatives import check, leaf

XP, FP = [0, 1, 3], [0, 2, 10]


def test_interp_is_flat_beyond_its_ends():
    check(lambda x: np.interp(x, XP, FP), [-np.inf, -1, 0.5, 2, 4, np.inf], [0, 0, 2, 4, 0, 0])


def test_on_a_knot_the_slope_is_the_mean_of_both_sides():
    check(lambda x: np.interp(x, XP, FP), XP, [1, 3, 2])


def test_on_a_knot_only_that_knots_value_counts():
    check(lambda fp: np.interp([1, 3], XP, fp), FP, [0, 1, 1])


def test_a_repeated_knot_is_a_step_with_finite_gradients():
    check(lambda fp: np.interp([0.5, 1, 1.5], [0, 1, 1, 2], fp), [0, 1, 5, 6], [0.5, 0.5, 1.5, 0.5])
    check(lambda xp: np.interp([0.5, 1.5], xp, [0, 1, 5, 6]), [0, 1, 1, 2], [-0.5] * 4)


@pytest.mark.parametrize("f", [np.convolve, np.correlate])
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_every_pair_of_lengths_is_aligned_as_in_numpy(f, mode):
    for n, m in np.ndindex(5, 5):
        a, v = np.arange(n + 1) + 1, 10 ** np.arange(m + 1)
        np.testing.assert_array_equal(f(ag.tensor(a), v, mode).numpy(), f(a, v, mode), strict=True)


def test_polyval_takes_a_list_that_contains_tensors():
    check(lambda x: ag.polyval([x[0], 0, x[1]], 3), [1, 1], [9, 1])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: np.interp(x, [1, 0], [0, 1]), ValueError, "increasing"),
        (lambda x: np.convolve(x, x, "middle"), ValueError, "mode"),
        (lambda x: np.correlate(x[None], x), ValueError, "vectors"),
        (lambda x: np.vander(x[None]), ValueError, "vector"),
        (lambda x: np.polyval(x, np.poly1d([1, 2])), TypeError, "poly1d"),
    ],
)
def test_bad_arguments_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(leaf([1, 2]))
