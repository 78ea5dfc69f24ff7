"""Sums of exponentials over axes. SciPy's own versions never dispatch, so users call these."""

from __future__ import annotations

from typing import Any, Literal, overload

import numpy as np

from agrad.graph.value import Tensor, plain
from agrad.ops.elementwise.rule_helpers import promoted, replaced
from agrad.ops.special.unwrapped import special
from agrad.primitives import batching
from agrad.primitives.constant_op import ConstantOp
from agrad.primitives.following import maybe_any, surely_all
from agrad.primitives.op import primitive
from agrad.primitives.operands import NUMBERS, Array, Axis, Operand, as_tensors, operand
from agrad.primitives.publishing import implements

__all__ = ["log_softmax", "logsumexp", "softmax"]


def _unused_as_zero(g: Array, part: Array, axis: Axis) -> Array:
    """Note [Zero gradients] for whole slices, such as an unused row that is all -inf."""
    undefined = np.isnan(plain(part))
    if not maybe_any(undefined):
        return part
    return replaced(part, undefined & ~np.any(plain(g), axis, keepdims=True), 0)


def _softmax_rule(g: Array, out: Array, axis: Axis) -> Array:
    return _unused_as_zero(g, (g - (g * out).sum(axis, keepdims=True)) * out, axis)


def _log_softmax_rule(g: Array, out: Array, axis: Axis) -> Array:
    return _unused_as_zero(g, g - np.exp(out) * g.sum(axis, keepdims=True), axis)


_softmax = primitive(
    "softmax",
    lambda x, axis: special.softmax(x, axis),
    _softmax_rule,
    cost=5,
    batch=batching.along("axis"),
)
_log_softmax = primitive(
    "log_softmax",
    lambda x, axis: special.log_softmax(x, axis),
    _log_softmax_rule,
    cost=7,
    batch=batching.along("axis"),
)


@implements()
def softmax(x: Operand, axis: Axis = None) -> Array:
    """`exp(x)`, scaled to sum to 1 over `axis`, which by default is every axis.

    SciPy's own function cannot take a recorded tensor: call this one.
    """
    return _softmax(x, axis)


@implements()
def log_softmax(x: Operand, axis: Axis = None) -> Array:
    """The logarithm of `softmax`, finite where that underflows.

    SciPy's own function cannot take a recorded tensor: call this one.
    """
    return _log_softmax(x, axis)


def _exponentials(a: Array, candidates: Any, axis: Axis) -> Array:
    """`exp(a)` over that of the largest candidate. Infinite largest ones all give 1.

    `exp(a - out)` would be shorter, but has the rounding error of a large `out`.
    """
    top = np.max(candidates.real, axis, keepdims=True, initial=-np.inf)
    if surely_all(np.isfinite(top)):
        return np.exp(a - top)
    return np.exp(replaced(a - top, np.isinf(top) & (plain(a) == top), 0))


def _spread(g: Array, terms: Array, summed: Array, axis: Axis) -> Array:
    total = summed.sum(axis, keepdims=True)
    g = g.reshape(total.shape)
    return _unused_as_zero(g, terms * (g / total), axis)


def _logsumexp_values(a: Any, axis: Axis, keepdims: bool) -> Any:
    """The usual case directly, since SciPy's checks cost far more than a small array's sum."""
    if a.dtype.char in "fd" and a.size:
        top = a.max(axis, keepdims=True)
        if np.isfinite(top).all():
            # Leaving one of the largest terms to log1p keeps the others from being rounded away.
            is_top = a == top
            rest = (np.exp(a - top) - is_top).sum(axis, keepdims=True)
            out = np.log1p(rest + (is_top.sum(axis, a.dtype, keepdims=True) - 1)) + top
            return out if keepdims else out.squeeze(axis)
    return special.logsumexp(a, axis, keepdims=keepdims)


def _logsumexp_rule(g: Array, a: Array, axis: Axis) -> Array:
    terms = _exponentials(a, plain(a), axis)
    if terms.dtype == np.float16:  # which cannot count far enough
        terms = terms.astype(np.float32)
    return _spread(g, terms, terms, axis)


def _weighted_terms(g: Array, a: Array, b: Array, axis: Axis) -> tuple[Array, Array]:
    """The exponentials, without and with their weights. A weight of 0 drops even an infinity."""
    a, dropped = (
        np.broadcast_to(promoted(a, g), np.broadcast_shapes(a.shape, b.shape)),
        plain(b) == 0,
    )
    bare = _exponentials(a, np.where(dropped, -np.inf, plain(a)), axis)
    return bare, replaced(b * bare, dropped & ~np.isfinite(plain(bare)), 0)


def _exponent_rule(g: Array, a: Array, b: Array, axis: Axis) -> Array:
    _, terms = _weighted_terms(g, a, b, axis)
    return _spread(g, terms, terms, axis)


def _weight_rule(g: Array, a: Array, b: Array, axis: Axis) -> Array:
    return _spread(g, *_weighted_terms(g, a, b, axis), axis)


def _weighted_values(a: Any, b: Any, axis: Axis, keepdims: bool, magnitude: bool) -> Any:
    if magnitude:
        return special.logsumexp(a, axis, b, keepdims, return_sign=True)[0]
    return special.logsumexp(a, axis, b, keepdims)


_logsumexp = primitive(
    "logsumexp",
    _logsumexp_values,
    _logsumexp_rule,
    cost=12,
    batch=batching.along("axis"),
)
_weighted = primitive(
    "logsumexp",
    _weighted_values,
    _exponent_rule,
    _weight_rule,
    cost=lambda a, b: 15.0 * np.broadcast(a, b).size,
    batch=batching.along("axis"),
)
_sign = ConstantOp(
    "logsumexp_sign",
    lambda a, b, axis, keepdims: special.logsumexp(a, axis, b, keepdims, return_sign=True)[1],
    cost=15,
    batch=batching.along("axis", arrays=2),
)


def _beside(x: Any, other: Any) -> Array:
    """`x` as an operand. A Python number takes the other's dtype, as it does in SciPy."""
    if type(x) in NUMBERS:
        return np.asarray(x, np.result_type(x, operand(other).dtype))
    return operand(x)


@overload
def logsumexp(
    a: Operand,
    axis: Axis = None,
    b: Operand | None = None,
    keepdims: bool = False,
    return_sign: Literal[False] = False,
) -> Tensor: ...
@overload
def logsumexp(
    a: Operand,
    axis: Axis = None,
    b: Operand | None = None,
    keepdims: bool = False,
    *,
    return_sign: Literal[True],
) -> tuple[Tensor, Tensor]: ...
def logsumexp(
    a: Operand,
    axis: Axis = None,
    b: Operand | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Any:
    """`log(sum(b * exp(a)))` over `axis`, without overflow.

    Infinite largest elements share the gradient evenly, as in a row that is all -inf. SciPy's own
    function cannot take a recorded tensor: call this one.

    >>> x = ag.tensor([1000.0, 1000.0], requires_grad=True)
    >>> ag.special.logsumexp(x).backward_sync()
    >>> x.grad.tolist()
    [0.5, 0.5]
    """
    x = operand(a) if b is None else _beside(a, b)
    if not x.ndim:
        x = x.reshape(1)
    if b is None and not return_sign:
        return as_tensors(_logsumexp(x, axis, keepdims))
    weights = _beside(1 if b is None else b, x)
    if not return_sign:
        return as_tensors(_weighted(x, weights, axis, keepdims, False))
    if "c" in (x.dtype.kind, weights.dtype.kind):
        log = _weighted(x, weights, axis, keepdims, False)
        return as_tensors((np.real(log), np.exp(1j * np.imag(log))))
    sign = _sign(x, weights, axis, keepdims)
    return as_tensors((_weighted(x, weights, axis, keepdims, True), sign))
