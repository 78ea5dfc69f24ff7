"""The op behind layer, RMS, group and batch normalisation. See Note [One formula].

All four see their input as (pooled, separate, groups, channels, positions). There is one mean and
one variance for each separate example and group, and one weight for each group and channel:

    layer_norm, rms_norm   (1,     rows,  1,        width,             1)
    group_norm             (1,     batch, groups,   channels / groups, pixels)
    batch_norm             (batch, 1,     channels, 1,                 pixels)
"""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from agrad import native
from agrad.graph import costs
from agrad.nn.functional.formulas import Stash
from agrad.nn.functional.gating import without_unused
from agrad.primitives.batching import holds_batched
from agrad.primitives.bound_rules import repair_zeros
from agrad.primitives.op import Op, primitive
from agrad.primitives.operands import Array

_WITHIN = (0, 3, 4)  # the axes that one mean covers
_SHARING = (0, 1, 4)  # the axes that one weight covers
_PASSES = 6
_SHORTEST_RUN = 8  # adjacent elements with one mean, below which NumPy beats the kernel's loops


class Grouping(NamedTuple):
    """Which elements are standardised together, and how."""

    pooled: int
    groups: int
    channels: int
    positions: int
    eps: float
    centered: bool = True

    def of_input(self, x: Array) -> Array:
        return x.reshape((self.pooled, -1, self.groups, self.channels, self.positions))

    def of_weight(self, weight: Array) -> Array:
        return weight.reshape((self.groups, self.channels, 1))


def _mean(x: Array) -> Array:
    return x.mean(_WITHIN, keepdims=True)


def _standardized(x: Array, grouping: Grouping, stash: Stash | None) -> tuple[Array, Array, Array]:
    """`x` in five axes with mean 0 and variance 1, and the mean and the variance that it had."""
    x = grouping.of_input(x)
    if stash is None:
        mean = _mean(x) if grouping.centered else np.zeros((), x.dtype)
        unit = x - mean
        variance = _mean(unit * unit)
    else:
        mean, variance = stash.kept
        unit = x - mean
    unit *= 1 / np.sqrt(variance + grouping.eps)
    return unit, mean, variance


def _kernels(grouping: Grouping, x: Array, *others: Array) -> ModuleType | None:
    if grouping.channels * grouping.positions < _SHORTEST_RUN:
        return None
    return native.kernels("norms", x.size * _PASSES * costs.ELEMENT, x, *others)


@np.errstate(invalid="ignore")  # a row that is masked later may hold anything
def _forward(x: Any, weight: Any, bias: Any, grouping: Grouping) -> tuple[Any, Stash]:
    if fused := _kernels(grouping, x, weight, bias):
        out, mean, variance = fused.normalize(
            grouping.of_input(x), weight, bias, grouping.eps, grouping.centered
        )
    else:
        out, mean, variance = _standardized(x, grouping, None)
        out *= grouping.of_weight(weight)
        out += grouping.of_weight(bias)
    return out.reshape(x.shape), Stash((mean, variance))


def _all_parts(fused: Any, g: Any, x: Any, weight: Any, grouping: Grouping, stash: Stash) -> Any:
    return fused.gradients(
        g, grouping.of_input(x), weight, *stash.kept, grouping.eps, grouping.centered
    )


def _part(
    position: int, g: Array, x: Array, weight: Array, grouping: Grouping, stash: Any
) -> Array:
    """The gradient of the input, the weight or the bias, for `g` in five axes."""
    if position == 2:
        return g.sum(_SHARING)
    unit, _, variance = _standardized(x, grouping, stash)
    if position == 1:
        return repair_zeros(g, g * unit).sum(_SHARING)
    part = g * grouping.of_weight(weight)
    unit = unit * _mean(part * unit)
    if grouping.centered:
        unit += _mean(part)
    unit -= part
    unit *= -1 / np.sqrt(variance + grouping.eps)
    return without_unused(unit, g, _WITHIN)


def _rule(position: int, several_outputs: bool = False) -> Callable[..., Array]:
    """The rule for the input, the weight or the bias. A kernel computes all three at once."""

    def rule(g: Array, x: Array, weight: Array, grouping: Grouping, stash: Stash | None) -> Array:
        g = g[0] if several_outputs else g
        if stash is not None and (fused := _kernels(grouping, x, weight, g)):
            part = stash.once((g,), lambda: _all_parts(fused, g, x, weight, grouping, stash))[
                position
            ]
        else:
            part = _part(position, grouping.of_input(g), x, weight, grouping, stash)
        return part.reshape(weight.shape if position else x.shape)

    return rule


def _batched(op: Op, size: int, x: Any, weight: Any, bias: Any, grouping: Grouping) -> Any:
    return NotImplemented if holds_batched([weight, bias]) else op(x.stack, weight, bias, grouping)


def _declare(name: str) -> Op:
    rules = map(_rule, range(3))
    return primitive(name, _forward, *rules, cost=_PASSES, stash=True, batch=_batched)


layer_norm, rms_norm, group_norm = map(_declare, ["layer_norm", "rms_norm", "group_norm"])


def _batch_forward(x: Any, weight: Any, bias: Any, grouping: Grouping) -> tuple[Any, Stash]:
    out, stash = _forward(x, weight, bias, grouping)
    mean, variance = stash.kept
    return (out, mean.reshape(-1), variance.reshape(-1)), stash


# It also gives each channel's mean and variance, which are only ever used as constants.
batch_norm = primitive(
    "batch_norm",
    _batch_forward,
    *[_rule(position, several_outputs=True) for position in range(3)],
    cost=_PASSES,
    stash=True,
)
