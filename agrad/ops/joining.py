"""Joining and splitting."""

import itertools
from collections.abc import Iterable

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from agrad.ops.declare import implements, primitive
from agrad.ops.operands import Array, Operand, operand

__all__ = ["concatenate", "stack"]


def _along(g: Array, axis: int, index: int | slice) -> Array:
    return g[(slice(None),) * normalize_axis_index(axis, g.ndim) + (index,)]


_concatenate = primitive(
    "concatenate",
    lambda arrays, axis, edges: np.concatenate(arrays, axis),
    lambda g, position, axis, edges: _along(g, axis, slice(*edges[position : position + 2])),
    variadic=True,
    cost=0,
)
_stack = primitive(
    "stack",
    lambda arrays, axis: np.stack(arrays, axis),
    lambda g, position, axis: _along(g, axis, position),
    variadic=True,
    cost=0,
)


@implements(np.concatenate)
def concatenate(arrays: Iterable[Operand], /, axis: int = 0) -> Array:
    """Join along an existing axis."""
    parts = [operand(x) for x in arrays]
    edges = tuple(itertools.accumulate((x.shape[axis] for x in parts), initial=0))
    return _concatenate(parts, axis, edges)


@implements(np.stack)
def stack(arrays: Iterable[Operand], axis: int = 0) -> Array:
    """Join along a new axis."""
    return _stack(arrays, axis)
