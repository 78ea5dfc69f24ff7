"""Activations. Each is one node that saves one array. See Note [One formula]."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from agrad import native
from agrad.graph import costs
from agrad.graph.kernels import load_module
from agrad.native import coefficients
from agrad.native.coefficients import SATURATED
from agrad.nn.functional.formulas import alike, blockwise, cast, real
from agrad.nn.functional.gating import gated
from agrad.primitives.op import Op, primitive
from agrad.primitives.operands import Array, Operand, operand
from agrad.primitives.publishing import implements

_RELU_PASSES = 2


def _fused(kernel: str, passes: int, formula: Callable[..., Array], *arrays: Array) -> Array:
    """The native kernel of this name where it serves, and otherwise the formula."""
    cost = arrays[0].size * passes * costs.ELEMENT
    if (fused := native.kernels("activations", cost, *arrays)) and alike(arrays):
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


def _polynomial(x: Array, factors: tuple[float, ...]) -> Array:
    """Lowest power first."""
    total = x * factors[-1]
    for factor in factors[-2:0:-1]:
        total += factor
        total *= x
    total += factors[0]
    return total


@np.errstate(over="ignore", under="ignore")
def _logistic_gelu(x: Any, logit: tuple[float, ...]) -> Any:
    """`x * logistic(x * p(x * x))`, for the polynomial `logit`."""
    x = x.clip(-SATURATED, np.inf)  # the gate is shut there, and the limit is 0
    exponent = _polynomial(x * x, tuple(-factor for factor in logit))
    exponent *= x
    odds = np.exp(exponent)
    odds += 1
    return x / odds


def _tanh_gelu_slope(x: Array) -> Array:
    linear, cubic = coefficients.TANH_LOGIT
    x = np.clip(x, -SATURATED, SATURATED)
    square = x * x
    gate = logistic(x * _polynomial(square, (linear, cubic)))
    slope = _polynomial(square, (linear, 3 * cubic))
    slope *= x
    slope *= 1 - gate
    slope += 1
    slope *= gate
    return slope


_tanh_gelu = _activation(
    "gelu", "tanh_gelu", 6, lambda x: _logistic_gelu(x, coefficients.TANH_LOGIT), _tanh_gelu_slope
)


def _normal_cdf(x: Any) -> Any:
    return load_module("scipy.special").ndtr(x)


def _normal_density(x: Array) -> Array:
    return np.exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))


def _gelu_value(x: Any) -> Any:
    if x.dtype == np.float32:  # SciPy takes one number at a time, and a fit is several times faster
        return _logistic_gelu(x, coefficients.NORMAL_LOGIT)
    return _opened(x, _normal_cdf(x))


def _gelu_slope_forward(x: Any) -> Any:
    if x.dtype != np.float32:
        x = x.clip(-SATURATED, SATURATED)
        return _normal_cdf(x) + x * _normal_density(x)
    x = x.clip(-coefficients.SLOPE_LIMIT, coefficients.SLOPE_LIMIT)
    square = x * x
    slope = _polynomial(square, coefficients.SLOPE_NUMERATOR)
    slope *= x
    slope /= _polynomial(square, coefficients.SLOPE_DENOMINATOR)
    slope += 0.5
    return slope


def _gelu_slope_rule(g: Array, x: Array) -> Array:
    x = np.clip(x, -SATURATED, SATURATED)
    return g * _normal_density(x) * (2 - x * x)


_gelu_slope = primitive(
    "gelu_slope", _gelu_slope_forward, _gelu_slope_rule, cost=10, elementwise=True
)
_gelu = _activation("gelu", "gelu", 10, _gelu_value, _gelu_slope)


@implements()
def gelu(input: Operand, approximate: str = "none") -> Array:
    """`input` times the normal distribution function of it. GPT-2 uses `approximate="tanh"`."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}.")
    x, dtype = real(input, "gelu")
    if approximate == "tanh":
        return cast(_tanh_gelu(x), dtype)
    if x.dtype != np.float32:
        load_module("scipy.special")  # before the op, whose forward cannot give way
    return cast(_gelu(x), dtype)
