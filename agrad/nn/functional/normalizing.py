"""Softmax and layer normalisation. See Note [One formula]."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from agrad.nn.functional.kernels import cast, real
from agrad.primitives.layout import repair_zeros
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Operand
from agrad.primitives.publishing import implements


@np.errstate(over="ignore")
def _shifted(x: Any, axis: int) -> Any:
    return x - x.max(axis, keepdims=True, initial=-np.inf)


def _softmax_forward(x: Any, axis: int) -> Any:
    out = np.exp(_shifted(x, axis))
    out /= out.sum(axis, keepdims=True)
    return out


def softmax_rule(g: Array, out: Array, axis: int) -> Array:
    part = g * out
    part -= out * part.sum(axis, keepdims=True)
    return part


def _log_softmax_forward(x: Any, axis: int) -> Any:
    out = _shifted(x, axis)
    if out.size:
        out -= np.log(np.exp(out).sum(axis, keepdims=True))
    return out


def _sparing_unused(g: Array, part: Array, axis: Any) -> Array:
    """Note [Zero gradients], for a whole row: one that is masked out may well hold NaN."""
    repaired = repair_zeros(0, part)
    if repaired is part:
        return part
    return np.where((g == 0).all(axis, keepdims=True), repaired, part)


normalized_exp = primitive(
    "softmax",
    _softmax_forward,
    lambda g, out, axis: _sparing_unused(g, softmax_rule(g, out, axis), axis),
    cost=4,
)
_log_softmax = primitive(
    "log_softmax",
    _log_softmax_forward,
    lambda g, out, axis: _sparing_unused(g, g - np.exp(out) * g.sum(axis, keepdims=True), axis),
    cost=5,
)


@implements()
def softmax(input: Operand, dim: int) -> Array:
    """`exp(input)`, scaled to sum to 1 along the axis `dim`."""
    x, dtype = real(input, "softmax")
    return cast(normalized_exp(x, dim), dtype)


@implements()
def log_softmax(input: Operand, dim: int) -> Array:
    """The logarithm of `softmax`, which stays finite where that rounds to 0."""
    x, dtype = real(input, "log_softmax")
    return cast(_log_softmax(x, dim), dtype)


def _standardized(x: Array, axes: tuple[int, ...], eps: float, stash: Any) -> tuple[Array, Any]:
    """`x` with mean 0 and variance 1, and the mean and the factor that made it so."""
    mean, factor = stash or (x.mean(axes, keepdims=True), None)
    centered = x - mean
    if factor is None:
        factor = 1 / np.sqrt((centered * centered).mean(axes, keepdims=True) + eps)
    centered *= factor
    return centered, (mean, factor)


def _layer_norm_forward(x: Any, weight: Any, bias: Any, axes: tuple[int, ...], eps: float) -> Any:
    out, stash = _standardized(x, axes, eps, None)
    out *= weight
    out += bias
    return out, stash


def _layer_norm_rule(
    g: Array, x: Array, weight: Array, axes: tuple[int, ...], eps: float, stash: Any
) -> Array:
    unit, (_, factor) = _standardized(x, axes, eps, stash)
    part = g * weight
    unit *= (part * unit).mean(axes, keepdims=True)
    unit += part.mean(axes, keepdims=True)
    unit -= part
    unit *= -factor
    return _sparing_unused(g, unit, axes)


_layer_norm = primitive(
    "layer_norm",
    _layer_norm_forward,
    _layer_norm_rule,
    lambda g, x, axes, eps, stash: repair_zeros(g, g * _standardized(x, axes, eps, stash)[0]),
    lambda g: g,
    cost=4,
    stash=True,
)


@implements()
def layer_norm(
    input: Operand,
    normalized_shape: int | Sequence[int],
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
) -> Array:
    """Give the last axes, of shape `normalized_shape`, mean 0 and variance 1; scale and shift."""
    x, dtype = real(input, "layer_norm")
    shape = tuple(np.atleast_1d(normalized_shape).tolist())
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(f"layer_norm needs an input whose shape ends in {shape}, not {x.shape}.")
    affine = []
    for name, given, neutral in (("weight", weight, 1), ("bias", bias, 0)):
        if given is None:
            affine.append(np.array(neutral, x.dtype))
            continue
        array, own_dtype = real(given, "layer_norm")
        if array.shape != shape:
            raise ValueError(f"layer_norm needs a {name} of shape {shape}, not {array.shape}.")
        affine.append(array)
        dtype = np.promote_types(dtype, own_dtype)
    x = cast(x, np.promote_types(x.dtype, dtype))
    return cast(_layer_norm(x, *affine, tuple(range(-len(shape), 0)), eps), dtype)
