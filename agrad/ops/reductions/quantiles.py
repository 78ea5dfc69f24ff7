"""Medians and quantiles. Their derivatives come from `sort`, so ties share the gradient."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from agrad.graph.value import is_recorded, plain
from agrad.ops.indexing.subscripts import getitem
from agrad.ops.reductions.lanes import to_lanes
from agrad.ops.reductions.surrogates import surrogate
from agrad.primitives import batching
from agrad.primitives.constant_op import ConstantOp
from agrad.primitives.op import Op
from agrad.primitives.operands import Array, Axis, Operand, constant, operand
from agrad.primitives.publishing import implements

__all__ = ["median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"]

# The methods whose result is always one of the elements.
_PICKING = frozenset({"closest_observation", "higher", "inverted_cdf", "lower", "nearest"})

_as_quantile = surrogate("quantile")
_numpys_median = ConstantOp(
    "median",
    lambda x, numpys, axis, keepdims: numpys(x, axis, keepdims=keepdims),
    cost=20,
    batch=batching.along("axis"),
)


def _quantile_of_each(
    op: Op, size: int, x: Any, numpys: Any, q: Any, axis: Axis, *settings: Any
) -> Array:
    if settings[-1] is not None:  # weights
        return NotImplemented
    out = batching.along("axis")(op, size, x, numpys, q, axis, *settings)
    return out if out is NotImplemented else np.moveaxis(out, np.ndim(q), 0).copy()


_numpys_quantile = ConstantOp(
    "quantile",
    lambda x, numpys, q, axis, method, keepdims, weights: numpys(
        x, q, axis, method=method, keepdims=keepdims, weights=weights
    ),
    cost=20,
    batch=_quantile_of_each,
)


def _ranks_forward(lanes: Any, counts: Any, q: Any, method: str, value: Any) -> Any:
    """For each sorted lane and each `q`, the fractional place in the lane of its `value`."""
    if method in _PICKING:
        picked = np.reshape(value, (q.size, len(lanes))).T
        return np.array([row.searchsorted(own) for row, own in zip(lanes, picked, strict=True)])
    ranks = np.zeros((len(lanes), q.size))
    for count in np.unique(counts[counts > 0]):
        places = np.arange(count, dtype=float)
        ranks[counts == count] = np.quantile(places, q, method=method)  # type: ignore[call-overload]
    return ranks


_ranks = ConstantOp("quantile_ranks", _ranks_forward, cost=5)


def _formula(x: Array, q: Array, axis: Axis, method: str, skips_nans: bool, value: Any) -> Array:
    lanes, q = to_lanes(x, axis), q.reshape(-1)
    if not lanes.size:
        return np.broadcast_to(lanes.sum() + 0 * q.sum(), np.shape(value))
    missing = np.isnan(plain(lanes))
    counts = lanes.shape[1] - missing.sum(axis=1)
    if skips_nans:
        lanes = np.where(missing, np.nan, lanes)  # so that a lane of NaNs gets no gradient
    lanes = np.sort(lanes, axis=1)
    ranks = _ranks(plain(lanes), counts, plain(q), method, value)
    if not skips_nans:
        last = lanes.shape[1] - 1
        ranks = np.where(counts[:, None] <= last, last, ranks)  # the result is the NaN, sorted last

    rows = np.arange(len(ranks))[:, None]
    below, above = np.floor(ranks).astype(np.intp), np.ceil(ranks).astype(np.intp)
    weight = ranks - below
    if is_recorded(q):
        weight = weight + (q - plain(q)) * (counts[:, None] - 1)
    if lanes.dtype.kind == "f":
        weight = weight.astype(lanes.dtype)
    return (getitem(lanes, (rows, below)) * (1 - weight) + getitem(lanes, (rows, above)) * weight).T


def _median(numpys: Callable[..., Any], a: Operand, axis: Axis, keepdims: bool) -> Array:
    x = operand(a)
    value = _numpys_median(x, numpys, axis, keepdims)
    skips_nans = numpys is np.nanmedian
    return _as_quantile(
        value, lambda: _formula(x, np.array(0.5), axis, "linear", skips_nans, value), x
    )


def _quantile(
    numpys: Callable[..., Any],
    a: Operand,
    q: Any,
    axis: Axis,
    method: str,
    keepdims: bool,
    weights: Operand | None,
) -> Array:
    x = operand(a)
    if method != "linear":
        q = constant(q, f"`q` when `method` is {method!r}")
    if not isinstance(q, int | float):  # which NumPy lets take the dtype of `a`
        q = operand(q)
    weights = constant(weights, "the `weights` of a quantile")
    value = _numpys_quantile(x, numpys, q, axis, method, keepdims, weights)
    fraction = operand(q) / (100 if numpys in (np.percentile, np.nanpercentile) else 1)
    skips_nans = numpys in (np.nanquantile, np.nanpercentile)
    if skips_nans and fraction.ndim > 1 and np.size(axis) != 1:  # type: ignore[arg-type]
        # NumPy mixes up the axes of this result, so no gradient could be matched to it.
        raise ValueError("over several axes, pass `q` as a vector, and reshape the result.")
    return _as_quantile(
        value, lambda: _formula(x, fraction, axis, method, skips_nans, value), x, fraction
    )


@implements(np.median)
def median(
    a: Operand, axis: Axis = None, *, overwrite_input: bool = False, keepdims: bool = False
) -> Array:
    """The middle value over `axis`.

    Ties share the gradient evenly. If the result is NaN, the NaNs share it.
    """
    return _median(np.median, a, axis, keepdims)


@implements(np.nanmedian)
def nanmedian(
    a: Operand, axis: Axis = None, *, overwrite_input: bool = False, keepdims: bool = False
) -> Array:
    """The middle value over `axis`, skipping NaNs. Their gradient is 0."""
    return _median(np.nanmedian, a, axis, keepdims)


@implements(np.quantile)
def quantile(
    a: Operand,
    q: Operand,
    axis: Axis = None,
    *,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    weights: Operand | None = None,
) -> Array:
    """The value below which a fraction `q` of the elements lie.

    Ties share the gradient evenly. `q` is differentiable with the default `method`, and has
    gradient 0 where it falls exactly on an element. `weights` is not differentiable.
    `overwrite_input` is only a permission: a tensor is never overwritten.
    """
    return _quantile(np.quantile, a, q, axis, method, keepdims, weights)


@implements(np.percentile)
def percentile(
    a: Operand,
    q: Operand,
    axis: Axis = None,
    *,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    weights: Operand | None = None,
) -> Array:
    """Like `quantile`, with `q` from 0 to 100."""
    return _quantile(np.percentile, a, q, axis, method, keepdims, weights)


@implements(np.nanquantile)
def nanquantile(
    a: Operand,
    q: Operand,
    axis: Axis = None,
    *,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    weights: Operand | None = None,
) -> Array:
    """Like `quantile`, skipping NaNs. Their gradient is 0."""
    return _quantile(np.nanquantile, a, q, axis, method, keepdims, weights)


@implements(np.nanpercentile)
def nanpercentile(
    a: Operand,
    q: Operand,
    axis: Axis = None,
    *,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    weights: Operand | None = None,
) -> Array:
    """Like `percentile`, skipping NaNs. Their gradient is 0."""
    return _quantile(np.nanpercentile, a, q, axis, method, keepdims, weights)
