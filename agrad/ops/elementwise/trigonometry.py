"""Trigonometric and hyperbolic functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from agrad.ops.elementwise.rule_helpers import documented, over_length
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Operand, operand
from agrad.primitives.publishing import implements
from agrad.primitives.ufuncs import binary, unary

__all__ = [
    "acos",
    "acosh",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cos",
    "cosh",
    "deg2rad",
    "degrees",
    "rad2deg",
    "radians",
    "sin",
    "sinc",
    "sinh",
    "tan",
    "tanh",
]

_DEGREE = math.pi / 180
_IN_PLACE = 4096  # elements from which sparing a temporary is worth the test for it
_ONES = {np.dtype(char): np.ones((), char) for char in "fd"}  # a ufunc takes twice as long on 1.0


def _tanh_rule(g: Array, out: Array) -> Array:
    slope = out * out
    if type(g) is type(slope) is np.ndarray:
        if slope.size >= _IN_PLACE:
            return np.multiply(np.subtract(1, slope, out=slope), g, out=slope)
        return (_ONES.get(slope.dtype, 1.0) - slope) * g
    return (1.0 - slope) * g


sin = unary(np.sin, lambda g, x: np.cos(x) * g, cost=8)
cos = unary(np.cos, lambda g, x: -np.sin(x) * g, cost=8)
tan = unary(np.tan, lambda g, out: (out * out + 1) * g)
sinh = unary(np.sinh, lambda g, x: np.cosh(x) * g, cost=6)
cosh = unary(np.cosh, lambda g, x: np.sinh(x) * g, cost=6)
tanh = unary(np.tanh, _tanh_rule, forward_cost=10)
deg2rad = unary(np.deg2rad, lambda g: g * _DEGREE, cost=1, finite=True)
radians = unary(np.radians, lambda g: g * _DEGREE, cost=1, finite=True)
rad2deg = unary(np.rad2deg, lambda g: g / _DEGREE, cost=1, finite=True)
degrees = unary(np.degrees, lambda g: g / _DEGREE, cost=1, finite=True)


# For complex numbers these four go through `out`, which is on the right side of the branch cut.
def _arcsin_rule(g: Array, x: Array, out: Array) -> Array:
    return g / (np.cos(out) if x.dtype.kind == "c" else np.sqrt((1 - x) * (1 + x)))


def _arccos_rule(g: Array, x: Array, out: Array) -> Array:
    return -g / (np.sin(out) if x.dtype.kind == "c" else np.sqrt((1 - x) * (1 + x)))


def _arcsinh_rule(g: Array, x: Array, out: Array) -> Array:
    return g / (np.cosh(out) if x.dtype.kind == "c" else np.hypot(x, 1))


def _arccosh_rule(g: Array, x: Array, out: Array) -> Array:
    return g / (np.sinh(out) if x.dtype.kind == "c" else np.sqrt(x - 1) * np.sqrt(x + 1))


def _over_squared_length(side: Any, x: Any, y: Any) -> Array:
    length = np.hypot(x, y)  # x * x + y * y would overflow or underflow long before the result
    return over_length(over_length(side, length), length)


arcsin = asin = unary(np.arcsin, _arcsin_rule, cost=6)
arccos = acos = unary(np.arccos, _arccos_rule, cost=6)
arctan = atan = unary(np.arctan, lambda g, x: g / (x * x + 1), cost=3)
arcsinh = asinh = unary(np.arcsinh, _arcsinh_rule, cost=12)
arccosh = acosh = unary(np.arccosh, _arccosh_rule, cost=7)
arctanh = atanh = unary(np.arctanh, lambda g, x: g / ((1 - x) * (1 + x)), cost=4)
arctan2 = atan2 = documented(
    binary(
        np.arctan2,
        lambda g, x, y: _over_squared_length(y, x, y) * g,
        lambda g, x, y: -_over_squared_length(x, x, y) * g,
        cost=16,
    ),
    "The angle whose tangent is `x / y`, in the right quadrant. Its gradient at the origin is 0.",
)

_SERIES_RADIUS = 2.0
_SERIES_TERMS = 26  # 2**26 / 26! is below the precision of float64


def _sinc_derivative(x: Any, order: int) -> Any:
    if not order:
        return np.sinc(x)
    t = np.pi * np.asarray(x, np.result_type(x, np.float64))
    near = np.abs(t) < _SERIES_RADIUS
    # Differentiating t * f(t) = sin(t) gives a recurrence, which cancels badly near 0.
    far = np.where(near, 1, t)
    sine, cosine = np.sin(far), np.cos(far)
    value = sine / far
    for n in range(1, order + 1):
        sine, cosine = cosine, -sine
        value = (sine - n * value) / far
    series = [
        0.0 if (order + k) % 2 else (-1) ** ((order + k) // 2) / (order + k + 1) / math.factorial(k)
        for k in reversed(range(_SERIES_TERMS))
    ]
    value = np.asarray(value)
    value[near] = np.polyval(series, t[near])
    return (np.pi**order * value).astype(x.dtype)


_sinc: Callable[..., Array] = primitive(
    "sinc",
    _sinc_derivative,
    lambda g, x, order: _sinc(x, order + 1) * g,
    cost=60,
    elementwise=True,
)


@implements(np.sinc)
def sinc(x: Operand) -> Array:
    """`sin(pi x) / (pi x)`. Derivatives of every order are accurate at and near 0."""
    return _sinc(operand(x), 0)
