"""The tape of a checkpoint region: its ops and constants, without the values that they computed."""

from __future__ import annotations

import weakref
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from agrad.graph.interpreter import Interpreter
from agrad.graph.node import Extras, MultiOutputNode, Node
from agrad.graph.value import Value, wrap
from agrad.graph.views import held_array
from agrad.primitives.op import Op
from agrad.primitives.operands import frozen


class Slot(NamedTuple):
    """Stands for a recorded tensor among an entry's arguments, or the region's outputs."""

    number: int
    written: Any = None  # its array, if a write under no_grad changed that and kept its node


class _Entry(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    outputs: list[int | None]  # the slot of each, if it is recorded


class Tape(Interpreter):
    """Logs a region while it runs, and replays it any number of times once sealed.

    The region is recorded as usual meanwhile, so a tensor that the tape misses (one made on
    another thread, say) still has a true graph. That only saves less memory.
    """

    def __init__(self) -> None:
        super().__init__(None)  # a region inside another is one entry on the outer tape
        self.cost = 0.0
        self.user_code: Any = None  # a `Function.forward` on it, which the pool may not run
        self.inputs: list[tuple[int, Any, Any]] = []  # outside tensors: slot, array, node
        self._entries: list[_Entry] = []
        self._extras: dict[int, Extras] = {}  # by slot: hooks registered inside the region
        self._size = 0
        self._arrays: list[weakref.ref[Any]] = []  # by slot, until sealed
        self._slots: dict[Node, int] | None = {}  # None once sealed
        self._made: set[Node] = set()
        self._tensors: list[weakref.ref[Value]] = []

    def apply(self, op: Op, args: Sequence[Any]) -> Any:
        result = op.run(args)
        if any(isinstance(x, Value) and x._node is not None for x in _outputs(result)):
            self.log(op, tuple(args), result)  # any other result is a constant of the region
        return result

    def apply_function(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], run: Callable[[], Any]
    ) -> Any:
        result = run()
        if any(isinstance(x, Value) and x._node is not None for x in _outputs(result)):
            self._log_function(function, args, kwargs, result)
        return result

    def log(self, function: Callable[..., Any], args: tuple[Any, ...], result: Any) -> None:
        """Note that `function(*args)` gave `result`, a tensor or a tuple."""
        if self._slots is None:  # a task that was started in the region has outlived it
            return
        entry = _Entry(function, self._capture(args, self._slots), [])
        cost = 0.0
        for output in _outputs(result):
            node = output._node if isinstance(output, Value) else None
            if node is not None:
                entry.outputs.append(self._new_slot(node, held_array(output), self._slots))
                self._made.add(node)
                self.wrote(output)
                cost = _maker(node).cost
            else:
                entry.outputs.append(None)
        self._entries.append(entry)
        self.cost += cost

    def _log_function(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any
    ) -> None:
        """Log a `Function`. Its forward will run again, and must then give the same values."""
        expected, names = _checksum(result), list(kwargs)

        def again(args: tuple[Any, ...], settings: list[Any]) -> Any:
            result = function.apply(*args, **dict(zip(names, settings, strict=True)))
            if _checksum(result) != expected:
                raise RuntimeError(
                    f"`{function.__name__}.forward` gave other values when a checkpoint ran it "
                    "again, so its gradient would be wrong. Pass random draws and changing state "
                    "to it as arguments, or move it out of the checkpoint."
                )
            return result

        self.user_code = self.user_code or function.forward
        self.log(again, (args, list(kwargs.values())), result)

    def wrote(self, tensor: Value) -> None:
        """Note a tensor that may outlive the region, and so be one of its outputs."""
        if self._slots is not None:
            self._tensors.append(weakref.ref(tensor))

    def seal(self) -> list[tuple[Any, Slot]]:
        """End the region. Returns the tensors made in it that are still alive, and their slots."""
        slots, self._slots = self._slots or {}, None
        alive = {id(tensor): tensor for ref in self._tensors if (tensor := ref()) is not None}
        outputs = [(x, self._capture(x, slots)) for x in alive.values() if x._node in self._made]
        self._extras = {slots[node]: node.extras for node in self._made if node.extras is not None}
        self._made, self._tensors, self._arrays = set(), [], []
        return outputs

    def replay(self, inputs: Sequence[Any], wanted: list[Slot]) -> list[Any]:
        """Run the region on these tensors for its outside ones, and return those wanted."""
        values: list[Any] = [None] * self._size
        for (slot, _, _), tensor in zip(self.inputs, inputs, strict=True):
            values[slot] = tensor

        for function, args, slots in self._entries:
            outputs = _outputs(function(*_restore(args, values)))
            for place, output in zip(slots, outputs, strict=True):
                if place is not None:
                    values[place] = output
                    if place in self._extras:
                        output._node.extras = self._extras[place]
        return [_restore(slot, values) for slot in wanted]

    def _new_slot(self, node: Node, array: Any, slots: dict[Node, int]) -> int:
        self._arrays.append(weakref.ref(array))
        slots[node] = self._size
        self._size += 1
        return slots[node]

    def _capture(self, x: Any, slots: dict[Node, int]) -> Any:
        if isinstance(x, Value):
            node, data = x._node, held_array(x)
            if node is None:
                return wrap(data)
            if node not in slots:
                self.inputs.append((self._new_slot(node, data, slots), data, node))
            number = slots[node]
            return Slot(number, None if self._arrays[number]() is data else data)
        if type(x) in (list, tuple):
            return type(x)(self._capture(item, slots) for item in x)
        return frozen(x)


def _restore(x: Any, values: list[Any]) -> Any:
    if type(x) is Slot:
        tensor = values[x.number]
        return tensor if x.written is None else wrap(x.written, tensor._node)
    return type(x)(_restore(item, values) for item in x) if type(x) in (list, tuple) else x


def _outputs(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def _maker(node: Node) -> Node:
    return node.first if isinstance(node.first, MultiOutputNode) else node


def _checksum(result: Any) -> int:
    checksum = 0
    for output in _outputs(result):
        if isinstance(output, Value):
            checksum = zlib.crc32(np.ascontiguousarray(output._array).data, checksum)
    return checksum
