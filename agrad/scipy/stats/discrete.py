"""Discrete distributions. They have gradients in their continuous parameters, not in counts."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from agrad.graph.value import plain
from agrad.ops.special.unwrapped import special
from agrad.primitives.operands import Array, Operand
from agrad.scipy.stats.distribution import (
    TAILS,
    Formula,
    Univariate,
    in_support,
    method,
    of_density,
    of_logarithm,
    ratio,
)
from agrad.scipy.stats.tails import log_betainc, log_gammainc, log_gammaincc


class Discrete(Univariate):
    """A discrete distribution. Its methods take a count `k`, the shapes and `loc`.

    Args:
        scores: The derivative of the log probability in each shape parameter, or None for a whole
            number. The last parameter is the *rate*.
        flow: `flow(*shapes)` gives a `factor` and `others`, for which the derivative of `cdf(k)`
            in the rate is `factor * pmf(k, *others)`. That stays right at a rate of 0 or 1.
        flow_of: The distribution whose `pmf` that is, if not this one.
    """

    methods = ("pmf", "logpmf", "cdf", "logcdf", "sf", "logsf")

    def __init__(
        self,
        name: str,
        scores: Mapping[str, Formula | None],
        far: Mapping[str, Formula],
        flow: Callable[..., tuple[Array, Sequence[Array]]],
        flow_of: Discrete | None = None,
    ) -> None:
        super().__init__(name, list(scores), {"loc": 0.0}, far)
        self._flow, self._flow_ops = flow, (flow_of or self)._standard
        of_log = {name: score and of_logarithm(score) for name, score in scores.items()}
        of_mass = {name: score and of_density(score) for name, score in scores.items()}
        self._declare("logpmf", {"k": None, **of_log})
        self._declare("pmf", {"k": None, **of_mass, self._shapes[-1]: self._mass_in_rate})
        for tail, sign in TAILS.items():
            self._declare_tail(tail, sign)
        for constants in self.constants.values():
            constants.append("loc")

    pmf = method("pmf", "The probability of `k`.")
    logpmf = method("logpmf", "The logarithm of `pmf`.")
    cdf = method("cdf", "The probability of at most `k`.")
    logcdf = method("logcdf", "The logarithm of `cdf`, finite where that underflows.")
    sf = method("sf", "The probability of more than `k`.")
    logsf = method("logsf", "The logarithm of `sf`, finite where that underflows.")

    def _evaluate(
        self, method: str, point: Operand, args: Sequence[Any], kwds: Mapping[str, Any]
    ) -> Array:
        k, *shapes, loc = self._operands(method, {"k": point}, args, kwds)
        k = k - loc
        return self._standard[method](k if "pmf" in method else np.floor(k), *shapes)

    def _mass_in_rate(self, out: Array, k: Array, *shapes: Array) -> Array:
        factor, others = self._flow(*shapes)
        pmf = self._flow_ops["pmf"]
        return factor * (pmf(k, *others) - pmf(k - 1, *others))

    def _declare_tail(self, tail: str, sign: int) -> None:
        def slope(out: Array, k: Array, *shapes: Array) -> Array:
            factor, others = self._flow(*shapes)
            return sign * factor * self._flow_ops["pmf"](_finite(k), *others)

        def log_slope(out: Array, k: Array, *shapes: Array) -> Array:
            factor, others = self._flow(*shapes)
            log_mass = self._flow_ops["logpmf"](_finite(k), *others)
            return in_support(out, sign * factor * np.exp(log_mass - out))

        constants = dict.fromkeys(["k", *self._shapes])
        self._declare(tail, {**constants, self._shapes[-1]: slope})
        self._declare(f"log{tail}", {**constants, self._shapes[-1]: log_slope})


def _finite(k: Array) -> Array:
    """A count with the same probability, since SciPy gives NaN for an infinite one."""
    return np.where(k == np.inf, -1.0, k)


poisson = Discrete(
    "poisson",
    {"mu": lambda k, mu: ratio(k, mu) - 1},
    {"cdf": lambda k, mu: log_gammaincc(k + 1, mu), "sf": lambda k, mu: log_gammainc(k + 1, mu)},
    flow=lambda mu: (-1.0, [mu]),
)

binom = Discrete(
    "binom",
    {"n": None, "p": lambda k, n, p: ratio(k, p) - ratio(n - k, 1 - p)},
    {
        "cdf": lambda k, n, p: log_betainc(n - k, k + 1, 1 - p),
        "sf": lambda k, n, p: log_betainc(k + 1, n - k, p),
    },
    flow=lambda n, p: (-n, [np.maximum(plain(n) - 1, 0), p]),
)

bernoulli = Discrete(
    "bernoulli",
    {"p": lambda k, p: ratio(k, p) - ratio(1 - k, 1 - p)},
    {
        "cdf": lambda k, p: np.where(k == 0, np.log1p(-p), np.nan),
        "sf": lambda k, p: np.where(k == 0, np.log(p), np.nan),
    },
    flow=lambda p: (-1.0, [np.zeros(()), p]),
    flow_of=binom,
)

nbinom = Discrete(
    "nbinom",
    {
        "n": lambda k, n, p: special.psi(n + k) - special.psi(n) + np.log(p),
        "p": lambda k, n, p: n / p - ratio(k, 1 - p),
    },
    {
        "cdf": lambda k, n, p: log_betainc(n, k + 1, p),
        "sf": lambda k, n, p: log_betainc(k + 1, n, 1 - p),
    },
    flow=lambda n, p: (n / (p * p), [n + 1, p]),
)
