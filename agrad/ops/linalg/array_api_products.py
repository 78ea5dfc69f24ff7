"""The products in `numpy.linalg`: chains of matrices, and the array API's stricter spellings."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from agrad.ops.linalg import products
from agrad.ops.linalg.matrix_product import product
from agrad.primitives.operands import Array, Operand, operand
from agrad.primitives.publishing import implements

__all__ = [
    "cross",
    "diagonal",
    "matmul",
    "multi_dot",
    "outer",
    "tensordot",
    "trace",
    "vecdot",
]


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Operand]) -> Array:
    """The product of several matrices, in the cheapest order. The ends may be vectors."""
    factors = [operand(x) for x in arrays]
    if len(factors) < 2:
        raise ValueError(f"multi_dot needs at least two arrays, not {len(factors)}.")
    first, *middle, last = factors
    if not middle:
        return products.dot(first, last)
    if not ({first.ndim, last.ndim} <= {1, 2} and all(x.ndim == 2 for x in middle)):
        raise np.linalg.LinAlgError(
            "multi_dot needs matrices, and at most a vector at either end, not shapes "
            f"{[x.shape for x in factors]}."
        )
    lengths = [len(first) if first.ndim == 2 else 1, *map(len, factors[1:])]
    splits = _cheapest_splits([*lengths, last.shape[1] if last.ndim == 2 else 1])

    def multiplied(start: int, stop: int) -> Array:
        if stop - start == 1:
            return factors[start]
        split = splits[start, stop]
        return product(multiplied(start, split), multiplied(split, stop))

    return multiplied(0, len(factors))


def _cheapest_splits(lengths: list[int]) -> dict[tuple[int, int], int]:
    """For each run of matrices, where its last product is. Matrix i is `lengths[i : i + 2]`."""
    count = len(lengths) - 1
    work = {(start, start + 1): 0 for start in range(count)}
    splits = {}
    for width in range(2, count + 1):
        for start in range(count - width + 1):
            stop = start + width
            work[start, stop], splits[start, stop] = min(
                (work[start, k] + work[k, stop] + lengths[start] * lengths[k] * lengths[stop], k)
                for k in range(start + 1, stop)
            )
    return splits


@implements(np.linalg.matmul)
def matmul(x1: Operand, x2: Operand, /) -> Array:
    """The matrix product, `x1 @ x2`."""
    return products.matmul(x1, x2)


@implements(np.linalg.outer)
def outer(x1: Operand, x2: Operand, /) -> Array:
    """The outer product of two vectors."""
    x, y = operand(x1), operand(x2)
    if x.ndim != 1 or y.ndim != 1:
        raise ValueError(
            f"linalg.outer needs two vectors, not shapes {x.shape} and {y.shape}. np.outer "
            "flattens its operands."
        )
    return products.outer(x, y)


@implements(np.linalg.cross)
def cross(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Array:
    """The cross product of vectors of length 3."""
    x, y = operand(x1), operand(x2)
    if x.shape[axis] != 3 or y.shape[axis] != 3:
        raise ValueError(
            f"linalg.cross needs vectors of length 3, not {x.shape[axis]} and {y.shape[axis]}."
        )
    return products.cross(x, y, axis=axis)


@implements(np.linalg.tensordot)
def tensordot(
    x1: Operand, x2: Operand, /, *, axes: int | Sequence[int | Sequence[int]] = 2
) -> Array:
    """Sum products over the given pairs of axes."""
    return products.tensordot(x1, x2, axes)


@implements(np.linalg.vecdot)
def vecdot(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Array:
    """Dot products of the vectors along `axis`, those of `x1` conjugated."""
    return products.vecdot(x1, x2, axis=axis)


@implements(np.linalg.trace)
def trace(x: Operand, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Array:
    """The sum along a diagonal of the last two axes."""
    return products.trace(x, offset, -2, -1, dtype)


@implements(np.linalg.diagonal)
def diagonal(x: Operand, /, *, offset: int = 0) -> Array:
    """A diagonal of the last two axes."""
    return np.diagonal(operand(x), offset, -2, -1)
