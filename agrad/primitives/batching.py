"""Batching rules: how an op computes all the examples of a `vmap` at once.

    _cumsum = primitive("cumsum", forward, rule, batch=along("axis"))
    _solve = primitive("solve", forward, rule_a, rule_b, batch=over_leading_axes(2, 2))

Note [Batching rules]. A rule is called as `rule(op, size, *args)`, with the number of examples and
the op's arguments. An argument that differs between examples, or an item of a list or an index
that does, is `Batched`: it has one example's shape, and `.stack` has them all along a first axis.
Every other argument is *shared*. The rule returns the outputs, each with that first axis, or
`NotImplemented` to have the op run in a loop, which is also what an op with no rule does. Like a
derivative, it is written in ops, and so works on plain arrays and on tensors.
Examples should lie one after another in memory, as layout decides whether a reshape is a view.

Most ops take their rule from a builder below, and an elementwise op needs none.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from agrad.graph.batched import Batched as Batched
from agrad.graph.value import Value
from agrad.primitives.bound_rules import parameters
from agrad.primitives.operands import Array

if TYPE_CHECKING:
    from agrad.primitives.op import Op

BatchRule: TypeAlias = Callable[..., Any]

_ARRAYS = (Batched, np.ndarray, Value, np.generic)


def holds_batched(x: Any) -> bool:
    """Whether an argument, or anything in it, differs between examples."""
    if isinstance(x, (list, tuple)):
        return any(map(holds_batched, x))
    return type(x) is Batched


def aligned(x: Any, ndim: int) -> Array:
    """`x`, ready to broadcast against a stack of examples that have `ndim` axes each."""
    if type(x) is not Batched:
        return x
    return x.stack if x.ndim >= ndim else x.stack[(slice(None),) + (None,) * (ndim - x.ndim)]


def stacked(x: Any, size: int, ndim: int = 0) -> Array:
    """Like `aligned`, but a shared array gets the first axis too, without being copied."""
    if type(x) is Batched:
        return aligned(x, ndim)
    return np.broadcast_to(x, (size, *(1,) * (ndim - x.ndim), *x.shape))


def shifted(axis: int | Sequence[int] | None, ndim: int) -> Any:
    """An example's axis, or axes (None for all), in the stack. None if one is out of range."""
    if axis is None:
        return tuple(range(1, ndim + 1))
    if isinstance(axis, int | np.integer):
        return int(axis) % ndim + 1 if -ndim <= axis < ndim else None
    if not isinstance(axis, Sequence):
        return None
    axes = tuple(shifted(item, ndim) for item in axis)
    return None if None in axes else axes


@functools.cache
def place_of(op: Op, name: str) -> int:
    """Which of the op's arguments its forward calls `name`."""
    return parameters(op.forward).index(name)


def elementwise(op: Op, size: int, *args: Any) -> Any:
    """The rule of an op all of whose arrays broadcast against each other."""
    ndim = 0
    for x in args:
        if isinstance(x, _ARRAYS):
            ndim = max(ndim, x.ndim)  # type: ignore[union-attr]
        elif isinstance(x, (list, tuple)):
            return NotImplemented
    return op(*[aligned(x, ndim) for x in args])


def along(*names: str, new_axes: int = 0, arrays: int | None = None) -> BatchRule:
    """For an op that works along the axes in the settings `names`, and treats the others alike.

    Such a setting is an axis, a tuple of them, or None for all. The op's operands broadcast against
    each other, and so do masks among its settings.

    Args:
        new_axes: 1 if the axis is one that the op adds, as for `stack`.
        arrays: How many of the first arguments are treated as operands, if that is another number.
    """

    def rule(op: Op, size: int, *given: Any) -> Any:
        count = arrays or op.operand_count or 1
        operands, args = given[0] if op.variadic else given[:count], list(given)
        ndim = max([x.ndim for x in operands])
        for name in names:
            place = place_of(op, name)
            args[place] = shifted(args[place], ndim + new_axes)
            if args[place] is None:
                return NotImplemented
        for x in args[count:]:
            if isinstance(x, _ARRAYS) and x.dtype == bool:  # type: ignore[union-attr]
                if x.ndim > ndim:  # type: ignore[union-attr]
                    return NotImplemented
            elif holds_batched(x):
                return NotImplemented
        settings = [aligned(x, ndim) for x in args[count:]]
        if not op.variadic:
            return op(*[stacked(x, size, ndim) for x in operands], *settings)
        if any(x.ndim != ndim for x in operands):
            return NotImplemented
        return op([stacked(x, size) for x in operands], *settings)

    return rule


def over_leading_axes(*core: int | None, broadcasts: bool = True) -> BatchRule:
    """For an op that works on the last `core[i]` axes of argument `i`, as `solve` does on 2 and 2.

    An argument with None, or after those listed, must be shared, or the op loops. If the op cannot
    broadcast leading axes against each other, pass `broadcasts=False`.
    """

    def rule(op: Op, size: int, *given: Any) -> Any:
        if len(given) == len(core) and all(
            type(x) is Batched and x.ndim == rank for x, rank in zip(given, core, strict=True)
        ):
            return op(*[x.stack for x in given])  # the usual case, with nothing to align
        ranks = {
            place: rank
            for place, rank in enumerate(core)
            if rank is not None and isinstance(given[place], _ARRAYS)
        }
        leading = [given[place].ndim - rank for place, rank in ranks.items()]
        others = [x for place, x in enumerate(given) if place not in ranks]
        if holds_batched(others) or min(leading) < 0:
            return NotImplemented
        args = list(given)
        for place, rank in ranks.items():
            x, ndim = given[place], max(leading) + rank
            args[place] = aligned(x, ndim) if broadcasts else stacked(x, size, ndim)
        return op(*args)

    return rule


def on_stack(function: Callable[..., Any]) -> BatchRule:
    """For an op of one array: `function(op, stack, *settings)`, if the settings are shared."""

    def rule(op: Op, size: int, x: Any, *settings: Any) -> Any:
        return NotImplemented if holds_batched(settings) else function(op, x.stack, *settings)

    return rule


def into_first_axis(op: Op, size: int, x: Any, *others: Any) -> Any:
    """The rule of an op whose first array, and output, already have an axis of examples first."""
    if holds_batched(others) or not x.ndim:
        return NotImplemented
    out = op(x.stack.reshape(size * x.shape[0], *x.shape[1:]), *others)
    return out.reshape(size, x.shape[0], *out.shape[1:])
