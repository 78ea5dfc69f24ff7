import numpy as np
import pytest

import agrad as ag
from tests.ops.derivatives import check, derivative, leaf

NAN = np.nan


@pytest.mark.parametrize("f", [np.std, np.nanstd])
@pytest.mark.parametrize("value", [0, 6, 0.1, 1e9 / 7])
def test_std_of_equal_elements_has_no_derivatives_even_if_their_mean_rounds(f, value):
    check(f, [value] * 3, [0, 0, 0])
    assert not derivative(f, [value] * 3, 0).any()


@pytest.mark.filterwarnings("ignore:overflow encountered")
@pytest.mark.parametrize("scale", [1e-300, 1e-160, 1, 1e200])
def test_the_gradient_of_std_does_not_depend_on_scale(scale):
    check(np.std, [scale, 3 * scale], [-0.5, 0.5])


def test_std_of_elements_one_rounding_step_apart_has_its_gradient():
    check(np.std, [1, np.nextafter(1, 2)], [-0.5, 0.5])


def test_a_constant_lane_leaves_the_second_derivatives_of_the_others():
    beside = derivative(lambda x: np.std(x, 1), [[1, 2, 4], [5, 5, 5]], (0, 1))
    np.testing.assert_allclose(beside, [derivative(np.std, [1, 2, 4], 1), [0, 0, 0]])


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "max", "min", "var", "std", "median"])
def test_nans_are_skipped_and_get_no_gradient(name):
    expected = np.insert(derivative(getattr(np, name), [1, 2, 4]), 1, 0)
    check(getattr(np, f"nan{name}"), [1, NAN, 2, 4], expected)


@pytest.mark.parametrize("name", ["mean", "max", "min", "var", "std", "median"])
def test_a_lane_of_nans_warns_and_gets_no_gradient(name):
    f = getattr(np, f"nan{name}")
    with pytest.warns(RuntimeWarning):
        check(lambda x: f(x, 1), [[NAN, NAN], [1, 2]], [[0, 0], derivative(f, [1, 2])])


@pytest.mark.parametrize("f", [np.var, np.std, np.median, np.max, np.prod])
def test_an_unused_lane_with_a_nan_gets_no_gradient(f):
    check(lambda x: f(x, 1)[1], [[NAN, 1], [1, 2]], [[0, 0], derivative(f, [1, 2])])


def test_ties_share_the_gradient_of_a_median():
    check(np.median, [2, 9, 2, 5], [0.25, 0, 0.25, 0.5])


def test_an_infinite_outlier_leaves_the_gradient_of_a_median():
    check(np.median, [np.inf, 1, 2], [0, 0, 1])


def test_a_median_that_is_nan_sends_its_gradient_to_the_nan():
    check(np.median, [1, NAN, 2], [0, 1, 0])


def test_the_gradient_for_q_is_the_gap_between_neighbours():
    check(lambda q: np.nanquantile([0, 1, NAN, 5], q), [0.25, 0.5, 0.75], [2, 0, 8])


def test_a_perfect_correlation_keeps_its_second_derivative():
    def correlation(x):
        return np.corrcoef(x, [-1, 0, 1])[0, 1]

    np.testing.assert_allclose(derivative(correlation, [-1, 0, 1], 1), [1 / 6, -1 / 3, 1 / 6])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: np.var(x, ddof=1, correction=1), ValueError, "only one"),
        (lambda x: np.var(x, ddof=x[0]), ag.NotDifferentiableError, "ddof"),
        (lambda x: np.quantile(x, 1.5), ValueError, "range"),
        (lambda x: np.quantile(x, x / 4, method="hazen"), ag.NotDifferentiableError, "hazen"),
        (lambda x: np.nanquantile(x[None], [[0.5]], (0, 1)), ValueError, "as a vector"),
        (lambda x: np.average(x, weights=[1, -1]), ZeroDivisionError, "sum to zero"),
        (lambda x: np.average(x, weights=[1]), TypeError, "axis"),
        (lambda x: np.average(x, 0, [1]), ValueError, "shape"),
        (lambda x: np.cov(x, fweights=x), ag.NotDifferentiableError, "fweights"),
        (lambda x: np.cov(x, fweights=[1, 1.5]), TypeError, "integers"),
        (lambda x: np.cov(x, aweights=-x), ValueError, "negative"),
        (lambda x: np.cov(x[None, None]), ValueError, "matrices"),
    ],
)
def test_bad_arguments_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(leaf([1, 2]))


def test_a_spread_stored_as_a_complex_number_stays_real():
    values = [1 + 1j, 3 - 1j]
    for spread in (np.std, np.var):
        x = leaf(values, complex)
        spread(x, dtype=complex).backward_sync(2 + 5j)
        expected = 2 * derivative(spread, values, dtype=complex)
        np.testing.assert_allclose(x.grad.numpy(), expected)
