"""Matrix and tensor products, composed from `matmul` and multiplication."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from agrad.ops.linalg.matrix_product import computing_in, matmul, product
from agrad.primitives.operands import Array, Operand, constant, operand
from agrad.primitives.publishing import implements

__all__ = [
    "cross",
    "dot",
    "inner",
    "kron",
    "matmul",
    "matvec",
    "outer",
    "tensordot",
    "vdot",
    "vecdot",
    "vecmat",
]


def conjugated(x: Array) -> Array:
    """The complex conjugate, which costs a real array neither a copy nor a node."""
    return np.conjugate(x) if x.dtype.kind == "c" else x


def contract(a: Array, b: Array, axes_a: Sequence[int], axes_b: Sequence[int]) -> Array:
    """Sum products over pairs of axes, none negative, in one matrix product."""
    summed = [a.shape[axis] for axis in axes_a]
    if summed != [b.shape[axis] for axis in axes_b]:
        raise ValueError(
            f"cannot sum axes {tuple(axes_a)} of shape {a.shape} against axes {tuple(axes_b)} of "
            f"shape {b.shape}: their lengths must match in pairs."
        )
    kept_a = [axis for axis in range(a.ndim) if axis not in axes_a]
    kept_b = [axis for axis in range(b.ndim) if axis not in axes_b]
    rows, columns = [a.shape[axis] for axis in kept_a], [b.shape[axis] for axis in kept_b]
    left = arranged(a, [*kept_a, *axes_a], (prod(rows), prod(summed)))
    right = arranged(b, [*axes_b, *kept_b], (prod(summed), prod(columns)))
    return arranged(product(left, right), [0, 1], (*rows, *columns))


def arranged(x: Array, axes: list[int], shape: tuple[int, ...]) -> Array:
    """`x` transposed and then reshaped, with no node for a step that changes nothing."""
    if axes != sorted(axes):
        x = x.transpose(axes)
    return x if x.shape == shape else x.reshape(shape)


@implements(np.dot)
def dot(a: Operand, b: Operand) -> Array:
    """Sum products over the last axis of `a` and the second to last of `b`."""
    x, y = operand(a), operand(b)
    if not (x.ndim and y.ndim):
        return x * y
    return product(x, y) if y.ndim <= 2 else contract(x, y, [x.ndim - 1], [y.ndim - 2])


@implements(np.inner)
def inner(a: Operand, b: Operand, /) -> Array:
    """Sum products over the last axis of both."""
    x, y = operand(a), operand(b)
    if not (x.ndim and y.ndim):
        return x * y
    return product(x, y.T) if y.ndim <= 2 else contract(x, y, [x.ndim - 1], [y.ndim - 1])


@implements(np.outer)
def outer(a: Operand, b: Operand) -> Array:
    """Every element of `a` times every element of `b`, as a matrix."""
    x, y = operand(a), operand(b)
    return product(x.reshape(x.size, 1), y.reshape(1, y.size))


@implements(np.tensordot)
def tensordot(a: Operand, b: Operand, axes: int | Sequence[int | Sequence[int]] = 2) -> Array:
    """Sum products over the given pairs of axes."""
    x, y = operand(a), operand(b)
    pairs: Any = constant(axes, "the axes of `tensordot`")
    first, second = pairs if np.iterable(pairs) else (range(-pairs, 0), range(pairs))
    return contract(x, y, normalize_axis_tuple(first, x.ndim), normalize_axis_tuple(second, y.ndim))


@implements(np.vdot)
def vdot(a: Operand, b: Operand, /) -> Array:
    """The dot product of the flattened operands, the first one conjugated."""
    x, y = operand(a), operand(b)
    if x.size != y.size:
        raise ValueError(f"vdot needs as many elements in both, not {x.size} and {y.size}.")
    return product(conjugated(x).reshape(x.size), y.reshape(y.size))


@implements(np.vecdot)
def vecdot(
    x1: Operand,
    x2: Operand,
    /,
    *,
    axis: int = -1,
    keepdims: bool = False,
    dtype: DTypeLike | None = None,
) -> Array:
    """Dot products of the vectors along `axis`, those of `x1` conjugated."""
    x, y = (_moved_last(v, axis) for v in computing_in(dtype, x1, x2))
    if x.shape[-1] != y.shape[-1]:
        raise ValueError(
            f"vecdot needs vectors of one length, not {x.shape[-1]} and {y.shape[-1]}."
        )
    x = conjugated(x)
    if x.ndim == 1 or y.ndim == 1:
        out = product(x, y) if y.ndim == 1 else product(y, x)
    else:
        out = product(x[..., None, :], y[..., None])[..., 0, 0]
    return np.expand_dims(out, axis) if keepdims else out


def _moved_last(x: Array, axis: int) -> Array:
    return x if normalize_axis_index(axis, x.ndim) == x.ndim - 1 else np.moveaxis(x, axis, -1)


def _matrices_times_vectors(matrices: Array, vectors: Array) -> Array:
    if matrices.ndim == 2:
        return product(vectors, matrices.T)
    return product(matrices, vectors[..., None])[..., 0]


def _check_ranks(name: str, matrices: Array, vectors: Array) -> None:
    if matrices.ndim < 2 or vectors.ndim < 1:
        raise ValueError(
            f"{name} needs matrices with at least 2 axes and vectors with at least 1, not shapes "
            f"{matrices.shape} and {vectors.shape}."
        )


@implements(np.matvec)
def matvec(x1: Operand, x2: Operand, /, *, dtype: DTypeLike | None = None) -> Array:
    """Each matrix of `x1` times each vector of `x2`."""
    matrices, vectors = computing_in(dtype, x1, x2)
    _check_ranks("matvec", matrices, vectors)
    return _matrices_times_vectors(matrices, vectors)


@implements(np.vecmat)
def vecmat(x1: Operand, x2: Operand, /, *, dtype: DTypeLike | None = None) -> Array:
    """Each vector of `x1`, conjugated, times each matrix of `x2`."""
    vectors, matrices = computing_in(dtype, x1, x2)
    _check_ranks("vecmat", matrices, vectors)
    return _matrices_times_vectors(matrices.swapaxes(-1, -2), conjugated(vectors))


@implements(np.kron)
def kron(a: Operand, b: Operand) -> Array:
    """The Kronecker product: a copy of `b` for each element of `a`, scaled by it."""
    x, y = operand(a), operand(b)
    ndim = max(x.ndim, y.ndim)
    blocks, within = ((1,) * (ndim - v.ndim) + v.shape for v in (x, y))
    x = x.reshape([n for length in blocks for n in (length, 1)])
    y = y.reshape([n for length in within for n in (1, length)])
    return (x * y).reshape([m * n for m, n in zip(blocks, within, strict=True)])


@implements(np.cross)
def cross(
    a: Operand,
    b: Operand,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Array:
    """The cross product of vectors of length 3, or of length 2 with a third component of 0."""
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = _moved_last(operand(a), axisa), _moved_last(operand(b), axisb)
    if not {x.shape[-1], y.shape[-1]} <= {2, 3}:
        raise ValueError(
            f"cross needs vectors of length 3, not {x.shape[-1]} and {y.shape[-1]}. If they lie "
            "along another axis, pass axis=."
        )
    u, v = ([w[..., i] for i in range(w.shape[-1])] for w in (x, y))

    def minor(i: int, j: int) -> Array:
        if j >= len(v) or i >= len(u):
            return -(u[j] * v[i])
        return u[i] * v[j] if j >= len(u) or i >= len(v) else u[i] * v[j] - u[j] * v[i]

    if len(u) == len(v) == 2:
        return minor(0, 1)
    out = np.stack([minor(1, 2), minor(2, 0), minor(0, 1)], axis=-1)
    return out if axisc == -1 else np.moveaxis(out, -1, axisc)  # which is NumPy's layout


@implements(np.trace)
def trace(
    a: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None
) -> Array:
    """The sum along a diagonal."""
    return np.diagonal(operand(a), offset, axis1, axis2).sum(-1, dtype)
