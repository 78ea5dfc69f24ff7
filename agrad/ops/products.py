"""Matrix and tensor products."""

from typing import Any

import numpy as np

from agrad.graph import costs
from agrad.ops.declare import implements, primitive
from agrad.ops.operands import Array, Operand, operand

__all__ = ["matmul"]


def _product_cost(x: Any, out: Any) -> float:
    return float(2 * out.size * x.shape[-1] * costs.FLOP * out.itemsize / 4)


_matmul = primitive(
    "matmul",
    lambda x, y: x @ y,
    lambda g, y: g @ y.swapaxes(-1, -2),
    lambda g, x: x.swapaxes(-1, -2) @ g,
    cost=_product_cost,
)


@implements(np.matmul)
def matmul(x: Operand, y: Operand, /) -> Array:
    """The matrix product, `x @ y`."""
    a, b = operand(x), operand(y)
    if b.ndim == 1:
        return matmul(a, b[:, None])[..., 0]
    return _matmul(a[None], b)[..., 0, :] if a.ndim == 1 else _matmul(a, b)
