"""Eigenvalues and singular values, and their vectors. See Note [Repeated values]."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, overload

import numpy as np

from agrad.errors import NotDifferentiableError
from agrad.graph.value import Tensor, is_recorded, plain
from agrad.ops.linalg.eigenvalue_gaps import WEIGHTED, Gaps, columns, no_gradient, resolution, rows
from agrad.ops.linalg.matrices import (
    adjoint,
    chain,
    exceeds_rounding,
    factoring_cost,
    from_triangle,
    identity_like,
    lapack_cost,
    without_complement,
)
from agrad.ops.linalg.matrix_product import product
from agrad.ops.linalg.products import conjugated
from agrad.ops.linalg.solving import solved
from agrad.primitives import batching
from agrad.primitives.constant_op import ConstantOp
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Operand, operand
from agrad.primitives.publishing import implements, implements_many

__all__ = ["eig", "eigh", "eigvals", "eigvalsh", "svd", "svdvals"]


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def _refuse_phases(name: str, overlap: Array, size: Array) -> None:
    """A complex vector is fixed only up to a phase, which the loss must not see."""
    if overlap.dtype.kind == "c":
        turn = np.diagonal(plain(overlap), 0, -2, -1).imag
        if exceeds_rounding(rows(turn), size):
            raise NotDifferentiableError(
                f"the loss depends on the phases of the complex vectors that `{name}` returned. "
                "They are arbitrary, so it has no gradient. Use what a phase does not change, "
                "such as abs(v) or v @ v.conj().T."
            )


def _plus_diagonal(inner: Array, values: Array | None) -> Array:
    return inner if values is None else inner + columns(values) * identity_like(inner)


def _eigh_rule(g: tuple[Array, Array], out: tuple[Array, Array]) -> Array:
    (g_w, g_v), (w, v) = g, out
    if g_v is None:
        return product(v * columns(g_w), adjoint(v))
    overlap = product(adjoint(v), g_v)
    _refuse_phases("eigh", overlap, g_v)
    inner = Gaps("eigh", w, g_w, g_v).over_differences((overlap - adjoint(overlap)) / 2, overlap)
    return chain(v, _plus_diagonal(inner, g_w), adjoint(v))


def _eig_rule(g: tuple[Array, Array], out: tuple[Array, Array]) -> Array:
    (g_w, g_v), (w, v) = g, out
    _refuse_repeated(plain(w), plain(v), plain(g_w), plain(g_v))
    if g_v is None:
        return solved(adjoint(v), rows(g_w) * adjoint(v))
    overlap = product(adjoint(v), g_v)
    _refuse_phases("eig", overlap, g_v)
    stretch = np.real(np.diagonal(overlap, 0, -2, -1))  # which scaling to length 1 takes out
    top = overlap - product(adjoint(v), v) * columns(stretch)
    inner = Gaps("eig", conjugated(w), g_w, g_v).over_differences(top, overlap)
    return solved(adjoint(v), product(_plus_diagonal(inner, g_w), adjoint(v)))


def _refuse_repeated(w: Any, v: Any, g_w: Any, g_v: Any) -> None:
    repeated = (abs(rows(w) - columns(w)) <= resolution(w)) & ~np.eye(w.shape[-1], dtype=bool)
    if repeated.any():
        parallel = abs(product(adjoint(v), v)) >= 1 - 16 * np.finfo(v.dtype).eps
        used = (g_w is not None and g_w != 0) | (g_v is not None and g_v.any(-2))
        if (repeated & parallel & rows(used)).any():
            raise no_gradient("eig", "a repeated eigenvalue lacks a full set of eigenvectors")
        # In `v @ diag(f(w)) @ inv(v)` these vectors' overlap cancels, so `Gaps` would miss it.
        if g_w is not None and g_v is not None and (repeated & rows(g_v.any(-2))).any():
            raise no_gradient("eig", WEIGHTED)


def _svd_rule(g: tuple[Array, Array, Array], out: tuple[Array, Array, Array]) -> Array:
    (g_u, g_s, g_vh), (u, s, vh) = g, out
    rank = s.shape[-1]
    u, g_u = without_complement(u, g_u, rank, "svd")
    v, g_v = without_complement(adjoint(vh), None if g_vh is None else adjoint(g_vh), rank, "svd")
    if g_u is None and g_v is None:
        return product(u * columns(g_s), adjoint(v))

    used = [part for part in (g_u, g_v) if part is not None]
    gaps, zeros = Gaps("svd", s, g_s, *used), np.zeros((*s.shape, rank), u.dtype)
    left = zeros if g_u is None else product(adjoint(u), g_u)
    right = zeros if g_v is None else product(adjoint(v), g_v)
    together, apart = left + right, left - right
    _refuse_phases("svd", together, np.concatenate([plain(part) for part in used], axis=-2))
    overlap = abs(plain(left)) + abs(plain(right))
    inner = gaps.over_differences(together - adjoint(together), overlap)
    inner = (inner + gaps.over_sums(apart - adjoint(apart))) / 2
    total = chain(u, _plus_diagonal(inner, g_s), adjoint(v))
    # The longer vectors can also leave the space that they span.
    if g_u is not None and u.shape[-2] > rank:
        total = total + product(gaps.over_values(g_u - product(u, left)), adjoint(v))
    if g_v is not None and v.shape[-2] > rank:
        total = total + product(u, adjoint(gaps.over_values(g_v - product(v, right))))
    return total


def _may_turn_complex(a: Array) -> bool:
    """A real matrix has real or complex eigenvalues, and NumPy's dtype says which."""
    return bool(a.dtype.kind != "c")


_eigh = primitive(
    "eigh",
    lambda a, uplo: tuple(np.linalg.eigh(a, uplo)),
    _eigh_rule,
    cost=lapack_cost(4),
    forward_cost=factoring_cost(10),
    holomorphic=False,
    batch=batching.over_leading_axes(2),
)
_eig = primitive(
    "eig",
    lambda a: tuple(np.linalg.eig(a)),
    _eig_rule,
    cost=lapack_cost(16),
    forward_cost=factoring_cost(60),
    holomorphic=False,
    shape_from_values=_may_turn_complex,
    batch=batching.over_leading_axes(2),
)
_svd = primitive(
    "svd",
    lambda a, full_matrices: tuple(np.linalg.svd(a, full_matrices)),
    _svd_rule,
    cost=lapack_cost(8),
    forward_cost=factoring_cost(20),
    holomorphic=False,
    batch=batching.over_leading_axes(2),
)
# Where no gradient is wanted, NumPy need not compute the vectors.
_numpys_eigvalsh = ConstantOp(
    "eigvalsh",
    np.linalg.eigvalsh,
    forward_cost=factoring_cost(5),
    batch=batching.over_leading_axes(2),
)
_numpys_eigvals = ConstantOp(
    "eigvals",
    np.linalg.eigvals,
    forward_cost=factoring_cost(40),
    shape_from_values=_may_turn_complex,
    batch=batching.over_leading_axes(2),
)
_numpys_svd = ConstantOp(
    "svd", np.linalg.svd, forward_cost=factoring_cost(20), batch=batching.over_leading_axes(2)
)


@implements_many(np.linalg.eigh)
def eigh(a: Operand, UPLO: Literal["L", "U", "l", "u"] = "L") -> EighResult:
    """The eigenvalues and eigenvectors of a symmetric (Hermitian) matrix.

    NumPy reads one triangle. If `a` is symmetric, so is its gradient, as in PyTorch: that is
    right for every change that keeps it so. Otherwise the gradient lies in that triangle.

    Eigenvalues may repeat if the loss uses the values alone, the vectors of other values, or only
    the space that the repeated one's vectors span. Backward raises if it depends on their choice,
    or on a complex vector's phase. It also raises for `(v * f(w)) @ v.T` at a repeated value,
    where the gradient cannot be found from those of `w` and `v`; but if `f` is exactly 0 there,
    that can look like vectors that are not used, and is then differentiated as such.
    """
    return EighResult(*_eigh(from_triangle(a, UPLO.upper() == "U", "eigh"), UPLO))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Operand, UPLO: Literal["L", "U", "l", "u"] = "L") -> Array:
    """The eigenvalues of a symmetric (Hermitian) matrix.

    The triangle is treated as in `eigh`. Repeated values have a gradient, but a second
    derivative there may raise.
    """
    x = operand(a)
    if is_recorded(x):  # the rule needs the vectors
        return eigh(x, UPLO).eigenvalues
    return _numpys_eigvalsh(x, UPLO)


@implements_many(np.linalg.eig)
def eig(a: Operand) -> EigResult:
    """The eigenvalues and right eigenvectors of a square matrix.

    Repeated values and phases are treated as in `eigh`. Backward raises for a repeated
    eigenvalue that lacks a full set of eigenvectors, and loses accuracy near one. It raises for
    `(v * f(w)) @ inv(v)` at a repeated value too, unless the gradient of that value's vectors
    cancels exactly while that of others does not, which looks like vectors that are not used.
    """
    return EigResult(*_eig(a))


@implements(np.linalg.eigvals)
def eigvals(a: Operand) -> Array:
    """The eigenvalues of a square matrix, with the limits of `eig`."""
    x = operand(a)
    if is_recorded(x):
        return _eig(x)[0]
    return _numpys_eigvals(x)


@overload
def svd(
    a: Operand,
    full_matrices: bool = True,
    compute_uv: Literal[True] = True,
    hermitian: bool = False,
) -> SVDResult: ...
@overload
def svd(
    a: Operand, full_matrices: bool = True, *, compute_uv: Literal[False], hermitian: bool = False
) -> Tensor: ...
@implements_many(np.linalg.svd)
def svd(
    a: Operand, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    """The singular value decomposition.

    Repeated values, phases and the triangle that `hermitian` reads are treated as in `eigh`. The
    vectors that `full_matrices` adds are an arbitrary basis: a single null vector or their
    projector has a gradient, and backward raises if the loss depends on the basis. Second
    derivatives of the vectors may raise at a matrix that lacks full rank.
    """
    x = operand(a)
    if not is_recorded(x):
        found = _numpys_svd(x, full_matrices, compute_uv, hermitian)
        return SVDResult(*found) if compute_uv else found
    factors = _hermitian_svd(x) if hermitian else _svd(x, full_matrices and compute_uv)
    return SVDResult(*factors) if compute_uv else factors[1]


def _hermitian_svd(x: Array) -> tuple[Array, Array, Array]:
    w, v = _eigh(from_triangle(x, False, "svd"), "L")
    order = np.argsort(abs(plain(w)))[..., ::-1]
    w, u = np.take_along_axis(w, order, -1), np.take_along_axis(v, columns(order), -1)
    signs = np.copysign(1, plain(w))
    return u, w * signs, adjoint(u * columns(signs))


@implements(np.linalg.svdvals)
def svdvals(x: Operand, /) -> Array:
    """The singular values, largest first.

    Repeated values have a gradient, but a second derivative there may raise.
    """
    return svd(x, compute_uv=False)
