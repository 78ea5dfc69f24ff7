"""Activations. Each is one node that saves one array. See Note [One formula]."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from agrad.graph.kernels import load_module
from agrad.nn.functional.formulas import blockwise, cast, real
from agrad.nn.functional.gating import gated
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Operand, operand
from agrad.primitives.publishing import implements

_TANH_LINEAR = math.sqrt(2 / math.pi)
_TANH_CUBIC = 0.044715 * _TANH_LINEAR
_SATURATED = 40.0  # beyond this either GELU's slope is exactly 0 or 1, and x * x could overflow

_relu = primitive(
    "relu",
    lambda x: np.maximum(x, 0),
    lambda g, out: gated(g, out != 0),
    cost=2,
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
    gate *= np.maximum(x, np.finfo(x.dtype).min)
    return gate


def _silu_rule(g: Array, x: Array) -> Array:
    largest = np.finfo(x.dtype).max
    x = np.clip(x, -largest, largest)
    gate = logistic(x)
    slope = 1 - gate
    slope *= x
    slope += 1
    slope *= gate
    slope *= g
    return slope


_silu = primitive(
    "silu",
    lambda x: blockwise(lambda block: _opened(block, _logistic(block)), x),
    lambda g, x: blockwise(_silu_rule, g, x),
    cost=5,
    elementwise=True,
)


@implements()
def silu(input: Operand) -> Array:
    """`input * sigmoid(input)`."""
    x, dtype = real(input, "silu")
    return cast(_silu(x), dtype)


def _ndtr(x: Any) -> Any:
    return load_module("scipy.special").ndtr(x)


def _normal_density(x: Array) -> Array:
    return np.exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))


_normal_cdf = primitive(
    "normal_cdf", _ndtr, lambda g, x: g * _normal_density(x), cost=5, elementwise=True
)


def _gelu_rule(g: Array, x: Array) -> Array:
    x = np.clip(x, -_SATURATED, _SATURATED)
    return (_normal_cdf(x) + x * _normal_density(x)) * g


_gelu = primitive(
    "gelu",
    lambda x: blockwise(lambda block: _opened(block, _ndtr(block)), x),
    lambda g, x: blockwise(_gelu_rule, g, x),
    cost=20,
    elementwise=True,
)


def _tanh_gate(x: Array) -> Array:
    inner = x * x
    inner *= _TANH_CUBIC
    inner += _TANH_LINEAR
    inner *= x
    return np.tanh(inner)


@np.errstate(over="ignore")
def _tanh_gelu_forward(x: Any) -> Any:
    out = _tanh_gate(x)
    out += 1
    out *= 0.5
    return _opened(x, out)


def _tanh_gelu_rule(g: Array, x: Array) -> Array:
    # With t = tanh(u), the slope is (1 + t) * (1/2 + (1 - t) * x * u' / 2).
    x = np.clip(x, -_SATURATED, _SATURATED)
    gate = _tanh_gate(x)
    slope = x * x
    slope *= 1.5 * _TANH_CUBIC
    slope += 0.5 * _TANH_LINEAR
    slope *= x
    slope *= 1 - gate
    slope += 0.5
    gate += 1
    slope *= gate
    slope *= g
    return slope


_tanh_gelu = primitive(
    "gelu",
    lambda x: blockwise(_tanh_gelu_forward, x),
    lambda g, x: blockwise(_tanh_gelu_rule, g, x),
    cost=6,
    elementwise=True,
)


@implements()
def gelu(input: Operand, approximate: str = "none") -> Array:
    """`input` times the normal distribution function of it. GPT-2 uses `approximate="tanh"`."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}.")
    x, dtype = real(input, "gelu")
    if approximate == "tanh":
        return cast(_tanh_gelu(x), dtype)
    load_module("scipy.special")  # before the op, whose forward cannot give way
    return cast(_gelu(x), dtype)
