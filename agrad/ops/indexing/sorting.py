"""Putting elements in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from agrad.graph import costs
from agrad.graph.value import plain
from agrad.ops.reductions.lanes import divided, from_lanes, tied, to_lanes
from agrad.primitives import batching
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Operand, constant, operand
from agrad.primitives.publishing import implements

__all__ = ["partition", "sort"]


def _order(lanes: Any) -> Any:
    """The index that sorts each row of a flattened matrix."""
    if (lanes[:, :-1] <= lanes[:, 1:]).all():
        return slice(None)
    starts = np.arange(0, lanes.size, lanes.shape[1])
    return (lanes.argsort(axis=1) + starts[:, None]).ravel()


def _carry_forward(g: Any, source: Any, target: Any, axis: int) -> Any:
    """Move `g` from each element of `source` to where `target`, a permutation of it, has it.

    Elements are matched by value, since NumPy's `argpartition` need not agree with its
    `partition`. Equal elements cannot be told apart, so each gets their mean.
    """
    if not g.size:
        return g
    source = to_lanes(source, axis)
    order = _order(source)
    values, parts = source.ravel()[order], to_lanes(g, axis).ravel()[order]
    is_first = np.ones(values.size, bool)
    is_first[1:] = ~tied(values[1:], values[:-1])
    is_first[:: source.shape[1]] = True
    if not is_first.all():
        starts = np.flatnonzero(is_first)
        counts = np.diff(starts, append=values.size)
        totals = np.add.reduceat(parts, starts, dtype=np.promote_types(g.dtype, np.float32))
        parts = divided(totals, counts)[is_first.cumsum() - 1]
    out = np.empty(g.size, g.dtype)
    out[_order(to_lanes(target, axis))] = parts
    return from_lanes(out, g.shape, axis)


def _sort_forward(x: Any, axis: int, kind: Any, order: None, stable: Any, descending: Any) -> Any:
    options = {} if descending is None else {"descending": descending}  # new in NumPy 2.5
    return np.sort(x, axis, kind, order, stable=stable, **options)


def _cost(x: Any, axis: int) -> float:
    length = x.shape[axis] if -x.ndim <= axis < x.ndim else 0  # the forward refuses a bad axis
    return float(x.size * (10 + 3 * length.bit_length()) * costs.ELEMENT)


def _rule(g: Array, x: Array, out: Array, axis: int) -> Array:
    return _carry(g, plain(out), plain(x), axis)


_carry: Callable[..., Array] = primitive(
    "unsort",
    lambda x, source, target, axis: _carry_forward(x, source, target, axis),
    lambda g, source, target, axis: _carry(g, target, source, axis),
    cost=_cost,
    batch=batching.along("axis", arrays=3),
)
_sort = primitive(
    "sort",
    _sort_forward,
    _rule,
    cost=_cost,
    batch=batching.along("axis"),
)
_partition = primitive(
    "partition",
    lambda x, kth, axis, kind, order: np.partition(x, kth, axis, kind, order),
    _rule,
    cost=_cost,
    forward_cost=lambda x, *settings: 5 * x.size * costs.ELEMENT,
    batch=batching.along("axis"),
)


@implements(np.sort)
def sort(
    a: Operand,
    axis: int | None = -1,
    kind: str | None = None,
    order: None = None,
    *,
    stable: bool | None = None,
    descending: bool | None = None,
) -> Array:
    """The elements in ascending order along `axis`.

    Ties share the gradient evenly, in a stable sort too. `descending` needs NumPy 2.5.
    """
    if axis is None:
        a, axis = operand(a).reshape(-1), -1
    return _sort(a, axis, kind, order, stable, descending)


@implements(np.partition)
def partition(
    a: Operand,
    kth: int | Sequence[int] | Operand,
    axis: int | None = -1,
    kind: str = "introselect",
    order: None = None,
) -> Array:
    """The elements with the `kth` in its sorted place, and none larger before it.

    Ties share the gradient evenly.
    """
    if axis is None:
        a, axis = operand(a).reshape(-1), -1
    return _partition(a, constant(kth, "`kth`"), axis, kind, order)
