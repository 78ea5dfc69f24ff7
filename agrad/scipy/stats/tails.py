"""Logarithms of tail probabilities that are too small for a float. All on plain arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

_SMALLEST = 1e-280  # a probability below this is about to lose digits to underflow
_DEPTH = 40  # terms of a continued fraction; this far out, about ten give double precision


def log_tail(
    tail: Callable[..., Any], other_tail: Callable[..., Any], far: Callable[..., Any], *args: Any
) -> Any:
    """`log(tail(*args))`, accurate near 0 too, and taken from `far` where `tail` underflows."""
    probability = np.asarray(tail(*args))

    def at(places: Any) -> list[Any]:
        return [np.broadcast_to(x, places.shape)[places] for x in args]

    with np.errstate(all="ignore"):
        out = np.asarray(np.log(probability))
        if (large := probability > 0.5).any():
            out[large] = np.log1p(-other_tail(*at(large)))
        if (tiny := probability < _SMALLEST).any():
            estimate = far(*at(tiny))  # NaN outside the support, where -inf is right
            out[tiny] = np.where(estimate < 0, estimate, out[tiny])
    return out


def log_density(near: Callable[..., Any], far: Callable[..., Any], *args: Any) -> Any:
    """`near(*args)`, and `far(*args)` where only that is finite."""
    with np.errstate(all="ignore"):
        out = near(*args)
        lost = out == -np.inf
        return np.where(lost, np.fmax(out, far(*args)), out) if lost.any() else out


def log_gammainc(a: Any, x: Any) -> Any:
    """Of the regularized lower incomplete gamma function, for `x` far below `a`."""
    fraction = 1.0
    for n in range(_DEPTH, 0, -1):
        term = -(a + n // 2) if n % 2 else n // 2
        fraction = 1 + term * x / ((a + n - 1) * (a + n) * fraction)
    return special.xlogy(a, x) - x - special.gammaln(a + 1) - np.log(fraction)


def log_gammaincc(a: Any, x: Any) -> Any:
    """Of the regularized upper incomplete gamma function, for `x` far above `a`."""
    fraction = x
    for n in range(_DEPTH, 0, -1):
        fraction = x + 2 * n - 1 - a - n * (n - a) / fraction
    return special.xlogy(a, x) - x - special.gammaln(a) - np.log(fraction)


def log_betainc(a: Any, b: Any, x: Any) -> Any:
    """Of the regularized incomplete beta function, for `x` far below the mean `a / (a + b)`."""
    fraction = 1.0
    for n in range(_DEPTH, 0, -1):
        m = n // 2
        term = -(a + m) * (a + b + m) if n % 2 else m * (b - m)
        fraction = 1 + term * x / ((a + n - 1) * (a + n) * fraction)
    front = special.xlogy(a, x) + special.xlog1py(b, -x) - special.betaln(a, b)
    return np.where(b > 0, front - np.log(a * fraction), np.nan)
