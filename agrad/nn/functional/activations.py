"""Activations. Each is one node that saves one array. See Note [One formula]."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from agrad import native
from agrad.graph import costs
from agrad.graph.kernels import load_module
from agrad.native.coefficients import NORMAL_LOGIT, SATURATED, TANH_LOGIT, steepness
from agrad.nn.functional.formulas import blockwise, cast, real
from agrad.nn.functional.gating import gated
from agrad.primitives.batching import over_leading_axes
from agrad.primitives.op import Op, primitive
from agrad.primitives.operands import Array, Operand, operand
from agrad.primitives.publishing import implements

_RELU_PASSES = 2


def _fused(kernel: str, passes: int, formula: Callable[..., Array], *arrays: Array) -> Array:
    """The native kernel of this name where it serves, and otherwise the formula."""
    if fused := native.kernels("activations", arrays[0].size * passes * costs.ELEMENT, *arrays):
        return getattr(fused, kernel)(*arrays)
    return blockwise(formula, *arrays)


def _activation(
    name: str, kernel: str, passes: int, value: Callable[..., Array], slope: Callable[..., Array]
) -> Op:
    def gradient(g: Array, x: Array) -> Array:
        return gated(slope(x), g)

    return primitive(
        name,
        lambda x: _fused(kernel, passes, value, x),
        lambda g, x: _fused(f"{kernel}_gradient", passes, gradient, g, x),
        cost=passes,
        elementwise=True,
        finite=True,  # or as good as: the rule itself keeps a gradient of zero at zero
    )


_relu = primitive(
    "relu",
    lambda x: _fused("relu", _RELU_PASSES, lambda x: np.maximum(x, 0), x),
    lambda g, out: _fused("relu_gradient", _RELU_PASSES, lambda g, y: gated(g, y != 0), g, out),
    cost=_RELU_PASSES,
    elementwise=True,
    finite=True,
)


@implements()
def relu(input: Operand) -> Array:
    """`max(input, 0)`. Its gradient at 0 is 0."""
    x, dtype = real(input, "relu")
    return cast(_relu(x), dtype)


_leaky_relu = primitive(
    "leaky_relu",
    lambda x, slope: (np.maximum if slope <= 1 else np.minimum)(x, x * slope),
    lambda g, x, slope: np.where(x > 0, g, g * slope),
    cost=3,
    elementwise=True,
    finite=True,
)


@implements()
def leaky_relu(input: Operand, negative_slope: float = 0.01) -> Array:
    """`input` where it is positive, and `input * negative_slope` elsewhere."""
    x, dtype = real(input, "leaky_relu")
    slope = float(negative_slope)
    return cast(_leaky_relu(x, slope) if slope else _relu(x), dtype)


@implements()
def tanh(input: Operand) -> Array:
    """The hyperbolic tangent."""
    return np.tanh(operand(input))


@np.errstate(over="ignore", under="ignore")
def _logistic(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


logistic = primitive(
    "sigmoid", _logistic, lambda g, out: g * out * (1 - out), cost=3, elementwise=True
)


@implements()
def sigmoid(input: Operand) -> Array:
    """`1 / (1 + exp(-input))`."""
    x, dtype = real(input, "sigmoid")
    return cast(logistic(x), dtype)


@np.errstate(over="ignore", under="ignore")
def _softplus_forward(x: Any, beta: float, threshold: float) -> Any:
    scaled = x * beta
    smooth = (np.maximum(scaled, 0) + np.log1p(np.exp(-np.abs(scaled)))) / beta
    return np.where(scaled > threshold, x, smooth)


def _softplus_rule(g: Array, x: Array, beta: float, threshold: float) -> Array:
    scaled = x * beta
    return g * np.where(scaled > threshold, 1, logistic(scaled))


smooth_relu = primitive("softplus", _softplus_forward, _softplus_rule, cost=8, elementwise=True)


@implements()
def softplus(input: Operand, beta: float = 1.0, threshold: float = 20.0) -> Array:
    """`log(1 + exp(beta * input)) / beta`, or `input` itself where `beta * input > threshold`."""
    if beta == 0:
        raise ValueError("softplus divides by beta, which must not be 0. The default is 1.")
    x, dtype = real(input, "softplus")
    return cast(smooth_relu(x, float(beta), float(threshold)), dtype)


def _opened(x: Any, gate: Any) -> Any:
    """`x * gate` for a gate that closes as x falls. The limit at minus infinity is 0."""
    gate *= x.clip(np.finfo(x.dtype).min, np.inf)
    return gate


def _silu_slope(x: Array) -> Array:
    largest = np.finfo(x.dtype).max
    x = np.clip(x, -largest, largest)
    gate = logistic(x)
    slope = 1 - gate
    slope *= x
    slope += 1
    slope *= gate
    return slope


_silu = _activation("silu", "silu", 5, lambda x: _opened(x, _logistic(x)), _silu_slope)


@implements()
def silu(input: Operand) -> Array:
    """`input * sigmoid(input)`."""
    x, dtype = real(input, "silu")
    return cast(_silu(x), dtype)


def _polynomial_forward(x: Any, coefficients: tuple[float, ...]) -> Any:
    """Lowest power first."""
    if len(coefficients) == 1:
        return np.full_like(x, coefficients[0])
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total += coefficient
        total *= x
    total += coefficients[0]
    return total


def _polynomial_rule(g: Array, x: Array, coefficients: tuple[float, ...]) -> Array:
    derivative = tuple(power * c for power, c in enumerate(coefficients))[1:]
    return g * _polynomial(x, derivative or (0.0,))


_polynomial: Op = primitive(
    "polynomial",
    _polynomial_forward,
    _polynomial_rule,
    cost=3,
    elementwise=True,
    batch=over_leading_axes(0),
)


def _logistic_gelu(kernel: str, logit: tuple[float, ...], passes: int) -> Op:
    """`x * logistic(x * p(x * x))`, for the polynomial `logit`."""
    negated, rising = tuple(-coefficient for coefficient in logit), steepness(logit)

    @np.errstate(over="ignore", under="ignore")
    def value(x: Any) -> Any:
        x = x.clip(-SATURATED, np.inf)  # the gate is shut there, and the limit is 0
        exponent = _polynomial_forward(x * x, negated)
        exponent *= x
        odds = np.exp(exponent)
        odds += 1
        return x / odds

    def slope(x: Array) -> Array:
        x = np.clip(x, -SATURATED, SATURATED)
        square = x * x
        gate = _polynomial(square, logit)
        gate *= x
        gate = logistic(gate)
        total = _polynomial(square, rising)
        total *= x
        total *= 1 - gate
        total += 1
        total *= gate
        return total

    return _activation("gelu", kernel, passes, value, slope)


def _ndtr(x: Any) -> Any:
    return load_module("scipy.special").ndtr(x)


def _normal_density(x: Array) -> Array:
    return np.exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))


_normal_cdf = primitive(
    "normal_cdf", _ndtr, lambda g, x: g * _normal_density(x), cost=10, elementwise=True
)


def _gelu_slope(x: Array) -> Array:
    x = np.clip(x, -SATURATED, SATURATED)
    return _normal_cdf(x) + x * _normal_density(x)


_gelu = _activation("gelu", "gelu", 20, lambda x: _opened(x, _ndtr(x)), _gelu_slope)
# SciPy works one number at a time. In float32, a fit is as good and several times faster.
_fitted_gelu = _logistic_gelu("gelu", NORMAL_LOGIT, 8)
_tanh_gelu = _logistic_gelu("tanh_gelu", TANH_LOGIT, 6)


@implements()
def gelu(input: Operand, approximate: str = "none") -> Array:
    """`input` times the normal distribution function of it. GPT-2 uses `approximate="tanh"`."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}.")
    x, dtype = real(input, "gelu")
    if approximate == "tanh":
        return cast(_tanh_gelu(x), dtype)
    if x.dtype == np.float32:
        return cast(_fitted_gelu(x), dtype)
    load_module("scipy.special")  # before the op, whose forward cannot give way
    return cast(_gelu(x), dtype)
