"""Adam's update in one pass, with the bits of the NumPy code. See Note [Native kernels]."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from agrad.engine.drivers.pieces import in_pieces
from agrad.native.compiling import FLAG, FLOAT, kernel, packed, reads, writes

_ELEMENT = 1.0  # nanoseconds
_SMALL = 100_000  # elements; fewer make one piece, and cutting would cost as much as the kernel


@kernel(*[reads(1)] * 4, *[writes(1)] * 3, FLAG, *[FLOAT] * 9, exact=True)
def _update(
    values: Any, grads: Any, old_means: Any, old_squares: Any,
    afters: Any, means: Any, squares: Any,
    coupled: bool, sign: Any, decay: Any, shrink: Any,
    beta1: Any, rest1: Any, beta2: Any, rest2: Any, eps: Any, rate: Any,
) -> None:  # fmt: skip
    for i in range(len(afters)):
        value, grad = values[i], grads[i] * sign
        if coupled:
            grad += decay * value
        mean = old_means[i] * beta1 + grad * rest1
        square = old_squares[i] * beta2 + grad * rest2 * grad
        means[i], squares[i] = mean, square
        afters[i] = mean / (np.sqrt(square) + eps) * rate + value * shrink


def update(value: Any, grad: Any, mean: Any, square: Any, factors: Sequence[float]) -> list[Any]:
    """The next value and moments, from flat ones. `factors` is an `AdamFactors` of `optim`."""
    if not value.shape == grad.shape == mean.shape == square.shape:  # Numba checks no index
        raise ValueError("Adam's gradient and state must have the shape of the parameter.")
    size, coupled = value.size, factors[1] != 0
    results = [np.empty(size, np.float32) for _ in range(3)]
    arrays = (packed(value), packed(grad), packed(mean), packed(square), *results)
    if size < _SMALL:
        _update(*arrays, coupled, *factors)
    else:
        in_pieces(
            lambda cut: _update(*[x[cut] for x in arrays], coupled, *factors), size, size * _ELEMENT
        )
    return results
