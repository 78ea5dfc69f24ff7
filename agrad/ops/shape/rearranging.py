"""Repeating, reordering, inserting and deleting elements."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from agrad.graph import costs
from agrad.graph.kernels import run_kernel
from agrad.graph.node import Shape
from agrad.graph.value import concrete
from agrad.ops.indexing.keys import along
from agrad.ops.indexing.picking import axis_or_flat, places_cost
from agrad.ops.indexing.subscripts import assignable, getitem, with_item
from agrad.primitives import batching
from agrad.primitives.constant_op import ConstantOp
from agrad.primitives.following import as_array, in_c_order
from agrad.primitives.op import Op, primitive
from agrad.primitives.operands import Array, Axis, Operand, constant, holds_tensor, operand
from agrad.primitives.publishing import implements
from agrad.primitives.views import viewing

__all__ = [
    "delete",
    "flip",
    "fliplr",
    "flipud",
    "insert",
    "repeat",
    "resize",
    "roll",
    "rot90",
    "tile",
    "trim_zeros",
]


def _total(g: Array, axes: tuple[int, ...]) -> Array:
    return g.sum(axis=axes, dtype=np.promote_types(g.dtype, np.float32))


def _repeat_rule(g: Array, x_shape: Shape, count: int, axis: int) -> Array:
    return _total(g.reshape(*x_shape[: axis + 1], count, *x_shape[axis + 1 :]), (axis + 1,))


def _tile_rule(g: Array, x_shape: Shape, reps: Shape) -> Array:
    lengths = (1,) * (g.ndim - len(x_shape)) + x_shape
    pairs = zip((1,) * (g.ndim - len(reps)) + reps, lengths, strict=True)
    copies = g.reshape([n for pair in pairs for n in pair])
    return _total(copies, tuple(range(0, copies.ndim, 2))).reshape(x_shape)


_repeat = primitive(
    "repeat",
    lambda x, count, axis: x.repeat(count, axis),
    _repeat_rule,
    cost=2,
    forward_cost=lambda x, count, axis: 2 * x.size * count * costs.ELEMENT,
    holomorphic=False,
    batch=batching.along("axis"),
)


def _roll_forward(x: Any, shift: tuple[int, ...], axis: tuple[int, ...] | None) -> Any:
    if not (len(shift) == 1 and x.size and (x.ndim == 1 if axis is None else len(axis) == 1)):
        return np.roll(x, shift, axis)
    # The usual case, in a third of the time that np.roll takes on a small array.
    place = 0 if axis is None else normalize_axis_index(axis[0], x.ndim)
    cut, before = -int(shift[0]) % x.shape[place], (slice(None),) * place
    parts = x[*before, cut:], x[*before, :cut]
    return np.concatenate(parts, place, out=np.empty_like(x))


def _tile_each(op: Op, stack: Array, reps: Shape) -> Array:
    added = (1,) * (len(reps) + 1 - stack.ndim)
    return op(stack.reshape(len(stack), *added, *stack.shape[1:]), reps)


def _roll_each(op: Op, size: int, x: Any, shift: Any, axis: Axis) -> Array:
    if batching.holds_batched(shift):
        return NotImplemented
    if axis is not None or x.ndim == 1:
        return batching.along("axis")(op, size, x, shift, axis)
    return op(x.stack.reshape(size, x.size), shift, (1,)).reshape(x.stack.shape)


_tile = primitive(
    "tile",
    lambda x, reps: np.tile(x, reps),
    _tile_rule,
    cost=2,
    forward_cost=lambda x, reps: x.size * math.prod(reps) * costs.ELEMENT,
    holomorphic=False,
    batch=batching.on_stack(_tile_each),
)
_roll: Callable[..., Array] = primitive(
    "roll",
    _roll_forward,
    lambda g, shift, axis: _roll(g, tuple(-n for n in shift), axis),
    holomorphic=False,
    batch=_roll_each,
)
_flip: Op = primitive(
    "flip",
    lambda x, axes: np.flip(x, axes),
    lambda g, axes: _flip(g, axes),
    cost=0,
    forward_cost=lambda *_: 0,  # it gives a view
    holomorphic=False,
    batch=batching.along("axes"),
)
_flip_view = viewing(_flip)


def _untrimmed_forward(x: Any, trim: Any, axis: Axis) -> Any:
    """The start and the stop of what `trim_zeros` keeps of each axis."""
    kept = np.trim_zeros(x, trim, axis).shape
    front = np.trim_zeros(x, "f", axis).shape if "f" in trim.lower() else x.shape
    starts = np.subtract(x.shape, front)
    return np.stack([starts, starts + kept], axis=1)


_untrimmed = ConstantOp("trim_zeros", _untrimmed_forward, cost=10, shape_from_values=True)
_repeated_places = ConstantOp(
    "repeat",
    lambda length, counts: np.arange(length).repeat(counts),
    forward_cost=places_cost,
    shape_from_values=True,
)
_resized_places = ConstantOp(
    "resize",
    lambda size, shape: np.resize(np.arange(size), shape),
    forward_cost=lambda size, shape: 3 * (size + math.prod(shape)) * costs.ELEMENT,
)
_remaining_places = ConstantOp(
    "delete",
    lambda length, obj: np.delete(np.arange(length), obj),
    forward_cost=places_cost,
    shape_from_values=True,
)


def _stable_order(labels: Any) -> Any:
    return np.argsort(labels, kind="stable")


def _integers(values: Any, what: str, convert: Any = operator.index) -> tuple[int, ...]:
    return tuple(map(convert, np.atleast_1d(constant(values, what))))


@implements(np.repeat)
def repeat(a: Operand, repeats: Operand, axis: int | None = None) -> Array:
    """Repeat each element, all as often or each by its own count."""
    x, axis = axis_or_flat(a, axis)
    counts = constant(repeats, "`repeats`")
    if isinstance(counts, int | np.integer) and counts >= 0:
        return _repeat(x, int(counts), axis)
    return in_c_order(getitem(x, along(axis, _repeated_places(x.shape[axis], counts))))


@implements(np.tile)
def tile(A: Operand, reps: Operand) -> Array:
    """Repeat the whole array."""
    return _tile(A, _integers(reps, "`reps`"))


@implements(np.resize)
def resize(a: Operand, new_shape: int | Sequence[int]) -> Array:
    """Fill a new shape with the elements, repeated as needed."""
    x, shape = operand(a).reshape(-1), _integers(new_shape, "`new_shape`")
    if not (x.size and math.prod(shape)):
        return with_item(np.zeros(shape, x.dtype).reshape(-1), slice(0), x[:0]).reshape(shape)
    return getitem(x, _resized_places(x.size, shape))


@implements(np.roll)
def roll(a: Operand, shift: Operand, axis: int | Sequence[int] | None = None) -> Array:
    """Shift elements along axes, with those that fall off one end entering at the other."""
    axes = None if axis is None else _integers(axis, "`axis`")
    if holds_tensor(shift := constant(shift, "`shift`")):
        return _roll(a, tuple(np.atleast_1d(as_array(shift, int))), axes)
    return _roll(a, _integers(shift, "`shift`", int), axes)


@implements(np.flip)
def flip(m: Operand, axis: Axis = None) -> Array:
    """Reverse the order along axes."""
    x = operand(m)
    axes = None if axis is None else normalize_axis_tuple(axis, x.ndim)
    return _flip_view(x, axes) if x.ndim else x[()]


@implements(np.fliplr)
def fliplr(m: Operand) -> Array:
    """Reverse the order along the second axis."""
    return flip(m, 1)


@implements(np.flipud)
def flipud(m: Operand) -> Array:
    """Reverse the order along the first axis."""
    return flip(m, 0)


@implements(np.rot90)
def rot90(m: Operand, k: int = 1, axes: Sequence[int] = (0, 1)) -> Array:
    """Rotate by quarter turns in the plane of two axes."""
    x, turns = operand(m), operator.index(k) % 4
    if len(axes) != 2:
        raise ValueError(f"`axes` must name the two axes of a plane, not {axes}.")
    first, second = normalize_axis_tuple(axes, x.ndim, "axes")
    flipped = _flip_view(x, [(), (second,), (first, second), (first,)][turns])
    return flipped.swapaxes(first, second) if turns % 2 else flipped


@implements(np.delete)
def delete(arr: Operand, obj: Operand | slice, axis: int | None = None) -> Array:
    """Leave out the slices at given indices along an axis."""
    x, axis = axis_or_flat(arr, axis)
    gone = constant(obj, "`obj`")
    rest = getitem(x, along(axis, _remaining_places(x.shape[axis], gone)))
    # NumPy fills a new array for a slice or a single place, and indexes for several.
    return in_c_order(rest) if isinstance(gone, slice) or operand(gone).size == 1 else rest


@implements(np.insert)
def insert(arr: Operand, obj: Operand | slice, values: Operand, axis: int | None = None) -> Array:
    """Insert values before given indices along an axis."""
    x, axis = axis_or_flat(arr, axis)
    new, where = (
        assignable(values, x.dtype),
        concrete(constant(obj, "`obj`"), "inserts at places that a tensor gives"),
    )
    old, marks = np.zeros(x.shape[axis], int), np.array(1)
    count = len(np.insert(old, where, marks)) - len(old)
    if count == 1:  # all the values go in at one place, so they decide how many slices are new
        new = new.reshape((1,) * (x.ndim - new.ndim) + new.shape)
        if not isinstance(where, slice) and not np.ndim(where):
            new = np.moveaxis(new, 0, axis)
        count = new.shape[axis]
    # NumPy lays out the old slices, labelled 0, and the new ones, labelled 1, 2, 3...
    labels = np.insert(old, where, np.arange(1, count + 1))
    order = run_kernel("insert", 10 * labels.size * costs.ELEMENT, _stable_order, labels)
    out = np.zeros((*x.shape[:axis], len(labels), *x.shape[axis + 1 :]), x.dtype)
    out = with_item(out, along(axis, order[: len(old)]), x)
    return with_item(out, along(axis, order[len(old) :]), new)


@implements(np.trim_zeros)
def trim_zeros(
    filt: Operand, trim: Literal["fb", "f", "b", "bf"] = "fb", axis: Axis = None
) -> Array:
    """Remove leading and trailing zeros."""
    x = operand(filt)
    if not x.ndim:
        return x
    return x[tuple(slice(*ends) for ends in _untrimmed(x, trim, axis).tolist())]
