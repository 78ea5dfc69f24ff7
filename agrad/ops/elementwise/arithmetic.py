"""Arithmetic on elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from agrad.graph.value import Tensor, Value, plain
from agrad.ops.elementwise.rule_helpers import (
    documented,
    masked,
    over_length,
    promoted,
    replaced,
    zeros,
)
from agrad.primitives.bound_rules import repair_zeros
from agrad.primitives.constant_op import ConstantOp
from agrad.primitives.following import maybe_any
from agrad.primitives.operands import NUMBERS, Array, Operand, operand
from agrad.primitives.publishing import DISPATCH
from agrad.primitives.subclasses import refuse_own_arithmetic
from agrad.primitives.ufuncs import binary, unary

__all__ = [
    "abs",
    "absolute",
    "add",
    "cbrt",
    "copysign",
    "divide",
    "divmod",
    "fabs",
    "float_power",
    "fmod",
    "heaviside",
    "hypot",
    "ldexp",
    "mod",
    "modf",
    "multiply",
    "negative",
    "positive",
    "pow",
    "power",
    "reciprocal",
    "remainder",
    "sqrt",
    "square",
    "subtract",
    "true_divide",
]

add = binary(np.add, lambda g: g, lambda g: g, cost=0.5, finite=True)
subtract = binary(np.subtract, lambda g: g, lambda g: -g, cost=0.5, finite=True)
multiply = binary(np.multiply, lambda g, y: g * y, lambda g, x: g * x, cost=1)
divide = true_divide = binary(np.divide, lambda g, y: g / y, lambda g, y, out: -(out / y * g))
negative = unary(np.negative, lambda g: -g, cost=0.5, finite=True)
positive = unary(np.positive, lambda g: g, cost=0, finite=True)
reciprocal = unary(np.reciprocal, lambda g, out: -g * out * out)
square = unary(np.square, lambda g, x: g * x * 2.0, cost=1.5)
sqrt = unary(np.sqrt, lambda g, out: g / out * 0.5)
cbrt = unary(np.cbrt, lambda g, out: g / (out * out * 3), cost=3)
ldexp = binary(np.ldexp, lambda g, y: np.ldexp(g, y), None, cost=4, finite=True)


def _base_rule(g: Array, x: Array, y: Any) -> Array:
    x = promoted(x, g)
    if type(y) not in NUMBERS:
        y = promoted(y, g)
        if isinstance(y, Value) or y.ndim:
            return repair_zeros(y, x ** (y - 1) * y * g)  # x ** 0 is constant, even at 0
    if y == 2:
        return g * x * 2
    if y == 3:
        return x * x * g * 3
    if y == 4:
        return x * x * x * g * 4
    if y == 0.5:
        return g / np.sqrt(x) * 0.5
    if y == 1:
        return g
    return zeros(g) if y == 0 else x ** (y - 1) * y * g


def _exponent_rule(g: Array, x: Any, y: Array, out: Array) -> Array:
    x = promoted(x, g)
    base = plain(x)
    flat = ((base == 0) & (plain(y).real >= 0)) | (np.isinf(base) & (plain(out) == 0))
    return out * np.log(replaced(x, flat, 1)) * g


power = pow = documented(
    binary(np.power, _base_rule, _exponent_rule, cost=6),
    """`x` to the power `y`.

    The gradient of `x ** 0` is 0 everywhere, and so is that of `0 ** y` for `y >= 0`. For a
    negative real `x`, the gradient in `y` is NaN.
    """,
)
float_power = binary(np.float_power, _base_rule, _exponent_rule, cost=10)


def _signed(g: Array, sign: Any) -> Array:
    """`g * sign`, which is 0 at the kink even if `g` is infinite there."""
    return repair_zeros(sign, g * sign)


def _absolute_rule(g: Array, x: Array) -> Array:
    if x.dtype.kind != "c":
        return _signed(g, np.sign(plain(x)))
    length = np.absolute(x)
    g = masked(g, plain(length) != 0)
    return g * (over_length(x.real, length) + 1j * over_length(np.imag(x), length))


absolute = abs = documented(
    unary(np.absolute, _absolute_rule, cost=3, holomorphic=False),
    "The absolute value. Its gradient at 0 is 0.",
)
fabs = documented(
    unary(np.fabs, _absolute_rule, cost=3),
    "The absolute value of real numbers. Its gradient at 0 is 0.",
)
copysign = documented(
    binary(
        np.copysign,
        lambda g, x, out: _signed(g, np.sign(plain(x)) * np.sign(plain(out))),
        zeros,
        cost=4,
    ),
    "The magnitude of `x` with the sign of `y`. The gradient is 0 in `y`, and at `x = 0`.",
)
hypot = documented(
    binary(
        np.hypot,
        lambda g, x, out: masked(g, plain(out) != 0) * over_length(x, out),
        lambda g, y, out: masked(g, plain(out) != 0) * over_length(y, out),
        cost=5,
        forward_cost=20,
    ),
    "The length of the vector `(x, y)`. Its gradient at the origin is 0.",
)
heaviside = documented(
    binary(np.heaviside, zeros, lambda g, x: masked(g, plain(x) == 0), finite=True),
    "The step function of `x`. Only `y`, its value at 0, gets a gradient other than 0.",
)


def _divisor_rule(g: Array, x: Any, y: Array, out: Array) -> Array:
    # Not floor(x / y): 1.0 / 0.1 rounds up to 10, although 0.1 fits only 9 times.
    return g * np.rint((plain(out) - plain(x)) / plain(y))


remainder = mod = documented(
    binary(np.remainder, lambda g: g, _divisor_rule, cost=4, forward_cost=20),
    "The remainder, with the sign of `y`. The gradient ignores the jumps.",
)
fmod = documented(
    binary(np.fmod, lambda g: g, _divisor_rule, cost=4, forward_cost=20),
    "The remainder, with the sign of `x`. The gradient ignores the jumps.",
)


def divmod(x: Operand, y: Operand, /) -> tuple[Any, Tensor]:
    """The pair `x // y`, which is a plain array, and `x % y`."""
    refuse_own_arithmetic((type(x), type(y)))
    a, b = (item if type(item) in NUMBERS else operand(item) for item in (x, y))
    return np.floor_divide(plain(a), plain(b)), remainder(a, b)


_modf = ConstantOp("modf", np.modf, cost=4, elementwise=True)


def modf(x: Operand, /) -> tuple[Tensor, Any]:
    """The fractional part, and the integral part, which is a plain array."""
    a = operand(x)
    fraction, whole = _modf(a)
    if maybe_any(np.isinf(whole)):
        a = np.where(np.isinf(whole), fraction, a)
    return fmod(a, fraction.dtype.type(1)), whole


DISPATCH[np.divmod] = divmod
DISPATCH[np.modf] = modf
