"""What the linear algebra ops share. It all works on stacks of matrices, plain or not."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from agrad.errors import NotDifferentiableError
from agrad.graph.value import is_recorded, plain
from agrad.ops.linalg.matrix_product import product
from agrad.ops.linalg.products import conjugated
from agrad.ops.linalg.tiles import flop_cost
from agrad.primitives import batching
from agrad.primitives.following import surely_all
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Operand, operand

_PER_MATRIX = 1_000  # nanoseconds for one LAPACK call on a tiny matrix
_PER_ELEMENT = 10  # nanoseconds for copies and the unblocked parts of a factorization


def transposed(x: Array) -> Array:
    return x.swapaxes(-1, -2)


def adjoint(x: Array) -> Array:
    return conjugated(transposed(x))


def chain(a: Array, b: Array, c: Array) -> Array:
    """`a @ b @ c`, in the cheaper order."""
    (m, k), (j, n) = a.shape[-2:], c.shape[-2:]
    if m * j * (k + n) <= k * n * (m + j):
        return product(product(a, b), c)
    return product(a, product(b, c))


def identity_like(x: Array) -> Any:
    """A plain identity matrix as wide as `x`, of its precision but real."""
    return np.eye(x.shape[-1], dtype=np.finfo(x.dtype).dtype)


def lapack_cost(products: float) -> Callable[..., float]:
    """The cost of a rule that takes as long as so many matrix products the size of operand `a`."""

    def cost(a: Any) -> float:
        flop = flop_cost(np.result_type(a.dtype, np.float64))  # NumPy's LAPACK runs in double
        per_element = _PER_ELEMENT + 2 * min(a.shape[-2:]) * flop
        return float(products * a.size * per_element + prod(a.shape[:-2]) * _PER_MATRIX)

    return cost


def factoring_cost(products: float) -> Callable[..., float]:
    """The same for a forward whose first argument is the matrix, which may be none at all."""
    cost = lapack_cost(products)
    return lambda a, *settings: cost(a) if a.ndim >= 2 else 0


def square(a: Operand, name: str) -> Array:
    x = operand(a)
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise np.linalg.LinAlgError(
            f"{name} needs a square matrix, or a stack of them, not shape {x.shape}."
        )
    return x


# `x` with another array's value: NumPy's own, where the differentiable form rounds differently.
with_value = primitive(
    "with_value",
    lambda x, value: np.array(value),
    lambda g: g,
    holomorphic=False,
    batch=batching.over_leading_axes(0, 0, broadcasts=False),
)


def _complete(a: Any, upper: bool) -> Any:
    lower = np.tri(a.shape[-1], dtype=bool)
    whole = np.where(lower.T if upper else lower, a, adjoint(a))
    return (whole + adjoint(whole)) / 2 if a.dtype.kind == "c" else whole  # a real diagonal


def _complete_rule(g: Array, a: Array, upper: bool) -> Array:
    """Note [One triangle]. NumPy reads one triangle of a matrix that should be Hermitian.

    If it is, the gradient is Hermitian too, as in PyTorch: that is right for every change that
    keeps the matrix Hermitian, and a descent step is such a change. If it is not, the triangle is
    all that the caller meant, and only the triangle's own gradient is right.
    """
    a, g = plain(a), (g + adjoint(g)) / 2
    asymmetry, size = (abs(x).max((-2, -1), keepdims=True, initial=0) for x in (a - adjoint(a), a))
    is_hermitian = asymmetry <= np.sqrt(np.finfo(a.dtype).eps) * size
    if surely_all(is_hermitian):
        return g
    eye = identity_like(a)
    weights = 2 * np.tri(len(eye), dtype=eye.dtype) - eye
    return g * np.where(is_hermitian, 1, weights.T if upper else weights)


_completed = primitive(
    "hermitian",
    _complete,
    _complete_rule,
    cost=8,
    holomorphic=False,
    batch=batching.over_leading_axes(2),
)


def from_triangle(a: Operand, upper: bool, name: str) -> Array:
    """The operand for a NumPy function that reads one triangle. See Note [One triangle]."""
    x = square(a, name)
    return _completed(x, upper) if is_recorded(x) else x


def exceeds_rounding(part: Any, g: Any) -> bool:
    """Whether `part`, which an invariance of the loss would make zero, is too large next to `g`."""
    found, size = (abs(plain(x)).max((-2, -1), initial=0) for x in (part, g))
    return bool((found > np.sqrt(np.finfo(g.dtype).eps) * size).any())


def without_complement(q: Array, g: Array | None, rank: int, name: str) -> tuple[Array, Any]:
    """The first `rank` columns of a unitary matrix, and a gradient that stands in for all of `g`.

    The other columns are any basis of what the first leave over, so they move only as those do.
    """
    if q.shape[-1] == rank:
        return q, g
    first, rest = q[..., :rank], q[..., rank:]
    if g is None:
        return first, None
    g_rest = g[..., rank:]
    if not (is_recorded(g) or plain(g_rest).any()):
        return first, g[..., :rank]
    turn = product(adjoint(plain(rest)), plain(g_rest))
    if exceeds_rounding(turn - adjoint(turn), g):
        raise NotDifferentiableError(
            f"the loss depends on the vectors after the first {rank} that `{name}` returned. They "
            "are an arbitrary basis, so it has no gradient. Use the first ones only, or the "
            "projector onto the others."
        )
    return first, g[..., :rank] - chain(rest, adjoint(g_rest), first)
