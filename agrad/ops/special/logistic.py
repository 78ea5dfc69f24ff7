"""The logistic function and its relatives, and the terms of entropies."""

from __future__ import annotations

from typing import Any

import numpy as np

from agrad.graph.value import plain
from agrad.ops.elementwise.rule_helpers import documented, promoted, replaced
from agrad.ops.special.unwrapped import special
from agrad.primitives.bound_rules import repair_zeros
from agrad.primitives.operands import Array
from agrad.primitives.ufuncs import binary, unary

__all__ = [
    "entr",
    "expit",
    "expm1",
    "kl_div",
    "log1p",
    "log_expit",
    "logit",
    "rel_entr",
    "xlog1py",
    "xlogy",
]

expit = unary(special.expit, lambda g, out: (1.0 - out) * out * g, forward_cost=7)
logit = unary(special.logit, lambda g, x: g / ((1 - x) * x), cost=3)
log_expit = unary(special.log_expit, lambda g, x: special.expit(-x) * g, cost=10)
expm1 = unary(special.expm1, lambda g, x: np.exp(x) * g, cost=4)
log1p = unary(special.log1p, lambda g, x: g / (1 + x), cost=3)


def _defined_as_zero(x: Any, y: Any) -> Any:
    """Where `x * log(y)` is 0 only by convention."""
    x, y = plain(x), plain(y)
    return (x == 0) & ((y == 0) if y.dtype.kind == "c" else (y <= 0))


def _xlogy_rule(g: Array, x: Array, y: Any) -> Array:
    y = promoted(y, g)
    return np.log(replaced(y, _defined_as_zero(x, y), 1)) * g


def _xlog1py_rule(g: Array, x: Array, y: Any) -> Array:
    y = promoted(y, g)
    return np.log1p(replaced(y, _defined_as_zero(x, 1 + plain(y)), 0)) * g


def _ratio(x: Any, y: Array) -> Array:
    """`x / y`, and 0 for 0 / 0."""
    return repair_zeros(x, np.divide(x, y))


def _log_ratio(g: Array, x: Any, y: Any) -> Array:
    x, y = promoted(x, g), promoted(y, g)
    both = _defined_as_zero(x, y)
    return np.log(replaced(x, both, 1)) - np.log(replaced(y, both, 1))


xlogy = documented(
    binary(special.xlogy, _xlogy_rule, lambda g, x, y: _ratio(x, y) * g, cost=6),
    "`x * log(y)`, and 0 where `x` is 0. If `y` is 0 there too, both gradients are 0.",
)
xlog1py = documented(
    binary(special.xlog1py, _xlog1py_rule, lambda g, x, y: _ratio(x, 1 + y) * g, cost=6),
    "`x * log1p(y)`, and 0 where `x` is 0. If `y` is -1 there, both gradients are 0.",
)
entr = documented(
    unary(special.entr, lambda g, x: (-1 - np.log(x)) * g, cost=5),
    "`-x * log(x)`, and 0 at 0, where the gradient is infinite.",
)
rel_entr = binary(
    special.rel_entr,
    lambda g, x, y: (_log_ratio(g, x, y) + 1) * g,
    lambda g, x, y: -_ratio(x, y) * g,
    cost=8,
)
kl_div = binary(
    special.kl_div,
    lambda g, x, y: _log_ratio(g, x, y) * g,
    lambda g, x, y: (1 - _ratio(x, y)) * g,
    cost=8,
)
