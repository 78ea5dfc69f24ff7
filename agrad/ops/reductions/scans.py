"""Running sums and products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from agrad.graph.value import plain
from agrad.ops.reductions.lanes import along, is_normal
from agrad.ops.reductions.recurrences import recur_backwards, times
from agrad.primitives import batching
from agrad.primitives.bound_rules import all_plain
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Operand, operand
from agrad.primitives.publishing import implements

__all__ = ["cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "nancumprod", "nancumsum"]


def _sums_from_the_end(g: Array, axis: int) -> Array:
    backwards = along(axis, slice(None, None, -1))
    wide = np.promote_types(g.dtype, np.float32)  # half precision cannot count past 2048
    return _cumsum(g[backwards], axis, wide)[backwards]


def _cumprod_rule(g: Array, x: Array, out: Array, axis: int) -> Array:
    if all_plain(g, x, out) and is_normal(out):
        try:
            with np.errstate(all="raise"):
                return _sums_from_the_end(g * out, axis) / x
        except FloatingPointError:
            pass  # `g * out` left the range of its dtype, though the gradient may not
    g, x, out = (np.swapaxes(array, axis, -1) for array in (g, x, out))
    return np.swapaxes(times(_shifted(out), recur_backwards(x[..., 1:], g)), axis, -1)


def _shifted(products: Array) -> Array:
    """Running products along the last axis, each without its own element."""
    ones = np.ones((*products.shape[:-1], 1), products.dtype)
    return np.concatenate([ones, products], axis=-1)[..., :-1]


def products_of_the_others(x: Array) -> Array:
    """For each element of a matrix, the product of the rest of its row, with no division."""
    before = _shifted(_cumprod(x, 1, None))
    after = _shifted(_cumprod(x[:, ::-1], 1, None))[:, ::-1]
    return times(before, after)


_cumsum = primitive(
    "cumsum",
    lambda x, axis, dtype: x.cumsum(axis, dtype),
    _sums_from_the_end,
    cost=4,
    batch=batching.along("axis"),
)
_cumprod = primitive(
    "cumprod",
    lambda x, axis, dtype: x.cumprod(axis, dtype),
    _cumprod_rule,
    cost=12,
    batch=batching.along("axis"),
)


def _scan(op: Callable[..., Array], a: Operand, axis: int | None, dtype: Any) -> Array:
    x = operand(a)
    if axis is None or not x.ndim:
        x = x.reshape(-1)
    return op(x, normalize_axis_index(0 if axis is None else axis, x.ndim), dtype)


def _cumulative(
    op: Callable[..., Array], a: Operand, axis: int | None, dtype: Any, initial: int | None
) -> Array:
    x = operand(a)
    if axis is None and x.ndim > 1:
        raise ValueError(f"this array has {x.ndim} dimensions, so pass the `axis` to run along.")
    out = _scan(op, x, axis, dtype)
    if initial is None:
        return out
    shape = list(out.shape)
    shape[axis or 0] = 1
    return np.concatenate([np.full(shape, initial, out.dtype), out], axis=axis or 0)


def nans_as(value: int, a: Operand) -> Array:
    """`a`, with `value` for each NaN."""
    x = operand(a)
    return np.where(np.isnan(plain(x)), value, x) if x.dtype.kind in "fc" else x


@implements(np.cumsum)
def cumsum(a: Operand, axis: int | None = None, dtype: DTypeLike | None = None) -> Array:
    """The running sum along `axis`, or over the flattened array."""
    return _scan(_cumsum, a, axis, dtype)


@implements(np.cumprod)
def cumprod(a: Operand, axis: int | None = None, dtype: DTypeLike | None = None) -> Array:
    """The running product along `axis`, or over the flattened array.

    Derivatives of every order hold with any number of zeros.
    """
    return _scan(_cumprod, a, axis, dtype)


@implements(np.cumulative_sum)
def cumulative_sum(
    x: Operand,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Array:
    """The running sum along `axis`, after a 0 if `include_initial`."""
    return _cumulative(_cumsum, x, axis, dtype, 0 if include_initial else None)


@implements(np.cumulative_prod)
def cumulative_prod(
    x: Operand,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Array:
    """The running product along `axis`, after a 1 if `include_initial`."""
    return _cumulative(_cumprod, x, axis, dtype, 1 if include_initial else None)


@implements(np.nancumsum)
def nancumsum(a: Operand, axis: int | None = None, dtype: DTypeLike | None = None) -> Array:
    """The running sum, skipping NaNs. Their gradient is 0."""
    return _scan(_cumsum, nans_as(0, a), axis, dtype)


@implements(np.nancumprod)
def nancumprod(a: Operand, axis: int | None = None, dtype: DTypeLike | None = None) -> Array:
    """The running product, skipping NaNs. Their gradient is 0."""
    return _scan(_cumprod, nans_as(1, a), axis, dtype)
