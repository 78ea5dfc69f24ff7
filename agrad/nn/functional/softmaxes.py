"""Softmax and its logarithm. See Note [One formula]."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import numpy as np

from agrad import native
from agrad.graph import costs
from agrad.nn.functional.formulas import cast, real
from agrad.nn.functional.gating import gated, without_unused
from agrad.primitives.batching import along
from agrad.primitives.bound_rules import all_plain
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Operand
from agrad.primitives.publishing import implements

_PASSES = 4


@np.errstate(over="ignore", invalid="ignore")
def shifted(x: Any, top: Any) -> Any:
    """`x - top`, for each row's largest entry. Entries of plus infinity take all the weight."""
    out = x - top
    return np.where((top == np.inf) & (x == top), 0, out) if (top == np.inf).any() else out


def _kernels(axis: Any, x: Array, *others: Array) -> ModuleType | None:
    if axis not in (-1, x.ndim - 1, (x.ndim - 1,)):
        return None
    return native.kernels("softmaxes", x.size * _PASSES * costs.ELEMENT, x, *others)


def _softmax_forward(x: Any, axis: Any) -> Any:
    if fused := _kernels(axis, x):
        fused.softmax_in_place(out := x.copy(), np.nan)
        return out
    out = np.exp(shifted(x, x.max(axis, keepdims=True, initial=-np.inf)))
    out /= out.sum(axis, keepdims=True)
    return out


def softmax_rule(g: Array, out: Array, axis: Any) -> Array:
    if fused := _kernels(axis, g, out):
        fused.gradient_in_place(part := g.copy(), out)
        return part
    if all_plain(g, out):
        part = g * out
        if np.isfinite(sums := part.sum(axis, keepdims=True)).all():
            part -= out * sums
            return part
    part = gated(g, out)
    return without_unused(part - gated(part.sum(axis, keepdims=True), out), g, axis)


def _log_softmax_forward(x: Any, axis: Any) -> Any:
    out = shifted(x, x.max(axis, keepdims=True, initial=-np.inf))
    if out.size:
        out -= np.log(np.exp(out).sum(axis, keepdims=True))
    return out


def _log_softmax_rule(g: Array, out: Array, axis: Any) -> Array:
    return without_unused(g - np.exp(out) * g.sum(axis, keepdims=True), g, axis)


normalized_exp = primitive(
    "softmax", _softmax_forward, softmax_rule, cost=_PASSES, batch=along("axis")
)
_log_softmax = primitive(
    "log_softmax", _log_softmax_forward, _log_softmax_rule, cost=5, batch=along("axis")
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
