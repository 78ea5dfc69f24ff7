"""Dropout. The mask is drawn outside the node, so that a checkpoint replays the same one."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from agrad.graph import costs
from agrad.nn.functional.formulas import cast, real
from agrad.nn.functional.gating import gated
from agrad.nn.random import task_generator
from agrad.primitives.constant_op import ConstantOp
from agrad.primitives.op import Op, primitive
from agrad.primitives.operands import Array, Operand, operand
from agrad.primitives.publishing import implements


def check_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"a dropout probability must be between 0 and 1, not {p}.")


_draw = ConstantOp(
    "dropout_mask",
    lambda shape, p, source: source.random(shape, np.float32) >= p,
    from_task=task_generator,
    batch=lambda op, size, shape, p: op((size, *shape), p),
    forward_cost=lambda shape, *_: math.prod(shape) * 3 * costs.ELEMENT,
)


def draw_mask(shape: tuple[int, ...], p: float) -> tuple[Array, float]:
    """Which elements to keep, and the factor that preserves their expected sum."""
    return _draw(shape, p), 1 / (1 - float(p)) if p < 1 else 0.0


def _forward(x: Any, keep: Any, boost: float) -> Any:
    out = gated(x, keep)
    out *= boost
    return out


dropped: Op = primitive(
    "dropout",
    _forward,
    lambda g, keep, boost: dropped(g, keep, boost),
    cost=3,
    elementwise=True,
    finite=True,
)


@implements()
def dropout(input: Operand, p: float = 0.5, training: bool = True) -> Array:
    """Zero each element with probability `p` and scale up the rest, by this task's generator."""
    check_probability(p)
    if not training or p == 0:
        return operand(input)
    x, dtype = real(input, "dropout")
    return cast(dropped(x, *draw_mask(x.shape, p)), dtype)
