"""A program: one recording, ready to be replayed on other values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from agrad.forks import fence
from agrad.func.jitting.backward import Backward
from agrad.func.jitting.closures import Closure
from agrad.func.jitting.outside import describe
from agrad.func.jitting.recorded_graph import RecordedGraph
from agrad.func.jitting.recorder import Recorder
from agrad.func.jitting.results import Results
from agrad.func.jitting.search import WAY_IS_GONE
from agrad.func.jitting.steps import Segment, segments
from agrad.graph.node import Node
from agrad.graph.value import Value
from agrad.modes import MODE


class Program:
    def __init__(self, name: str, recorder: Recorder, results: Results, closure: Closure) -> None:
        self._name = name
        self.steps, self.initial = recorder.builder.steps, recorder.builder.initial
        self.results = results
        inputs = recorder.outside.inputs
        self._slots = [int(found.slot) for found in inputs]
        self._holders = [(i, x.holder) for i, x in enumerate(inputs) if x.holder is not None]
        closed_over = recorder.outside.closed_over()
        self._closed_over = [(closure.finder(x), found.description) for x, found in closed_over]
        self._written = [i for i, found in enumerate(inputs) if found.written is not None]
        self._assumptions = [
            *recorder.assumptions,
            *closure.assumptions([x for x, _ in closed_over], recorder.outside.held),
        ]

        # Inputs that had one node are one input of the backward program, so they must still.
        first_with: dict[Node, int] = {}
        for index, found in enumerate(inputs):
            for node in found.nodes:
                first_with.setdefault(node, index)
        self._same_node = {
            (first_with[node], index)
            for index, found in enumerate(inputs)
            for node in found.nodes
            if first_with[node] != index
        }
        graph = RecordedGraph(recorder, first_with, results.nodes)
        self._backward = Backward(name, graph, len(self.initial))
        self._segments: list[Segment] | None = None  # made when first needed: it may never be

    def inputs(self, arguments: list[Value]) -> list[Value] | None:
        """The tensors for a replay, or None if what the recording depended on has changed."""
        for read, value in self._assumptions:
            if read() != value:
                return None
        tensors = arguments.copy()
        for find, description in self._closed_over:
            try:
                tensor = find()
            except WAY_IS_GONE:
                return None
            if not isinstance(tensor, Value) or describe(tensor) != description:
                return None
            tensors.append(tensor)
        for first, second in self._same_node:
            if tensors[first]._node is not tensors[second]._node:
                return None
        for index in self._written:  # the steps would not show the write in the argument
            if any(tensors[index] is argument for argument in arguments):
                return None
        return tensors

    def replay(self, tensors: Sequence[Value]) -> Any:
        if self._segments is None:
            kept = {*self.results.slots, *self._backward.graph.saved_slots}
            self._segments = segments(self.steps, kept, self._slots)
        memory = self.initial.copy()
        nodes = [tensor._node for tensor in tensors]  # before the arrays: see Note [Writes]
        for slot, tensor in zip(self._slots, tensors, strict=True):
            memory[slot] = tensor._array
        for index, slot in self._holders:
            memory[slot] = tensors[index]

        runner = MODE.get().runner
        for segment in self._segments:
            if runner is not None:
                if segment.heavy:
                    runner.run(self._name, segment.cost, segment.run, (memory,))
                    continue
                runner.spend(segment.cost)
            with fence():
                segment.run(memory)

        arrays = [memory[slot] for slot in self.results.slots]
        return self.results.build(arrays, self._backward.record(nodes, memory))
