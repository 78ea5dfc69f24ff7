"""The product of some rows with a layer's weight, in the order that BLAS does faster."""

from __future__ import annotations

import numpy as np

from agrad.ops.linalg.matrix_product import product
from agrad.primitives.bound_rules import all_plain
from agrad.primitives.operands import Array

# OpenBLAS packs a large column-major matrix faster as the left factor. With 32 rows and GPT-2's
# weights that saves over a quarter of a product's time; from 256 rows it saves nothing.
_FEW_ROWS, _LARGE_WEIGHT = 64, 1 << 18


def times_weight(rows: Array, matrix: Array) -> Array:
    few = len(rows) <= _FEW_ROWS and matrix.size >= _LARGE_WEIGHT
    if few and all_plain(rows, matrix) and matrix.flags.f_contiguous:
        return np.ascontiguousarray(product(matrix.T, rows.T).T)
    return product(rows, matrix)
