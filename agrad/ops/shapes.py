"""The same elements, under another shape or order of axes."""

from collections.abc import Sequence

import numpy as np

from agrad.ops.declare import implements, primitive
from agrad.ops.operands import Array, Operand, operand

__all__ = ["broadcast_to", "reshape", "swapaxes", "transpose"]

_reshape = primitive(
    "reshape", lambda x, shape: x.reshape(shape), lambda g, x_shape: g.reshape(x_shape)
)
_transpose = primitive(
    "transpose",
    lambda x, axes: x.transpose(axes),
    lambda g, axes: g.transpose(axes and tuple(np.argsort([axis % g.ndim for axis in axes]))),
    cost=0,
)
_broadcast_to = primitive("broadcast_to", lambda x, shape: np.broadcast_to(x, shape), lambda g: g)


@implements(np.reshape)
def reshape(a: Operand, /, shape: int | Sequence[int]) -> Array:
    """The same elements in a new shape."""
    return _reshape(a, shape)


@implements(np.transpose)
def transpose(a: Operand, axes: Sequence[int] | None = None) -> Array:
    """Permute the axes, or reverse them."""
    return _transpose(a, None if axes is None else tuple(axes))


@implements(np.swapaxes)
def swapaxes(a: Operand, axis1: int, axis2: int) -> Array:
    """Exchange two axes."""
    x = operand(a)
    axes = list(range(x.ndim))
    axes[axis1], axes[axis2] = axes[axis2], axes[axis1]
    return _transpose(x, tuple(axes))


@implements(np.broadcast_to)
def broadcast_to(array: Operand, shape: int | Sequence[int]) -> Array:
    """Repeat along new axes and axes of length 1."""
    return _broadcast_to(array, shape)
