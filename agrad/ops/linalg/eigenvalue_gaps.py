"""Dividing by the gaps between eigenvalues or singular values, which may be zero.

Note [Repeated values]. How two vectors turn into each other is weighted by one over the gap
between their values. Where the gap closes, there are three cases.

- The loss ignores the two vectors, or sees only the space that they span. The term is 0.
- The loss depends on which basis of that space LAPACK chose. It has no gradient.
- The loss weights the vectors by a function of their values, as a matrix square root does. The
  term is 0/0. Its limit is that function's slope, which the gradients that arrive do not reveal.

The last two raise, since any number would be wrong.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from agrad.errors import NotDifferentiableError
from agrad.graph.value import is_recorded, plain
from agrad.primitives import batching
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array

_NOISE = 64  # in eps: the rounding error of a gradient's component, relative to its length
WEIGHTED = (
    "a value is repeated, and the loss combines the values with that one's vectors, as a matrix "
    "function or a second derivative does"
)


def rows(values: Array) -> Array:
    """One value per vector, lined up with the rows of a matrix."""
    return values[..., :, None]


def columns(values: Array) -> Array:
    return values[..., None, :]


def resolution(values: Any) -> Any:
    """The gap up to which two values may be one, split by rounding."""
    # NumPy factorizes in double precision, so only that error grows with the size.
    relative = max(8 * np.finfo(values.dtype).eps, (16 + values.shape[-1]) * np.finfo(float).eps)
    return relative * abs(values).max(-1, initial=0)[..., None, None]


def no_gradient(name: str, reason: str) -> NotDifferentiableError:
    return NotDifferentiableError(
        f"agrad cannot differentiate this use of `{name}`: {reason}. Use only the values or the "
        "vectors of distinct ones, or separate them first, as in "
        "a + 1e-6 * np.diag(np.arange(1, n + 1)) in float64."
    )


def _refuse_derivative(g: Array) -> Array:
    raise no_gradient("svd", "a second derivative of the vectors needs a matrix of full rank")


_last_derivative = primitive(
    "svd", lambda values: values.copy(), _refuse_derivative, batch=batching.elementwise
)


class Gaps:
    """The values of one decomposition, and how the loss uses them and their vectors.

    Args:
        name: The op, for errors.
        values: The eigenvalues or singular values.
        g_values: Their gradient, or None.
        g_vectors: The gradient of each matrix of vectors that has one, a vector to a column.
    """

    def __init__(self, name: str, values: Array, g_values: Array, *g_vectors: Array) -> None:
        self._name = name
        self._values = values
        self._g_values = plain(g_values)
        self._g_vectors = g_vectors

    def over_differences(self, top: Array, overlap: Array) -> Array:
        """`top[i, j] / (values[j] - values[i])`, and 0 on the diagonal.

        `overlap[i, j]` is the component of the gradient of vector j along vector i.
        """
        gaps = columns(self._values) - rows(self._values)
        diagonal = np.eye(gaps.shape[-1], dtype=bool)
        dropped = self._indeterminate(top, gaps, diagonal)
        if self._g_values is not None and dropped.any():
            self._refuse_weighting(dropped, plain(gaps) == 0, abs(plain(overlap)))
        return _quotient(top, gaps, dropped | diagonal)

    def over_sums(self, top: Array) -> Array:
        """`top[i, j] / (values[i] + values[j])`, for singular values."""
        sums = columns(self._values) + rows(self._values)
        ignored = np.eye(sums.shape[-1], dtype=bool) & (top.dtype.kind != "c")
        dropped = self._indeterminate(top, sums, ignored)
        if self._g_values is not None and len(self._g_vectors) > 1:
            self._refuse_at_zero(dropped & (plain(sums) == 0) & rows(self._g_values != 0))
        return _quotient(top, sums, dropped | ignored)

    def over_values(self, top: Array) -> Array:
        """`top[i, j] / values[j]`, for singular values."""
        values = columns(self._values)
        if is_recorded(values) and (plain(values) <= resolution(plain(self._values))).any():
            values = _last_derivative(values)  # the next would divide rounding error by these
        zero = plain(values) == 0
        if not zero.any():
            return top / values
        self._refuse_at_zero(zero & (abs(plain(top)) > _noise(top) * columns(self._lengths())))
        if self._g_values is not None:
            self._refuse_at_zero(zero & columns(self._g_values != 0))
        return _quotient(top, values, zero)

    def _lengths(self) -> Any:
        """How large the gradient of each vector is."""
        return sum(abs(plain(g)).sum(-2) for g in self._g_vectors)

    def _pair_noise(self) -> Any:
        lengths = self._lengths()
        return _noise(lengths) * (rows(lengths) + columns(lengths))

    def _indeterminate(self, top: Array, gaps: Array, ignored: Any) -> Any:
        """Where the quotient is 0/0, as far as rounding lets one tell."""
        gaps = plain(gaps)
        close = (abs(gaps) <= resolution(plain(self._values))) & ~ignored
        if not close.any():
            return close
        significant = abs(plain(top)) > self._pair_noise()
        if (close & significant & (gaps == 0)).any():
            raise no_gradient(
                self._name, "a value is repeated, and the loss depends on the choice of its vectors"
            )
        return close & ~significant

    def _refuse_weighting(self, dropped: Any, equal: Any, overlap: Any) -> None:
        noise, g = self._pair_noise(), self._g_values
        # A weight of exactly 0, as log gives at 1, hides the vectors but not their values.
        uneven = abs(rows(g) - columns(g)) > _noise(g) * abs(rows(g))
        # All zeros are believed only of a matrix that the loss leaves out of a batch.
        doubtful = not noise.any() or any(map(is_recorded, self._g_vectors))
        hidden = ~noise.any((-2, -1), keepdims=True) & (rows(g != 0) | doubtful)
        if (dropped & ((overlap > noise) | (equal & (noise == 0) & (uneven | hidden)))).any():
            raise no_gradient(self._name, WEIGHTED)

    def _refuse_at_zero(self, where: Any) -> None:
        if where.any():
            raise no_gradient(self._name, "a singular value is 0, and the loss uses its vectors")


def _noise(x: Array) -> Any:
    return _NOISE * np.finfo(x.dtype).eps


def _quotient(top: Array, bottom: Array, dropped: Any) -> Array:
    return np.where(dropped, 0, top) / np.where(dropped, 1, bottom)
