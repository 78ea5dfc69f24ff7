"""Determinants, with derivatives of every order at singular matrices too."""

from __future__ import annotations

import contextlib
import itertools
from typing import Any, NamedTuple

import numpy as np

from agrad.graph.value import Tensor, plain
from agrad.ops.linalg.matrices import (
    adjoint,
    factoring_cost,
    identity_like,
    lapack_cost,
    transposed,
)
from agrad.ops.linalg.solving import inverse
from agrad.ops.reductions.recurrences import times
from agrad.primitives import batching
from agrad.primitives.following import maybe_any, surely_all
from agrad.primitives.op import Op, primitive
from agrad.primitives.operands import Array, Operand
from agrad.primitives.publishing import implements, implements_many

__all__ = ["det", "slogdet"]


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def _cofactors_forward(matrices: list[Any], known_det: Any) -> Any:
    """The gradient of `det` at the first matrix, differentiated along each of the others."""
    a, *directions = matrices
    if not directions and (abs(known_det) >= np.finfo(a.dtype).tiny).all():
        # Accurate even if `a` is nearly singular: both factors have the same small pivot.
        with contextlib.suppress(np.linalg.LinAlgError):
            cofactors = known_det[..., None, None] * transposed(np.linalg.inv(a))
            if np.isfinite(cofactors).all():
                return cofactors

    finite = np.isfinite(a).all((-2, -1), keepdims=True)
    wide = np.where(finite, a, 0).astype(np.result_type(a, np.float64))
    cofactors = _higher_cofactors(wide, directions) if directions else _balanced_cofactors(wide)
    return np.where(finite, cofactors, np.nan).astype(a.dtype)


def _phase(u: Any, vh: Any) -> Any:
    return np.linalg.slogdet(u @ vh).sign[..., None, None]


def _balanced_cofactors(a: Any) -> Any:
    """By an SVD of `a` with rows and columns of one size, since it would lose the small ones."""
    log_scale = 0.0
    for axis in (-1, -2):
        sizes = abs(a).max(axis, keepdims=True, initial=0)
        a = a / np.where(sizes == 0, 1, sizes)
        log_scale = log_scale + _log_products_without(sizes.squeeze(axis), 1).reshape(sizes.shape)
    u, s, vh = np.linalg.svd(a)
    logs = _log_products_without(s, 1)[..., None, :]
    top = logs.max(-1, keepdims=True, initial=np.finfo(s.dtype).min)
    unit = _phase(u, vh) * ((u * np.exp(logs - top)) @ vh).conj()
    return times(unit, np.exp(top + log_scale))


def _higher_cofactors(a: Any, directions: list[Any]) -> Any:
    u, s, vh = np.linalg.svd(a)
    rotated = _diagonal_cofactors(s, [adjoint(u) @ e @ adjoint(vh) for e in directions])
    return _phase(u, vh) * (u.conj() @ rotated @ vh.conj())


def _diagonal_cofactors(s: Any, directions: list[Any]) -> Any:
    """The same at `diag(s)`, by Leibniz's formula: each derivative takes over one row of it."""
    last, eye = len(directions), np.eye(s.shape[-1])
    weights = np.exp(_log_products_without(s, last + 1))
    total = np.zeros(s.shape + s.shape[-1:])
    for columns in itertools.permutations(range(last + 1)):
        sign = (-1) ** sum(i > j for i, j in itertools.combinations(columns, 2))
        terms: list[Any] = [weights, [..., *range(last + 1)]]
        for row, direction in enumerate(directions):
            terms += [direction, [..., row, columns[row]]]
        if columns[last] == last:
            total = total + sign * np.einsum(*terms, [..., last])[..., None] * eye
        else:
            total = total + sign * np.einsum(*terms, [..., last, columns[last]])
    return total


def _log_products_without(s: Any, count: int) -> Any:
    """At `[..., i, j]`, the log of the product of the rest of `s`, or -inf if an index repeats."""
    indices = np.indices(s.shape[-1:] * count, sparse=True)

    def sum_of_others(x: Any) -> Any:
        return x.sum(-1)[(..., *[None] * count)] - sum(x[..., index] for index in indices)

    vanishes = sum_of_others(s == 0) > 0
    for i, j in itertools.combinations(indices, 2):
        vanishes = vanishes | (i == j)
    return np.where(vanishes, -np.inf, sum_of_others(np.log(np.where(s == 0, 1, s))))


def _cofactors_rule(g: Array, position: int, matrices: list[Array]) -> Array:
    # A higher derivative is symmetric in its directions, so `g` is just one more.
    kept = [x for place, x in enumerate(matrices) if place == 0 or place != position]
    return _cofactors([*kept, g], None)


def _cofactors_of_each(op: Op, size: int, matrices: list[Any], known_det: Any) -> Array:
    stacks = [batching.stacked(x, size) for x in matrices]
    return op(stacks, None if known_det is None else batching.stacked(known_det, size))


_cofactors = primitive(
    "cofactors",
    _cofactors_forward,
    _cofactors_rule,
    cost=lambda out: lapack_cost(30)(out),
    forward_cost=lambda matrices, known_det: lapack_cost(30 if matrices[1:] else 3)(matrices[0]),
    variadic=True,
    batch=_cofactors_of_each,
)


def _scaled(g: Array, matrices: Array) -> Array:
    """Each matrix times its entry of `g`, and 0 where that is, even if the matrix is not finite."""
    g = g[..., None, None]
    finite = np.isfinite(plain(matrices))
    return g * (matrices if surely_all(finite) else np.where(finite | (plain(g) != 0), matrices, 0))


_det = primitive(
    "det",
    lambda a: np.linalg.det(a),
    lambda g, a, out: _scaled(g, _cofactors([a], plain(out))),
    cost=lapack_cost(3),
    forward_cost=factoring_cost(1),
    batch=batching.over_leading_axes(2),
)


def _slogdet_rule(g: tuple[Array, Array], a: Array, out: tuple[Array, Array]) -> Array:
    (g_sign, g_log), (sign, log) = g, out
    weight = np.zeros(log.shape, log.dtype) if g_log is None else g_log
    if g_sign is not None and a.dtype.kind == "c":
        weight = weight + 1j * np.imag(g_sign * np.conjugate(sign))
    singular = (plain(sign) == 0)[..., None, None]
    if not maybe_any(singular):
        return _scaled(weight, adjoint(inverse(a)))
    regular = inverse(np.where(singular, identity_like(a), a))
    return _scaled(weight, np.where(singular, np.nan, adjoint(regular)))


_slogdet = primitive(
    "slogdet",
    lambda a: tuple(np.linalg.slogdet(a)),
    _slogdet_rule,
    cost=lapack_cost(3),
    forward_cost=factoring_cost(1),
    holomorphic=False,
    batch=batching.over_leading_axes(2),
)


@implements(np.linalg.det)
def det(a: Operand) -> Array:
    """The determinant.

    Its derivatives are right at singular matrices too. Beyond the second, the k-th takes
    `n ** k` numbers of memory for a matrix of `n` rows.
    """
    return _det(a)


@implements_many(np.linalg.slogdet)
def slogdet(a: Operand) -> SlogdetResult:
    """The sign of the determinant, and the logarithm of its absolute value.

    At a singular matrix the logarithm is `-inf` and its gradient NaN, unless the loss ignores it.
    """
    return SlogdetResult(*_slogdet(a))
