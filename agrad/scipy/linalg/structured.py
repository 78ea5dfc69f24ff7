"""Banded systems and Sylvester equations. SciPy solves them, and the transposed ones of rules."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg

from agrad.ops.linalg.matrices import lapack_cost, transposed
from agrad.ops.linalg.matrix_product import product
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Operand
from agrad.primitives.publishing import implements
from agrad.scipy.linalg.operands import checked, each_matrix, for_columns, square_matrix

_PER_BAND_ENTRY = 15.0  # nanoseconds, for each right-hand side
_schur_cost = lapack_cost(60)


def _shifted(x: Array, offset: int) -> Array:
    """`x[..., j + offset]` for each `j`, and 0 where there is no such element."""
    length = x.shape[-1]
    before, after = max(-offset, 0), max(offset, 0)
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(before, after)])[..., after : after + length]


def _banded_rule_b(g: Array, ab: Array, below: int, above: int) -> Array:
    # Row `above + k` of `ab` holds `a[j + k, j]` at `j`, so transposing mirrors and shifts rows.
    bands = [_shifted(ab[..., above - k, :], k) for k in range(-below, above + 1)]
    return _banded(np.stack(bands, -2), g, above, below)


def _banded_rule_ab(g: Array, ab: Array, below: int, above: int, out: Array) -> Array:
    weights, x = transposed(_banded_rule_b(g, ab, below, above)), transposed(out)
    return -np.stack([(_shifted(weights, k) * x).sum(-2) for k in range(-above, below + 1)], -2)


def _solve_banded(ab: Any, b: Any, below: int, above: int) -> Any:
    dtype = np.result_type(ab, b)
    solver = functools.partial(linalg.solve_banded, (below, above), check_finite=False)
    return each_matrix(solver, ab, b.astype(dtype, copy=False))


_banded: Callable[..., Array] = primitive(
    "solve_banded",
    _solve_banded,
    _banded_rule_ab,
    _banded_rule_b,
    cost=lambda ab, b: _PER_BAND_ENTRY * ab.shape[-2] * (ab.size + b.size),
)


@implements()
def solve_banded(
    l_and_u: tuple[int, int],
    ab: Operand,
    b: Operand,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """Solve a system whose diagonals are the rows of `ab`. Its gradient has that form too."""
    (below, above), bands = l_and_u, checked(ab, check_finite)
    if bands.ndim < 2 or bands.shape[-2] != below + above + 1:
        raise ValueError(
            f"with {below} diagonals below the main one and {above} above it, `ab` must have "
            f"{below + above + 1} rows, but it has shape {bands.shape}."
        )
    return for_columns(
        lambda columns: _banded(bands, columns, below, above),
        checked(b, check_finite),
        bands.shape[-1],
        "solve_banded",
    )


def _solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    dtype = np.result_type(a, b, q)
    if not np.isfinite(q).all():  # SciPy would raise, but a gradient may well be NaN
        return np.full(q.shape, np.nan, dtype)
    # One dtype for all: SciPy's result is wrong if it takes a real Schur form for a complex one.
    return linalg.solve_sylvester(a.astype(dtype), b.astype(dtype), q.astype(dtype))


def _sylvester_rule_q(g: Array, a: Array, b: Array) -> Array:
    return sylvester_solved(transposed(a), transposed(b), g)


sylvester_solved: Callable[..., Array] = primitive(
    "solve_sylvester",
    lambda a, b, q: each_matrix(_solve_sylvester, a, b, q),
    lambda g, a, b, out: -product(_sylvester_rule_q(g, a, b), transposed(out)),
    lambda g, a, b, out: -product(transposed(out), _sylvester_rule_q(g, a, b)),
    _sylvester_rule_q,
    cost=lambda a, b: _schur_cost(a) + _schur_cost(b),
)


@implements()
def solve_sylvester(a: Operand, b: Operand, q: Operand) -> Array:
    """The `x` for which `a @ x + x @ b` is `q`."""
    left, right = (square_matrix(x, "solve_sylvester", check_finite=True) for x in (a, b))
    target, shape = checked(q, False), (left.shape[-1], right.shape[-1])
    if target.shape[-2:] != shape:
        raise ValueError(f"`q` must have shape {shape} to fit `a` and `b`, not {target.shape}.")
    return sylvester_solved(left, right, target)
