"""NumPy's own value, with the derivatives of a simpler formula for the same thing."""

from collections.abc import Callable
from typing import Any

import numpy as np

from agrad.graph.value import is_recorded
from agrad.primitives import batching
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array


def surrogate(name: str) -> Callable[..., Array]:
    """Declare the op `(value, formula, *operands)`, which gives `value`.

    `value` is what NumPy made of the plain operands, with its dtype, rounding and warnings.
    `formula()` computes it from tensors, and runs only if one of `operands` is being recorded.
    """
    op = primitive(
        name,
        lambda x, value: value,
        lambda g: g,
        cost=0,
        forward_cost=lambda *_: 0,
        batch=batching.over_leading_axes(0, 0, broadcasts=False),
    )

    def function(value: Any, formula: Callable[[], Array], *operands: Any) -> Array:
        if not any(map(is_recorded, operands)):
            return value
        with np.errstate(all="ignore"):
            return op(formula().reshape(np.shape(value)), value)

    return function
