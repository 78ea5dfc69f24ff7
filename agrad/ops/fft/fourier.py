"""Discrete Fourier transforms. Each is linear, so its rule is another one: its adjoint."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from agrad.graph import costs
from agrad.graph.node import Shape
from agrad.ops.linalg.products import conjugated
from agrad.primitives import batching
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Operand, constant, operand
from agrad.primitives.publishing import implements

__all__ = [
    "fft",
    "fft2",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftn",
]

Norm: TypeAlias = Literal["backward", "ortho", "forward"] | None
Integers: TypeAlias = Sequence[int] | None


def _opposite(norm: Norm) -> Any:
    """The norm under which the inverse transform is scaled as this one is."""
    return {None: "forward", "backward": "forward", "forward": "backward"}.get(norm, norm)


def _resized(x: Array, length: int, axis: int) -> Array:
    """Undo the forward's `n`: cut off what it padded, and give zeros to what it cut off."""
    if x.shape[axis] >= length:
        cut = (slice(None),) * (axis % x.ndim) + (slice(length),)
        return x if x.shape[axis] == length else x[cut]
    missing = list(x.shape)
    missing[axis] = length - x.shape[axis]
    return np.concatenate([x, np.zeros(missing, x.dtype)], axis)


def _multiplicity(half: Array, n: int, axis: int) -> Any:
    """How often each frequency of a half spectrum occurs in the whole one, of length `n`."""
    counts = np.ones(half.shape[axis], np.finfo(half.dtype).dtype)
    counts[1 : (n + 1) // 2] = 2
    return counts.reshape(-1, *[1] * (half.ndim - 1 - axis % half.ndim))


def _fft_rule(g: Array, a_shape: Shape, axis: int, norm: Norm) -> Array:
    return _resized(_ifft(g, None, axis, _opposite(norm)), a_shape[axis], axis)


def _ifft_rule(g: Array, a_shape: Shape, axis: int, norm: Norm) -> Array:
    return _resized(_fft(g, None, axis, _opposite(norm)), a_shape[axis], axis)


def _rfft_rule(g: Array, a_shape: Shape, n: int | None, axis: int, norm: Norm) -> Array:
    n = a_shape[axis] if n is None else n
    signal = _irfft(g / _multiplicity(g, n, axis), n, axis, _opposite(norm))
    return _resized(signal, a_shape[axis], axis)


def _irfft_rule(g: Array, a_shape: Shape, axis: int, norm: Norm) -> Array:
    half = _rfft(g, None, axis, _opposite(norm))
    return _resized(half * _multiplicity(half, g.shape[axis], axis), a_shape[axis], axis)


def _cost(a: Any, out: Any, axis: int) -> float:
    return float(max(a.size, out.size) * (2 + math.log2(out.shape[axis])) * costs.ELEMENT)


def _forward_cost(a: Any, n: int | None, axis: int, norm: Norm) -> float:
    if not (a.size and -a.ndim <= axis < a.ndim):
        return 0
    length = max(a.shape[axis], n or 0)
    return float(a.size / a.shape[axis] * length * (2 + math.log2(length)) * costs.ELEMENT)


def _transform(numpys: Callable[..., Any], rule: Callable[..., Array]) -> Callable[..., Array]:
    return primitive(
        numpys.__name__,
        lambda a, n, axis, norm: numpys(a, n, axis, norm),
        rule,
        cost=_cost,
        forward_cost=_forward_cost,
        holomorphic=False,
        batch=batching.along("axis"),
    )


_fft = _transform(np.fft.fft, _fft_rule)
_ifft = _transform(np.fft.ifft, _ifft_rule)
_rfft = _transform(np.fft.rfft, _rfft_rule)
_irfft = _transform(np.fft.irfft, _irfft_rule)


def _passes(x: Array, s: Integers, axes: Integers) -> list[tuple[Any, int]]:
    """The length and axis of each one-dimensional transform."""
    s, axes = constant(s, "the lengths of a transform"), constant(axes, "the axes of a transform")
    if axes is None:
        axes = range(-(x.ndim if s is None else len(s)), 0)
    if s is None:
        s = [-1] * len(axes)
    if len(s) != len(axes):
        raise ValueError(f"`s` needs one length for each of the axes {tuple(axes)}, but is {s}.")
    return [(x.shape[axis] if n == -1 else n, axis) for n, axis in zip(s, axes, strict=True)]


def _along(
    transform: Callable[..., Array], x: Array, passes: list[tuple[Any, int]], norm: Norm
) -> Array:
    for n, axis in passes:
        x = transform(x, n, axis, norm)
    return x


def _complex_nd(
    transform: Callable[..., Array], a: Operand, s: Integers, axes: Integers, norm: Norm
) -> Array:
    x = operand(a)
    passes = _passes(x, s, axes)
    return _along(transform, x, passes[::-1], norm) if passes else x.copy()


@implements(np.fft.fft)
def fft(a: Operand, n: int | None = None, axis: int = -1, norm: Norm = None) -> Array:
    """The discrete Fourier transform along one axis."""
    return _fft(a, n, axis, norm)


@implements(np.fft.ifft)
def ifft(a: Operand, n: int | None = None, axis: int = -1, norm: Norm = None) -> Array:
    """The inverse of `fft`."""
    return _ifft(a, n, axis, norm)


@implements(np.fft.rfft)
def rfft(a: Operand, n: int | None = None, axis: int = -1, norm: Norm = None) -> Array:
    """The non-negative frequencies of a real signal."""
    return _rfft(a, n, axis, norm)


@implements(np.fft.irfft)
def irfft(a: Operand, n: int | None = None, axis: int = -1, norm: Norm = None) -> Array:
    """The inverse of `rfft`."""
    return _irfft(a, n, axis, norm)


@implements(np.fft.hfft)
def hfft(a: Operand, n: int | None = None, axis: int = -1, norm: Norm = None) -> Array:
    """The real spectrum of a signal with Hermitian symmetry, given its first half."""
    return _irfft(conjugated(operand(a)), n, axis, _opposite(norm))


@implements(np.fft.ihfft)
def ihfft(a: Operand, n: int | None = None, axis: int = -1, norm: Norm = None) -> Array:
    """The inverse of `hfft`."""
    return conjugated(_rfft(a, n, axis, _opposite(norm)))


@implements(np.fft.fftn)
def fftn(a: Operand, s: Integers = None, axes: Integers = None, norm: Norm = None) -> Array:
    """The discrete Fourier transform along several axes."""
    return _complex_nd(_fft, a, s, axes, norm)


@implements(np.fft.ifftn)
def ifftn(a: Operand, s: Integers = None, axes: Integers = None, norm: Norm = None) -> Array:
    """The inverse of `fftn`."""
    return _complex_nd(_ifft, a, s, axes, norm)


@implements(np.fft.rfftn)
def rfftn(a: Operand, s: Integers = None, axes: Integers = None, norm: Norm = None) -> Array:
    """`fftn` of a real signal, without the negative frequencies of the last axis."""
    x = operand(a)
    *others, last = _passes(x, s, axes)
    return _along(_fft, _rfft(x, *last, norm), others[::-1], norm)


@implements(np.fft.irfftn)
def irfftn(a: Operand, s: Integers = None, axes: Integers = None, norm: Norm = None) -> Array:
    """The inverse of `rfftn`."""
    x = operand(a)
    *others, (n, axis) = _passes(x, s, axes)
    return _irfft(_along(_ifft, x, others, norm), 2 * (n - 1) if s is None else n, axis, norm)


@implements(np.fft.fft2)
def fft2(a: Operand, s: Integers = None, axes: Integers = (-2, -1), norm: Norm = None) -> Array:
    """`fftn` over the last two axes."""
    return fftn(a, s, axes, norm)


@implements(np.fft.ifft2)
def ifft2(a: Operand, s: Integers = None, axes: Integers = (-2, -1), norm: Norm = None) -> Array:
    """The inverse of `fft2`."""
    return ifftn(a, s, axes, norm)


@implements(np.fft.rfft2)
def rfft2(a: Operand, s: Integers = None, axes: Integers = (-2, -1), norm: Norm = None) -> Array:
    """`rfftn` over the last two axes."""
    return rfftn(a, s, axes, norm)


@implements(np.fft.irfft2)
def irfft2(a: Operand, s: Integers = None, axes: Integers = (-2, -1), norm: Norm = None) -> Array:
    """The inverse of `rfft2`."""
    return irfftn(a, s, axes, norm)


def _shifted(x: Array, axes: Any, direction: int) -> Array:
    axes = tuple(range(x.ndim) if axes is None else np.atleast_1d(axes).tolist())
    if not axes:
        return x.copy()
    return np.roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes)


@implements(np.fft.fftshift)
def fftshift(x: Operand, axes: int | Integers = None) -> Array:
    """Move the zero frequency to the middle."""
    return _shifted(operand(x), axes, 1)


@implements(np.fft.ifftshift)
def ifftshift(x: Operand, axes: int | Integers = None) -> Array:
    """The inverse of `fftshift`."""
    return _shifted(operand(x), axes, -1)
