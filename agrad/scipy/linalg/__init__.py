"""`scipy.linalg`, differentiable. Nothing is ever overwritten, whatever `overwrite_a` says."""

from agrad.scipy.linalg.matrix_functions import block_diag, expm, sqrtm
from agrad.scipy.linalg.structured import solve_banded, solve_sylvester
from agrad.scipy.linalg.systems import cho_factor, cho_solve, cholesky, solve, solve_triangular

__all__ = [
    "block_diag",
    "cho_factor",
    "cho_solve",
    "cholesky",
    "expm",
    "solve",
    "solve_banded",
    "solve_sylvester",
    "solve_triangular",
    "sqrtm",
]
