"""Sums, products, means and extremes that skip NaNs."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from agrad.graph.value import plain
from agrad.ops.reductions import basic
from agrad.ops.reductions.lanes import as_mask
from agrad.ops.reductions.scans import nans_as
from agrad.primitives import batching
from agrad.primitives.following import check, maybe_any
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Axis, Operand
from agrad.primitives.publishing import implements

__all__ = ["nanmax", "nanmean", "nanmin", "nanprod", "nansum"]

_nanmean = primitive(
    "nanmean",
    lambda x, axis, dtype, keepdims, where: np.nanmean(x, axis, dtype, None, keepdims, where=where),
    lambda g, x, axis, where: basic.mean_where_rule(g, x.shape, axis, where & ~np.isnan(plain(x))),
    cost=3,
    batch=batching.along("axis"),
)


def _warn_of_empty_lanes() -> None:
    warnings.warn("All-NaN slice encountered", RuntimeWarning, stacklevel=6)


def _extreme(name: str, ufunc: np.ufunc) -> Callable[..., Array]:
    reduce = basic.extreme(name, ufunc)

    def function(a: Operand, axis: Axis, keepdims: bool, initial: Any, where: Any) -> Array:
        out = reduce(a, axis, keepdims, initial, where)
        if out.dtype.kind not in "fc" or not maybe_any(empty := np.isnan(plain(out))):
            return out
        check(empty, _warn_of_empty_lanes)
        return np.where(empty, np.nan, out)

    return function


_nanmax = _extreme("nanmax", np.fmax)
_nanmin = _extreme("nanmin", np.fmin)


@implements(np.nansum)
def nansum(
    a: Operand,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
) -> Array:
    """The sum over `axis`, skipping NaNs. Their gradient is 0."""
    x = nans_as(0, a)
    return basic.sum(x, axis, dtype, keepdims=keepdims, initial=initial, where=where)


@implements(np.nanprod)
def nanprod(
    a: Operand,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
) -> Array:
    """The product over `axis`, skipping NaNs. Their gradient is 0."""
    x = nans_as(1, a)
    return basic.prod(x, axis, dtype, keepdims=keepdims, initial=initial, where=where)


@implements(np.nanmean)
def nanmean(
    a: Operand,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    where: Operand = True,
) -> Array:
    """The mean over `axis`, skipping NaNs. Their gradient is 0."""
    return _nanmean(a, axis, dtype, keepdims, as_mask(where))


@implements(np.nanmax)
def nanmax(
    a: Operand,
    axis: Axis = None,
    *,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
) -> Array:
    """The largest element over `axis`, skipping NaNs. Ties share the gradient evenly."""
    return _nanmax(a, axis, keepdims, initial, where)


@implements(np.nanmin)
def nanmin(
    a: Operand,
    axis: Axis = None,
    *,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
) -> Array:
    """The smallest element over `axis`, skipping NaNs. Ties share the gradient evenly."""
    return _nanmin(a, axis, keepdims, initial, where)
