"""Elementary functions of float32 that vectorise. Numba's own call a library for each number."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from agrad.native.compiling import helper


def floats(numbers: Iterable[float]) -> tuple[Any, ...]:
    """Numba takes a bare 1.0 for a float64, and would widen the whole formula."""
    return tuple(map(np.float32, numbers))


ZERO, ONE, TWO = floats([0, 1, 2])
LARGEST = np.finfo(np.float32).max

_LOG2_E = np.float32(math.log2(math.e))
_LN2_HIGH = np.float32(0.693359375)  # short enough that its product with an exponent is exact
_LN2_LOW = np.float32(math.log(2) - 0.693359375)
# Adding this rounds to a whole number, and leaves it in the lowest bits with float32's bias.
_ROUNDER = np.float32(1.5 * 2**23 + 127)
_VANISHES, _OVERFLOWS = floats([-88, 89])  # where the power of two becomes 0 and infinity
# A minimax fit of exp for up to half of log(2) on either side of 0, good to 1e-7.
_EXP = floats([1, 0.999999707, 0.499991482, 0.166676376, 0.0418981113, 0.00829028944])
_TANH = floats([1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835])
_TANH_SERIES_ENDS = np.float32(0.3)


def _reinterpreting(source: Any, target: Any) -> Any:
    """A function that takes the bits of one type of number for another."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(target))

    return intrinsic(lambda typing_context, x: (target(source), generate))


_bits = _reinterpreting(types.float32, types.int32)
_from_bits = _reinterpreting(types.int32, types.float32)


@helper
def _mirrored(bits: Any) -> Any:
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@helper
def order(x: Any) -> Any:
    """An integer that sorts as the float does."""
    return _mirrored(_bits(x))


@helper
def from_order(integer: Any) -> Any:
    return _from_bits(_mirrored(integer))


@helper
def clip(x: Any, low: Any, high: Any) -> Any:
    """NaN stays NaN."""
    x = low if x < low else x
    return high if x > high else x


@helper
def polynomial(x: Any, coefficients: Any) -> Any:
    """Lowest power first. Two terms a step halve the chain of results that wait for each other."""
    last, square = len(coefficients) - 1, x * x
    total = coefficients[last - 1] + coefficients[last] * x if last % 2 else coefficients[last]
    for pair in range(last // 2):
        i = (last // 2 - 1 - pair) * 2
        total = total * square + (coefficients[i] + coefficients[i + 1] * x)
    return total


@helper
def exp(x: Any) -> Any:
    x = clip(x, _VANISHES, _OVERFLOWS)
    rounded = x * _LOG2_E + _ROUNDER
    exponent = rounded - _ROUNDER
    power_of_two = _from_bits(np.int32(_bits(rounded) << 23))
    return polynomial(x - exponent * _LN2_HIGH - exponent * _LN2_LOW, _EXP) * power_of_two


@helper
def logistic(x: Any) -> Any:
    return ONE / (ONE + exp(-x))


@helper
def tanh(x: Any) -> Any:
    near_zero, elsewhere = x * polynomial(x * x, _TANH), TWO * logistic(TWO * x) - ONE
    return near_zero if abs(x) < _TANH_SERIES_ENDS else elsewhere


@helper
def gated(x: Any, gate: Any) -> Any:
    """`x * gate`, and 0 for a gate of 0 whatever `x` is."""
    return ZERO if gate == ZERO else x * gate
