"""The pseudoinverse, and least squares through it."""

from __future__ import annotations

from typing import Any

import numpy as np

from agrad.graph.value import Tensor, is_recorded, plain
from agrad.ops.linalg.eigenvalue_gaps import columns, resolution
from agrad.ops.linalg.matrices import (
    adjoint,
    chain,
    factoring_cost,
    from_triangle,
    lapack_cost,
    with_value,
)
from agrad.ops.linalg.matrix_product import product
from agrad.ops.linalg.products import conjugated
from agrad.ops.linalg.spectra import svd, svdvals
from agrad.primitives import batching
from agrad.primitives.bound_rules import all_plain
from agrad.primitives.constant_op import ConstantOp
from agrad.primitives.following import as_array, maybe_any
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
    forward_cost=factoring_cost(25),
    holomorphic=False,
    batch=batching.over_leading_axes(2),
)
# The residuals are empty unless the rank is full.
_numpys_lstsq = ConstantOp(
    "lstsq", np.linalg.lstsq, forward_cost=factoring_cost(15), shape_from_values=True
)


def _truncates_forward(a: Any, rcond: Any) -> Any:
    """Whether more than rounding error is cut off, which turns the vectors that are kept."""
    if not np.any(rcond > _DEFAULT_RCOND):
        return np.False_
    values = np.linalg.svdvals(a)
    dropped = values <= np.asarray(rcond)[..., None] * values[..., :1]
    return (dropped & (values > resolution(values)[..., 0])).any()


_truncates = ConstantOp("pinv_truncates", _truncates_forward, forward_cost=factoring_cost(10))


def _truncated(x: Array, rcond: Any, hermitian: bool) -> Array:
    u, s, vh = svd(x, False, hermitian=hermitian)
    kept = plain(s) > as_array(rcond)[..., None] * plain(s)[..., :1]
    reciprocals = kept / np.where(kept, s, 1)
    return product(adjoint(vh) * columns(reciprocals), adjoint(u))


def _pseudoinverse(x: Array, rcond: Any, hermitian: bool) -> Array:
    if not (is_recorded(x) and x.size and maybe_any(rcond > _DEFAULT_RCOND)):
        return _pinv(x, rcond, hermitian)
    truncates = _truncates(plain(x), rcond)
    if all_plain(truncates):
        return (_truncated if truncates else _pinv)(x, rcond, hermitian)
    # Both ways are followed. Where the SVD is not wanted, it gets a matrix that it cannot refuse.
    distinct = (np.eye(*x.shape[-2:]) * np.arange(1, x.shape[-1] + 1)).astype(x.dtype)
    by_svd = _truncated(np.where(truncates, x, distinct), rcond, hermitian)
    return np.where(truncates, by_svd, _pinv(x, rcond, hermitian))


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
    return _pseudoinverse(x, as_array(constant(rtol, "the cutoff of `pinv`")), hermitian)


@implements_many(np.linalg.lstsq)
def lstsq(a: Operand, b: Operand, rcond: float | None = None) -> tuple[Tensor, Tensor, Any, Tensor]:
    """The least-squares solution, its squared residuals, and the rank and singular values of `a`.

    All but the rank have gradients, which are those at constant rank.
    """
    matrix, target = operand(a), operand(b)
    solution, residuals, rank, values = _numpys_lstsq(matrix, target, constant(rcond, "`rcond`"))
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


def _cutoff_forward(rank: int, values: Any) -> float:
    if rank in (0, len(values)):
        return 0.0
    return float(values[rank - 1] + values[rank]) / float(2 * values[0])


_cutoff_for = ConstantOp("lstsq_cutoff", _cutoff_forward)
