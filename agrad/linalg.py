"""`numpy.linalg`, differentiable."""

from agrad.ops.linalg.array_api_products import (
    cross,
    diagonal,
    matmul,
    multi_dot,
    outer,
    tensordot,
    trace,
    vecdot,
)
from agrad.ops.linalg.determinants import det, slogdet
from agrad.ops.linalg.factorizations import cholesky, qr
from agrad.ops.linalg.least_squares import lstsq, pinv
from agrad.ops.linalg.norms import cond, matrix_norm, norm, vector_norm
from agrad.ops.linalg.solving import inv, matrix_power, solve, tensorinv, tensorsolve
from agrad.ops.linalg.spectra import eig, eigh, eigvals, eigvalsh, svd, svdvals
from agrad.ops.shape.reshaping import matrix_transpose

# isort: split
# The types of results. As in NumPy they are not exported, but stored pickles look for them here.
from agrad.ops.linalg.determinants import SlogdetResult  # noqa: F401
from agrad.ops.linalg.factorizations import QRResult  # noqa: F401
from agrad.ops.linalg.spectra import EighResult, EigResult, SVDResult  # noqa: F401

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
