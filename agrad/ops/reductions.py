"""Reductions over axes."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from agrad.graph.node import Shape
from agrad.graph.value import plain
from agrad.ops.declare import implements, primitive
from agrad.ops.operands import Array, Axis, Operand, operand

__all__ = ["max", "mean", "sum"]


def with_axes(reduced: Array, shape: Shape, axis: Axis) -> Array:
    """A reduction's result or gradient, with length 1 for each axis that was reduced."""
    if axis is None or not shape:
        return reduced.reshape((1,) * len(shape))
    axes = normalize_axis_tuple(axis, len(shape))
    return reduced.reshape(tuple(1 if i in axes else n for i, n in enumerate(shape)))


_sum = primitive(
    "sum",
    lambda x, axis, dtype, keepdims: np.add.reduce(x, axis, dtype, None, keepdims),
    lambda g, x_shape, axis: np.broadcast_to(with_axes(g, x_shape, axis), x_shape),
    cost=0,
)


def _max_rule(g: Array, x: Array, out: Array, axis: Axis) -> Array:
    chosen = plain(x) == with_axes(plain(out), x.shape, axis)
    return with_axes(g, x.shape, axis) * (chosen / chosen.sum(axis, keepdims=True))


_max = primitive("max", lambda x, axis, keepdims: x.max(axis, keepdims=keepdims), _max_rule)


@implements(np.sum)
def sum(
    a: Operand, axis: Axis = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Array:
    """The sum of the elements over `axis`."""
    return _sum(a, axis, dtype, keepdims)


@implements(np.mean)
def mean(
    a: Operand, axis: Axis = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Array:
    """The mean of the elements over `axis`."""
    x = operand(a)
    total = _sum(x, axis, dtype, keepdims)
    return total / (x.size // total.size)


@implements(np.max, np.amax)
def max(a: Operand, axis: Axis = None, *, keepdims: bool = False) -> Array:
    """The largest element over `axis`. Ties share the gradient evenly."""
    return _max(a, axis, keepdims)
