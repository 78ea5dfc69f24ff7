"""The constants of the two GELUs, which the kernels and the NumPy code share. It needs no Numba."""

import math

# Either GELU is `x * logistic(x * p(x * x))`. These are the polynomials p, lowest power first.
# The first is a minimax fit for float32: in exact arithmetic, GELU is within 7e-8 of the truth and
# its slope within 4e-7. The second is exact, since (1 + tanh(u)) / 2 is logistic(2 * u).
NORMAL_LOGIT = (
    1.59576899,
    7.26678227e-02,
    -6.59094928e-05,
    -1.10555892e-04,
    7.94622759e-06,
    -2.6729381e-07,
    3.61872824e-09,
)
TANH_LOGIT = (2 * math.sqrt(2 / math.pi), 2 * math.sqrt(2 / math.pi) * 0.044715)
SATURATED = 40.0  # beyond this either GELU's slope is exactly 0 or 1, and powers could overflow


def steepness(logit: tuple[float, ...]) -> tuple[float, ...]:
    """The polynomial in `x * x` that is the derivative of `x * p(x * x)`."""
    return tuple((2 * power + 1) * coefficient for power, coefficient in enumerate(logit))
