"""Dense linear systems and Cholesky factors, composed from ops that release the GIL."""

from __future__ import annotations

from typing import Any

import numpy as np

from agrad.graph.value import Tensor
from agrad.ops.linalg import matrices
from agrad.ops.linalg.matrices import adjoint, from_triangle
from agrad.ops.linalg.solving import solved
from agrad.ops.linalg.triangular import triangle, triangular_solved
from agrad.primitives.operands import Array, Operand
from agrad.primitives.publishing import implements
from agrad.scipy.linalg.operands import checked, for_columns, square_matrix

_ABBREVIATIONS = {
    None: "general",
    "gen": "general",
    "sym": "symmetric",
    "her": "hermitian",
    "pos": "positive definite",
}


@implements()
def solve_triangular(
    a: Operand,
    b: Operand,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """Solve `a @ x = b` for a triangular `a`. Entries that are not read get a gradient of 0."""
    matrix = square_matrix(a, "solve_triangular", check_finite)
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"`trans` must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}.")
    if unit_diagonal:
        matrix = np.where(np.eye(matrix.shape[-1], dtype=bool), 1, matrix)
    if trans not in (0, "N"):
        matrix = matrices.transposed(matrix) if trans in (1, "T") else adjoint(matrix)
        lower = not lower
    return for_columns(
        lambda columns: triangular_solved(matrix, columns, bool(lower)),
        checked(b, check_finite),
        matrix.shape[-1],
        "solve_triangular",
    )


@implements()
def cholesky(
    a: Operand, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    """The upper or lower Cholesky factor. A symmetric matrix gets a symmetric gradient."""
    return np.linalg.cholesky(square_matrix(a, "cholesky", check_finite), upper=not lower)


def cho_factor(
    a: Operand, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Tensor, bool]:
    """The factor and `lower`, for `cho_solve`. The triangle that SciPy leaves undefined is 0."""
    return cholesky(a, lower, check_finite=check_finite), lower


@implements()
def cho_solve(
    c_and_lower: tuple[Operand, bool],
    b: Operand,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """Solve `a @ x = b`, given the Cholesky factor of `a`."""
    c, lower = c_and_lower
    factor = square_matrix(c, "cho_solve", check_finite)
    left, right = (factor, adjoint(factor)) if lower else (adjoint(factor), factor)
    return for_columns(
        lambda columns: triangular_solved(right, triangular_solved(left, columns, True), False),
        checked(b, check_finite),
        factor.shape[-1],
        "cho_solve",
    )


@implements()
def solve(
    a: Operand,
    b: Operand,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Array:
    """Solve `a @ x = b`, reading the entries of `a` that `assume_a` says.

    A singular matrix raises, but an ill-conditioned one gives no warning.
    """
    matrix, target = square_matrix(a, "solve", check_finite), checked(b, check_finite)
    structure = _ABBREVIATIONS.get(assume_a, assume_a)
    if structure in ("lower triangular", "upper triangular"):
        lower = structure == "lower triangular"
        return solve_triangular(matrix, target, int(transposed), lower, check_finite=False)
    if structure == "positive definite":
        factor = np.linalg.cholesky(matrix, upper=not lower)
        factor = np.conjugate(factor) if transposed else factor
        return cho_solve((factor, lower), target, check_finite=False)
    whole = _as_assumed(matrix, structure, lower)
    whole = matrices.transposed(whole) if transposed else whole
    return for_columns(lambda columns: solved(whole, columns), target, whole.shape[-1], "solve")


def _as_assumed(a: Array, structure: Any, lower: bool) -> Array:
    """The whole matrix that SciPy takes `a` for."""
    match structure:
        case "general" | "banded":
            return a
        case "diagonal":
            return np.tril(np.triu(a))
        case "tridiagonal":
            return np.tril(np.triu(a, -1), 1)
        case "symmetric" | "hermitian":
            conjugates = structure == "hermitian" or a.dtype.kind != "c"
            if conjugates:
                a = from_triangle(a, not lower, "solve")  # see Note [One triangle]
            if conjugates and a.dtype.kind == "c":  # LAPACK reads only the diagonal's real part
                a = np.where(np.eye(a.shape[-1], dtype=bool), np.real(a), a)
            mirrored = adjoint(a) if conjugates else matrices.transposed(a)
            return np.where(triangle(np.ones(a.shape[-2:], bool), lower), a, mirrored)
    raise ValueError(
        "`assume_a` must be 'general', 'symmetric', 'hermitian', 'positive definite', 'diagonal', "
        f"'tridiagonal', 'banded', 'lower triangular' or 'upper triangular', not {structure!r}."
    )
