"""`scipy.sparse.linalg.spsolve`, differentiable in its right-hand side."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse.linalg import splu

from agrad.graph.kernels import run_kernel
from agrad.ops.linalg.sparse_product import is_sparse
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Operand, operand
from agrad.primitives.publishing import implements

__all__ = ["spsolve"]

# Nanoseconds for each stored entry. The true figures depend on the fill-in, which shapes hide.
_FACTOR, _SUBSTITUTE = 500.0, 20.0


_solve: Callable[..., Array] = primitive(
    "spsolve",
    lambda b, factors, transposed: factors.solve(b, "T" if transposed else "N"),
    lambda g, factors, transposed: _solve(g, factors, not transposed),
    cost=lambda b, factors: _SUBSTITUTE * factors.nnz * b.size / max(len(b), 1),
)


def _factorized(matrix: Any, permc_spec: Any) -> Any:
    try:
        return splu(matrix, permc_spec)
    except RuntimeError as error:
        raise np.linalg.LinAlgError(f"`spsolve` cannot factor the matrix: {error}.") from None


@implements()
def spsolve(A: Any, b: Operand, permc_spec: str | None = None, use_umfpack: bool = True) -> Array:
    """Solve `A @ x = b` for a constant sparse `A`, whose factors serve the gradient too.

    A singular matrix raises `LinAlgError`, where SciPy warns and gives NaN.
    """
    if not is_sparse(A):
        raise TypeError(
            f"`spsolve` takes one of SciPy's sparse matrices, not {type(A).__name__}. For a dense "
            "one, which may have a gradient, use agrad.scipy.linalg.solve."
        )
    target = operand(b)
    if A.shape != (A.shape[0],) * 2 or target.ndim not in (1, 2) or len(target) != A.shape[0]:
        raise ValueError(
            "`spsolve` takes a square matrix, and a vector or a matrix with as many rows, not "
            f"shapes {A.shape} and {target.shape}."
        )
    dtype = np.result_type(A.dtype, target.dtype, np.float32)
    matrix = A.tocsc().astype(dtype)
    factors = run_kernel("splu", _FACTOR * matrix.nnz, _factorized, matrix, permc_spec)
    if target.shape[1:] == (1,):  # as in SciPy, one column gives a vector
        target = target[:, 0]
    return _solve(target.astype(dtype), factors, False)
