"""Activations and their gradients, each in one pass. See Note [Native kernels]."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from agrad.engine.drivers.pieces import in_pieces
from agrad.native import coefficients
from agrad.native.compiling import helper, kernel, packed, reads, writes
from agrad.native.elementary import LARGEST, ONE, ZERO, clip, floats, gated, logistic, polynomial

_NORMAL, _TANH = floats(coefficients.NORMAL_LOGIT), floats(coefficients.TANH_LOGIT)
_TANH_STEEPNESS = floats([_TANH[0], 3 * _TANH[1]])
_NUMERATOR = floats(coefficients.SLOPE_NUMERATOR)
_DENOMINATOR = floats(coefficients.SLOPE_DENOMINATOR)
_HALF, _SATURATED, _SLOPE_LIMIT = floats([0.5, coefficients.SATURATED, coefficients.SLOPE_LIMIT])
_ELEMENT = 0.6  # nanoseconds


def _elementwise(operands: int) -> Callable[[Callable[..., None]], Callable[..., Any]]:
    """From a loop over flat operands and an output, to a function of arrays of one shape."""

    def declare(loop: Callable[..., None]) -> Callable[..., Any]:
        compiled = kernel(*[reads(1)] * operands, writes(1))(loop)

        def apply(*arrays: Any) -> Any:
            out = np.empty(arrays[0].shape, np.float32)
            flat = [packed(x, out.size) for x in (*arrays, out)]
            in_pieces(lambda cut: compiled(*[x[cut] for x in flat]), out.size, out.size * _ELEMENT)
            return out

        return apply

    return declare


@_elementwise(1)
def relu(xs: Any, out: Any) -> None:
    for i in range(len(out)):
        out[i] = ZERO if xs[i] <= ZERO else xs[i]


@_elementwise(2)
def relu_gradient(gs: Any, outs: Any, part: Any) -> None:
    for i in range(len(part)):
        g = gs[i]
        part[i] = ZERO if outs[i] == ZERO else g


@_elementwise(1)
def silu(xs: Any, out: Any) -> None:
    for i in range(len(out)):
        out[i] = gated(xs[i], logistic(xs[i]))


@_elementwise(2)
def silu_gradient(gs: Any, xs: Any, part: Any) -> None:
    for i in range(len(part)):
        x = clip(xs[i], -LARGEST, LARGEST)
        gate = logistic(x)
        part[i] = gated(gate * (ONE + x * (ONE - gate)), gs[i])


@helper
def _gelu(xs: Any, out: Any, logit: Any) -> None:
    for i in range(len(out)):
        x = clip(xs[i], -_SATURATED, _SATURATED)
        out[i] = gated(xs[i], logistic(x * polynomial(x * x, logit)))


@_elementwise(1)
def gelu(xs: Any, out: Any) -> None:
    _gelu(xs, out, _NORMAL)


@_elementwise(2)
def gelu_gradient(gs: Any, xs: Any, part: Any) -> None:
    for i in range(len(part)):
        x = xs[i]
        slope = _HALF + x * polynomial(x * x, _NUMERATOR) / polynomial(x * x, _DENOMINATOR)
        slope = ONE if x >= _SLOPE_LIMIT else slope
        part[i] = gated(ZERO if x <= -_SLOPE_LIMIT else slope, gs[i])


@_elementwise(1)
def tanh_gelu(xs: Any, out: Any) -> None:
    _gelu(xs, out, _TANH)


@_elementwise(2)
def tanh_gelu_gradient(gs: Any, xs: Any, part: Any) -> None:
    for i in range(len(part)):
        x = clip(xs[i], -_SATURATED, _SATURATED)
        gate = logistic(x * polynomial(x * x, _TANH))
        steepness = x * polynomial(x * x, _TANH_STEEPNESS)
        part[i] = gated(gate * (ONE + (ONE - gate) * steepness), gs[i])
