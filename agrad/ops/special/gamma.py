"""The gamma and beta functions, complete and incomplete."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from agrad.errors import NotDifferentiableError
from agrad.graph.value import Tensor, plain
from agrad.ops.elementwise.rule_helpers import documented, widened
from agrad.ops.special.unwrapped import special
from agrad.primitives.bound_rules import repair_zeros
from agrad.primitives.following import as_array, maybe_any
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Operand, constant, operand
from agrad.primitives.publishing import implements
from agrad.primitives.ufuncs import binary, unary

__all__ = [
    "beta",
    "betainc",
    "betaincc",
    "betaln",
    "digamma",
    "gamma",
    "gammainc",
    "gammaincc",
    "gammaln",
    "loggamma",
    "multigammaln",
    "polygamma",
    "psi",
    "rgamma",
]

_polygamma: Callable[..., Array] = primitive(
    "polygamma",
    lambda x, n: special.polygamma(n, x),
    lambda g, x, n: _polygamma(x, n + 1) * g,
    cost=300,
    elementwise=True,
)


def _digamma_rule(g: Array, x: Array) -> Array:
    if x.dtype.kind == "c":
        raise NotDifferentiableError(
            "agrad cannot differentiate `digamma` of complex numbers, and so has only the first "
            "derivative of complex gamma functions. Pass it t.real if the values are real."
        )
    return _polygamma(x, 1) * g


def _rgamma_rule(g: Array, x: Array, out: Array) -> Array:
    left = plain(x).real < 0.5
    if not maybe_any(left):
        return -out * special.psi(x) * g
    # At the poles of gamma that would be 0 * inf. The reflection formula has no pole there.
    mirror = 1 - np.where(left, widened(x), 0)
    turn = math.pi * mirror
    reflected = -special.gamma(mirror) * (
        np.cos(turn) + special.psi(mirror) * np.sin(turn) / math.pi
    )
    return np.where(left, reflected, -out * special.psi(np.where(left, 1, x))) * g


gamma = unary(special.gamma, lambda g, x, out: special.psi(x) * out * g, cost=30)
gammaln = unary(special.gammaln, lambda g, x: special.psi(x) * g, cost=30)
loggamma = unary(special.loggamma, lambda g, x: special.psi(x) * g, cost=30)
rgamma = documented(
    unary(special.rgamma, _rgamma_rule, cost=60),
    "`1 / gamma(x)`. Its derivatives are finite at the poles of gamma too.",
)
digamma = psi = documented(
    unary(special.psi, _digamma_rule, cost=300),
    "The derivative of `gammaln`. It has a gradient for real numbers only.",
)


@implements()
def polygamma(n: Operand, x: Operand) -> Array:
    """The `n`-th derivative of `digamma`. The order `n` is a constant.

    SciPy's own function cannot take a recorded tensor: call this one.
    """
    return _polygamma(operand(x), as_array(constant(n, "the order of `polygamma`")))


_multigammaln = primitive(
    "multigammaln",
    lambda a, d: special.multigammaln(a, d),
    lambda g, a, d: sum(special.psi(a - j / 2) for j in range(int(d))) * g,
    cost=lambda a, d: 30.0 * a.size * d,
    elementwise=True,
)


@implements()
def multigammaln(a: Operand, d: int) -> Array:
    """The logarithm of the multivariate gamma function in `d` dimensions.

    SciPy's own function cannot take a recorded tensor: call this one.
    """
    return _multigammaln(operand(a), d)


def _betaln_slope(x: Any, y: Any) -> Array:
    x = widened(x)
    return special.psi(x) - special.psi(x + y)


betaln = binary(
    special.betaln,
    lambda g, x, y: _betaln_slope(x, y) * g,
    lambda g, x, y: _betaln_slope(y, x) * g,
    cost=60,
)
beta = binary(
    special.beta,
    lambda g, x, y, out: _betaln_slope(x, y) * out * g,
    lambda g, x, y, out: _betaln_slope(y, x) * out * g,
    cost=60,
)


def _times(power: Any, term: Array) -> Array:
    """The power that differentiating brings down, times the rest, even if that is infinite."""
    return repair_zeros(power, power * term)


# The two densities are ops of their own because, composed from exp and log, they would lose their
# derivatives at the ends of their ranges.
def _gamma_density_values(x: Any, p: Any, log_scale: Any) -> Any:
    return np.where(x == np.inf, 0, np.exp(special.xlogy(p, x) - x - log_scale))


_gamma_density: Callable[..., Array] = primitive(
    "gamma_density",
    _gamma_density_values,
    lambda g, x, p, log_scale, out: (_times(p, _gamma_density(x, p - 1, log_scale)) - out) * g,
    cost=25,
    elementwise=True,
)


def _beta_density_rule(g: Array, x: Array, p: Any, q: Any, log_scale: Any) -> Array:
    rise = _times(p, _beta_density(x, p - 1, q, log_scale))
    return (rise - _times(q, _beta_density(x, p, q - 1, log_scale))) * g


_beta_density = primitive(
    "beta_density",
    lambda x, p, q, log_scale: np.exp(special.xlogy(p, x) + special.xlog1py(q, -x) - log_scale),
    _beta_density_rule,
    cost=70,
    elementwise=True,
)


def _gammainc_rule(g: Array, x: Any, y: Array) -> Array:
    a = widened(x)
    return _gamma_density(widened(y), a - 1, special.gammaln(a)) * g


gammainc = documented(
    binary(special.gammainc, None, _gammainc_rule, cost=45),
    "The regularized lower incomplete gamma function. Its first argument is a constant.",
)
gammaincc = documented(
    binary(special.gammaincc, None, lambda g, x, y: -_gammainc_rule(g, x, y), cost=45),
    "The regularized upper incomplete gamma function. Its first argument is a constant.",
)


def _betainc_rule(g: Array, a: Any, b: Any, x: Array) -> Array:
    a, b = widened(a), widened(b)
    return _beta_density(widened(x), a - 1, b - 1, special.betaln(a, b)) * g


def _incomplete_beta(ufunc: np.ufunc, rule: Callable[..., Array]) -> Callable[..., Tensor]:
    return primitive(
        ufunc.__name__, lambda a, b, x: ufunc(a, b, x), None, None, rule, cost=90, elementwise=True
    )


_betainc = _incomplete_beta(special.betainc, _betainc_rule)
_betaincc = _incomplete_beta(special.betaincc, lambda g, a, b, x: -_betainc_rule(g, a, b, x))


@implements(special.betainc)
def betainc(a: Operand, b: Operand, x: Operand, /) -> Array:
    """The regularized incomplete beta function. `a` and `b` are constants."""
    return _betainc(a, b, x)


@implements(special.betaincc)
def betaincc(a: Operand, b: Operand, x: Operand, /) -> Array:
    """`1 - betainc(a, b, x)`. `a` and `b` are constants."""
    return _betaincc(a, b, x)
