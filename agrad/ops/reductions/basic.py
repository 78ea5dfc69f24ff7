"""Sums, products, means and extremes over axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from agrad.graph.node import Shape
from agrad.graph.value import Value, plain
from agrad.ops.reductions.lanes import (
    Mask,
    as_mask,
    divided,
    from_lanes,
    is_normal,
    lane_size,
    masked,
    reduced_axes,
    tied,
    to_lanes,
    with_axes,
)
from agrad.ops.reductions.recurrences import times
from agrad.ops.reductions.scans import products_of_the_others
from agrad.primitives import batching
from agrad.primitives.bound_rules import all_plain
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Axis, Operand, operand
from agrad.primitives.publishing import implements

__all__ = ["amax", "amin", "max", "mean", "min", "prod", "ptp", "sum"]

_FEW = 2048  # elements; up to here, filling a new array is quicker than `np.broadcast_to`
_EXACT_COUNT = 2**24  # float32 holds every integer up to here

_add_reduce: Callable[..., Any] = np.add.reduce


def _sum_rule(g: Array, x_shape: Shape, axis: Axis) -> Array:
    if axis is not None:
        g = with_axes(g, x_shape, axis)
    if isinstance(g, Value) or math.prod(x_shape) > _FEW:
        return np.broadcast_to(g, x_shape)
    spread = np.empty(x_shape, g.dtype)
    spread[...] = g
    return spread


def _mean_forward(x: Any, axis: Axis, dtype: Any, keepdims: bool) -> Any:
    if dtype is None and x.dtype.char in "fd" and x.ndim and 0 < x.size <= _EXACT_COUNT:
        total = _add_reduce(x, axis, None, None, keepdims)  # the same bits as x.mean(), sooner
        return total / (x.size // total.size)
    return x.mean(axis, dtype, keepdims=keepdims)


def _mean_rule(g: Array, x_shape: Shape, axis: Axis) -> Array:
    return _sum_rule(divided(g, lane_size(x_shape, axis)), x_shape, axis)


def mean_where_rule(g: Array, x_shape: Shape, axis: Axis, where: Mask) -> Array:
    """The gradient of a mean over the elements that `where` selects."""
    share = divided(with_axes(g, x_shape, axis), lane_size(x_shape, axis, where))
    return masked(np.broadcast_to(share, x_shape), where)


def _prod_rule(g: Array, x: Array, out: Array, axis: Axis) -> Array:
    # Higher derivatives of a quotient would cancel badly, so only a first one divides.
    if all_plain(x, out) and is_normal(out):
        others = with_axes(out, x.shape, axis) / x
    else:
        others = from_lanes(products_of_the_others(to_lanes(x, axis)), x.shape, axis)
    return times(with_axes(g, x.shape, axis), others)


def _extreme_rule(g: Array, x: Array, out: Array, axis: Axis) -> Array:
    shape = x.shape
    chosen = tied(x, with_axes(plain(out), shape, axis))
    g = with_axes(g, shape, axis)
    if isinstance(chosen, Value) or np.count_nonzero(chosen) != out.size:
        g = divided(g, chosen.sum(axis, keepdims=True))
    return np.where(chosen, g, 0)


def _reduction(
    name: str,
    reduce: Callable[..., Any],
    rule: Callable[..., Any],
    cost: float,
) -> Callable[..., Array]:
    """Declare the op `(x, axis, dtype, keepdims)` for a ufunc's `reduce` method."""
    return primitive(
        name,
        lambda x, axis, dtype, keepdims: reduce(x, axis, dtype, None, keepdims),
        rule,
        cost=cost,
        batch=batching.along("axis"),
    )


_sum = _reduction("sum", _add_reduce, _sum_rule, cost=0)
_prod = _reduction("prod", np.multiply.reduce, _prod_rule, cost=8)
_mean = primitive("mean", _mean_forward, _mean_rule, cost=0, batch=batching.along("axis"))
_mean_where = primitive(
    "mean",
    lambda x, axis, dtype, keepdims, where: x.mean(axis, dtype, keepdims=keepdims, where=where),
    mean_where_rule,
    cost=3,
    batch=batching.along("axis"),
)


def _selected(a: Operand, where: Any, otherwise: Operand) -> Array:
    """`a`, with `otherwise` for the elements that a reduction's `where=` leaves out."""
    x, mask = operand(a), as_mask(where)
    if mask is True:
        return x
    mask = np.broadcast_to(mask, x.shape).astype(bool, casting="safe", copy=False)
    return np.where(mask, x, operand(otherwise).astype(x.dtype))


def as_initial(initial: Operand, dtype: np.dtype[Any]) -> Array:
    """A reduction's `initial=`, which NumPy casts to the dtype of the result."""
    if np.ndim(operand(initial)):
        raise ValueError("`initial` must be a single number, not an array.")
    return initial.astype(dtype) if isinstance(initial, Value) else np.asarray(initial, dtype)  # type: ignore[attr-defined]


def extreme(name: str, ufunc: np.ufunc) -> Callable[..., Array]:
    """Declare the reduction `(a, axis, keepdims, initial, where)` that picks by `ufunc`."""

    def forward(x: Any, initial: Any, axis: Axis, keepdims: bool, where: Mask) -> Any:
        return ufunc.reduce(x, axis, keepdims=keepdims, initial=initial[()], where=where)

    def shares(g: Array, x: Array, initial: Array, out: Array, axis: Axis, where: Mask) -> Any:
        best = with_axes(plain(out), x.shape, axis)
        chosen, chosen_initial = tied(x, best) & where, tied(initial, best)
        count = chosen.sum(axis, keepdims=True) + chosen_initial
        return chosen, chosen_initial, divided(with_axes(g, x.shape, axis), count)

    def x_rule(g: Array, x: Array, initial: Array, out: Array, axis: Axis, where: Mask) -> Array:
        chosen, _, share = shares(g, x, initial, out, axis, where)
        return np.where(chosen, share, 0)

    def initial_rule(
        g: Array, x: Array, initial: Array, out: Array, axis: Axis, where: Mask
    ) -> Array:
        _, chosen, share = shares(g, x, initial, out, axis, where)
        return np.where(chosen, share, 0)

    simple = _reduction(name, ufunc.reduce, _extreme_rule, cost=3)
    from_initial = primitive(
        name, forward, x_rule, initial_rule, cost=4, batch=batching.along("axis", arrays=1)
    )

    def function(a: Operand, axis: Axis, keepdims: bool, initial: Any, where: Any) -> Array:
        if initial is None:
            if where is not True:
                raise ValueError(f"`{name}` with `where` needs `initial`, as in initial=np.inf.")
            return simple(a, axis, None, keepdims)
        x = operand(a)
        return from_initial(x, as_initial(initial, x.dtype), axis, keepdims, as_mask(where))

    return function


_max = extreme("max", np.maximum)
_min = extreme("min", np.minimum)


@implements(np.sum)
def sum(
    a: Operand,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
) -> Array:
    """The sum of the elements over `axis`."""
    total = _sum(a if where is True else _selected(a, where, 0), axis, dtype, keepdims)
    return total if initial is None else total + as_initial(initial, total.dtype)


@implements(np.prod)
def prod(
    a: Operand,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
) -> Array:
    """The product of the elements over `axis`.

    Derivatives of every order hold with any number of zeros.
    """
    x = _selected(a, where, 1)
    if initial is None:
        return _prod(x, axis, dtype, keepdims)
    # It leads each lane, as in NumPy: a small `initial` may be what keeps the product finite.
    common = np.multiply.reduce(np.ones((1,) * x.ndim, x.dtype), axis, dtype).dtype
    lanes = to_lanes(x, axis).astype(common)
    first = np.broadcast_to(as_initial(initial, common), (len(lanes), 1))
    axes = reduced_axes(axis, x.ndim)
    shape = tuple(length for i, length in enumerate(x.shape) if i not in axes)
    out = _prod(np.concatenate([first, lanes], axis=1), 1, dtype, False).reshape(shape)[()]
    return with_axes(out, x.shape, axis) if keepdims else out


@implements(np.mean)
def mean(
    a: Operand,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    where: Operand = True,
) -> Array:
    """The mean of the elements over `axis`."""
    if where is True:
        return _mean(a, axis, dtype, keepdims)
    return _mean_where(a, axis, dtype, keepdims, as_mask(where))


@implements(np.max, np.amax)
def max(
    a: Operand,
    axis: Axis = None,
    *,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
) -> Array:
    """The largest element over `axis`.

    Ties share the gradient evenly, `initial` among them. If the result is NaN, the NaNs share it.
    """
    return _max(a, axis, keepdims, initial, where)


@implements(np.min, np.amin)
def min(
    a: Operand,
    axis: Axis = None,
    *,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
) -> Array:
    """The smallest element over `axis`.

    Ties share the gradient evenly, `initial` among them. If the result is NaN, the NaNs share it.
    """
    return _min(a, axis, keepdims, initial, where)


@implements(np.ptp)
def ptp(a: Operand, axis: Axis = None, *, keepdims: bool = False) -> Array:
    """The largest element minus the smallest, over `axis`."""
    x = operand(a)
    return np.subtract(_max(x, axis, keepdims, None, True), _min(x, axis, keepdims, None, True))


amax = max
amin = min
