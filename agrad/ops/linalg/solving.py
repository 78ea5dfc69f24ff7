"""Linear systems, inverses and powers."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from agrad.graph.value import plain
from agrad.ops.linalg.matrices import chain, factoring_cost, lapack_cost, square, transposed
from agrad.ops.linalg.matrix_product import product
from agrad.ops.linalg.tiles import flop_cost
from agrad.primitives import batching
from agrad.primitives.op import Op, primitive
from agrad.primitives.operands import Array, Operand, operand
from agrad.primitives.publishing import implements

__all__ = ["inv", "matrix_power", "solve", "tensorinv", "tensorsolve"]

_GIL_OUTPUTS = 500  # elements; np.linalg.solve holds the GIL for a solution of up to this many
_SLOW_ORDER = 100  # rows from which a factorization would hold it for long


def _solve_without_gil(a: Any, b: Any) -> Any:
    if a.shape[-1] < _SLOW_ORDER or not 0 < b.size <= _GIL_OUTPUTS:
        return np.linalg.solve(a, b)
    return np.linalg.solve(a, np.tile(b, _GIL_OUTPUTS // b.size + 1))[..., : b.shape[-1]]


def _solve_cost(a: Any, out: Any) -> float:
    each = np.broadcast_to(a, (*out.shape[:-2], *a.shape[-2:]))
    return lapack_cost(1)(each) + float(8 * out.size * a.shape[-1] * flop_cost(out.dtype))


def _solve_forward_cost(a: Any, b: Any) -> float:
    if not (a.size and b.ndim >= 2):
        return 0
    # Exact unless both operands broadcast along their leading axes.
    systems, own = max(prod(a.shape[:-2]), prod(b.shape[:-2])), prod(a.shape[:-2])
    substitutions = 8 * a.shape[-1] * prod(b.shape[-2:]) * flop_cost(np.dtype(np.float64))
    return float(systems * (lapack_cost(1)(a) / own + substitutions))


_COSTS: dict[str, Any] = {"cost": _solve_cost, "forward_cost": _solve_forward_cost}


def _solve_rule_a(g: Array, a: Array, out: Array) -> Array:
    return product(-solved(transposed(a), g), transposed(out))


def _solve_rule_b(g: Array, a: Array) -> Array:
    return solved(transposed(a), g)


def _solve_each(op: Op, size: int, a: Any, b: Any) -> Array:
    if type(a) is batching.Batched or not a.ndim == 2 == b.ndim:
        return batching.over_leading_axes(2, 2)(op, size, a, b)
    rows, columns = b.shape  # a shared matrix is factored once, for the columns of all examples
    solution = op(a, b.stack.transpose(1, 0, 2).reshape(rows, size * columns))
    return solution.reshape(rows, size, columns).transpose(1, 0, 2).copy()


_solve = primitive(
    "solve",
    lambda a, b: np.linalg.solve(a, b),
    _solve_rule_a,
    _solve_rule_b,
    **_COSTS,
    batch=_solve_each,
)
# The same for rules, where `b` is always a matrix.
solved = primitive(
    "solve", _solve_without_gil, _solve_rule_a, _solve_rule_b, **_COSTS, batch=_solve_each
)
inverse = primitive(
    "inv",
    lambda a: np.linalg.inv(a),
    lambda g, out: -chain(transposed(out), g, transposed(out)),
    cost=lapack_cost(2),
    forward_cost=factoring_cost(4),
    batch=batching.over_leading_axes(2),
)


@implements(np.linalg.solve)
def solve(a: Operand, b: Operand) -> Array:
    """The `x` for which `a @ x` is `b`."""
    matrix, target = square(a, "solve"), operand(b)
    if target.ndim == 1:
        return _solve(matrix, target[:, None])[..., 0]
    return _solve(matrix, target)


@implements(np.linalg.inv)
def inv(a: Operand) -> Array:
    """The inverse of a matrix."""
    return inverse(a)


@implements(np.linalg.matrix_power)
def matrix_power(a: Operand, n: int) -> Array:
    """A square matrix to an integer power."""
    x = square(a, "matrix_power")
    try:
        n = operator.index(plain(n))
    except TypeError:
        raise TypeError(f"matrix_power needs an integer exponent, not {n!r}.") from None
    if n == 0:  # still recorded, so that its gradient is zero rather than missing
        return np.where(False, x, np.eye(x.shape[-1], dtype=x.dtype))
    if n < 0:
        x, n = inverse(x), -n
    result = None
    while True:
        n, bit = divmod(n, 2)
        if bit:
            result = x if result is None else product(result, x)
        if not n:
            return result
        x = product(x, x)


@implements(np.linalg.tensorinv)
def tensorinv(a: Operand, ind: int = 2) -> Array:
    """The inverse of `a` under `tensordot` over `ind` axes."""
    x = operand(a)
    if ind <= 0:
        raise ValueError(f"tensorinv needs a positive `ind`, not {ind}.")
    rows, columns = x.shape[:ind], x.shape[ind:]
    return inverse(x.reshape(prod(rows), prod(columns))).reshape(columns + rows)


@implements(np.linalg.tensorsolve)
def tensorsolve(a: Operand, b: Operand, axes: Sequence[int] | None = None) -> Array:
    """The `x` for which `tensordot(a, x, x.ndim)` is `b`."""
    x, target = operand(a), operand(b)
    if axes is not None:
        x = np.moveaxis(x, axes, range(-len(axes), 0))
    rows, columns = x.shape[: target.ndim], x.shape[target.ndim :]
    matrix = square(x.reshape(prod(rows), prod(columns)), "tensorsolve")
    return _solve(matrix, target.reshape(target.size, 1)).reshape(columns)
