import math

import numpy as np
import pytest

from tests.ops.derivatives import assert_close, derivatives, slope, slopes


def test_expm1_keeps_a_tiny_gradient():
    assert_close(slope(np.expm1, -50), math.exp(-50))


@pytest.mark.parametrize("function", [np.logaddexp, np.logaddexp2])
@pytest.mark.parametrize("value", [0, 1e17, -np.inf, np.inf])
def test_a_tie_in_logaddexp_is_shared_at_any_size(function, value):
    assert slopes(function, value, value) == [0.5, 0.5]


@pytest.mark.parametrize(("x", "expected"), [(-900, [0, 0]), (900, [1, 0]), (-np.inf, [0, 0])])
def test_logaddexp_has_finite_derivatives_far_out(x, expected):
    assert derivatives(lambda t: np.logaddexp(t, 0), x, 2) == expected


def test_a_masked_logarithm_has_sound_second_derivatives():
    def entropy(x):
        return np.where(x > 0, x * np.log(x), 0)

    assert derivatives(entropy, 0, 2) == derivatives(entropy, -1, 2) == [0, 0]
