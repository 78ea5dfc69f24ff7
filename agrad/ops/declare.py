"""How an op is declared: its forward, a rule per operand, and its cost, in one place.

    tanh = unary(np.tanh, lambda g, out: g * (1 - out * out))
    _sum = primitive("sum", lambda x, axis: x.sum(axis), lambda g, x_shape, axis: ...)

A rule takes the output's gradient `g`, then names what it needs, and only that is saved: any
argument of the forward (`x` and `y` for a ufunc), `out`, or a shape alone, as `x_shape`. It is
written in `np.*`, operators and primitives, so it runs on plain arrays at NumPy's speed and on
tensors under `create_graph`. It never writes to its arguments, unbroadcasts or casts.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np

from agrad.errors import NotDifferentiableError
from agrad.forks import fence
from agrad.graph import costs
from agrad.graph.node import Fork, Node
from agrad.graph.value import Result, Value, View, base_of, wrap
from agrad.modes import MODE
from agrad.ops import binding
from agrad.ops.binding import Layout
from agrad.ops.operands import NUMBERS, Array, as_tensors, constant, frozen, operand

P = ParamSpec("P")
T = TypeVar("T")

# NumPy's functions and ufuncs, and a ufunc's methods as (ufunc, "reduce"), to our own.
DISPATCH: dict[Any, Callable[..., Any]] = {}

_CACHED_OPERANDS = 16  # a variadic op with more than this gets a layout per node


class Op:
    """One declared op. See `primitive` for the arguments."""

    def __init__(
        self,
        name: str,
        forward: Callable[..., Any],
        rules: Sequence[Callable[..., Any] | None],
        *,
        arguments: Sequence[str] | None = None,
        cost: Callable[..., float] | float = 1.0,
        holomorphic: bool = True,
        elementwise: bool = False,
        finite: bool = False,
        variadic: bool = False,
        stash: bool = False,
    ) -> None:
        self.name = name
        self._forward = forward
        self._rules = rules
        self._sources = [*(arguments or binding.parameters(forward)), "out", "stash"]
        self._needs = [rule and binding.parameters(rule)[1 + variadic :] for rule in rules]
        self._holomorphic = holomorphic
        self._elementwise = elementwise
        self._repair = elementwise and not finite
        self._variadic = variadic
        self._stash = stash
        self._layouts: dict[tuple[Any, ...], Layout] = {}
        self._cost = cost
        if callable(cost):
            self._cost_needs = [self._sources.index(need) for need in binding.parameters(cost)]

    def apply(self, *args: Any) -> Array:
        """Run the op: on plain arrays it gives plain arrays, and with any tensor, tensors."""
        count = len(self._rules)
        operands = list(args[0] if self._variadic else args[:count])
        settings = args[count:]
        arrays: list[Any] = []
        parents: list[Node] = []
        recorded: list[int] = []
        any_tensor = False
        for position, x in enumerate(operands):
            if not isinstance(x, Value):
                if not (self._elementwise and type(x) in NUMBERS):
                    x = operands[position] = operand(x)
                if not isinstance(x, Value):
                    arrays.append(x)
                    continue
            any_tensor, node = True, x._node  # the node before the array: see Note [Writes]
            arrays.append(x._data)
            if node is not None:
                parents.append(node)
                recorded.append(position)
        for setting in settings:
            if isinstance(setting, Value):
                settings = constant(settings, f"this argument of `{self.name}`")
                break

        sources = [arrays, *settings] if self._variadic else [*arrays, *settings]
        out: Any
        if self._elementwise:
            out = self._forward(*sources)
        else:
            with fence():
                out = self._forward(*sources)
        stash = None
        if self._stash:
            out, stash = out
        if not any_tensor:
            return out

        several = isinstance(out, tuple)
        if type(out) is not np.ndarray:
            out = cast(Any, tuple(map(np.asarray, out)) if several else np.asarray(out))
        mode = MODE.get()
        if not (parents and mode.enabled and (several or out.dtype.kind in "fc")):
            result = tuple(map(wrap, out)) if several else wrap(out)
        else:
            sources += (out, stash)
            node = self._record(operands, sources, tuple(parents), tuple(recorded))
            result = binding.attach(out, node)
            if not mode.plain:
                for instrument in mode.instruments:
                    instrument.recorded(node)
                if mode.tape is not None:
                    taped = (operands,) if self._variadic else operands
                    mode.tape.log(self.apply, (*taped, *settings), result)
        if not several and (out.base is not None or out is arrays[0]):
            _mark_if_view(result, operands[0])
        return result

    def layout(self, recorded: tuple[int, ...], is_complex: bool, outputs: int = 0) -> Layout:
        key = (recorded, is_complex, outputs)
        layout = self._layouts.get(key)
        if layout is None:
            layout = self._make_layout(*key)
            if recorded[-1] < _CACHED_OPERANDS:
                self._layouts[key] = layout
        return layout

    def _make_layout(self, recorded: tuple[int, ...], is_complex: bool, outputs: int) -> Layout:
        rules: list[Any] = []
        needs: list[Any] = []
        for position in recorded:
            index = 0 if self._variadic else position
            rule = self._rules[index]
            if rule is None:
                raise NotDifferentiableError(
                    f"agrad cannot differentiate `{self.name}` with respect to its argument "
                    f"{position + 1}. Pass t.detach() there to treat it as a constant."
                )
            if self._variadic:
                rule = _at_position(rule, position)
            rules.append(binding.unbundling(rule, outputs) if outputs else rule)
            needs.append(self._needs[index])
        layout = Layout(
            self.name, self._sources, len(self._rules), rules, needs, recorded, self._variadic
        )
        if is_complex and self._holomorphic:
            layout.rules = tuple(map(binding.conjugating, layout.rules))
        if self._repair:
            layout.rules = tuple(map(binding.repairing_zeros, layout.rules))
        return layout

    def _record(
        self,
        operands: list[Any],
        sources: list[Any],
        parents: tuple[Node, ...],
        recorded: tuple[int, ...],
    ) -> Node:
        out = sources[-2]
        outs = out if type(out) is tuple else (out,)
        size, is_complex = 0, False
        for array in outs:
            size = max(size, array.size)
            is_complex = is_complex or array.dtype.kind == "c"
        if self._holomorphic and not is_complex:
            for parent in parents:
                if parent.dtype.kind == "c":
                    raise NotDifferentiableError(
                        f"agrad cannot differentiate `{self.name}` from complex to real numbers. "
                        "Apply it to t.real or abs(t)."
                    )
        layout = self.layout(recorded, is_complex, len(out) if outs is out else 0)

        saved, count = [], len(self._rules)
        for index in layout.values:
            value = sources[index]
            if index >= count:
                saved.append(value if index >= len(sources) - 2 else frozen(value))
            elif self._variadic:
                saved.append([_ours(x, array) for x, array in zip(operands, value, strict=True)])
            else:
                saved.append(_ours(operands[index], value))
        for index in layout.shapes:
            saved.append(_shape_of(sources[index]))

        if callable(self._cost):
            work = self._cost(*[sources[index] for index in self._cost_needs])
            cost = len(parents) * (costs.NODE + work)
        elif self._variadic:
            cost = len(parents) * costs.NODE + size * self._cost * costs.ELEMENT
        else:
            for position in recorded:
                size = max(size, sources[position].size)
            cost = len(parents) * (costs.NODE + size * self._cost * costs.ELEMENT)
        kept = saved[0] if layout.single else tuple(saved)
        if outs is out:
            return Fork(layout, parents, kept, cost)
        return Node(layout, parents, kept, out.shape, out.dtype, cost)


def _ours(given: Any, array: Any) -> Any:
    """A tensor's array is never written. A plain one may be, so the graph keeps a copy."""
    return array.copy(order="K") if type(given) is np.ndarray else array


def _shape_of(source: Any) -> Any:
    if isinstance(source, list | tuple):
        return [array.shape for array in source]
    return getattr(source, "shape", ())


def _at_position(rule: Callable[..., Any], position: int) -> Callable[..., Any]:
    return lambda g, *args: rule(g, position, *args)


def _mark_if_view(result: Any, source: Any) -> None:
    if isinstance(source, Value):
        out, data = result._data, source._data
        if out is data or out.base is data or (out.base is not None and out.base is data.base):
            base = base_of(source)
            result._view = View(weakref.ref(source if base is None else base))


def primitive(
    name: str,
    forward: Callable[..., Any],
    *rules: Callable[..., Any] | None,
    cost: Callable[..., float] | float = 1.0,
    holomorphic: bool = True,
    elementwise: bool = False,
    finite: bool = False,
    variadic: bool = False,
    stash: bool = False,
) -> Callable[..., Array]:
    """Declare an op that is one node. It is called with positional arguments, all of them.

    Args:
        name: What traces and errors call it.
        forward: Takes plain arrays. Its first arguments, one per rule, are the operands; the rest
            are settings. If it returns a tuple, so does the op, and a rule's `g` is a tuple with
            None for the outputs that were not used.
        rules: One per operand, or None for an operand that has no derivative.
        cost: Nanoseconds per rule, as a function of what it names, like a rule. A number stands
            for so many cheap passes over the largest operand or output.
        holomorphic: The rules are written as for real numbers. If False, they do their own
            conjugating. See Note [Complex gradients].
        elementwise: Python numbers stay as they are, and Note [Zero gradients] applies.
        finite: An elementwise op's derivative is never infinite or NaN, so needs no repair.
        variadic: The first argument is a list of operands, and the one rule takes the operand's
            position after `g`.
        stash: `forward` returns `(out, stash)`, and a rule may ask for `stash`. It gets None under
            `create_graph`, and must then compute from the operands.
    """
    op = Op(
        name,
        forward,
        rules,
        cost=cost,
        holomorphic=holomorphic,
        elementwise=elementwise,
        finite=finite,
        variadic=variadic,
        stash=stash,
    )
    return op.apply


def implements(*targets: Any) -> Callable[[Callable[P, Array]], Callable[P, Result]]:
    """Make a function public, and the one that NumPy's `targets` reach when given a tensor.

    It always returns a tensor, even for plain arrays. So rules call `np.*` and not this.
    """
    return lambda function: _publish(function, targets)


def implements_many(*targets: Any) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Like `implements`, for a function that may return a list or a tuple of tensors."""
    return lambda function: _publish(function, targets)


def _publish(function: Callable[P, Any], targets: Sequence[Any]) -> Callable[P, Any]:
    @functools.wraps(function)
    def public(*args: P.args, **kwargs: P.kwargs) -> Any:
        result = function(*args, **kwargs)
        return result if isinstance(result, Value) else as_tensors(result)

    for target in targets:
        DISPATCH[target] = public
    return public
