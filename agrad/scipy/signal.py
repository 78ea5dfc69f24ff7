"""`scipy.signal`'s convolutions, differentiable in both operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import signal

from agrad.graph.node import Shape
from agrad.ops.linalg.products import conjugated
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Operand, operand
from agrad.primitives.publishing import implements

__all__ = ["convolve", "convolve2d", "correlate", "correlate2d", "fftconvolve"]

_PER_PRODUCT = 3.0  # nanoseconds, in a direct convolution
_PER_FFT_STAGE = 4.0  # nanoseconds for each element
_PADDINGS: dict[str, Any] = {
    "wrap": "wrap",
    "circular": "wrap",
    "symm": "symmetric",
    "symmetric": "symmetric",
}

Axes = tuple[int, ...]


def _covers(shape: Shape, other: Shape, axes: Axes) -> bool:
    return all(shape[axis] >= other[axis] for axis in axes)


def _forward(a: Any, b: Any, mode: Any, axes: Axes, method: Any) -> Any:
    if method == "fftconvolve":
        return signal.fftconvolve(a, b, mode, axes)
    if method == "direct" and a.ndim == 2:
        return signal.convolve2d(a, b, mode)  # several times quicker than the code for any rank
    return signal.convolve(a, b, mode, method)


def _rule(g: Array, shape: Shape, other: Array, mode: str, axes: Axes, method: str) -> Array:
    larger_and_valid = mode == "valid" and _covers(shape, other.shape, axes)
    return _convolve(g, np.flip(other, axes), "full" if larger_and_valid else "valid", axes, method)


def _cost(a: Any, b: Any, method: str) -> float:
    direct = _PER_PRODUCT * a.size * b.size
    elements = a.size + b.size
    by_fft = _PER_FFT_STAGE * elements * math.log2(elements + 1)
    return float(direct if method == "direct" else by_fft)


# In mode "full", or in "valid" with one operand that covers the other along `axes`.
_convolve: Callable[..., Array] = primitive(
    "convolve",
    _forward,
    lambda g, a_shape, b, mode, axes, method: _rule(g, a_shape, b, mode, axes, method),
    lambda g, b_shape, a, mode, axes, method: _rule(g, b_shape, a, mode, axes, method),
    cost=_cost,
)


def _operands(name: str, in1: Operand, in2: Operand, mode: str) -> tuple[Array, Array]:
    a, b = operand(in1), operand(in2)
    if a.ndim != b.ndim or (name.endswith("2d") and a.ndim != 2):
        wanted = "two matrices" if name.endswith("2d") else "arrays with as many axes as each other"
        raise ValueError(f"`{name}` takes {wanted}, not shapes {a.shape} and {b.shape}.")
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"`mode` must be 'full', 'same' or 'valid', not {mode!r}.")
    return a, b


def _in_mode(a: Array, b: Array, mode: str, axes: Axes, method: str) -> Array:
    if not axes:
        whole = a * b
    elif mode == "valid":
        if not (_covers(a.shape, b.shape, axes) or _covers(b.shape, a.shape, axes)):
            raise ValueError(
                "in mode 'valid', one operand must be at least as large as the other along every "
                f"axis, but their shapes are {a.shape} and {b.shape}."
            )
        return _convolve(a, b, mode, axes, method)
    else:
        whole = _convolve(a, b, "full", axes, method)
    if mode != "same":
        return whole
    starts = [(full - own) // 2 for full, own in zip(whole.shape, a.shape, strict=True)]
    return whole[tuple(map(slice, starts, np.add(starts, a.shape).tolist()))]


@implements()
def convolve(in1: Operand, in2: Operand, mode: str = "full", method: str = "auto") -> Array:
    """The convolution of two arrays of any rank. The gradients use the same `method`."""
    a, b = _operands("convolve", in1, in2, mode)
    if method not in ("auto", "direct", "fft"):
        raise ValueError(f"`method` must be 'auto', 'direct' or 'fft', not {method!r}.")
    return _in_mode(a, b, mode, tuple(range(a.ndim)), method)


@implements()
def correlate(in1: Operand, in2: Operand, mode: str = "full", method: str = "auto") -> Array:
    """The cross-correlation of two arrays of any rank. `in2` is conjugated."""
    a, b = _operands("correlate", in1, in2, mode)
    return convolve(a, conjugated(np.flip(b)), mode, method)


@implements()
def fftconvolve(
    in1: Operand, in2: Operand, mode: str = "full", axes: int | Sequence[int] | None = None
) -> Array:
    """The convolution along `axes`, by FFT. The other axes broadcast."""
    a, b = _operands("fftconvolve", in1, in2, mode)
    chosen = range(a.ndim) if axes is None else normalize_axis_tuple(axes, a.ndim)
    # Along an axis of length 1, convolving is broadcasting, in every mode.
    long = tuple(axis for axis in chosen if a.shape[axis] != 1 != b.shape[axis])
    return _in_mode(a, b, mode, long, "fftconvolve")


@implements()
def convolve2d(
    in1: Operand, in2: Operand, mode: str = "full", boundary: str = "fill", fillvalue: Operand = 0
) -> Array:
    """The convolution of two matrices, with any `boundary`. `fillvalue` has a gradient too."""
    a, b = _operands("convolve2d", in1, in2, mode)
    return _convolve2d(a, b, mode, boundary, fillvalue, rounds_up=False)


@implements()
def correlate2d(
    in1: Operand, in2: Operand, mode: str = "full", boundary: str = "fill", fillvalue: Operand = 0
) -> Array:
    """The cross-correlation of two matrices, with the options of `convolve2d`."""
    a, b = _operands("correlate2d", in1, in2, mode)
    if mode == "valid" and not _covers(a.shape, b.shape, (0, 1)):
        a = conjugated(a)  # SciPy swaps the two, and then conjugates the smaller
    else:
        b = conjugated(b)
    return _convolve2d(a, np.flip(b), mode, boundary, fillvalue, rounds_up=True)


def _convolve2d(
    a: Array, b: Array, mode: str, boundary: str, fillvalue: Operand, rounds_up: bool
) -> Array:
    if boundary not in ("fill", "pad", *_PADDINGS):
        raise ValueError(f"`boundary` must be 'fill', 'wrap' or 'symm', not {boundary!r}.")
    if mode != "valid":
        after = [n - 1 if mode == "full" else (n - 1 + rounds_up) // 2 for n in b.shape]
        before = after if mode == "full" else np.subtract(b.shape, after) - 1
        widths = np.transpose([before, after]).tolist()
        if boundary in _PADDINGS:
            a = np.pad(a, widths, _PADDINGS[boundary])
        else:
            fill = operand(fillvalue).reshape(()).astype(np.result_type(a.dtype, b.dtype))
            a = np.where(np.pad(np.ones(a.shape, bool), widths), np.pad(a, widths), fill)
    return _in_mode(a, b, "valid", (0, 1), "direct")
