"""Declaring an op that gives a view. Its forward is nearly free, so it has a fast path."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from agrad.graph import costs
from agrad.graph.value import Value, View, base_of, record, wrap
from agrad.modes import MODE
from agrad.primitives.op import Op
from agrad.primitives.operands import Array


def mark_view(result: Array, x: Array, key: tuple[Any, ...] | None = None) -> Array:
    """Say that NumPy would have made `result` a view of `x`: `x[key]`, if there is a key."""
    if isinstance(x, Value):
        base = base_of(x)
        result._view = View(weakref.ref(x), key) if base is None else View(weakref.ref(base))
    return result


def view(
    name: str,
    forward: Callable[[Any, Any], Any],
    rule: Callable[..., Any],
    *,
    cost: float,
    keyed: bool = False,
    batch: Callable[..., Any] | None = None,
) -> Callable[[Any, Any], Array]:
    """Declare an op of `x` and one setting, as `primitive` would.

    The rule may name `x_shape` and the setting, which must then be immutable. With `keyed`, the
    setting is an index, through which in-place arithmetic on the view reaches `x`.
    """
    op = Op(
        name,
        forward,
        [rule],
        cost=cost,
        forward_cost=lambda x, setting: 0,
        holomorphic=False,
        batch=batch,
    )
    layout = op.layout((0,), False)
    needs_setting, needs_shape = len(layout.values), len(layout.shapes)
    get_mode, ndarray, per_element = MODE.get, np.ndarray, cost * costs.ELEMENT

    def function(x: Any, setting: Any) -> Array:
        if not isinstance(x, Value):
            return op(x, setting)
        parent, data, mode = x._node, x._array, get_mode()
        if not mode.unwatched:
            result = op(x, setting)
        elif parent is None or not mode.enabled:
            result = wrap(forward(data, setting))
        else:
            out = forward(data, setting)
            if type(out) is not ndarray:
                out = np.asarray(out)
            saved = (setting,) * needs_setting + (data.shape,) * needs_shape
            work = costs.NODE + data.size * per_element
            result = record(out, layout, parent, None, saved, work)
        owner = result._array.base
        if owner is data or (owner is not None and owner is data.base):
            mark_view(result, x, setting if keyed else None)
        return result

    return function
