"""Weighted means and covariances."""

from __future__ import annotations

import warnings
from typing import Any, Literal, overload

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from agrad.graph import costs
from agrad.graph.value import Tensor, plain
from agrad.ops.reductions.lanes import lane_size
from agrad.primitives import batching
from agrad.primitives.bound_rules import all_plain
from agrad.primitives.constant_op import ConstantOp
from agrad.primitives.following import check, maybe_any, refuse
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Axis, Operand, constant, operand
from agrad.primitives.publishing import implements, implements_many

__all__ = ["average", "corrcoef", "cov"]


def _aligned(weights: Array, x: Array, axis: Axis) -> Array:
    """`weights`, laid along `axis` so that it broadcasts against `x`."""
    if weights.shape == x.shape:
        return weights
    if axis is None:
        raise TypeError(
            f"`weights` has shape {weights.shape} and `a` has {x.shape}: pass the `axis` that "
            "the weights lie along."
        )
    axes = normalize_axis_tuple(axis, x.ndim)
    if weights.shape != (wanted := tuple(x.shape[i] for i in axes)):
        raise ValueError(f"`weights` must have shape {wanted} or {x.shape}, not {weights.shape}.")
    weights = weights.transpose(tuple(map(axes.index, sorted(axes))))
    return weights.reshape(tuple(n if i in axes else 1 for i, n in enumerate(x.shape)))


def _weighted_mean(x: Array, weights: Array, axis: Axis, keepdims: bool) -> tuple[Array, Array]:
    dtype = np.result_type(x.dtype, weights.dtype, *([] if x.dtype.kind in "fc" else [float]))
    total = weights.sum(axis, dtype, keepdims=keepdims)
    refuse(
        plain(total) == 0,
        ZeroDivisionError,
        "the weights sum to zero, so they cannot be normalized.",
    )
    return np.multiply(x, weights, dtype=dtype).sum(axis, keepdims=keepdims) / total, total


@overload
def average(
    a: Operand,
    axis: Axis = None,
    weights: Operand | None = None,
    returned: Literal[False] = False,
    *,
    keepdims: bool = False,
) -> Tensor: ...
@overload
def average(
    a: Operand,
    axis: Axis = None,
    weights: Operand | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any: ...
@implements_many(np.average)
def average(
    a: Operand,
    axis: Axis = None,
    weights: Operand | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    """The weighted mean over `axis`, and if `returned`, the sum of the weights too."""
    x = operand(a)
    if axis is not None:
        axis = normalize_axis_tuple(axis, x.ndim)
    if weights is None:
        mean = x.mean(axis, keepdims=keepdims)
        if not returned:
            return mean
        total = np.asarray(lane_size(x.shape, axis), mean.dtype)
    else:
        mean, total = _weighted_mean(x, _aligned(operand(weights), x, axis), axis, keepdims)
    return (mean, np.copy(np.broadcast_to(total, mean.shape))[()]) if returned else mean


def _variables(m: Operand, y: Operand | None, rowvar: bool, dtype: Any) -> Array:
    """One matrix, with a row for each variable."""
    given = [operand(x) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in given):
        raise ValueError("a covariance takes vectors or matrices. Reshape the data first.")
    if dtype is None:
        dtype = np.result_type(float, *(x.dtype for x in given))
    first, *rest = (np.atleast_2d(x.astype(dtype)) for x in given)
    if not rowvar:
        first = first if given[0].ndim == 1 else first.T
        rest = [x if x.shape[0] == 1 else x.T for x in rest]
    return np.concatenate([first, *rest]) if rest and first.shape[0] else first


def _sample_weights(weights: Operand, name: str, samples: int) -> Array:
    weights_ = operand(weights).astype(float)
    if weights_.shape != (samples,):
        raise RuntimeError(f"`{name}` must have shape {(samples,)}, not {weights_.shape}.")
    refuse(plain(weights_) < 0, ValueError, f"`{name}` cannot be negative.")
    return weights_


def _warn_of_too_few_samples() -> None:
    warnings.warn("Degrees of freedom <= 0 for slice", RuntimeWarning, stacklevel=5)


_plain_dot = ConstantOp("cov", np.dot, forward_cost=lambda x, y: 4 * x.size * len(x) * costs.FLOP)


@implements(np.cov)
def cov(
    m: Operand,
    y: Operand | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Operand | None = None,
    aweights: Operand | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """The covariance matrix of the rows, or of the columns if not `rowvar`.

    `aweights` is differentiable; `fweights`, which are counts, are not.
    """
    ddof = int(not bias) if ddof is None else constant(ddof, "`ddof`")
    if ddof != int(ddof):
        raise ValueError(f"`ddof` must be an integer, not {ddof}.")
    x = _variables(m, y, rowvar, dtype)
    if not x.shape[0]:
        return x[:, :0].astype(float)
    samples = x.shape[1]

    weights, freedom = None, samples - ddof
    if fweights is not None:
        weights = _sample_weights(constant(fweights, "`fweights`"), "fweights", samples)
        refuse(
            weights % 1 != 0,
            TypeError,
            "`fweights` must be integers. Pass other weights as `aweights`.",
        )
        freedom = weights.sum() - ddof
    if aweights is not None:
        trust = _sample_weights(aweights, "aweights", samples)
        weights = trust if weights is None else weights * trust
    if weights is None:
        mean = x.mean(1, keepdims=True)
    else:
        mean, total = _weighted_mean(x, weights[None], 1, True)
        if aweights is not None:
            freedom = (total - ddof * (weights * trust).sum() / total)[0, 0]
    if maybe_any(too_few := plain(freedom) <= 0):
        check(too_few, _warn_of_too_few_samples)
        freedom = 0.0 if all_plain(too_few) else np.where(too_few, 0.0, freedom)

    x = _as_dtype(x - mean, x.dtype)
    weighted = x if weights is None else x * weights
    dot = _plain_dot if all_plain(x, weighted) else np.dot
    products = dot(x, np.conjugate(weighted.T) if x.dtype.kind == "c" else weighted.T)
    return np.squeeze(_as_dtype(products * np.divide(1, freedom), products.dtype))


def _as_dtype(x: Array, dtype: np.dtype[Any]) -> Array:
    if not np.can_cast(x.dtype, dtype, "same_kind"):
        raise TypeError(f"a covariance cannot be computed in {dtype}. Pass a floating `dtype`.")
    return x if x.dtype == dtype else x.astype(dtype)


def _clip_parts(x: Any) -> Any:
    out = np.array(x)
    for part in (out.real, out.imag) if out.dtype.kind == "c" else (out,):
        np.clip(part, -1, 1, out=part)
    return out


# Only rounding takes a correlation past 1, so clipping it must not touch its derivatives.
_clip_rounding = primitive("corrcoef", _clip_parts, lambda g: g, cost=0, batch=batching.elementwise)


@implements(np.corrcoef)
def corrcoef(
    x: Operand, y: Operand | None = None, rowvar: bool = True, *, dtype: DTypeLike | None = None
) -> Array:
    """The correlation coefficients of the rows, or of the columns if not `rowvar`."""
    covariance: Array = cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    deviations: Array = np.sqrt(np.diagonal(covariance).real)
    return _clip_rounding(covariance / deviations[:, None] / deviations)
