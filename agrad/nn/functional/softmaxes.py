"""Softmax and its logarithm. See Note [One formula]."""

from __future__ import annotations

from typing import Any

import numpy as np

from agrad.nn.functional.formulas import cast, real
from agrad.nn.functional.gating import gated, without_unused
from agrad.primitives.batching import along
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Operand
from agrad.primitives.publishing import implements


@np.errstate(over="ignore", invalid="ignore")
def shifted(x: Any, top: Any) -> Any:
    """`x - top`, for each row's largest entry. Entries of plus infinity take all the weight."""
    out = x - top
    if (unbounded := top == np.inf).any():
        return np.where(unbounded & (x == top), 0, out)
    return out


def _softmax_forward(x: Any, axis: Any) -> Any:
    out = np.exp(shifted(x, x.max(axis, keepdims=True, initial=-np.inf)))
    out /= out.sum(axis, keepdims=True)
    return out


def softmax_rule(g: Array, out: Array, axis: Any) -> Array:
    part = gated(g, out)
    return without_unused(part - gated(part.sum(axis, keepdims=True), out), g, axis)


def _log_softmax_forward(x: Any, axis: Any) -> Any:
    out = shifted(x, x.max(axis, keepdims=True, initial=-np.inf))
    if out.size:
        out -= np.log(np.exp(out).sum(axis, keepdims=True))
    return out


def _log_softmax_rule(g: Array, out: Array, axis: Any) -> Array:
    return without_unused(g - np.exp(out) * g.sum(axis, keepdims=True), g, axis)


normalized_exp = primitive("softmax", _softmax_forward, softmax_rule, cost=4, batch=along("axis"))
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
