"""Triangular systems, solved in halves so that nearly all of the work is matrix products.

NumPy has no triangular solver, and SciPy's holds the GIL, which would stall the loop even from a
worker. It also runs on a second copy of BLAS, whose idle threads slow NumPy's.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from agrad.graph import costs
from agrad.ops.linalg.matrices import transposed
from agrad.ops.linalg.matrix_product import product
from agrad.ops.linalg.tiles import flop_cost
from agrad.primitives.batching import over_leading_axes
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array

_BLOCK = 64  # rows up to which halving a system saves less than it costs
_PER_BLOCK = 60_000  # nanoseconds


def triangle(x: Array, lower: bool) -> Array:
    return np.tril(x) if lower else np.triu(x)


def _substitute(a: Any, x: Any, lower: bool) -> None:
    """Turn `x`, which holds the right-hand sides, into the solution."""
    rows = a.shape[-1]
    if rows <= _BLOCK:
        # Pivoting leaves an upper triangle as it is, so this is plain back substitution.
        order = slice(None, None, -1 if lower else 1)
        x[..., order, :] = np.linalg.solve(np.triu(a[..., order, order]), x[..., order, :])
        return
    top, bottom = slice(rows // 2), slice(rows // 2, None)
    first, second = (top, bottom) if lower else (bottom, top)
    _substitute(a[..., first, first], x[..., first, :], lower)
    x[..., second, :] -= product(a[..., second, first], x[..., first, :])
    _substitute(a[..., second, second], x[..., second, :], lower)


def _solution_shape(a: Any, b: Any) -> tuple[int, ...]:
    return (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:])


def _solve(a: Any, b: Any, lower: bool) -> Any:
    dtype = np.result_type(a, b, np.float32)
    x = np.empty(_solution_shape(a, b), dtype)
    x[...] = b
    _substitute(a.astype(dtype, copy=False), x, lower)
    return x


def _cost(a: Any, b: Any) -> float:
    rows, outputs = a.shape[-1], prod(_solution_shape(a, b))
    arithmetic = outputs * rows * 2 * flop_cost(np.result_type(a, b, np.float32))
    memory = (a.size + 10 * outputs) * costs.ELEMENT
    return float(arithmetic + memory + rows / _BLOCK * _PER_BLOCK)


def _rule_b(g: Array, a: Array, lower: bool) -> Array:
    return triangular_solved(transposed(a), g, not lower)


# The `x` for which `triangle(a, lower) @ x` is the matrix `b`.
triangular_solved: Callable[..., Array] = primitive(
    "solve_triangular",
    _solve,
    lambda g, a, lower, out: triangle(product(-_rule_b(g, a, lower), transposed(out)), lower),
    _rule_b,
    cost=_cost,
    batch=over_leading_axes(2, 2),
)
