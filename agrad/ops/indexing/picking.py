"""Picking elements by an array of indices or a condition."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from agrad.graph import costs
from agrad.graph.value import plain
from agrad.ops.indexing.keys import along, as_key
from agrad.ops.indexing.subscripts import gather
from agrad.primitives import batching
from agrad.primitives.constant_op import ConstantOp
from agrad.primitives.following import as_array, in_c_order
from agrad.primitives.operands import NUMBERS, Array, Operand, constant, operand
from agrad.primitives.publishing import implements

__all__ = ["choose", "compress", "extract", "take", "take_along_axis"]


def places_cost(length: int, index: Any, *settings: Any) -> float:
    """Nanoseconds for NumPy to apply an index to `np.arange(length)`."""
    return float((length + 3 * getattr(index, "size", 1)) * costs.ELEMENT)


# Each of these has NumPy pick from the places themselves, and so checks indices in its words.
_taken = ConstantOp(
    "take",
    lambda length, indices, mode: np.asarray(np.arange(length).take(indices, mode=mode)),
    forward_cost=places_cost,
    batch=batching.over_leading_axes(None, 0),
)
_chosen = ConstantOp(
    "choose",
    lambda count, which, mode: np.choose(which, np.arange(count), mode=mode),
    cost=10,
    batch=batching.over_leading_axes(None, 0),
)
_compressed = ConstantOp(
    "compress",
    lambda length, keep: np.arange(length).compress(keep),
    forward_cost=places_cost,
    shape_from_values=True,
)
_extracted = ConstantOp("extract", np.flatnonzero, shape_from_values=True)


def axis_or_flat(a: Operand, axis: int | None) -> tuple[Array, int]:
    """An operand and an axis that is not negative. With no axis, the operand is flattened."""
    x = operand(a)
    if axis is None or not x.ndim:
        x, axis = x.reshape(-1), axis or 0
    return x, normalize_axis_index(axis, x.ndim)


@implements(np.take)
def take(
    a: Operand,
    indices: Operand,
    axis: int | None = None,
    *,
    mode: Literal["raise", "wrap", "clip"] = "raise",
) -> Array:
    """Pick elements along an axis. Those picked more than once add up their gradients."""
    x, axis = axis_or_flat(a, axis)
    places = _taken(x.shape[axis], constant(indices, "`indices`"), mode)
    return in_c_order(gather(x, along(axis, places)))


@implements(np.take_along_axis)
def take_along_axis(arr: Operand, indices: Operand, axis: int | None = -1) -> Array:
    """Pick elements from each line along an axis, by that line's own indices."""
    x, axis = axis_or_flat(arr, axis)
    places = as_array(constant(indices, "`indices`"))
    if places.dtype.kind not in "iu":
        raise IndexError(f"`indices` must be integers, not {places.dtype}.")
    if places.ndim != x.ndim:
        raise ValueError(
            f"`indices` has {places.ndim} axes and `arr` has {x.ndim}, but they must have as many. "
            "Pass keepdims=True to argmax, or add the axis with np.expand_dims."
        )
    key = list(np.indices((*x.shape[:axis], 1, *x.shape[axis + 1 :]), sparse=True))
    (key[axis],) = as_key(places)
    return gather(x, tuple(key))


@implements(np.choose)
def choose(
    a: Operand, choices: Iterable[Operand], *, mode: Literal["raise", "wrap", "clip"] = "raise"
) -> Array:
    """Take each element from the choice that `a` names."""
    given: list[Any] = [x if type(x) in NUMBERS else operand(x) for x in choices]
    dtype = np.result_type(*map(plain, given))
    which = _chosen(len(given), constant(a, "`a`"), mode)
    which, *options = np.broadcast_arrays(which, *map(operand, given))
    stacked = np.stack(options, dtype=dtype, casting="unsafe")
    return gather(stacked, as_key((which, *np.indices(which.shape, sparse=True))))


@implements(np.compress)
def compress(condition: Operand, a: Operand, axis: int | None = None) -> Array:
    """Keep the slices along an axis where a 1-D condition holds."""
    x, axis = axis_or_flat(a, axis)
    return in_c_order(gather(x, along(axis, _compressed(x.shape[axis], operand(condition)))))


@implements(np.extract)
def extract(condition: Operand, arr: Operand) -> Array:
    """The elements where a condition holds, flattened."""
    return gather(operand(arr).reshape(-1), (_extracted(operand(condition)),))
