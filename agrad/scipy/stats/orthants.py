"""The multivariate normal distribution function, whose derivatives are such functions again.

Its derivative in one bound is the density of that component there, times the distribution function
of the others given that one. Its gradient in the covariance is half its Hessian in the bounds.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from agrad.graph.value import plain
from agrad.ops.special.unwrapped import special
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array

_FAR = 40.0  # standard deviations, beyond which the density is 0 in floating point
_PER_POINT = 2e6  # nanoseconds for SciPy's quasi-Monte Carlo integral, in a few dimensions


def _integrate(bounds: Any, cov: Any) -> Any:
    # A seed for each point, so that a value depends on nothing but its arguments.
    return np.array([stats.multivariate_normal(cov=cov, seed=0).cdf(row) for row in bounds], float)


def below(bounds: Array, cov: Array) -> Array:
    """For each row of `bounds`, the probability that a centred normal vector is below it."""
    if len(cov) == 0:
        return np.ones(len(bounds))
    if len(cov) == 1:
        return special.ndtr(bounds[:, 0] / np.sqrt(cov[0, 0]))
    return _below(bounds, cov)


def _given(bounds: Array, cov: Array, index: int) -> tuple[Array, Array, Array]:
    """The density of one component at its bound, and the others' bounds and covariance there."""
    others = np.delete(np.arange(len(cov)), index)
    variance, bound, link = cov[index, index], bounds[:, index], cov[others, index]
    density = np.exp(-bound * bound / (2 * variance)) / np.sqrt(2 * np.pi * variance)
    rest = bounds[:, others] - bound[:, None] * link / variance
    return density, rest, cov[others][:, others] - link[:, None] * link / variance


def _finite(bounds: Array, cov: Array) -> Array:
    limit = _FAR * np.sqrt(np.diagonal(plain(cov)))
    return np.clip(bounds, -limit, limit)


def _slopes(bounds: Array, cov: Array) -> Array:
    parts = (_given(bounds, cov, index) for index in range(len(cov)))
    return np.stack([density * below(*rest) for density, *rest in parts], axis=1)


def _rule_cov(g: Array, bounds: Array, cov: Array) -> Array:
    bounds, size = _finite(bounds, cov), len(cov)
    entries: list[list[Array]] = [[np.zeros(())] * size for _ in range(size)]
    for i, j in itertools.combinations(range(size), 2):
        first, *rest = _given(bounds, cov, j)
        second, *rest = _given(rest[0], rest[1], i)
        entries[i][j] = entries[j][i] = np.sum(g * first * second * below(*rest))
    mixed = np.stack([np.stack(row) for row in entries])
    # Scaling one component and its bound alike changes nothing, which gives the diagonal.
    pure = -(g @ (bounds * _slopes(bounds, cov)) + np.sum(cov * mixed, axis=1)) / np.diagonal(cov)
    return (mixed + np.diag(pure)) / 2


_below: Callable[..., Array] = primitive(
    "multivariate_normal.cdf",
    _integrate,
    lambda g, bounds, cov: g[:, None] * _slopes(_finite(bounds, cov), cov),
    _rule_cov,
    cost=lambda bounds: _PER_POINT * bounds.size,
)
