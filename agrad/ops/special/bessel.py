"""Bessel functions. Their derivatives come from the neighbouring orders."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from agrad.graph.value import plain
from agrad.ops.elementwise.rule_helpers import documented, widened
from agrad.ops.special.unwrapped import special
from agrad.primitives.operands import Array
from agrad.primitives.ufuncs import binary, unary

__all__ = [
    "i0",
    "i0e",
    "i1",
    "i1e",
    "iv",
    "ive",
    "j0",
    "j1",
    "jn",
    "jv",
    "k0",
    "k1",
    "kv",
    "y0",
    "y1",
    "yn",
    "yv",
]

_ANY_ORDER = 600  # cheap passes that two calls with a general order take


def _difference(function: Callable[..., Any], order: Any, z: Array) -> Array:
    order = widened(order)
    return (function(order - 1, z) - function(order + 1, z)) * 0.5


def _mean(function: Callable[..., Any], order: Any, z: Array) -> Array:
    order = widened(order)
    return (function(order - 1, z) + function(order + 1, z)) * 0.5


def _ive_rule(g: Array, x: Any, y: Array) -> Array:
    z = widened(y)
    # The factor exp(-|z.real|) is not holomorphic, so its part of the gradient is real.
    scaling = np.sign(plain(z).real) * np.real(np.conjugate(special.ive(x, z)) * g)
    return np.conjugate(_mean(special.ive, x, z)) * g - scaling


def _i0e_rule(g: Array, x: Array) -> Array:
    z = widened(x)
    return (special.i1e(z) - np.sign(plain(z)) * special.i0e(z)) * g


def _i1e_rule(g: Array, x: Array) -> Array:
    z = widened(x)
    # Far out, ive is NaN. Near 0, dividing by z is.
    far = np.abs(plain(z)) > 1
    unscaled = np.where(
        far,
        special.i0e(z) - special.i1e(z) / np.where(far, z, 1),
        _mean(special.ive, 1, np.where(far, 0, z)),
    )
    return (unscaled - np.sign(plain(z)) * special.i1e(z)) * g


j0 = unary(special.j0, lambda g, x: -special.j1(x) * g, cost=25)
j1 = unary(special.j1, lambda g, x: _difference(special.jv, 1, x) * g, cost=_ANY_ORDER)
y0 = unary(special.y0, lambda g, x: -special.y1(x) * g, cost=35)
y1 = unary(special.y1, lambda g, x, out: (special.y0(x) - out / x) * g, cost=35)
i0 = unary(special.i0, lambda g, x: special.i1(x) * g, cost=60)
i1 = unary(special.i1, lambda g, x: _mean(special.iv, 1, x) * g, cost=_ANY_ORDER)
k0 = unary(special.k0, lambda g, x: -special.k1(x) * g, cost=70)
k1 = unary(special.k1, lambda g, x, out: -(special.k0(x) + out / x) * g, cost=70)
i0e = unary(special.i0e, _i0e_rule, cost=120)
i1e = unary(special.i1e, _i1e_rule, cost=_ANY_ORDER)

jv = jn = documented(
    binary(special.jv, None, lambda g, x, y: _difference(special.jv, x, y) * g, cost=_ANY_ORDER),
    "The Bessel function of the first kind. Its first argument, the order, is a constant.",
)
yv = documented(
    binary(special.yv, None, lambda g, x, y: _difference(special.yv, x, y) * g, cost=_ANY_ORDER),
    "The Bessel function of the second kind. Its first argument, the order, is a constant.",
)
yn = documented(
    binary(special.yn, None, lambda g, x, y: _difference(special.yn, np.trunc(x), y) * g, cost=150),
    "The Bessel function of the second kind. Its first argument is a constant integer order.",
)
iv = documented(
    binary(special.iv, None, lambda g, x, y: _mean(special.iv, x, y) * g, cost=_ANY_ORDER),
    "The modified Bessel function of the first kind. Its first argument, the order, is a constant.",
)
ive = documented(
    binary(special.ive, None, _ive_rule, cost=1.5 * _ANY_ORDER, holomorphic=False),
    "`iv` scaled by `exp(-abs(y.real))`. Its first argument, the order, is a constant.",
)
kv = documented(
    binary(special.kv, None, lambda g, x, y: -_mean(special.kv, x, y) * g, cost=_ANY_ORDER),
    "The modified Bessel function of the second kind. Its first argument, the order, is constant.",
)
