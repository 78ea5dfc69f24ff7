"""Declaring a ufunc. Most nodes are these, so their common case has a fast path."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from agrad.graph import costs
from agrad.graph.value import Tensor, Value, record, wrap
from agrad.modes import MODE
from agrad.primitives.bound_rules import BoundRules
from agrad.primitives.op import Op
from agrad.primitives.operands import NUMBERS, Operand, operand
from agrad.primitives.publishing import DISPATCH, dispatched, needs_dispatch
from agrad.primitives.subclasses import refuse_own_arithmetic

F = TypeVar("F", bound=Callable[..., Any])


class Unary(Protocol):
    def __call__(
        self, x: Operand, /, *, dtype: DTypeLike | None = None, **options: Any
    ) -> Tensor: ...


class Binary(Protocol):
    def __call__(
        self, x: Operand, y: Operand, /, *, dtype: DTypeLike | None = None, **options: Any
    ) -> Tensor: ...


# What help() shows. The functions take `dtype` among their options, which spares each call a test.
_SIGNATURES = {
    count: inspect.signature(MethodType(protocol.__call__, protocol))
    for count, protocol in [(1, Unary), (2, Binary)]
}


def unary(
    ufunc: np.ufunc,
    rule: Callable[..., Any],
    *,
    cost: float = 2.0,
    forward_cost: float | None = None,
    holomorphic: bool = True,
    finite: bool = False,
) -> Unary:
    """Declare a ufunc of `x`, and return its public function.

    The options are `primitive`'s, with both costs as numbers of cheap passes.
    """
    op = _declare(ufunc, [rule], cost, forward_cost, holomorphic, finite)
    bound = op.bind_rules((0,), False)
    save = _saver(bound)
    get_mode, ndarray, per_element = MODE.get, np.ndarray, cost * costs.ELEMENT

    def function(x: Operand, /, **options: Any) -> Tensor:
        if options or not isinstance(x, Value):
            return _general(op, ufunc, [x], options)
        parent, data, mode = x._node, x._array, get_mode()
        if not mode.unwatched:
            return _general(op, ufunc, [x], options)
        if parent is None or not mode.enabled:
            return wrap(ufunc(data))
        if data.dtype.kind != "f":
            return _general(op, ufunc, [x], options)
        out = ufunc(data)
        if type(out) is not ndarray:
            out = np.asarray(out)
        work = costs.NODE + out.size * per_element
        return record(out, bound, parent, None, save(data, out, None), work)

    return _publish(function, ufunc)


def binary(
    ufunc: np.ufunc,
    rule_x: Callable[..., Any] | None,
    rule_y: Callable[..., Any] | None,
    *,
    cost: float = 2.0,
    forward_cost: float | None = None,
    holomorphic: bool = True,
    finite: bool = False,
) -> Binary:
    """Declare a ufunc of `x` and `y`. A rule may get either as a Python number."""
    op = _declare(ufunc, [rule_x, rule_y], cost, forward_cost, holomorphic, finite)
    common = rule_x is not None and rule_y is not None
    if common:
        of_x, of_y, of_both = (op.bind_rules(recorded, False) for recorded in [(0,), (1,), (0, 1)])
        save_for_x, save_for_y, save_for_both = map(_saver, (of_x, of_y, of_both))
    get_mode, ndarray, per_element = MODE.get, np.ndarray, cost * costs.ELEMENT

    def function(x: Operand, y: Operand, /, **options: Any) -> Tensor:
        a: Any = x
        b: Any = y
        left: Any = None
        right: Any = None
        if isinstance(x, Value):
            left, a = x._node, x._array
        elif type(x) not in NUMBERS and not (isinstance(y, Value) and _is_float_array(x)):
            return _general(op, ufunc, [x, y], options)
        if isinstance(y, Value):
            right, b = y._node, y._array
        elif type(y) not in NUMBERS and not (isinstance(x, Value) and _is_float_array(y)):
            return _general(op, ufunc, [x, y], options)
        mode = get_mode()
        if options or not mode.unwatched:
            return _general(op, ufunc, [x, y], options)
        if not mode.enabled or (left is None and right is None):
            return wrap(ufunc(a, b))
        if not common:
            return _general(op, ufunc, [x, y], options)

        out = ufunc(a, b)
        if type(out) is not ndarray:
            out = np.asarray(out)
        if out.dtype.kind != "f":
            return _general(op, ufunc, [x, y], options)
        work = costs.NODE + out.size * per_element
        if left is None:
            if type(x) is ndarray and 0 in of_y.values:  # its owner may write to it later
                a = a.copy("K")
            return record(out, of_y, right, None, save_for_y(a, b, out), work)
        if right is None:
            if type(y) is ndarray and 1 in of_x.values:
                b = b.copy("K")
            return record(out, of_x, left, None, save_for_x(a, b, out), work)
        return record(out, of_both, left, right, save_for_both(a, b, out), 2 * work)

    return _publish(function, ufunc)


def _is_float_array(x: Any) -> bool:
    return type(x) is np.ndarray and x.dtype.kind == "f"


def _declare(
    ufunc: np.ufunc,
    rules: Sequence[Callable[..., Any] | None],
    cost: float,
    forward_cost: float | None,
    holomorphic: bool,
    finite: bool,
) -> Op:
    return Op(
        ufunc.__name__,
        ufunc,
        rules,
        arguments=["x", "y"][: len(rules)],
        cost=cost,
        forward_cost=None if forward_cost is None else _passes(forward_cost),
        holomorphic=holomorphic,
        elementwise=True,
        finite=finite,
    )


def _passes(count: float) -> Callable[..., float]:
    return lambda *operands: count * np.broadcast(*operands).size * costs.ELEMENT


def _saver(bound: BoundRules) -> Callable[[Any, Any, Any], Any]:
    """Picks the values to save from the first three sources."""
    values = bound.values
    if bound.shapes:
        raise TypeError("the rule of a ufunc needs no shapes: the engine undoes broadcasting.")
    match values:
        case []:
            return lambda a, b, c: ()
        case [0]:
            return lambda a, b, c: a
        case [1]:
            return lambda a, b, c: b
        case [2]:
            return lambda a, b, c: c
        case [0, 1]:
            return lambda a, b, c: (a, b)
        case [1, 0]:
            return lambda a, b, c: (b, a)
    return lambda *sources: tuple([sources[index] for index in values])


def _general(op: Op, ufunc: np.ufunc, operands: list[Any], options: dict[str, Any]) -> Tensor:
    refuse_own_arithmetic(map(type, operands))
    if options and needs_dispatch(ufunc.__name__, options):
        result: Tensor = dispatched(ufunc, operands, options)
        return result
    if (dtype := options.get("dtype")) is not None:
        operands = [_cast(ufunc, x, np.dtype(dtype)) for x in operands]
    out = op(*operands)
    return out if isinstance(out, Value) else wrap(out)  # type: ignore[return-value]


def _cast(ufunc: np.ufunc, x: Any, dtype: np.dtype[Any]) -> Any:
    """NumPy computes in `dtype`, so the operands are cast, not the result."""
    if type(x) in NUMBERS and np.result_type(x, dtype) == dtype:
        return np.asarray(x, dtype)
    x = operand(x)
    if x.dtype.kind == "c" and dtype.kind == "f" and ufunc is np.absolute:
        return x.astype(np.result_type(dtype, np.complex64))
    if not np.can_cast(x.dtype, dtype, "same_kind"):
        raise TypeError(
            f"`{ufunc.__name__}` cannot compute in {dtype} from {x.dtype}. Use astype() first."
        )
    return x.astype(dtype)


def _publish(function: F, ufunc: np.ufunc) -> F:
    function.__name__ = function.__qualname__ = ufunc.__name__
    function.__doc__ = f"The ufunc `{ufunc.__name__}`, differentiable."
    function.__module__ = sys._getframe(2).f_globals["__name__"]  # so that pickle finds it
    function.__signature__ = _SIGNATURES[ufunc.nin]  # type: ignore[attr-defined]
    DISPATCH[ufunc] = function
    return function
