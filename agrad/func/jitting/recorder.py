"""The interpreter that turns one run of a function into steps.

The function runs for real, on real tensors. A value is known by the identity of its array, which
also finds it again in an alias, or among what a node saved.
"""

from __future__ import annotations

import functools
import operator
import sys
import weakref
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

import numpy as np

from agrad.engine.backward.flow import run_rules
from agrad.errors import user_frame
from agrad.func.jitting.outside import CHANGES_ARGUMENT, SWITCHES, Outside
from agrad.func.jitting.rule_steps import add_rule
from agrad.func.jitting.search import Search
from agrad.func.jitting.steps import Assumption, Builder, ErrorState, Line, Refusal, Slot
from agrad.graph.batched import Batched
from agrad.graph.interpreter import Interpreter, RunRules, interpreting
from agrad.graph.kernels import run_kernel
from agrad.graph.node import Bundle, Node, Rules
from agrad.graph.patches import PATCHED_FROM, dense
from agrad.graph.scalars import of_same_kind
from agrad.graph.value import Value, wrap
from agrad.graph.views import held_array
from agrad.graph.watched import usual_type
from agrad.modes import MODE
from agrad.primitives.bound_rules import BoundRules
from agrad.primitives.constant_op import ConstantOp, as_followed
from agrad.primitives.op import Op
from agrad.primitives.operands import frozen, holds_tensor, unwrapped
from agrad.primitives.strides import copy_with_gaps

# These take a Python number as they take a 0-d array of the other operand's dtype, only slower.
_ARITHMETIC = (np.add, np.subtract, np.multiply, np.divide)


class Recorder(Interpreter):
    """Follows every tensor that the function uses, and adds a step for each op.

    Attributes:
        refusal: Why this run cannot be replayed, and where. From then on, nothing is followed.
        saved: For each node that an op made: what it saved, with slots in place of arrays.
        assumptions: The Python state that the run depended on, each with its value.
    """

    follows_values = True

    def __init__(self) -> None:
        super().__init__(None)
        self.builder = Builder()
        self.outside = Outside(self.builder)
        self.refusal: Refusal | None = None
        self.saved: dict[Node, Any] = {}
        self.lines: dict[Node, Line] = {}
        self.codes: dict[CodeType, None] = {}  # of the user's functions that ran ops
        self.assumptions: list[Assumption] = []
        self._slots: dict[int, tuple[weakref.ref[Any], Slot]] = {}  # by the id of an array
        self._constants: dict[int, tuple[Any, Any]] = {}  # by the id of a plain array: it, a copy
        self._stand_ins: dict[int, Value] = {}  # by the id of an argument
        self._given_arrays: dict[int, Any] = {}  # by the id of a stand-in
        self._errors = np.geterr()
        self._recording = True

    def argument(self, original: Value) -> Value:
        """A stand-in to give the function, which may also close over today's argument."""
        tensor: Value = of_same_kind(object.__new__(usual_type(original)), original)
        tensor._node = original._node  # the node before the array: see Note [Writes]
        tensor._array = original._array.view()
        if (leaf := getattr(original, "_leaf", None)) is not None:  # it may be unfrozen inside
            object.__setattr__(tensor, "_leaf", leaf)
        for name, value in getattr(original, "__dict__", {}).items():
            object.__setattr__(tensor, name, value)
        self._follow(tensor._array, self.outside.argument(tensor))
        self._stand_ins[id(original)] = tensor
        self._given_arrays[id(tensor)] = tensor._array
        return tensor

    def is_written(self, stand_in: Value) -> bool:
        """Whether the function has written to it, which the true argument does not show yet."""
        return held_array(stand_in) is not self._given_arrays[id(stand_in)]

    def stop(self) -> None:
        """A task that the function started may still have this interpreter in its mode."""
        self._recording = self.tracing = False
        self._slots, self._constants, self._stand_ins, self._given_arrays = {}, {}, {}, {}

    def slot_of(self, tensor: Value) -> Slot:
        array = self.array_of(tensor)
        return self._slots[id(array)][1]

    def array_of(self, tensor: Value) -> Any:
        array: Any = tensor._array
        if type(array) is Batched:  # a `vmap` inside gives us ops on the stack of all its examples
            return array
        if not self._recording or (self.follows(array) and not self.outside.is_state(tensor)):
            return array
        # A view, since another tensor may share the array today and not tomorrow.
        return self._follow(array.view(), self.outside.read(tensor, self._line()))

    def follows(self, array: Any) -> bool:
        known = self._slots.get(id(array))
        return known is not None and known[0]() is array

    def apply(self, op: Op, args: Sequence[Any]) -> Any:
        if self._recording and op.shape_depends_on_values(args):
            self.unrepeatable(f"gives `{op.name}` a result whose shape depends on values")
        if not self._recording:
            return op.run(args)
        args = [self._own(x, position < op.operand_count) for position, x in enumerate(args)]
        nodes, inputs = op.nodes_of(args), op.inputs_of(args)
        try:
            out, stash = op.evaluate(inputs)
        except Exception as error:  # which matters only if the function goes on
            self.unrepeatable(f"catches a {type(error).__name__} from `{op.name}`")
            raise
        if not self._recording:  # another task of the function's has been refused meanwhile
            return op.finish(args, nodes, inputs, out, stash)

        out = self._distinct(out)
        builder, line, errors = self.builder, self._line(), self._error_state()
        slots = [builder.slot_of(self._template(x), errors) for x in args]
        quick = self._quick_number(op, args, out)
        if quick is not None:
            slots[quick[0]] = builder.new_slot(quick[1])
        constant = isinstance(op, ConstantOp)
        if isinstance(op, ConstantOp) and op.from_task is not None:
            slots.append(builder.add(op.from_task, in_task=True))
        cost = op.forward_cost(inputs)
        slot = builder.add(op.forward, *slots, cost=cost, name=op.name, line=line, errors=errors)
        stash_slot = None
        if op.has_stash:
            slot, stash_slot = (self._item(slot, index, errors) for index in (0, 1))

        result = as_followed(out) if constant else op.finish(args, nodes, inputs, out, stash)
        self._follow_result(unwrapped(result), slot, errors, convert=constant)
        if not constant and (node := _node_of(result)) is not None:
            self.lines[node] = line
            self.saved[node] = self._saved_template(
                node, stash_slot, quick and args[quick[0]], quick
            )
        return result

    def apply_function(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], run: Callable[[], Any]
    ) -> Any:
        self.unrepeatable(f"applies the Function {function.__name__}, which is Python code")
        return run()

    def apply_rules(
        self, node: Node, grad: Any, saved: Any, receivers: Sequence[Node | None], run: RunRules
    ) -> list[Any]:
        """A backward call inside the function. Each rule is a step, with a plain run's bits."""
        unseen = node not in self.saved
        # A `vmap` inside makes nodes of its own, from values that we follow.
        if unseen and isinstance(node.op, BoundRules) and not hasattr(node, "stacked"):
            self.unrepeatable("differentiates a graph that was recorded outside the function")
        if unseen or MODE.get().enabled:  # these rules run as ops
            return run(node, grad, saved, receivers)
        parts = run_kernel(
            node.op.name, node.cost, _rules_on_arrays, node, _arrays(grad), saved, receivers
        )
        if not self._recording:
            return parts
        given, builder, errors = self._slot_of_gradient(grad), self.builder, self._error_state()
        fields: dict[str, Any] = {"line": self.lines[node], "errors": errors}
        for index, (part, receiver) in enumerate(zip(parts, receivers, strict=True)):
            if receiver is not None:
                like = shape_only(receiver)
                slot = add_rule(builder, node, self.saved[node], index, given, like, **fields)
                if not part.ndim or part.size >= PATCHED_FROM:
                    slot = builder.add(_as_array, slot, errors=errors)
                parts[index] = wrap(self._follow(part.view(), slot))
        return parts

    def read(self, tensor: Value, what: str) -> None:
        self.unrepeatable(what)

    def wrote(self, tensor: Value) -> None:
        if (stand_in := self._stand_ins.get(id(tensor))) is not None:  # under its other name
            stand_in._array = self._given_arrays[id(stand_in)] = tensor._array
            stand_in._node = tensor._node
            self.unrepeatable(CHANGES_ARGUMENT)
        if self._recording and self.outside.knows(tensor):
            array = tensor._array
            slot = (
                self._slots[id(array)][1] if self.follows(array) else self.builder.new_slot(array)
            )
            if (refusal := self.outside.write(tensor, slot, self._line())) is not None:
                self.unrepeatable(refusal)

    def side_effect(self, function: Callable[..., None], values: Sequence[Any]) -> None:
        if self._recording:
            slots = [self.builder.slot_of(self._template(self._own(x, True))) for x in values]
            self.builder.add(
                function, *slots, name="a side effect", line=self._line(), in_task=True
            )
            if refusal := self.outside.side_effect(Search([function]).instances(Value)):
                self.unrepeatable(refusal)
        with interpreting(None):
            function(*unwrapped(list(values)))

    def assume(self, read: Callable[[], object]) -> None:
        if self._recording:
            self.assumptions.append((read, read()))

    def unrepeatable(self, what: str) -> None:
        if self._recording:
            self.refusal, self._recording, self._slots = (what, self._line()), False, {}

    def _line(self) -> Line:
        frame = user_frame(sys._getframe(2))
        self.codes[frame.f_code] = None
        return frame.f_code.co_filename, frame.f_lineno

    def _error_state(self) -> ErrorState | None:
        """What the function itself has set. The rest is up to each caller."""
        errors = np.geterr()
        return None if errors == self._errors else dict(errors.items() - self._errors.items())

    def _distinct(self, out: Any) -> Any:
        """An op may give back its argument for today's values, and not for tomorrow's."""
        if type(out) is tuple:
            return tuple(map(self._distinct, out))
        return out.view() if self.follows(out) else out

    def _follow(self, array: Any, slot: Slot) -> Any:
        self._slots[id(array)] = (weakref.ref(array), slot)
        return array

    def _follow_result(
        self, out: Any, slot: Slot, errors: ErrorState | None, convert: bool
    ) -> None:
        if isinstance(out, tuple):
            for index, item in enumerate(out):
                self._follow_result(item, self._item(slot, index, errors), errors, convert)
        else:
            if convert or not out.ndim:  # NumPy gives scalars, whose arithmetic is not an array's
                slot = self.builder.add(np.asarray, slot, errors=errors)
            self._follow(out, slot)

    def _item(self, slot: Slot, index: int, errors: ErrorState | None) -> Slot:
        return self.builder.add(operator.itemgetter(index), slot, errors=errors)

    def _own(self, x: Any, is_operand: bool) -> Any:
        """An argument in which all tensors are followed, and no array can change any more."""
        if isinstance(x, Value):
            if self.outside.is_switched(x):
                self.unrepeatable(SWITCHES)
            node = x._node  # the node before the array: see Note [Writes]
            return wrap(self.array_of(x), node)
        if type(x) in (tuple, list) or holds_tensor(x):  # a named tuple too
            items = [self._own(item, is_operand) for item in x]
            return items if isinstance(x, list) else tuple(items)
        if type(x) is np.ndarray and is_operand:
            return wrap(self._constant(x))  # so that a node saves this copy, and makes no other
        return frozen(x)

    def _constant(self, array: Any) -> Any:
        """One copy of a plain array, however often a loop uses it."""
        _, copy = self._constants.get(id(array), (None, None))
        if copy is None or copy.shape != array.shape or copy.tobytes() != array.tobytes():
            copy = copy_with_gaps(array)
            self._constants[id(array)] = (array, self._follow(copy, self.builder.new_slot(copy)))
        return copy

    def _template(self, x: Any) -> Any:
        if isinstance(x, Value):
            x = x._array
        if type(x) in (tuple, list):
            return type(x)([self._template(item) for item in x])
        return self._slots[id(x)][1] if self.follows(x) else x

    def _quick_number(self, op: Op, args: Sequence[Any], out: Any) -> tuple[int, Any] | None:
        """The position of a Python number that is quicker as an array, and that array."""
        if op.forward in _ARITHMETIC and out.dtype.char in "fd":
            for position, x in enumerate(args):
                if type(x) in (float, int) and abs(x) < 1e30:  # no warning of overflow is lost
                    return position, np.array(x, out.dtype)
        return None

    def _saved_template(self, node: Node, stash: Slot | None, number: Any, quick: Any) -> Any:
        bound, saved = node.op, node.saved
        assert isinstance(bound, BoundRules)
        if bound.single:
            return quick[1] if quick is not None and saved is number else self._template(saved)
        if bound.stash is None:
            return self._template(saved)
        return tuple(stash if i == bound.stash else self._template(x) for i, x in enumerate(saved))

    def _slot_of_gradient(self, grad: Any) -> Slot:
        errors = self._error_state()
        if not isinstance(grad, Bundle):
            return self.builder.slot_of(self._template(self._own(grad, False)), errors)
        slots = [self._slot_of_gradient(part) for part in grad.parts.values()]
        return self.builder.add(functools.partial(_bundle, [*grad.parts]), *slots, errors=errors)


def shape_only(node: Node) -> Node:
    """A node with this one's shape and dtype, that keeps no graph alive."""
    return Node(_SHAPE_ONLY, (), None, node.shape, node.dtype, 0)


_SHAPE_ONLY = Rules("input")


def _node_of(result: Any) -> Node | None:
    for output in result if type(result) is tuple else (result,):
        if (node := output._node) is not None:
            return node.first if type(result) is tuple else node  # type: ignore[no-any-return]
    return None


def _rules_on_arrays(
    node: Node, grad: Any, saved: Any, receivers: Sequence[Node | None]
) -> list[Any]:
    parts = run_rules(node, grad, saved, receivers)
    return [None if part is None else _as_array(part) for part in parts]


def _as_array(grad: Any) -> Any:
    return np.asarray(dense(grad))


def _arrays(grad: Any) -> Any:
    if isinstance(grad, Bundle):
        return _bundle([*grad.parts], *map(unwrapped, grad.parts.values()))
    return unwrapped(grad)


def _bundle(positions: list[int], *parts: Any) -> Bundle:
    bundle = Bundle(0, None)
    bundle.parts = dict(zip(positions, parts, strict=True))
    return bundle
