"""The product of a tensor and one of SciPy's sparse matrices, which is a constant."""

from __future__ import annotations

import sys
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from agrad.graph.value import Value, is_recorded
from agrad.primitives.batching import on_stack
from agrad.primitives.op import Op, primitive
from agrad.primitives.operands import Array, operand

_PER_PRODUCT = 1.5  # nanoseconds for one stored entry times one column
_DENSE = (Value, np.ndarray)


def is_sparse(x: Any) -> bool:
    if isinstance(x, _DENSE):
        return False
    # Whoever has a sparse matrix has imported SciPy, and nobody else should have to.
    issparse = getattr(sys.modules.get("scipy.sparse"), "issparse", None)
    return issparse is not None and bool(issparse(x))


def _cost(x: Any, matrix: Any) -> float:
    return float(_PER_PRODUCT * (matrix.nnz + matrix.shape[0]) * x.shape[1])


def _all_columns(op: Op, stack: Array, matrix: Any) -> Array:
    size, rows, columns = stack.shape
    joined = op(stack.swapaxes(0, 1).reshape(rows, size * columns), matrix)
    return joined.reshape(matrix.shape[0], size, columns).swapaxes(0, 1)


_product: Callable[..., Array] = primitive(
    "sparse_matmul",
    lambda x, matrix: matrix @ x,
    lambda g, matrix: _product(g, matrix.T),
    cost=_cost,
    batch=on_stack(_all_columns),
)


def sparse_matmul(x: Any, y: Any, dtype: DTypeLike | None) -> Array:
    """`x @ y`, where one of them is sparse. The result is dense."""
    if dtype is not None or is_sparse(x) == is_sparse(y):
        raise TypeError(
            "a product with a sparse matrix takes one dense operand, and no `dtype`. Use SciPy's "
            "own `@` for two sparse matrices, and astype() for another dtype."
        )
    on_left = is_sparse(x)
    matrix, dense = (x, operand(y)) if on_left else (y, operand(x))
    axis = -2 if on_left and dense.ndim > 1 else -1  # the axis of `dense` that is summed over
    if matrix.ndim != 2 or not dense.ndim or dense.shape[axis] != matrix.shape[on_left]:
        first, second = (matrix, dense) if on_left else (dense, matrix)
        raise ValueError(
            f"matmul cannot multiply shapes {first.shape} and {second.shape}: the last axis of the "
            "first must be as long as the second has rows, and a sparse operand needs two axes."
        )
    # The graph keeps a copy, as it does of a plain array, since its owner may write to it.
    matrix = (matrix if on_left else matrix.T).tocsr(copy=is_recorded(dense))
    front = np.moveaxis(dense, axis, 0)
    rest = front.shape[1:]
    columns = _product(front.reshape(len(front), prod(rest)), matrix)
    return np.moveaxis(columns.reshape(matrix.shape[0], *rest), 0, axis)
