"""Exponentials and logarithms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from agrad.graph.value import plain
from agrad.ops.elementwise.rule_helpers import documented, replaced
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array
from agrad.primitives.ufuncs import binary, unary

__all__ = ["exp", "exp2", "expm1", "log", "log1p", "log2", "log10", "logaddexp", "logaddexp2"]

_LN2, _LN10 = math.log(2), math.log(10)

exp = unary(np.exp, lambda g, out: g * out, cost=1)
exp2 = unary(np.exp2, lambda g, out: out * _LN2 * g)
expm1 = unary(np.expm1, lambda g, x: np.exp(x) * g, cost=4)  # out + 1 is 0 from x = -37 down
log = unary(np.log, lambda g, x: g / x)
log2 = unary(np.log2, lambda g, x: g / x / _LN2, cost=3)
log10 = unary(np.log10, lambda g, x: g / x / _LN10, cost=3)
log1p = unary(np.log1p, lambda g, x: g / (1 + x), cost=3)


def _logistic_values(x: Any) -> Any:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-x))


# SciPy's expit, for rules that must not import SciPy.
_logistic: Callable[..., Array] = primitive(
    "logistic",
    _logistic_values,
    lambda g, x, out: _logistic(-x) * out * g,
    cost=8,
    elementwise=True,
)


def _lead(x: Any, y: Any) -> Array:
    """`x - y`, with equal infinities as a tie. Unlike `x - out`, it is exact for large ties."""
    difference = x - y
    return replaced(difference, np.isnan(plain(difference)) & (plain(x) == plain(y)), 0)


logaddexp = documented(
    binary(
        np.logaddexp,
        lambda g, x, y: _logistic(_lead(x, y)) * g,
        lambda g, x, y: _logistic(_lead(y, x)) * g,
        cost=10,
    ),
    "`log(exp(x) + exp(y))` without overflow. Equal infinities share the gradient evenly.",
)
logaddexp2 = documented(
    binary(
        np.logaddexp2,
        lambda g, x, y: _logistic(_lead(x, y) * _LN2) * g,
        lambda g, x, y: _logistic(_lead(y, x) * _LN2) * g,
        cost=10,
    ),
    "`log2(2**x + 2**y)` without overflow. Equal infinities share the gradient evenly.",
)
