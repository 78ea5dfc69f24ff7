"""The tensors that a recorded function did not compute: its arguments, and those it closes over.

Until the function has returned, a tensor such as `ag.zeros(3)` that it made without an op looks
like one that it closes over. So they are held weakly, and the ones that have died by then turn out
to be constants.
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field
from typing import Any

from agrad.func.jitting.steps import Builder, Line, Refusal, Slot, Step
from agrad.graph.leaf import Version
from agrad.graph.node import Node
from agrad.graph.value import Value, wrap
from agrad.modes import no_grad

COMPUTED_UNSEEN = "uses a tensor that was computed where jit could not see it"
CHANGES_ARGUMENT = "changes an argument in place"
SWITCHES = "changes `requires_grad` of a tensor that it did not make"


def describe(tensor: Value) -> tuple[Any, ...]:
    """All about a tensor that decides which ops run on it. Strides decide what is a view."""
    array, node = tensor._array, tensor._node
    return array.shape, array.strides, array.dtype, node and type(node) is Version


@dataclass(eq=False)
class Input:
    """One such tensor.

    Attributes:
        slot: Where a replay puts its array, before the first step.
        description: As it was when the function first used it.
        nodes: Those that it had during the run. Another task may update a parameter meanwhile.
        holder: For one that is read or written midway, the slot of the tensor itself.
        written: The slot of the value that the function last gave it.
    """

    tensor: weakref.ref[Value]
    slot: Slot
    array: Any
    description: tuple[Any, ...]
    line: Line | None
    is_argument: bool = False
    nodes: list[Node] = field(default_factory=list)
    holder: Slot | None = None
    written: Slot | None = None
    got_a_graph: Line | None = None
    # The steps that read or write it midway, by their `out`, each with the slot of that value.
    accesses: dict[int, Slot] = field(default_factory=dict)


class Outside:
    """All such tensors of one recording.

    Attributes:
        inputs: The arguments first, in their order.
        held: The tensors that side effects change. Their steps hold these very ones.
    """

    def __init__(self, builder: Builder) -> None:
        self.inputs: list[Input] = []
        self._builder = builder
        self._by_id: dict[int, Input] = {}
        self.held: list[Value] = []
        self._after_effect = False

    def argument(self, tensor: Value) -> Slot:
        found = self._add(tensor, None)
        found.is_argument = True
        return found.slot

    def knows(self, tensor: Value) -> bool:
        return self._find(tensor) is not None

    def closed_over(self) -> list[tuple[Value, Input]]:
        pairs = [(found.tensor(), found) for found in self.inputs if not found.is_argument]
        return [(tensor, found) for tensor, found in pairs if tensor is not None]

    def written(self) -> list[Value]:
        return [x for x, found in self.closed_over() if found.written is not None] + self.held

    def changed_kind(self) -> Refusal | None:
        """Says so if the steps were recorded for another kind of tensor than one is by now."""
        for tensor, found in self.closed_over():
            if describe(tensor) != found.description:
                return (
                    "changes `requires_grad` or the dtype of a tensor that it uses",
                    found.line,
                )
        return None

    def original_of(self, tensor: Value) -> weakref.ref[Value] | None:
        """A weak reference to the tensor, if the function did not compute it."""
        found = self._find(tensor)
        return None if found is None else found.tensor

    def is_state(self, tensor: Value) -> bool:
        """Whether it may be a buffer, which a replay must read at this very point."""
        found = self._find(tensor)
        return found is not None and not (found.is_argument or found.nodes or found.got_a_graph)

    def is_switched(self, tensor: Value) -> bool:
        """Whether it is a leaf that was frozen or unfrozen since the function first had it."""
        found = self._find(tensor)
        if found is None or found.got_a_graph:
            return False
        return {found.description[-1], describe(tensor)[-1]} == {None, True}

    def side_effect(self, tensors: list[Value]) -> str | None:
        """Note an effect that changes these. Returns why a replay could not, if it cannot."""
        self._after_effect = True
        self.held += tensors
        is_argument = any(found.is_argument for found in filter(None, map(self._find, tensors)))
        return CHANGES_ARGUMENT if is_argument else None

    def read(self, tensor: Value, line: Line) -> Slot:
        found, node = self._find(tensor) or self._add(tensor, line), tensor._node
        if node is not None:
            if node not in found.nodes:
                found.nodes.append(node)
            return found.slot
        slot = self._builder.add(_array_of, self._holder(found), in_task=True)
        found.accesses[slot] = found.slot if found.written is None else found.written
        return slot

    def write(self, tensor: Value, value: Slot, line: Line) -> str | None:
        """Note that the tensor now has this value. Returns why a replay could not, if it cannot."""
        found = self._by_id[id(tensor)]
        if found.is_argument:
            return CHANGES_ARGUMENT
        if found.nodes:
            return "changes a tensor that requires grad, and that it did not compute"
        if tensor._node is not None:
            found.got_a_graph = line  # fine in a buffer of the function's own
        elif not found.got_a_graph:
            slot = self._builder.add(_assign, self._holder(found), value, in_task=True)
            found.accesses[slot] = found.written = value
        return None

    def settle(self) -> Refusal | None:
        """Once the function's own tensors have died: finish the steps. Returns any refusal."""
        replaced: dict[int, Slot] = {}
        for found in self.inputs:
            if found.is_argument:
                continue
            if found.tensor() is None:
                if found.nodes and type(found.nodes[0]) is not Version:
                    return COMPUTED_UNSEEN, found.line
                self._builder.initial[found.slot] = found.array
                replaced |= found.accesses
            elif found.got_a_graph:
                return "writes a recorded value into a tensor that outlives it", found.got_a_graph
            elif found.written is None and not self._after_effect:
                replaced |= found.accesses  # one read, before the first step, will do
                found.holder = None
            found.array = None
        self.inputs = [x for x in self.inputs if x.is_argument or x.tensor() is not None]
        steps = self._builder.steps
        for index, step in enumerate(steps):
            if step.out in replaced:
                errors = steps[index - 1].errors if index else None  # so as to split no segment
                steps[index] = Step(_same, (replaced[step.out],), step.out, errors=errors)
        steps[:] = _with_atomic_updates(steps)
        return None

    def _find(self, tensor: Value) -> Input | None:
        found = self._by_id.get(id(tensor))
        return found if found is not None and found.tensor() is tensor else None

    def _add(self, tensor: Value, line: Line | None) -> Input:
        slot = self._builder.new_slot()
        found = Input(weakref.ref(tensor), slot, tensor._array, describe(tensor), line)
        if tensor._node is not None:
            found.nodes.append(tensor._node)
        self._by_id[id(tensor)] = found
        self.inputs.append(found)
        return found

    def _holder(self, found: Input) -> Slot:
        if found.holder is None:
            found.holder = self._builder.new_slot()
        return found.holder


def _same(array: Any) -> Any:
    return array


def _array_of(tensor: Value) -> Any:
    return tensor._array


def _assign(tensor: Any, array: Any) -> None:
    with no_grad():
        tensor.assign(wrap(array))


def _with_atomic_updates(steps: list[Step]) -> list[Step]:
    """Keep each write in one segment with the read before it, so that `t += x` loses no update."""
    steps = steps.copy()
    last_read: dict[int, int] = {}
    for index, step in enumerate(steps):
        if step.function is _array_of:
            last_read[step.args[0]] = index
        elif step.function is _assign:
            for inside in range(last_read.get(step.args[0], index), index + 1):
                steps[inside] = steps[inside]._replace(in_task=True, atomic=True)
    return steps
