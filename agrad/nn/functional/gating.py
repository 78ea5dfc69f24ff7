"""Products in which a factor of zero gives zero, even against infinity or NaN.

Whatever is masked, dropped or padded must contribute nothing, whatever it holds. Each op here
takes the ordinary product, which is fast, and looks again only at entries that are not finite.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from agrad.graph import costs
from agrad.graph.value import plain
from agrad.ops.linalg.matrix_product import product
from agrad.ops.linalg.tiles import product_cost
from agrad.primitives.batching import over_leading_axes
from agrad.primitives.bound_rules import all_plain
from agrad.primitives.op import Op, primitive
from agrad.primitives.operands import Array


def has_nan(x: Any) -> bool:
    """Whether a plain array holds NaN, in one fast pass."""
    top = x.max(initial=0)
    return bool(top != top)


@np.errstate(invalid="ignore")
def _gated_forward(x: Any, gate: Any) -> Any:
    out = x * gate
    return np.where(gate == 0, 0, out) if has_nan(out) else out


_gated: Op = primitive(
    "gated",
    _gated_forward,
    lambda g, gate: gated(g, gate),
    lambda g, x: g * x,
    cost=2,
    elementwise=True,
)


def gated(x: Array, gate: Array) -> Array:
    """`x * gate`, and 0 wherever `gate`, which is a mask, a weight or a gradient, is 0."""
    return _gated_forward(x, gate) if all_plain(x, gate) else _gated(x, gate)


def without_unused(x: Array, g: Array, axis: Any) -> Array:
    """Note [Zero gradients], for whole rows: `x` with 0 for NaN where `g` is 0 all along `axis`."""
    if all_plain(x) and not has_nan(x):
        return x
    return np.where(np.isnan(plain(x)) & (plain(g) == 0).all(axis, keepdims=True), 0, x)


@np.errstate(invalid="ignore")
def _gated_product_forward(gates: Any, x: Any) -> Any:
    # np.matmul has only a slow loop for a stack of outer products, as in per-example gradients.
    out = gates * x if gates.shape[-1] == 1 else product(gates, x)
    # An entry of x that is not finite spoils its whole column, so the first row tells.
    if np.isfinite(out[..., :1, :]).all() or out.dtype.kind != "f":
        return out
    finite, signs = np.isfinite(x), np.sign(gates)
    met = product(np.abs(signs), (~finite).astype(out.dtype))
    net = product(signs, np.where(np.isinf(x), np.sign(x), 0))
    # Infinities of one sign add up to that infinity. Any other mixture is NaN.
    spoiled = np.where(met == 0, 0, np.where(np.abs(net) == met, net * np.inf, np.nan))
    return np.where(np.isnan(out), product(gates, np.where(finite, x, 0)) + spoiled, out)


def _product_cost(left: Any, right: Any, columns: int) -> float:
    matrices = max(math.prod(left.shape[:-2]), math.prod(right.shape[:-2]))
    outputs = left.shape[-2] * columns
    memory = (left.size + right.size + matrices * outputs) * costs.ELEMENT / 4
    return float(product_cost(outputs * left.shape[-1], left.dtype, matrices) + memory)


_gated_product: Op = primitive(
    "gated_product",
    _gated_product_forward,
    lambda g, x: pairings(g, x),
    lambda g, gates: gated_product(gates.swapaxes(-1, -2), g),
    cost=lambda gates, x: _product_cost(gates, x, x.shape[-1]),
    batch=over_leading_axes(2, 2),
    multiplies=True,
)


def gated_product(gates: Array, x: Array) -> Array:
    """`gates @ x` for stacks of matrices, without the terms whose entry of `gates` is 0."""
    return _gated_product_forward(gates, x) if all_plain(gates, x) else _gated_product(gates, x)


@np.errstate(invalid="ignore")
def _pairings_forward(x: Any, y: Any) -> Any:
    return product(x, y.swapaxes(-1, -2))


# `x @ y.mT`. A pair of rows whose gradient is 0 passes nothing on to either.
pairings: Op = primitive(
    "pairings",
    _pairings_forward,
    lambda g, y: gated_product(g, y),
    lambda g, x: gated_product(g.swapaxes(-1, -2), x),
    cost=lambda x, y: _product_cost(x, y, y.shape[-2]),
    batch=over_leading_axes(2, 2),
    multiplies=True,
)
