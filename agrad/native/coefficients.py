"""The constants of the two GELUs, which the kernels and the NumPy code share. It needs no Numba."""

import math

# Either GELU is `x * logistic(x * p(x * x))`. These are the polynomials p, lowest power first.
# The first is a minimax fit for float32, which puts GELU within 7e-8 of the truth before rounding.
# The second is exact, since (1 + tanh(u)) / 2 is logistic(2 * u).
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

# The slope of the exact GELU is `1/2 + x * p(x * x) / q(x * x)`, to 3.3e-7 in float32: a minimax
# fit up to the limit. That is one of the points where NumPy rounds it to exactly 0 and 1.
SLOPE_NUMERATOR = (
    0.79788453,
    -3.07430385e-2,
    1.420914e-2,
    2.4192189e-5,
    3.58504138e-5,
    1.90881857e-7,
)
SLOPE_DENOMINATOR = (1.0, 0.294806189, 4.10648366e-2, 3.52877161e-3, 1.93522321e-4, 8.88737554e-6)
SLOPE_LIMIT = 5.97
