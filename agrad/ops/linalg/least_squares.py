"""The pseudoinverse, and least squares through it."""

from __future__ import annotations

from typing import Any

import numpy as np

from agrad.forks import fence
from agrad.graph.value import Result, is_recorded, plain
from agrad.ops.linalg.eigenvalue_gaps import columns, resolution
from agrad.ops.linalg.matrices import adjoint, chain, from_triangle, lapack_cost, with_value
from agrad.ops.linalg.matrix_product import product
from agrad.ops.linalg.products import conjugated
from agrad.ops.linalg.spectra import svd, svdvals
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Operand, constant, operand
from agrad.primitives.publishing import implements, implements_many

__all__ = ["lstsq", "pinv"]

_DEFAULT_RCOND = 1e-15  # NumPy's
_UNSET: Any = object()


def _pinv_rule(g: Array, a: Array, out: Array) -> Array:
    """Golub and Pereyra's derivative, which holds along matrices of constant rank."""
    g_h, out_h = adjoint(g), adjoint(out)
    left, right = chain(g_h, out, out_h), chain(out_h, out, g_h)
    return left - chain(a, out, left) + right - chain(right, out, a) - chain(out_h, g, out_h)


_pinv = primitive(
    "pinv",
    lambda a, rcond, hermitian: np.linalg.pinv(a, rcond, hermitian),
    _pinv_rule,
    cost=lapack_cost(10),
    holomorphic=False,
)


def _pseudoinverse(x: Array, rcond: Any, hermitian: bool) -> Array:
    if is_recorded(x) and x.size and np.any(rcond > _DEFAULT_RCOND):
        with fence():
            values = np.linalg.svdvals(plain(x))
        cutoff = np.asarray(rcond)[..., None]
        if ((values <= cutoff * values[..., :1]) & (values > resolution(values)[..., 0])).any():
            # More than rounding error is cut off, and turns the vectors that are kept.
            u, s, vh = svd(x, False, hermitian=hermitian)
            kept = plain(s) > cutoff * plain(s)[..., :1]
            reciprocals = kept / np.where(kept, s, 1)
            return product(adjoint(vh) * columns(reciprocals), adjoint(u))
    return _pinv(x, rcond, hermitian)


@implements(np.linalg.pinv)
def pinv(
    a: Operand, rcond: Operand | None = None, hermitian: bool = False, *, rtol: Any = _UNSET
) -> Array:
    """The Moore-Penrose pseudoinverse.

    It jumps where the rank changes, so the gradient is that at constant rank. The triangle that
    `hermitian` reads is treated as in `eigh`.
    """
    x = from_triangle(a, False, "pinv") if hermitian else operand(a)
    if rtol is _UNSET:
        rtol = _DEFAULT_RCOND if rcond is None else rcond
    elif rcond is not None:
        raise ValueError("`rtol` and `rcond` are the same setting of pinv. Pass only one.")
    elif rtol is None:
        rtol = max(x.shape[-2:]) * np.finfo(x.dtype).eps
    return _pseudoinverse(x, np.asarray(constant(rtol, "the cutoff of `pinv`")), hermitian)


@implements_many(np.linalg.lstsq)
def lstsq(a: Operand, b: Operand, rcond: float | None = None) -> tuple[Result, Result, Any, Result]:
    """The least-squares solution, its squared residuals, and the rank and singular values of `a`.

    All but the rank have gradients, which are those at constant rank.
    """
    matrix, target = operand(a), operand(b)
    with fence():
        found: Any = np.linalg.lstsq(plain(matrix), plain(target), constant(rcond, "`rcond`"))
    solution, residuals, rank, values = found
    if is_recorded(matrix) or is_recorded(target):
        # In double precision, like NumPy, and with a cutoff that gives the rank that it found.
        wide = matrix.astype(np.result_type(matrix.dtype, np.float64))
        x = product(_pseudoinverse(wide, _cutoff_for(rank, values), False), target)
        solution = with_value(x, solution)
        if residuals.size:
            error = target - product(wide, x)
            squares = np.real(conjugated(error) * error).sum(0)
            residuals = with_value(squares.reshape(residuals.shape), residuals)
    if is_recorded(matrix):
        values = with_value(svdvals(matrix), values)
    return solution, residuals, rank, values


def _cutoff_for(rank: int, values: Any) -> float:
    if rank in (0, len(values)):
        return 0.0
    return float(values[rank - 1] + values[rank]) / float(2 * values[0])
