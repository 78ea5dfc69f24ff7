"""Checking and shaping the operands of `scipy.linalg`'s functions as SciPy does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from agrad.graph.value import plain
from agrad.ops.linalg.matrices import square
from agrad.primitives.following import refuse
from agrad.primitives.operands import Array, Operand, operand


def checked(x: Operand, check_finite: bool) -> Array:
    """`x` in floating point. With `check_finite`, an inf or a NaN in it raises `ValueError`."""
    x = operand(x)
    if x.dtype.kind not in "fc" or x.dtype == np.float16:
        x = x.astype(np.result_type(x.dtype, np.float32))
    if check_finite:
        refuse(~np.isfinite(plain(x)), ValueError, "array must not contain infs or NaNs.")
    return x


def square_matrix(a: Operand, name: str, check_finite: bool = False) -> Array:
    """`a` as a square matrix or a stack of them. A lone number is a matrix too."""
    matrix = checked(a, check_finite)
    return square(matrix.reshape(1, 1) if matrix.size == 1 and matrix.ndim < 2 else matrix, name)


def for_columns(solver: Callable[[Array], Array], b: Array, rows: int, name: str) -> Array:
    """Apply a solver that takes a matrix to `b`, which may be a vector instead."""
    columns = b.reshape(-1, 1) if b.ndim < 2 else b
    if columns.shape[-2] != rows:
        raise ValueError(
            f"{name} has a matrix of {rows} rows, so `b` must have shape ({rows},) or "
            f"(..., {rows}, k), not {b.shape}."
        )
    return solver(columns)[..., 0] if b.ndim < 2 else solver(columns)


def each_matrix(function: Callable[..., Any], *stacks: Any) -> Any:
    """Apply a function of plain matrices to stacks of them, which broadcast."""
    batch = np.broadcast_shapes(*(stack.shape[:-2] for stack in stacks))
    if not batch:
        return function(*stacks)
    if 0 in batch:  # each of these functions gives the shape of its last operand
        return np.empty((*batch, *stacks[-1].shape[-2:]), np.result_type(*stacks))
    whole = [np.broadcast_to(stack, (*batch, *stack.shape[-2:])) for stack in stacks]
    results = np.stack([function(*(stack[i] for stack in whole)) for i in np.ndindex(batch)])
    return results.reshape(*batch, *results.shape[1:])
