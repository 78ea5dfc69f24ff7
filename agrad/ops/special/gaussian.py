"""Error functions and the normal distribution."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from agrad.ops.elementwise.rule_helpers import widened
from agrad.ops.special.unwrapped import special
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array
from agrad.primitives.ufuncs import unary

__all__ = ["erf", "erfc", "erfcinv", "erfcx", "erfinv", "log_ndtr", "ndtr", "ndtri"]

_SLOPE = 2 / math.sqrt(math.pi)  # of erf at 0
_PEAK = 1 / math.sqrt(2 * math.pi)  # of the normal density
_FRACTION_DEPTH = 30  # enough for double precision where the fraction is used

erf = unary(special.erf, lambda g, x: np.exp(-x * x) * _SLOPE * g, cost=6)
erfc = unary(special.erfc, lambda g, x: np.exp(-x * x) * -_SLOPE * g, cost=6)
erfinv = unary(special.erfinv, lambda g, out: np.exp(out * out) / _SLOPE * g, cost=6)
erfcinv = unary(special.erfcinv, lambda g, out: np.exp(out * out) / -_SLOPE * g, cost=6)
ndtr = unary(special.ndtr, lambda g, x: np.exp(-0.5 * x * x) * _PEAK * g, cost=6)
ndtri = unary(special.ndtri, lambda g, out: np.exp(0.5 * out * out) / _PEAK * g, cost=6)


def _erfcx_derivative_values(x: Any, order: int) -> Any:
    """The derivatives obey `y[n + 1] = 2 x y[n] + 2 n y[n - 1]`, which cancels for large `x`.

    There the same recurrence is run downward, as a continued fraction for `y[n] / y[n - 1]`.
    """
    z = widened(x)
    start = np.asarray(special.erfcx(z))
    with np.errstate(all="ignore"):
        before, value = start, 2 * z * start - _SLOPE
        for n in range(1, order):
            before, value = value, 2 * z * value + 2 * n * before
    far = (z.real > 4) | ((z.real >= 0) & (np.abs(z) > 10))
    value = np.asarray(value)
    if far.any():
        tail, product, ratio = z[far], start[far], 0.0
        for n in range(order + _FRACTION_DEPTH, 0, -1):
            ratio = n / (0.5 * ratio - tail)
            if n <= order:
                product = product * ratio
        value[far] = product
    return value


_erfcx_derivative: Callable[..., Array] = primitive(
    "erfcx_derivative",
    _erfcx_derivative_values,
    lambda g, x, order: _erfcx_derivative(x, order + 1) * g,
    cost=50,
    elementwise=True,
)

erfcx = unary(special.erfcx, lambda g, x: _erfcx_derivative(x, 1) * g, cost=50)


def _log_ndtr_rule(g: Array, x: Array) -> Array:
    # The density over the distribution function, without the factor that underflows in both.
    return 2 * _PEAK / special.erfcx(widened(x) * -math.sqrt(0.5)) * g


log_ndtr = unary(special.log_ndtr, _log_ndtr_rule, cost=25)
