"""Activations. Each is one node that saves one array. See Note [One formula]."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from agrad.nn.functional.kernels import blockwise, cast, gated, real
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Operand, operand
from agrad.primitives.publishing import implements

_TANH_LINEAR = math.sqrt(2 / math.pi)
_TANH_CUBIC = 0.044715 * _TANH_LINEAR
_SATURATED = 40.0  # beyond this either GELU's slope is exactly 0 or 1, and x * x could overflow

_relu = primitive("relu", lambda x: np.maximum(x, 0), lambda g, out: gated(g, out != 0), cost=2)


@implements()
def relu(input: Operand) -> Array:
    """`max(input, 0)`. Its gradient at 0 is 0."""
    x, dtype = real(input, "relu")
    return cast(_relu(x), dtype)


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


def _silu_rule(g: Array, x: Array) -> Array:
    gate = logistic(x)
    slope = 1 - gate
    slope *= x
    slope += 1
    slope *= gate
    slope *= g
    return slope


_silu = primitive(
    "silu",
    lambda x: blockwise(lambda block: block * _logistic(block), x),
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
    from scipy.special import ndtr  # here, because SciPy is slow to import

    return ndtr(x)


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
    lambda x: blockwise(lambda block: block * _ndtr(block), x),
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
    out *= x
    return out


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
    return cast(_gelu(x) if approximate == "none" else _tanh_gelu(x), dtype)
