"""The product of plain matrices. Every large one is computed here."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agrad.forks import fence
from agrad.graph import blas_priority, blas_threads, costs

GIL_OUTPUTS = 500  # elements; np.matmul holds the GIL for an output of up to this many
_SLOW_FLOP = 2.0  # nanoseconds for an operation in a dtype that BLAS lacks
# Estimated nanoseconds. A short call waits for half a tile on average, and smaller tiles cost more:
# these add about 5% to a step of an MLP of width 2048, and two thirds of the size would add 13%.
_TILE = 13_500_000


def flop_cost(dtype: np.dtype[Any]) -> float:
    """Nanoseconds for one operation of a large product in this dtype."""
    if dtype.char not in "fdFD":
        return _SLOW_FLOP
    return costs.FLOP * dtype.itemsize / (2 if dtype.kind == "c" else 4)


def product_cost(multiplications: float, dtype: np.dtype[Any], matrices: int = 1) -> float:
    """Nanoseconds for the arithmetic of so many products, each of so many multiplications."""
    least = costs.THREADED if blas_threads.is_shared(multiplications, dtype) else 0
    return max(2 * multiplications * matrices * flop_cost(dtype), least)


def whole(a: NDArray[Any], b: NDArray[Any], out: NDArray[Any] | None = None) -> Any:
    """`a @ b` in one BLAS call, and so with NumPy's bits."""
    if a.shape[1] == 1:
        return np.multiply(a, b, out)  # np.matmul has only a slow loop for this
    # np.dot releases the GIL at any size, but clears its output first.
    multiply = np.dot if len(a) * b.shape[1] <= GIL_OUTPUTS and out is None else np.matmul
    run = blas_priority.long if _cost(a, b) >= costs.LONG / 2 else blas_priority.short
    with fence():
        product = run(multiply, a, b, out)
    blas_threads.note_product(a.size * b.shape[1], product.dtype)
    return product


def of_stacks(a: NDArray[Any], b: NDArray[Any], out: NDArray[Any] | None = None) -> Any:
    """`a @ b` for stacks of matrices, in one BLAS call for each pair."""
    with fence():
        product = np.matmul(a, b, out)
    blas_threads.note_product(a.shape[-2] * a.shape[-1] * b.shape[-1], product.dtype)
    return product


def tiled(a: NDArray[Any], b: NDArray[Any], out: NDArray[Any] | None = None) -> Any:
    """`a @ b` in pieces, between which short products can pass. Shapes alone decide the cuts."""
    tiles = math.ceil(_cost(a, b) / _TILE)
    if tiles < 2 or a.dtype != b.dtype or a.dtype.char not in "fdFD":
        return whole(a, b, out)
    (rows, inner), columns = a.shape, b.shape[1]
    if out is None:
        out = np.empty((rows, columns), a.dtype)
    if inner > 2 * max(rows, columns):  # a sum of small results is cheaper than thin tiles
        first, *others = _cuts(inner, tiles)
        out[...] = tiled(a[:, first], b[first])
        for cut in others:
            out += tiled(a[:, cut], b[cut])
    elif rows >= columns:
        for cut in _cuts(rows, tiles):
            tiled(a[cut], b, out[cut])
    else:
        for cut in _cuts(columns, tiles):
            tiled(a, b[:, cut], out[:, cut])
    return out


def _cost(a: NDArray[Any], b: NDArray[Any]) -> float:
    return float(2 * a.size * b.shape[1] * flop_cost(a.dtype))


def _cuts(length: int, tiles: int) -> list[slice]:
    """Two or three even parts. The rest is cut again, so that tiles stay near square."""
    parts = 3 if tiles % 3 == 0 else 2
    return [slice(*ends) for ends in pairwise(length * i // parts for i in range(parts + 1))]
