"""`numpy.linalg`, differentiable."""

from agrad.ops.determinants import det, slogdet
from agrad.ops.factorizations import cholesky, qr
from agrad.ops.least_squares import lstsq, pinv
from agrad.ops.linalg_products import (
    cross,
    diagonal,
    matmul,
    multi_dot,
    outer,
    tensordot,
    trace,
    vecdot,
)
from agrad.ops.norms import cond, matrix_norm, norm, vector_norm
from agrad.ops.shapes import matrix_transpose
from agrad.ops.solving import inv, matrix_power, solve, tensorinv, tensorsolve
from agrad.ops.spectra import eig, eigh, eigvals, eigvalsh, svd, svdvals

__all__ = [
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]
