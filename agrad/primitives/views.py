"""Declaring an op whose result NumPy would make a view. See Note [Views]."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from agrad.graph import costs
from agrad.graph.kernels import run_kernel
from agrad.graph.scalars import ELEMENT, is_scalar
from agrad.graph.value import Value, record, wrap
from agrad.graph.views import FILLING, mark_view
from agrad.modes import MODE
from agrad.primitives.op import Op
from agrad.primitives.operands import Array, frozen
from agrad.primitives.strides import copy_with_gaps

_ROWS = 3  # a slice counts as a row if its base has room for this many

# The views that may show one element in several places, so that a write to them has no meaning.
REPEATING: set[Callable[..., Array]] = set()


def viewing(op: Op, *, repeats: bool = False) -> Callable[..., Array]:
    """The function for an op whose result is a view of its one operand."""

    def function(x: Any, *settings: Any) -> Array:
        result = op(x, *settings)
        if isinstance(x, Value) and not is_scalar(x):
            mark_view(result, x, function, frozen(settings))
        return result

    if repeats:
        REPEATING.add(function)
    return function


def view(
    name: str,
    forward: Callable[[Any, Any], Any],
    rule: Callable[..., Any],
    *,
    cost: float,
    kind: Literal["slice", "reshape", "other"] = "other",
    **options: Any,
) -> Callable[[Any, Any], Array]:
    """Declare an op of `x` and one setting, as `viewing(primitive(...))` would, with a fast path.

    The rule may name `x_shape` and the setting, which must then be immutable. `cost` is in passes
    over the result. A slice is no view if it is one element, nor a reshape if it has to copy.
    """
    get_mode, ndarray, per_element = MODE.get, np.ndarray, cost * costs.ELEMENT
    op = Op(
        name,
        forward,
        [rule],
        cost=lambda out: out.size * per_element,
        forward_cost=_cost_of_reshape if kind == "reshape" else lambda x, setting: 0,
        holomorphic=False,
        **options,
    )
    bound = op.bind_rules((0,), False)
    needs_setting, needs_shape = len(bound.values), len(bound.shapes)
    slices, reshapes = kind == "slice", kind == "reshape"

    def function(x: Any, setting: Any) -> Array:
        if not isinstance(x, Value):
            return forward(x, setting) if type(x) is ndarray else op(x, setting)
        parent, data, mode = x._node, x._array, get_mode()
        if not mode.unwatched:
            result = op(x, setting)
            out = result._array
        else:
            out = forward(data, setting)
            if type(out) is not ndarray:
                out = np.asarray(out)
            if parent is None or not mode.enabled:
                result = wrap(out)
            else:
                saved = (setting,) * needs_setting + (data.shape,) * needs_shape
                work = costs.NODE + out.size * per_element
                result = record(out, bound, parent, None, saved, work)
        if slices:
            if not out.ndim and ... not in setting:
                result._view = ELEMENT
                return result
            if getattr(x, "_view", None) is FILLING and mode.interpreter is None:
                result._array = _let_go_of_base(out, data)
        elif reshapes:
            if (owner := out.base) is None or (owner is not data and owner is not data.base):
                return result
            setting = out.shape  # the caller may change a list
        if data.ndim or not is_scalar(x):
            mark_view(result, x, function, (setting,))
        return result

    return function


def _cost_of_reshape(x: Any, shape: Any) -> float:
    return 0 if x.flags.c_contiguous else 2 * x.size * costs.ELEMENT


def _let_go_of_base(row: Any, base: Any) -> Any:
    """A small slice gets memory of its own, so that the next write need not copy its base."""
    if row.size * _ROWS > base.size or not base.flags.owndata:
        return row
    if MODE.get().runner is None:  # no BLAS, so no need of the fence
        return copy_with_gaps(row)
    return run_kernel("getitem", row.size * costs.ELEMENT, copy_with_gaps, row)
