"""Diagonals and triangles."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from agrad.graph import costs
from agrad.graph.node import Shape
from agrad.primitives import batching
from agrad.primitives.op import Op, primitive
from agrad.primitives.operands import Array, Operand, operand
from agrad.primitives.publishing import implements
from agrad.primitives.views import viewing

__all__ = ["diag", "diagflat", "diagonal", "tril", "triu"]


def _embed_forward(values: Any, shape: Shape, where: tuple[int, int, int]) -> Any:
    out = np.zeros(shape, values.dtype)
    line = out.diagonal(*where)
    line.setflags(write=True)
    line[...] = values
    return out


def _triangle_cost(x: Any, k: int) -> float:
    return float(3 * (x.size**2 if x.ndim == 1 else x.size) * costs.ELEMENT)  # a vector is repeated


def _in_stack(where: tuple[int, int, int], ndim: int) -> tuple[int, ...]:
    return where[0], *(normalize_axis_index(axis, ndim) + 1 for axis in where[1:])


def _diagonal_of_each(op: Op, stack: Array, where: tuple[int, int, int]) -> Array:
    return op(stack, _in_stack(where, stack.ndim - 1))


def _embed_each(op: Op, stack: Array, shape: Shape, where: tuple[int, int, int]) -> Array:
    return op(stack, (len(stack), *shape), _in_stack(where, len(shape)))


# `where` is (offset, axis1, axis2). Each of the two is the other's transpose.
_diagonal = primitive(
    "diagonal",
    lambda x, where: x.diagonal(*where),
    lambda g, x_shape, where: _embed(g, x_shape, where),
    forward_cost=lambda *_: 0,  # it gives a view
    holomorphic=False,
    batch=batching.on_stack(_diagonal_of_each),
)
_embed: Callable[..., Array] = primitive(
    "diag",
    _embed_forward,
    lambda g, where: _diagonal(g, where),
    cost=0,
    forward_cost=lambda values, shape, where: math.prod(shape) * costs.ELEMENT,
    holomorphic=False,
    batch=batching.on_stack(_embed_each),
)
_tril: Callable[..., Array] = primitive(
    "tril",
    lambda x, k: np.tril(x, k),
    lambda g, k: _tril(g, k),
    cost=2,
    forward_cost=_triangle_cost,
    holomorphic=False,
    batch=batching.over_leading_axes(2),
)
_triu: Callable[..., Array] = primitive(
    "triu",
    lambda x, k: np.triu(x, k),
    lambda g, k: _triu(g, k),
    cost=2,
    forward_cost=_triangle_cost,
    holomorphic=False,
    batch=batching.over_leading_axes(2),
)
_diagonal_view = viewing(_diagonal)


@implements(np.diagonal)
def diagonal(a: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """A diagonal, as the last axis."""
    return _diagonal_view(a, tuple(map(operator.index, (offset, axis1, axis2))))


@implements(np.diag)
def diag(v: Operand, k: int = 0) -> Array:
    """The diagonal of a matrix, or the matrix with a vector on its diagonal."""
    x, k = operand(v), operator.index(k)
    if x.ndim == 2:
        return _diagonal_view(x, (k, 0, 1))
    if x.ndim != 1:
        raise ValueError(
            f"`diag` takes a vector or a matrix, not shape {x.shape}. Use np.diagonal for a stack."
        )
    return _embed(x, (len(x) + abs(k),) * 2, (k, 0, 1))


@implements(np.diagflat)
def diagflat(v: Operand, k: int = 0) -> Array:
    """The matrix with the flattened input on its diagonal."""
    return diag(operand(v).reshape(-1), k)


@implements(np.tril)
def tril(m: Operand, k: int = 0) -> Array:
    """The lower triangle, with zeros above."""
    return _tril(m, k)


@implements(np.triu)
def triu(m: Operand, k: int = 0) -> Array:
    """The upper triangle, with zeros below."""
    return _triu(m, k)
