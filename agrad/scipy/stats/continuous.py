"""Continuous distributions. Every derivative follows from those of the log density."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from agrad.graph.value import plain
from agrad.ops.special import gaussian
from agrad.ops.special.unwrapped import special
from agrad.primitives.bound_rules import repair_zeros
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

_QUANTILES = {"ppf": 1, "isf": -1}  # the sign of each one's slope
_ROOT_TAU = math.sqrt(math.tau)
_LOG_2 = math.log(2)
_HUGE = 1e100  # a point whose square is still far from overflowing


class Continuous(Univariate):
    """A continuous distribution. Its methods take a point, the shapes, `loc` and `scale`.

    Args:
        scores: The derivative of the standard form's log density in its point `x`, and then in each
            shape parameter.
        drifts: The derivative of a quantile in a shape parameter, where that has a closed form.
        composed: Methods of the standard form that are composed from ops instead, because that is
            quicker than SciPy's or stays finite further out.
    """

    methods = ("pdf", "logpdf", "cdf", "logcdf", "sf", "logsf", "ppf", "isf")

    def __init__(
        self,
        name: str,
        scores: Mapping[str, Formula],
        far: Mapping[str, Formula] | None = None,
        drifts: Mapping[str, Formula] | None = None,
        composed: Mapping[str, Formula] | None = None,
    ) -> None:
        super().__init__(name, list(scores)[1:], {"loc": 0.0, "scale": 1.0}, far or {})
        self._drifts = drifts or {}
        self._declare("logpdf", {name: of_logarithm(score) for name, score in scores.items()})
        self._declare("pdf", {name: of_density(score) for name, score in scores.items()})
        for tail, sign in TAILS.items():
            self._declare_tail(tail, sign)
        for quantile, sign in _QUANTILES.items():
            self._declare_quantile(quantile, sign)
        self._standard.update(composed or {})

    pdf = method("pdf", "The density.")
    logpdf = method("logpdf", "The logarithm of the density.")
    cdf = method("cdf", "The probability of at most `x`.")
    logcdf = method("logcdf", "The logarithm of `cdf`, finite where that underflows.")
    sf = method("sf", "The probability of more than `x`.")
    logsf = method("logsf", "The logarithm of `sf`, finite where that underflows.")
    ppf = method("ppf", "The inverse of `cdf`.")
    isf = method("isf", "The inverse of `sf`.")

    def _evaluate(
        self, method: str, point: Operand, args: Sequence[Any], kwds: Mapping[str, Any]
    ) -> Array:
        x, *shapes, loc, scale = self._operands(method, {"x": point}, args, kwds)
        scale = np.where(plain(scale) > 0, scale, np.nan)
        if method in _QUANTILES:
            return self._standard[method](x, *shapes) * scale + loc
        out = self._standard[method]((x - loc) / scale, *shapes)
        if method == "logpdf":  # outside the support, `scale` gets no gradient either
            return out - np.where(plain(out) == -np.inf, 0, np.log(scale))
        return out / scale if method == "pdf" else out

    def _declare_tail(self, tail: str, sign: int) -> None:
        def density(method: str, x: Array, *shapes: Array) -> Array:
            # It is 0 at both infinities, but at the upper one SciPy may give NaN.
            return self._standard[method](np.where(plain(x) == np.inf, -np.inf, x), *shapes)

        def slope(out: Array, *args: Array) -> Array:
            return sign * density("pdf", *args)

        def log_slope(out: Array, *args: Array) -> Array:
            return in_support(out, sign * np.exp(density("logpdf", *args) - out))

        for name, in_x in ((tail, slope), (f"log{tail}", log_slope)):
            drifts = {shape: self._drifts.get(shape) for shape in self._shapes}
            in_shapes = {shape: drift and _against(drift, in_x) for shape, drift in drifts.items()}
            self._declare(name, {"x": in_x, **in_shapes})

    def _declare_quantile(self, quantile: str, sign: int) -> None:
        def slope(out: Array, q: Array, *shapes: Array) -> Array:
            return sign / self._standard["pdf"](out, *shapes)

        def at_quantile(drift: Formula) -> Formula:
            return lambda out, q, *shapes: drift(out, *shapes)

        drifts = {shape: self._drifts.get(shape) for shape in self._shapes}
        in_shapes = {shape: drift and at_quantile(drift) for shape, drift in drifts.items()}
        self._declare(quantile, {"x": slope, **in_shapes})


def _against(drift: Formula, in_x: Formula) -> Formula:
    """A tail changes with a shape parameter as if its point had moved against the quantiles."""

    def slope(out: Array, *args: Array) -> Array:
        along = in_x(out, *args)
        return repair_zeros(along, -along * drift(*args))

    return slope


norm = Continuous(
    "norm",
    {"x": lambda x: -x},
    composed={
        "logpdf": lambda x: np.square(x) * -0.5 - math.log(_ROOT_TAU),
        "pdf": lambda x: np.exp(np.square(x) * -0.5) / _ROOT_TAU,
        "cdf": gaussian.ndtr,
        "logcdf": gaussian.log_ndtr,
        "sf": lambda x: gaussian.ndtr(-x),
        "logsf": lambda x: gaussian.log_ndtr(-x),
    },
)

lognorm = Continuous(
    "lognorm",
    {
        "x": lambda x, s: -(1 + np.log(x) / s**2) / x,
        "s": lambda x, s: ((np.log(x) / s) ** 2 - 1) / s,
    },
    far={
        "cdf": lambda x, s: special.log_ndtr(np.log(x) / s),
        "sf": lambda x, s: special.log_ndtr(-np.log(x) / s),
    },
    drifts={"s": lambda x, s: special.xlogy(x, x) / s},
)


def _t_score_x(x: Array, df: Array) -> Array:
    unit = np.maximum(np.abs(plain(x)), 1)  # it cancels, and keeps `x * x` from overflowing
    return -(1 + 1 / df) * (x / unit) / (1 / unit + x / unit * x / df)


def _t_score_df(x: Array, df: Array) -> Array:
    is_normal = plain(df) == np.inf
    df = np.where(is_normal, 1, df)
    # Beyond `_HUGE` the spread dwarfs 1, so its excess only adds to the logarithm.
    excess = np.where(np.abs(plain(x)) > _HUGE, np.abs(x) / _HUGE, 1)
    spread = np.square(x / excess) / df
    normalizer = special.psi((df + 1) / 2) - special.psi(df / 2) - 1 / df
    logarithm = np.log1p(spread) + 2 * np.log(excess)
    return np.where(is_normal, 0, normalizer - logarithm + (1 + 1 / df) * spread / (1 + spread)) / 2


def _t_far_density(x: Any, df: Any) -> Any:
    logarithm = np.logaddexp(0, 2 * np.log(np.abs(x)) - np.log(df))
    return -special.betaln(df / 2, 0.5) - np.log(df) / 2 - (df + 1) / 2 * logarithm


def _t_far(x: Any, df: Any) -> Any:
    return np.select(
        [df == np.inf, np.abs(x) > _HUGE],
        [special.log_ndtr(-np.abs(x)), _t_far_density(x, df) + np.log(np.abs(x)) - np.log(df)],
        log_betainc(df / 2, 0.5, df / (df + x * x)) - _LOG_2,
    )


t = Continuous(
    "t",
    {"x": _t_score_x, "df": _t_score_df},
    far={"pdf": _t_far_density, "cdf": _t_far, "sf": _t_far},
)

gamma = Continuous(
    "gamma",
    {"x": lambda x, a: ratio(a - 1, x) - 1, "a": lambda x, a: np.log(x) - special.psi(a)},
    far={"cdf": lambda x, a: log_gammainc(a, x), "sf": lambda x, a: log_gammaincc(a, x)},
)

chi2 = Continuous(
    "chi2",
    {
        "x": lambda x, df: ratio(df / 2 - 1, x) - 0.5,
        "df": lambda x, df: (np.log(x / 2) - special.psi(df / 2)) / 2,
    },
    far={
        "cdf": lambda x, df: log_gammainc(df / 2, x / 2),
        "sf": lambda x, df: log_gammaincc(df / 2, x / 2),
    },
)

beta = Continuous(
    "beta",
    {
        "x": lambda x, a, b: ratio(a - 1, x) - ratio(b - 1, 1 - x),
        "a": lambda x, a, b: np.log(x) - special.psi(a) + special.psi(a + b),
        "b": lambda x, a, b: np.log1p(-x) - special.psi(b) + special.psi(a + b),
    },
    far={
        "cdf": lambda x, a, b: log_betainc(a, b, x),
        "sf": lambda x, a, b: log_betainc(b, a, 1 - x),
    },
)

expon = Continuous("expon", {"x": lambda x: -1.0}, far={"cdf": np.log, "sf": np.negative})


def _laplace_logcdf(x: Array) -> Array:
    left = plain(x) < 0
    return np.where(left, x - _LOG_2, np.log1p(-0.5 * np.exp(-np.where(left, 0, x))))


laplace = Continuous(
    "laplace",
    {"x": lambda x: -np.sign(plain(x))},
    composed={
        "logpdf": lambda x: -np.abs(x) - _LOG_2,
        "logcdf": _laplace_logcdf,
        "logsf": lambda x: _laplace_logcdf(-x),
    },
)
