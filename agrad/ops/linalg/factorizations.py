"""The triangular factorizations: Cholesky and QR."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, overload

import numpy as np

from agrad.errors import NotDifferentiableError
from agrad.graph.value import Tensor, is_recorded, plain
from agrad.ops.linalg.matrices import (
    adjoint,
    factoring_cost,
    from_triangle,
    identity_like,
    lapack_cost,
    without_complement,
)
from agrad.ops.linalg.matrix_product import product
from agrad.ops.linalg.solving import solved
from agrad.ops.linalg.triangular import triangular_solved
from agrad.primitives import batching
from agrad.primitives.constant_op import ConstantOp
from agrad.primitives.following import maybe_any, refuse
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Operand, constant, operand
from agrad.primitives.publishing import implements, implements_many

__all__ = ["cholesky", "qr"]

_CHOLESKY_BLOCK = 64  # rows up to which halving a matrix saves less than it costs


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


def _lower_half(x: Array) -> Array:
    """The lower triangle, with half of the diagonal."""
    return np.tril(x) * (1 - identity_like(x) / 2)


def _cholesky_rule(g: Array, out: Array, upper: bool) -> Array:
    return _cholesky_gradient(adjoint(g), adjoint(out)) if upper else _cholesky_gradient(g, out)


def _cholesky_gradient(g: Array, lower: Array) -> Array:
    """A matrix whose Hermitian part, which `from_triangle` takes, is the gradient.

    A large factor is that of the top left quarter, a triangular solve below it, and the factor of
    what those leave over. Going backward through these steps takes a fifth of the arithmetic that
    the formula for a small one would.
    """
    rows = lower.shape[-1]
    if rows <= _CHOLESKY_BLOCK:
        upper = adjoint(lower)
        inner = _lower_half(product(upper, np.tril(g)))
        return solved(upper, adjoint(solved(upper, inner)))
    top, bottom = slice(rows // 2), slice(rows // 2, None)
    corner, below = lower[..., top, top], lower[..., bottom, top]
    last = _cholesky_gradient(g[..., bottom, bottom], lower[..., bottom, bottom])
    g_below = g[..., bottom, top] - product(last + adjoint(last), below)
    beside = triangular_solved(adjoint(corner), adjoint(g_below), False)
    first = _cholesky_gradient(g[..., top, top] - product(beside, below), corner)
    return np.block([[first, beside], [np.zeros(below.shape, last.dtype), last]])


_cholesky = primitive(
    "cholesky",
    lambda a, upper: np.linalg.cholesky(a, upper=upper),
    _cholesky_rule,
    cost=lapack_cost(7),
    forward_cost=factoring_cost(1),
    holomorphic=False,
    batch=batching.over_leading_axes(2),
)


@implements(np.linalg.cholesky)
def cholesky(a: Operand, /, *, upper: bool = False) -> Array:
    """The triangular factor of a positive definite matrix.

    NumPy reads one triangle. If `a` is symmetric (Hermitian), so is its gradient, as in PyTorch:
    that is right for every change that keeps it so. Otherwise the gradient lies in that triangle.
    """
    return _cholesky(from_triangle(a, upper, "cholesky"), upper)


def _qr_rule(g: tuple[Array, Array], out: tuple[Array, Array]) -> Array:
    (g_q, g_r), (q, r) = g, out
    rank = min(r.shape[-2:])
    q, g_q = without_complement(q, g_q, rank, "qr")
    r = r[..., :rank, :]
    g_q = np.zeros(q.shape, q.dtype) if g_q is None else g_q
    g_r = np.zeros(r.shape, r.dtype) if g_r is None else np.triu(g_r[..., :rank, :])
    if r.shape[-1] == rank:
        return _tall_qr_gradient(q, r, g_q, g_r)
    # The first columns of a wide matrix fix Q, and the others are only expressed in it.
    g_q = g_q + product(q, product(r[..., rank:], adjoint(g_r[..., rank:])))
    first = _tall_qr_gradient(q, r[..., :rank], g_q, g_r[..., :rank])
    return np.concatenate([first, product(q, g_r[..., rank:])], axis=-1)


def _tall_qr_gradient(q: Array, r: Array, g_q: Array, g_r: Array) -> Array:
    half = _lower_half(product(r, adjoint(g_r)) - product(adjoint(g_q), q))
    top = g_q + product(q, half + adjoint(half))
    singular = (np.diagonal(plain(r), 0, -2, -1) == 0).any(-1)
    if maybe_any(singular):
        used = plain(g_q).any((-2, -1)) | plain(g_r).any((-2, -1))
        refuse(
            singular & used,
            NotDifferentiableError,
            "`qr` has no gradient at a matrix whose first columns are linearly dependent. "
            "Drop the dependent columns, or use `svd`.",
        )
        r = np.where(singular[..., None, None], identity_like(r), r)
    return adjoint(solved(r, adjoint(top)))


_qr = primitive(
    "qr",
    lambda a, mode: tuple(np.linalg.qr(a, mode)),
    _qr_rule,
    cost=lapack_cost(7),
    forward_cost=factoring_cost(7),
    holomorphic=False,
    batch=batching.over_leading_axes(2),
)
_numpys_qr = ConstantOp("qr", np.linalg.qr, forward_cost=factoring_cost(4))


@overload
def qr(a: Operand, mode: Literal["reduced", "complete"] = "reduced") -> QRResult: ...
@overload
def qr(a: Operand, mode: Literal["r"]) -> Tensor: ...
@overload
def qr(a: Operand, mode: Literal["raw"]) -> tuple[Tensor, Tensor]: ...
@implements_many(np.linalg.qr)
def qr(a: Operand, mode: Any = "reduced") -> Any:
    """A matrix as `Q @ R`, with orthonormal columns in `Q` and `R` upper triangular.

    The gradient needs the first `min(m, n)` columns to be independent. The further columns of
    `Q` in mode "complete" are an arbitrary basis: backward raises if the loss depends on which.
    Mode "raw" has no gradient.
    """
    x = operand(a)
    if mode in ("reduced", "complete"):
        return QRResult(*_qr(x, mode))
    if mode == "r" and is_recorded(x):
        return _qr(x, "reduced")[1]
    return _numpys_qr(constant(x, f"the matrix of `qr` in mode {mode!r}"), mode)
