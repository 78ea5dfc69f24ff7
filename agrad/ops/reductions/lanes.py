"""What reductions, scans and sorts share. A *lane* is the elements that one result depends on."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from agrad.graph.node import Shape
from agrad.graph.value import Value, plain
from agrad.primitives.following import as_array, maybe_any
from agrad.primitives.operands import Array, Axis, constant

Mask: TypeAlias = Array  # NumPy's `where=`: booleans, or True, which selects everything


def as_mask(where: Any) -> Mask:
    """`where=` cut from the graph. NumPy refuses an array that is not boolean."""
    if where is True:
        return True
    where = constant(where, "`where`")
    return where if isinstance(where, np.ndarray | Value) else as_array(where, bool)


def masked(x: Array, where: Mask) -> Array:
    """`x`, with 0 for the elements that `where` leaves out."""
    return x if where is True else np.where(where, x, 0)


def reduced_axes(axis: Axis, ndim: int) -> tuple[int, ...]:
    """The axes as non-negative numbers. A ufunc lets a 0-d array be reduced over 0 or -1."""
    return tuple(range(ndim)) if axis is None or not ndim else normalize_axis_tuple(axis, ndim)


def kept_shape(shape: Shape, axis: Axis) -> Shape:
    """The shape of a reduction with `keepdims=True`."""
    if axis is None or not shape:
        return (1,) * len(shape)
    kept = list(shape)
    for index in axis if isinstance(axis, tuple) else (axis,):
        kept[index] = 1
    return tuple(kept)


def with_axes(reduced: Array, shape: Shape, axis: Axis) -> Array:
    """A reduction's result or gradient, with length 1 for each axis that was reduced."""
    return reduced if reduced.ndim == len(shape) else reduced.reshape(kept_shape(shape, axis))


def lane_size(shape: Shape, axis: Axis, where: Mask = True) -> Any:
    """How many elements count in each lane: a number, or under a mask an array with all axes."""
    if where is not True:
        return np.broadcast_to(where, shape).sum(axis, keepdims=True)
    if axis is None or not shape:
        return math.prod(shape)
    return math.prod([shape[i] for i in axis]) if isinstance(axis, tuple) else shape[axis]


def to_lanes(x: Array, axis: Axis) -> Array:
    """`x` as a matrix with a row for each lane."""
    kept, axes = _split_axes(x.ndim, axis)
    shape = [math.prod(x.shape[i] for i in group) for group in (kept, axes)]
    return x.transpose(kept + axes).reshape(shape)


def from_lanes(lanes: Array, shape: Shape, axis: Axis) -> Array:
    """The inverse of `to_lanes`."""
    kept, axes = _split_axes(len(shape), axis)
    order = kept + axes
    back = tuple(map(order.index, range(len(shape))))
    return lanes.reshape(tuple(shape[i] for i in order)).transpose(back)


def _split_axes(ndim: int, axis: Axis) -> tuple[tuple[int, ...], tuple[int, ...]]:
    axes = reduced_axes(axis, ndim)
    return tuple(i for i in range(ndim) if i not in axes), axes


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """The key that applies `index` to a non-negative `axis`."""
    return (*(slice(None),) * axis, index)


def tied(x: Array, y: Array) -> Any:
    """Where the two are equal, or both NaN."""
    x, y = plain(x), plain(y)
    missing = y != y
    return (x == y) | (missing & (x != x)) if maybe_any(missing) else x == y


def divided(x: Array, count: Any) -> Array:
    """`x / count` in the precision of `x`, but at least single: half cannot count past 2048."""
    if type(count) is int and x.dtype.itemsize > 2:
        # On one element, a NumPy scalar gives the same quotient five times sooner.
        return (x[()] if type(x) is np.ndarray and not x.ndim else x) / count
    return x / as_array(count, np.promote_types(np.finfo(x.dtype).dtype, np.float32))


def is_normal(x: Any) -> bool:
    """Whether all of a plain array is finite, and too large to have lost digits to underflow."""
    size = np.abs(x)
    return bool(((size >= np.finfo(x.dtype).tiny) & (size < np.inf)).all())
