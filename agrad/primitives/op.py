"""An op: its forward, a rule per operand, and its cost, declared in one place.

    tanh = unary(np.tanh, lambda g, out: g * (1 - out * out))
    _sum = primitive("sum", lambda x, axis: x.sum(axis), lambda g, x_shape, axis: ...)

A rule is a vector-Jacobian product. It takes the output's gradient `g`, then names what it needs,
and only that is saved: any argument of the forward (`x` and `y` for a ufunc), `out`, or a shape
alone, as `x_shape`. It is written in `np.*`, operators and primitives, so it runs on plain arrays
at NumPy's speed and on tensors under `create_graph`. It never writes to its arguments,
unbroadcasts or casts.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from agrad.errors import NotDifferentiableError
from agrad.forks import fence
from agrad.graph import costs
from agrad.graph.batched import one_example
from agrad.graph.node import MultiOutputNode, Node
from agrad.graph.value import Value, wrap
from agrad.modes import MODE, Mode
from agrad.primitives import bound_rules
from agrad.primitives.bound_rules import BoundRules
from agrad.primitives.operands import (
    NUMBERS,
    Array,
    as_read,
    constant,
    holds_tensor,
    operand,
    private,
    unwrapped,
)

_MUTABLE = (np.ndarray, list, tuple)  # or able to hold what is
_CACHED_OPERANDS = 16  # a variadic op with more than this has its rules bound anew for each node


class Op:
    """One declared op. Call it with positional arguments, all of them. See `primitive`.

    Its *arguments* are its operands, which have a rule each, then its settings. Its *inputs* are
    the same, with arrays in place of tensors.
    """

    def __init__(
        self,
        name: str,
        forward: Callable[..., Any],
        rules: Sequence[Callable[..., Any] | None],
        *,
        arguments: Sequence[str] | None = None,
        cost: Callable[..., float] | float = 1.0,
        forward_cost: Callable[..., float] | None = None,
        holomorphic: bool = True,
        elementwise: bool = False,
        finite: bool = False,
        variadic: bool = False,
        stash: bool = False,
        shape_from_values: Callable[..., bool] | bool = False,
        batch: Callable[..., Any] | None = None,
        takes_patches: bool = False,
        multiplies: bool = False,
    ) -> None:
        self.name = name
        self.forward = forward
        self.operand_count = len(rules)
        self.elementwise = elementwise
        self.variadic = variadic
        self.has_stash = stash
        self.batch = batch
        self.takes_patches = takes_patches
        self._multiplies = multiplies
        self._rules = rules
        self._shape_from_values = shape_from_values
        names = bound_rules.parameters(forward) if arguments is None else arguments
        self._sources = [*names, "out", "stash"]
        self._needs = [rule and bound_rules.parameters(rule)[1 + variadic :] for rule in rules]
        self._holomorphic = holomorphic
        self._repair = elementwise and not finite
        self._bound: dict[tuple[Any, ...], BoundRules] = {}
        self._cost = cost
        self._forward_cost = forward_cost
        if callable(cost):
            self._cost_needs = [self._sources.index(need) for need in bound_rules.parameters(cost)]

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def __call__(self, *given: Any) -> Array:
        """Apply the op: on plain arrays it gives plain arrays, and with any tensor, tensors.

        This is the one point at which an interpreter sees every op. See Note [Interpreters].
        """
        mode = MODE.get()
        args, nodes, inputs, any_tensor = self._read(given)
        if mode.runner is not None and mode.enabled and any(nodes):
            self._copy_before_giving_way(args, nodes, inputs, mode)
        # Only under an interpreter do settings, such as an index, still hold tensors.
        if mode.interpreter is not None and (any_tensor or holds_tensor(args)):
            return mode.interpreter.apply(self, args)
        if not any_tensor:
            out = self._run_forward(inputs)
            return out[0] if self.has_stash else out
        out, stash = self.evaluate(inputs)
        return self.finish(args, nodes, inputs, out, stash)

    def run(self, args: Sequence[Any]) -> Array:
        """What applying the op means when no interpreter has a say: compute it and record it."""
        nodes = self.nodes_of(args)  # the nodes before the arrays: see Note [Writes]
        inputs = self.inputs_of(args)
        return self.finish(args, nodes, inputs, *self.evaluate(inputs))

    def nodes_of(self, args: Sequence[Any]) -> list[Node | None]:
        """The node of each operand, or None for one that requires no grad."""
        operands = args[0] if self.variadic else args[: self.operand_count]
        return [x._node if isinstance(x, Value) else None for x in operands]

    def inputs_of(self, args: Sequence[Any]) -> list[Any]:
        return [unwrapped(x) for x in args]

    def evaluate(self, inputs: Sequence[Any]) -> tuple[Any, Any]:
        """The output, as an array or a tuple of them, and the stash."""
        out = self._run_forward(inputs)
        stash = None
        if self.has_stash:
            out, stash = out
        if type(out) is not np.ndarray:
            out = tuple(map(np.asarray, out)) if isinstance(out, tuple) else np.asarray(out)
        return out, stash

    def finish(
        self,
        args: Sequence[Any],
        nodes: Sequence[Node | None],
        inputs: Sequence[Any],
        out: Any,
        stash: Any,
    ) -> Array:
        """Wrap the output in tensors, with a node if an operand is being recorded."""
        several, mode = type(out) is tuple, MODE.get()
        if mode.enabled and any(nodes) and (several or out.dtype.kind in "fc"):
            node = self._record(args, nodes, [*inputs, out, stash], mode)
            result = bound_rules.attach(out, node) if several else wrap(out, node)
            for instrument in mode.instruments:
                instrument.recorded(node)
        else:
            result = tuple(map(wrap, out)) if several else wrap(out)
        return result

    def forward_cost(self, inputs: Sequence[Any]) -> float:
        """Nanoseconds that the forward will take, estimated from shapes alone."""
        if self._forward_cost is not None:
            return self._scheduled(self._forward_cost(*inputs))
        if callable(self._cost) and max(self._cost_needs, default=0) < len(inputs):
            return self._scheduled(self._cost(*[inputs[index] for index in self._cost_needs]))
        arrays = [x for x in (inputs[0] if self.variadic else inputs) if type(x) is np.ndarray]
        passes = 1.0 if callable(self._cost) else max(self._cost, 0.5)
        return _elements(arrays, self.elementwise) * passes * costs.ELEMENT

    def shape_depends_on_values(self, args: Sequence[Any]) -> bool:
        """Whether other values in the tensors among `args` could give another shape."""
        depends = self._shape_from_values
        return depends(*args) if callable(depends) else depends

    def bind_rules(
        self, recorded: tuple[int, ...], is_complex: bool, outputs: int = 0
    ) -> BoundRules:
        """The rules for the operands at the positions `recorded`, and what they need saved."""
        key = (recorded, is_complex, outputs)
        bound = self._bound.get(key)
        if bound is None:
            bound = self._bind(*key)
            if recorded[-1] < _CACHED_OPERANDS:
                self._bound[key] = bound
        return bound

    def _scheduled(self, cost: float) -> float:
        """Under `compute`, a product that BLAS may share among its threads counts as heavy.

        Its caller spins until they have all had a core, which can take many milliseconds.
        """
        if self._multiplies and costs.THREADED <= cost < costs.HEAVY and MODE.get().runner:
            return costs.HEAVY
        return cost

    def _read(self, given: tuple[Any, ...]) -> tuple[list[Any], list[Any], list[Any], bool]:
        """The arguments, `nodes_of` and `inputs_of` those, and whether an operand is a tensor."""
        count, any_tensor = self.operand_count, False
        operands, nodes, arrays = [], [], []
        for x in given[0] if self.variadic else given[:count]:
            if not (isinstance(x, Value) or (self.elementwise and type(x) in NUMBERS)):
                x = operand(x)
            operands.append(x)
            if isinstance(x, Value):
                any_tensor = True
                nodes.append(x._node)  # the node before the array: see Note [Writes]
                arrays.append(x._array)
            else:
                nodes.append(None)
                arrays.append(x)
        settings = given[count:]
        for setting in settings:
            if isinstance(setting, Value):
                settings = constant(settings, f"this argument of `{self.name}`")
                break
        if self.variadic:
            return [operands, *settings], nodes, [arrays, *settings], any_tensor
        operands += settings
        arrays += settings
        return operands, nodes, arrays, any_tensor

    def _copy_before_giving_way(
        self, args: list[Any], nodes: list[Any], inputs: list[Any], mode: Mode
    ) -> None:
        """Copy now the plain arrays that will be saved: another task may write to them soon."""
        if mode.interpreter is not None and mode.interpreter.tracing:
            return  # it knows an array by its identity, and makes its own copy
        for index, arg in enumerate(args):
            # A checkpoint keeps every argument, to run the forward again.
            if isinstance(arg, _MUTABLE) and (mode.interpreter or self._saves(index, nodes)):
                args[index], inputs[index] = private(arg, inputs[index], index < self.operand_count)

    def _saves(self, index: int, nodes: list[Any]) -> bool:
        """Whether the rule of a recorded operand names the argument at this index."""
        needs = self._needs if self.variadic else compress(self._needs, nodes)
        return any(names and self._sources[index] in names for names in needs)

    def _run_forward(self, inputs: Sequence[Any]) -> Any:
        if (runner := MODE.get().runner) is not None:
            return runner.run(self.name, self.forward_cost(inputs), self.forward, inputs)
        if self.elementwise:
            return self.forward(*inputs)
        with fence():
            return self.forward(*inputs)

    def _bind(self, recorded: tuple[int, ...], is_complex: bool, outputs: int) -> BoundRules:
        rules: list[Any] = []
        needs: list[Any] = []
        for position in recorded:
            index = 0 if self.variadic else position
            rule = self._rules[index]
            if rule is None:
                raise NotDifferentiableError(
                    f"agrad cannot differentiate `{self.name}` with respect to its argument "
                    f"{position + 1}. Pass t.detach() there to treat it as a constant."
                )
            if self.variadic:
                rule = _at_position(rule, position)
            rules.append(bound_rules.unbundling(rule, outputs) if outputs else rule)
            needs.append(self._needs[index])
        bound = BoundRules(self, self._sources, rules, needs, recorded)
        if is_complex and self._holomorphic:
            bound.conjugate()
        if self._repair:
            bound.repair_zeros()
        return bound

    def _record(
        self, args: Sequence[Any], nodes: Sequence[Node | None], sources: list[Any], mode: Mode
    ) -> Node:
        parents = tuple(filter(None, nodes))
        recorded = (0,) if len(nodes) == 1 else tuple(compress(range(len(nodes)), nodes))
        out = sources[-2]
        outs = out if type(out) is tuple else (out,)
        size, is_complex = 0, False
        for array in outs:
            size = array.size if array.size > size else size
            is_complex = is_complex or array.dtype.kind == "c"
        if self._holomorphic and not is_complex:
            for parent in parents:
                if parent.dtype.kind == "c":
                    raise NotDifferentiableError(
                        f"agrad cannot differentiate `{self.name}` from complex to real numbers. "
                        "Apply it to t.real or abs(t)."
                    )
        key = (recorded, is_complex, len(out) if outs is out else 0)
        bound = self._bound.get(key) or self.bind_rules(*key)

        saved = []
        for index in bound.values:
            value = sources[index]
            may_change = index < len(args) and isinstance(args[index], _MUTABLE)
            saved.append(as_read(args[index], value) if may_change else value)
        for index in bound.shapes:
            saved.append(_shape_of(sources[index]))

        if callable(self._cost):
            needs = [sources[index] for index in self._cost_needs]
            work = self._cost(*(needs if mode.interpreter is None else map(one_example, needs)))
            cost = len(parents) * (costs.NODE + self._scheduled(work))
        elif self.variadic:
            cost = len(parents) * costs.NODE + size * self._cost * costs.ELEMENT
        else:
            for position in recorded:
                size = max(size, sources[position].size)
            cost = len(parents) * (costs.NODE + size * self._cost * costs.ELEMENT)
        kept = saved[0] if bound.single else tuple(saved)
        if outs is out:
            return MultiOutputNode(bound, parents, kept, cost)
        return Node(bound, parents, kept, out.shape, out.dtype, cost)


def _elements(arrays: list[Any], broadcast: bool) -> int:
    """How many elements one pass over these arrays touches."""
    if broadcast and len(arrays) > 1:
        axes = max(array.ndim for array in arrays)
        shapes = [(1,) * (axes - array.ndim) + array.shape for array in arrays]
        return math.prod(map(max, *shapes))
    return sum(array.size for array in arrays)


def _shape_of(source: Any) -> Any:
    if isinstance(source, list | tuple):
        return [array.shape for array in source]
    return getattr(source, "shape", ())


def _at_position(rule: Callable[..., Any], position: int) -> Callable[..., Any]:
    return lambda g, *args: rule(g, position, *args)


def primitive(
    name: str, forward: Callable[..., Any], *rules: Callable[..., Any] | None, **options: Any
) -> Op:
    """Declare an op that is one node.

    Args:
        name: What profiles and errors call it.
        forward: Takes plain arrays. Its first arguments, one per rule, are the operands; the rest
            are settings. If it returns a tuple, so does the op, and a rule's `g` is a tuple with
            None for the outputs that were not used. It may run on any thread, and again later.
        rules: One per operand, or None for an operand that has no derivative.

    Keyword Args:
        cost: Nanoseconds per rule, as a function of what it names, like a rule. A number stands
            for so many cheap passes over the largest operand or output.
        forward_cost: Nanoseconds for the forward, as a function of its arguments. By default it
            is `cost`, or one pass over the arguments if `cost` names `out`.
        holomorphic: The rules are written as for real numbers. If False, they do their own
            conjugating. See Note [Complex gradients].
        elementwise: Python numbers stay as they are, and Note [Zero gradients] applies.
        finite: An elementwise op's derivative is never infinite or NaN, so needs no repair.
        variadic: The first argument is a list of operands, and the one rule takes the operand's
            position after `g`.
        stash: `forward` returns `(out, stash)`, and a rule may ask for `stash`. It gets None when
            it runs on tensors, and must then compute from the operands.
        shape_from_values: The output's shape depends on values, so that no transform can follow
            the op. It may be a function of the arguments.
        batch: How `vmap` computes all its examples at once. Without it, an op that is not
            elementwise runs in a loop. See Note [Batching rules].
        takes_patches: The rules take a `Patched` as `g`. See Note [Patches].
        multiplies: Its cost comes from `product_cost`, so `compute` can tell whether BLAS may share
            it among threads, and keep it off the loop.
    """
    return Op(name, forward, rules, **options)
