import numpy as np
import pytest

from tests.ops.derivatives import assert_close, derivatives, slope, slopes


def test_sinc_has_its_taylor_coefficients_at_zero():
    assert_close(derivatives(np.sinc, 0, 4), [0, -(np.pi**2) / 3, 0, np.pi**4 / 5])
    assert_close(slope(np.sinc, 1e-9), -(np.pi**2) / 3 * 1e-9)


def test_the_series_of_sinc_meets_its_recurrence():
    inside, outside = (derivatives(np.sinc, 2 / np.pi + step, 4) for step in (-1e-14, 1e-14))
    assert_close(inside, outside, rtol=1e-10)


def test_tanh_gives_the_same_bits_on_large_and_small_arrays():
    x = np.linspace(-3, 3, 5000)
    assert np.array_equal(slope(np.tanh, x)[::100], slope(np.tanh, x[::100]))


def test_arctan2_has_no_gradient_at_the_origin():
    assert slopes(np.arctan2, 0, 0) == [0, 0]
    assert slope(np.angle, 0, complex) == 0


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_arctan2_is_right_where_squares_leave_the_range(scale):
    assert_close(slopes(np.arctan2, scale, scale), [0.5 / scale, -0.5 / scale])


@pytest.mark.parametrize("function", [np.arcsinh, np.arccosh])
def test_inverse_hyperbolic_functions_are_right_for_huge_arguments(function):
    assert_close(slope(function, 1e200), 1e-200)


@pytest.mark.parametrize(
    ("function", "z"), [(np.arcsin, 2), (np.arccos, 2), (np.arccosh, -2), (np.arcsinh, 2j)]
)
def test_on_a_branch_cut_the_gradient_belongs_to_the_side_of_the_value(function, z):
    beside = z + 1e-10 * (1 if z.imag else 1j)
    assert_close(function(complex(z)), function(beside), rtol=1e-8)
    assert_close(slope(function, z, complex), slope(function, beside, complex), rtol=1e-8)
