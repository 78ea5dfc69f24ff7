"""The exponential and the square root of a matrix, and block diagonal matrices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg

from agrad.graph.interpreter import is_tracing
from agrad.graph.value import plain
from agrad.ops.linalg.matrices import lapack_cost, transposed
from agrad.primitives.batching import over_leading_axes
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Operand, operand
from agrad.primitives.publishing import implements
from agrad.scipy.linalg.operands import each_matrix, square_matrix
from agrad.scipy.linalg.structured import sylvester_solved


def _expm_rule(g: Array, a: Array) -> Array:
    """The derivative of `exp` at A along G is the upper right block of `exp([[A, G], [0, A]])`."""
    rows, a = a.shape[-1], transposed(a)
    # A large G would make SciPy scale the whole matrix down, and lose the digits of A.
    size = np.max(np.abs(plain(g)), (-2, -1), keepdims=True, initial=0)
    size = np.where(size > 0, size, 1)
    blocks = np.block([[a, g / size], [np.zeros(a.shape, a.dtype), a]])
    return _expm(blocks)[..., :rows, rows:] * size


_expm: Callable[..., Array] = primitive(
    "expm",
    lambda a: linalg.expm(a),
    _expm_rule,
    cost=lapack_cost(80),
    forward_cost=lapack_cost(10),
    batch=over_leading_axes(2),
)


@implements()
def expm(A: Operand) -> Array:
    """The matrix exponential. Its gradient is right at repeated eigenvalues too."""
    return _expm(square_matrix(A, "expm"))


def _square_root(a: Any, keeps_dtype: bool) -> Any:
    root = each_matrix(linalg.sqrtm, a)
    if keeps_dtype and root.dtype.kind != a.dtype.kind:
        raise ValueError(
            "this real matrix has a complex square root, but under `jit` and `vmap` a dtype "
            "cannot depend on values. Pass `sqrtm` a.astype(complex)."
        )
    return root


_sqrtm = primitive(
    "sqrtm",
    _square_root,
    lambda g, out: sylvester_solved(transposed(out), transposed(out), g),
    cost=lapack_cost(120),
)


@implements()
def sqrtm(A: Operand) -> Array:
    """The principal square root of a matrix. It has no finite gradient at a singular one."""
    return _sqrtm(square_matrix(A, "sqrtm"), is_tracing())


@implements()
def block_diag(*arrs: Operand) -> Array:
    """A matrix with these along its diagonal, and 0 elsewhere."""
    blocks = [np.atleast_2d(operand(x)) for x in arrs or ([],)]
    batch = np.broadcast_shapes(*(block.shape[:-2] for block in blocks))
    rows, before, after = [], 0, sum(block.shape[-1] for block in blocks)
    for block in blocks:
        after -= block.shape[-1]
        row = np.pad(block, [(0, 0)] * (block.ndim - 1) + [(before, after)])
        rows.append(np.broadcast_to(row, (*batch, *row.shape[-2:])))
        before += block.shape[-1]
    return np.concatenate(rows, axis=-2)
