import math

import numpy as np
import pytest

import agrad as ag
from tests.ops.derivatives import assert_close, derivatives, slope, slopes


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 4, 5, 0.5, -1])
def test_the_shortcuts_for_a_number_agree_with_an_array_exponent(exponent):
    x = [0.0, 0.3, 2.0]
    assert_close(slope(lambda t: t**exponent, x), slope(lambda t: t ** np.full(3, exponent), x))


@pytest.mark.parametrize("exponent", [3, np.array(3), np.array([3], np.uint8)])
def test_a_power_of_zero_has_every_derivative(exponent):
    assert derivatives(lambda x: x**exponent, 0, 5) == [0, 0, 6, 0, 0]


def test_the_mixed_derivative_of_a_power_survives_an_exponent_of_zero():
    x, y = ag.tensor(4.0, requires_grad=True), ag.tensor(0.0, requires_grad=True)
    (dx,) = ag.grad_sync(x**y, [x], create_graph=True)
    assert ag.grad_sync(dx, [y])[0].item() == 0.25


def test_powers_of_zero_and_infinity_that_stay_put_have_no_gradient_in_the_exponent():
    assert slope(lambda y: np.array([0, 0, np.inf]) ** y, [0, 2, -1]).tolist() == [0, 0, 0]


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32])
def test_a_narrow_base_does_not_lower_the_precision(dtype):
    assert_close(slope(lambda y: np.array([3], dtype) ** y, [2]), 9 * math.log(3))


@pytest.mark.parametrize(
    "length", [np.abs, np.fabs, lambda x: np.abs(x * 1j), lambda x: np.hypot(x, 0)]
)
def test_a_kink_gives_zero_even_to_an_infinite_gradient(length):
    assert_close(slope(lambda x: np.sqrt(length(x)), [-4, 0, 4]), [-0.25, 0, 0.25])
    assert derivatives(length, 0, 2) == [0, 0]


@pytest.mark.parametrize("scale", [1e-310, 1e300])
def test_lengths_have_finite_gradients_at_extreme_scales(scale):
    assert_close(slopes(np.hypot, 3 * scale, 4 * scale), [0.6, 0.8], rtol=1e-9)
    assert_close(slope(np.abs, (3 + 4j) * scale, complex), 0.6 + 0.8j, rtol=1e-9)


@pytest.mark.parametrize("function", [np.remainder, np.fmod])
def test_a_remainder_counts_the_divisors_that_really_fit(function):
    assert slopes(function, 1.0, 0.1) == [1, -9]


def test_copysign_reads_the_sign_of_zero():
    assert slope(lambda x: np.copysign(x, [0.0, -0.0]), [2, 2]).tolist() == [1, -1]


def test_modf_of_infinity_has_no_fraction():
    fraction, whole = np.modf(ag.tensor([np.inf, -2.5], requires_grad=True))
    assert (fraction.tolist(), whole.tolist()) == ([0, -0.5], [np.inf, -2])
