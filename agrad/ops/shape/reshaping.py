"""The same elements, under another shape or order of axes. Most of these give views."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, Literal, overload

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from agrad.graph.value import Tensor, Value, plain
from agrad.primitives import batching
from agrad.primitives.constant_op import ConstantOp
from agrad.primitives.following import metadata
from agrad.primitives.op import Op, primitive
from agrad.primitives.operands import Array, Axis, Operand, operand
from agrad.primitives.publishing import implements, implements_many
from agrad.primitives.views import view, viewing

__all__ = [
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "broadcast_arrays",
    "broadcast_to",
    "expand_dims",
    "matrix_transpose",
    "moveaxis",
    "permute_dims",
    "ravel",
    "reshape",
    "rollaxis",
    "squeeze",
    "swapaxes",
    "transpose",
]

Order = Literal["C", "F", "A", "K"]


def _inverse(axes: tuple[int, ...] | None) -> tuple[int, ...] | None:
    return axes and tuple(sorted(range(len(axes)), key=lambda place: axes[place] % len(axes)))


# Its rule copies a gradient that is not contiguous, so it does not cost 0 as the other views do.
_reshape = view(
    "reshape",
    lambda x, shape: x.reshape(shape),
    lambda g, x_shape: g.reshape(x_shape),
    cost=0.25,
    kind="reshape",
    batch=batching.on_stack(lambda op, x, shape: op(x, (len(x), *_lengths(shape)))),
)


def _lengths(shape: Any) -> tuple[int, ...]:
    return tuple(shape) if type(shape) is tuple or np.iterable(shape) else (shape,)


def _transpose_each(op: Op, stack: Array, axes: tuple[int, ...] | None) -> Array:
    ndim = stack.ndim - 1
    moved = batching.shifted(range(ndim)[::-1] if axes is None else axes, ndim)
    return NotImplemented if moved is None else op(stack, (0, *moved))


def _broadcast_each(op: Op, size: int, x: Any, shape: Any) -> Array:
    lengths = _lengths(shape)
    return op(batching.aligned(x, len(lengths)), (size, *lengths))


_transpose = view(
    "transpose",
    lambda x, axes: x.transpose(axes),
    lambda g, axes: g.transpose(_inverse(axes)),
    cost=0,
    batch=batching.on_stack(_transpose_each),
)
_broadcast_to = primitive(
    "broadcast_to",
    lambda x, shape: np.broadcast_to(x, shape),
    lambda g: g,
    forward_cost=lambda *_: 0,
    holomorphic=False,
    batch=_broadcast_each,
)
_broadcast_view = viewing(_broadcast_to, repeats=True)


def _axes_by_stride(x: Any) -> list[int]:
    if x.size and any(n > 1 and not step for n, step in zip(x.shape, x.strides, strict=True)):
        raise ValueError("a broadcast array has no order in memory. Pass order='C'.")
    return sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))


def _places_forward(x: Any, shape: tuple[int, ...], order: str) -> Any:
    places = np.arange(x.size).reshape(x.shape)
    if order == "K":
        return places.transpose(_axes_by_stride(x)).reshape(shape)
    return places.reshape(shape, order="F" if np.isfortran(x) else "C")


_places = ConstantOp("memory_order", _places_forward, cost=3)


def _in_memory_order(x: Array, shape: tuple[int, ...], order: str) -> Array:
    """Orders "A" and "K" for a followed value, which may have other strides another time."""
    return _reshape(x, -1)[_places(x, shape, order)]


def refuse_subok(subok: bool) -> None:
    """Tensors always pass through. Where that is NumPy's default, False asks for a plain array."""
    if not subok:
        raise TypeError("subok=False cannot make the result a plain array. Pass t.numpy() for one.")


@implements(np.reshape)
def reshape(
    a: Operand,
    /,
    shape: int | Sequence[int],
    order: Literal["C", "F", "A"] = "C",
    *,
    copy: bool | None = None,
) -> Array:
    """The same elements in a new shape."""
    if order == "C" and copy is None:
        return _reshape(a, shape)
    x = operand(a)
    # A copy that NumPy needs is left to the op. Only its refusal of one needs the true strides.
    model = metadata(x) if copy is False else np.broadcast_to(False, x.shape)
    shape = model.reshape(shape, order=order, copy=False if copy is False else None).shape
    letter = (order or "C").upper()
    if letter == "A" and isinstance(plain(x), Value):
        result = _in_memory_order(x, shape, letter)
    elif letter == "F" or (letter == "A" and np.isfortran(metadata(x))):
        result = _reshape(x.T, shape[::-1]).T
    else:
        result = _reshape(x, shape)
    return np.copy(result) if copy else result


@implements(np.ravel)
def ravel(a: Operand, order: Order = "C") -> Array:
    """The elements along one axis."""
    x = operand(a)
    if order == "K":
        if isinstance(plain(x), Value):
            return _in_memory_order(x, (x.size,), order)
        x, order = x.transpose(_axes_by_stride(metadata(x))), "C"
    flat = x.reshape(-1, order=order)
    return flat if metadata(flat).flags.c_contiguous else flat.copy()  # where NumPy copies too


@implements(np.squeeze)
def squeeze(a: Operand, axis: Axis = None) -> Array:
    """Remove axes of length 1."""
    x = operand(a)
    return _reshape(x, metadata(x).squeeze(axis).shape)


@implements(np.expand_dims)
def expand_dims(a: Operand, axis: int | Sequence[int]) -> Array:
    """Insert axes of length 1."""
    x = operand(a)
    return _reshape(x, np.expand_dims(metadata(x), axis).shape)


@implements(np.transpose)
def transpose(a: Operand, axes: Sequence[int] | None = None) -> Array:
    """Permute the axes, or reverse them."""
    if axes is None:
        return _transpose(a, None)
    given: Any = axes if type(axes) is tuple or np.iterable(axes) else (axes,)
    return _transpose(a, tuple(map(operator.index, given)))


permute_dims = transpose


@implements(np.swapaxes)
def swapaxes(a: Operand, axis1: int, axis2: int) -> Array:
    """Exchange two axes."""
    x = operand(a)
    axes = list(range(x.ndim))
    first, second = normalize_axis_index(axis1, x.ndim), normalize_axis_index(axis2, x.ndim)
    axes[first], axes[second] = second, first
    return _transpose(x, tuple(axes))


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Operand, /) -> Array:
    """Exchange the last two axes."""
    a = operand(x)
    ndim = a.ndim
    if ndim < 2:
        raise ValueError(f"a matrix transpose needs at least 2 axes, but the shape is {a.shape}.")
    return _transpose(a, (*range(ndim - 2), ndim - 1, ndim - 2))


@implements(np.moveaxis)
def moveaxis(a: Operand, source: int | Sequence[int], destination: int | Sequence[int]) -> Array:
    """Move axes to new positions, keeping the others in order."""
    x = operand(a)
    moved = normalize_axis_tuple(source, x.ndim, "source")
    places = normalize_axis_tuple(destination, x.ndim, "destination")
    if len(moved) != len(places):
        raise ValueError("`source` and `destination` must name the same number of axes.")
    at = dict(zip(places, moved, strict=True))
    others = (axis for axis in range(x.ndim) if axis not in moved)
    return _transpose(x, tuple(at[i] if i in at else next(others) for i in range(x.ndim)))


@implements(np.rollaxis)
def rollaxis(a: Operand, axis: int, start: int = 0) -> Array:
    """Move an axis to lie before position `start`."""
    x = operand(a)
    labelled = np.broadcast_to(0, range(x.ndim))  # each axis is as long as its number
    return _transpose(x, np.rollaxis(labelled, axis, start).shape)


@implements(np.broadcast_to)
def broadcast_to(array: Operand, shape: int | Sequence[int], subok: bool = False) -> Array:
    """Repeat along new axes and axes of length 1."""
    return _broadcast_view(array, shape)


@implements_many(np.broadcast_arrays)
def broadcast_arrays(*args: Operand, subok: bool = False) -> tuple[Tensor, ...]:
    """Broadcast the arguments against each other."""
    arrays = [operand(x) for x in args]
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    return tuple(x if x.shape == shape else _broadcast_view(x, shape) for x in arrays)


def _at_least(widen: Any, arrays: Sequence[Operand]) -> Array:
    results = []
    for x in map(operand, arrays):
        shape = widen(metadata(x)).shape
        results.append(x if shape == x.shape else _reshape(x, shape))
    return results[0] if len(results) == 1 else tuple(results)


@overload
def atleast_1d(only: Operand, /) -> Tensor: ...
@overload
def atleast_1d(first: Operand, second: Operand, /, *more: Operand) -> tuple[Tensor, ...]: ...
@implements_many(np.atleast_1d)
def atleast_1d(*arys: Operand) -> Any:
    """Give each argument at least one axis."""
    return _at_least(np.atleast_1d, arys)


@overload
def atleast_2d(only: Operand, /) -> Tensor: ...
@overload
def atleast_2d(first: Operand, second: Operand, /, *more: Operand) -> tuple[Tensor, ...]: ...
@implements_many(np.atleast_2d)
def atleast_2d(*arys: Operand) -> Any:
    """Give each argument at least two axes."""
    return _at_least(np.atleast_2d, arys)


@overload
def atleast_3d(only: Operand, /) -> Tensor: ...
@overload
def atleast_3d(first: Operand, second: Operand, /, *more: Operand) -> tuple[Tensor, ...]: ...
@implements_many(np.atleast_3d)
def atleast_3d(*arys: Operand) -> Any:
    """Give each argument at least three axes."""
    return _at_least(np.atleast_3d, arys)
