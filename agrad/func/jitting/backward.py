"""The backward of a replay: one node, which runs the recorded nodes' rules as steps.

Note [Edges of a replay]. A plain run adds up a tensor's gradients in the order in which the plan's
walk finds its uses (Note [Slot order]), and a replay must give the same bits. So its node has an
edge for each use of an input, not for each input, and the engine does those sums as ever.

The walk numbers an edge when it leaves the node that the edge comes from. In a plain run it may
leave one use of `w`, and only then descend into an input `h` that was computed from `w` too, as in
a recurrent network. A replay's node would be left after all its inputs. So such a use goes through
a *port*, an identity node that the walk leaves at the right moment.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from agrad.engine.backward.call import Call, Options
from agrad.engine.backward.plan import UNNEEDED, Plan
from agrad.engine.backward.visit import Procedure, Spend, Steps, Visit
from agrad.engine.drivers.requests import Kernel, Nested
from agrad.forks import fence
from agrad.func.jitting.recorder import Recorder, shape_only
from agrad.func.jitting.steps import Builder, Line, Segment, Slot, filled, segments, slots_in
from agrad.graph import costs
from agrad.graph.leaf import Leaf, Version
from agrad.graph.node import Bundle, Extras, MultiOutputNode, Node, Output, Rules
from agrad.graph.patches import PATCHED_FROM, for_rules
from agrad.modes import MODE
from agrad.primitives.layout import Layout

_IDENTITY = Rules("jit input", (lambda grad, saved: grad,))
# Above this, the gradients of one input's uses are summed as they come, not held for the engine.
_MOST_HELD_BYTES = 32 * 2**20


class Unreplayable(Exception):
    """The graph has a node that is more than rules on arrays."""


class _Edge(NamedTuple):
    """An edge of the replay's node. It has no `uses` if it is only there to steer the walk."""

    input: int
    uses: tuple[int, ...]  # the edges of the recorded plan that it stands for, in order of summing
    ported: bool


class _Table(NamedTuple):
    segments: list[Segment]
    initial: list[Any]
    seeds: list[int]  # a slot for each output that has a gradient
    parts: list[int | None]  # a slot for each edge


class Backward(Procedure):
    """The rules of every node that one program's replays make."""

    __slots__ = (
        "_edges",
        "_first_slot",
        "_input_of",
        "_is_leaf",
        "_lines",
        "_outputs",
        "_plan",
        "_roots",
        "_tables",
        "cost",
        "saved_slots",
    )  # fmt: skip
    frees_early = True

    def __init__(
        self,
        name: str,
        recorder: Recorder,
        inputs: Mapping[Node, int],
        outputs: Sequence[Node | None],
        first_slot: int,
    ) -> None:
        super().__init__(name, frees=True)
        self._first_slot = first_slot
        self._lines: dict[Node, Line | None] = {}
        self._input_of: dict[Node, int] = {}  # for the stubs at which the copied graph ends
        copies = self._copy_graph(recorder, inputs, [*filter(None, outputs)])
        ends = [output and copies[output] for output in outputs]
        self._roots = [x for x in dict.fromkeys(filter(None, ends)) if x not in self._input_of]
        # For each result with a gradient: its node, by place among the outputs and then the inputs.
        places = {root: index for index, root in enumerate(self._roots)}
        places |= {stub: len(self._roots) + index for stub, index in self._input_of.items()}
        self._outputs = [None if end is None else places[end] for end in ends]
        self._is_leaf = {
            stub: type(node) is Version for node, stub in copies.items() if stub in self._input_of
        }
        self.saved_slots = {s for node in self._lines for s in slots_in(node.saved)}
        self.cost = sum(node.cost for node in self._lines)
        self._plan: Plan | None = None
        self._edges: list[_Edge] = []
        self._tables: dict[tuple[Any, ...], _Table] = {}

    @property
    def inner_nodes(self) -> Collection[Node]:
        return self._lines

    def _copy_graph(
        self, recorder: Recorder, inputs: Mapping[Node, int], roots: list[Node]
    ) -> dict[Node, Node | None]:
        """Copy the recorded graph, with templates for saved values. None leads to no input."""
        copies: dict[Node, Node | None] = {}
        stubs: dict[int, Node] = {}
        todo = roots.copy()
        while todo:
            node = todo[-1]
            if node in copies:
                todo.pop()
            elif node in inputs:
                stub = copies[node] = stubs.setdefault(inputs[node], shape_only(node))
                self._input_of[stub] = inputs[node]
            elif missing := [parent for parent in node.parents if parent not in copies]:
                todo += missing
            else:
                copies[node] = self._copy(node, [copies[x] for x in node.parents], recorder)
        return copies

    def _copy(self, node: Node, parents: list[Node | None], recorder: Recorder) -> Node | None:
        if not any(parents):  # such as a leaf that the function made for a gradient of its own
            return None
        if isinstance(node.op, Procedure | Layout) and node not in recorder.saved:
            raise Unreplayable
        saved = recorder.saved.get(node, node.saved)
        kept = tuple(new or shape_only(old) for new, old in zip(parents, node.parents, strict=True))
        copy = _like(node, kept, saved)
        self._lines[copy] = recorder.lines.get(node)
        return copy

    # Forward

    def record(self, inputs: Sequence[Node | None], memory: list[Any]) -> list[Node | None]:
        """Make the node of one replay. Returns the node of each result."""
        nodes = [*self._output_nodes(inputs, memory), *inputs] if self._roots else inputs
        return [None if place is None else nodes[place] for place in self._outputs]

    def _output_nodes(self, inputs: Sequence[Node | None], memory: list[Any]) -> list[Node]:
        if self._plan is None:
            self._lay_out()
        parents: list[Any] = [inputs[edge.input] for edge in self._edges]
        for index, edge in enumerate(self._edges):
            if edge.ported:
                parents[index] = _identity(parents[index])
        node: Node
        if len(self._roots) == 1:
            root = self._roots[0]
            node = Node(self, tuple(parents), memory, root.shape, root.dtype, self.cost)
            outputs = [node]
        else:
            node = several = MultiOutputNode(self, tuple(parents), memory, self.cost)
            outputs = [several.output(index, root) for index, root in enumerate(self._roots)]
        node.extras = Extras()
        for instrument in MODE.get().instruments:
            instrument.recorded(node)
        return outputs

    def _lay_out(self) -> None:
        """Plan the recorded graph, and find the node's edges. See Note [Edges of a replay]."""
        ends = {p for node in self._lines for p in node.parents if p.first is None}
        plan = Plan(self._roots, {*ends, *self._input_of}, stop_at_inputs=True)
        while not plan.complete:
            plan.walk(100_000)
        uses: list[tuple[Node, int]] = []  # in the order in which the walk numbers them
        last_descent = 0
        for position, node in enumerate(plan.nodes):
            if node in self._input_of and not self._is_leaf[node]:
                uses.append((node, UNNEEDED))
                last_descent = len(uses)
            for edge in range(plan.ends[position] - len(node.parents), plan.ends[position]):
                if (parent := plan.nodes[plan.targets[edge]]) in self._input_of:
                    uses.append((parent, edge))
        self._edges, self._plan = self._grouped(uses, last_descent), plan

    def _grouped(self, uses: list[tuple[Node, int]], last_descent: int) -> list[_Edge]:
        by_input: dict[Node, list[int]] = {}
        for stub, edge in uses:
            if edge != UNNEEDED:
                by_input.setdefault(stub, []).append(edge)
        early: list[_Edge] = []
        late: list[_Edge] = []
        for index, (stub, edge) in enumerate(uses):
            own = by_input[stub]
            stands_for: tuple[int, ...] = () if edge == UNNEEDED else (edge,)
            if (
                stands_for
                and len(own) * math.prod(stub.shape) * stub.dtype.itemsize > _MOST_HELD_BYTES
            ):
                if edge != own[0]:
                    continue
                stands_for = tuple(reversed(own))
            is_early = index < last_descent
            (early if is_early else late).append(
                _Edge(self._input_of[stub], stands_for, is_early and bool(stands_for))
            )
        return early + late[::-1]  # the walk numbers a node's edges from its last to its first

    # Backward

    def backward(
        self, visit: Visit, node: Node, grad: Any, saved: Any, receivers: Sequence[Node | None]
    ) -> Steps:
        seeds = grad.parts if type(grad) is Bundle else {0: grad}
        call = visit.call
        if call.options.create_graph or call.contexts.tracing or _in_debug_mode(call):
            return (yield from self._through_nodes(visit, node, seeds, saved, receivers))
        used = sorted(seeds)
        key = (*used, *[receiver is None for receiver in receivers])
        table = self._tables.get(key) or self._make_table(key, used, receivers)
        memory = saved + table.initial
        del saved, grad  # so that each value is freed after its last use
        for slot, index in zip(table.seeds, used, strict=True):
            memory[slot] = seeds[index]
        for segment in table.segments:
            if segment.heavy:
                yield Kernel(segment.cost, segment.run, memory)
            else:
                with fence():
                    segment.run(memory)
                yield Spend(segment.cost)
        return [None if slot is None else memory[slot] for slot in table.parts]

    def _make_table(
        self, key: tuple[Any, ...], used: list[int], receivers: Sequence[Node | None]
    ) -> _Table:
        plan, builder = self._plan, Builder(self._first_slot)
        assert plan is not None
        needed = self._needed(plan, receivers)
        seeds = [builder.new_slot() for _ in used]
        # Going down the positions, and through a node's edges from its first, meets the gradients
        # of each node from the highest edge number down. So each is added as it comes.
        grads: dict[Node, Slot] = {
            self._roots[i]: slot for i, slot in zip(used, seeds, strict=True)
        }
        by_use: dict[int, Slot] = {}
        first_use = {use: edge.uses[0] for edge in self._edges for use in edge.uses}

        def add_to(sums: dict[Any, Slot], key: Any, part: Slot, like: Node) -> None:
            cost = math.prod(like.shape) * costs.ELEMENT
            sums[key] = (
                builder.add(operator.add, sums[key], part, cost=cost) if key in sums else part
            )

        for position in reversed(range(len(plan.nodes))):
            node = plan.nodes[position]
            if (grad := grads.get(node)) is None:
                continue
            if math.prod(node.shape) >= PATCHED_FROM:
                grad = builder.add(for_rules, grad, builder.new_slot(node.op))
            saved = builder.slot_of(node.saved)
            cost = max(node.cost / len(node.op.rules) - costs.NODE, 0)
            fields = {"name": node.op.name, "line": self._lines.get(node), "cost": cost}
            parts = [
                (edge, parent, builder.add(rule, grad, saved, like=parent, **fields))
                for index, (rule, parent) in enumerate(
                    zip(node.op.rules, node.parents, strict=True)
                )
                if (edge := plan.ends[position] - 1 - index) in needed
            ]
            for edge, parent, part in parts:
                if edge in first_use:
                    add_to(by_use, first_use[edge], part, parent)
                else:
                    add_to(grads, parent, part, parent)
        slots = [by_use.get(edge.uses[0]) if edge.uses else None for edge in self._edges]
        kept = {slot for slot in slots if slot is not None}
        table = _Table(
            segments(builder.steps, kept, {*self.saved_slots, *seeds}),
            builder.initial,
            [*map(int, seeds)],
            [slot and int(slot) for slot in slots],
        )
        self._tables[key] = table
        return table

    def _needed(self, plan: Plan, receivers: Sequence[Node | None]) -> set[int]:
        """The edges of the recorded plan that lead to an input whose gradient is wanted."""
        pairs = zip(self._edges, receivers, strict=True)
        edges = {use for edge, receiver in pairs if receiver is not None for use in edge.uses}
        positions: set[int] = set()
        for position, node in enumerate(plan.nodes):
            for edge in range(plan.ends[position] - len(node.parents), plan.ends[position]):
                if edge in edges or plan.targets[edge] in positions:
                    edges.add(edge)
                    positions.add(position)
        return edges

    def _through_nodes(
        self,
        visit: Visit,
        node: Node,
        seeds: dict[int, Any],
        memory: list[Any],
        receivers: Sequence[Node | None],
    ) -> Steps:
        """Make the nodes that a plain run would have, for a call that has to see each of them."""
        plan = self._plan
        assert plan is not None
        # The inner call stops at these. Higher derivatives go on through them, to the real graph.
        ends = [_identity(parent) for parent in node.parents]
        end_of = {
            use: end for edge, end in zip(self._edges, ends, strict=True) for use in edge.uses
        }
        made: dict[Node, Node] = {}
        for position, copy in enumerate(plan.nodes):
            if copy.first is not None:
                last = plan.ends[position] - 1
                parents = tuple(
                    end_of.get(last - index) or made.get(parent) or _dead_end(parent)
                    for index, parent in enumerate(copy.parents)
                )
                made[copy] = _like(copy, parents, filled(copy.saved, memory))
                if visit.call.instruments and (line := self._lines.get(copy)) is not None:
                    made[copy].ensure_extras().origin = line
        create_graph, used = visit.call.options.create_graph, sorted(seeds)
        inner = Call(
            [made[self._roots[index]] for index in used],
            [seeds[index] for index in used],
            {end for end, receiver in zip(ends, receivers, strict=True) if receiver},
            Options(create_graph, create_graph),
            host=visit,
        )
        del made, memory
        yield Nested(inner)
        results = inner.take_results()
        return [results.get(end) for end in ends]


def _in_debug_mode(call: Call) -> bool:
    return any(x.checks_replays for x in call.instruments) if call.instruments else False


def _identity(parent: Node) -> Node:
    return Node(_IDENTITY, (parent,), (), parent.shape, parent.dtype, costs.NODE)


def _dead_end(like: Node) -> Node:
    """Every path of a graph has to end in a leaf."""
    return Version(Leaf(np.broadcast_to(np.zeros((), like.dtype), like.shape)))


def _like(node: Node, parents: tuple[Node, ...], saved: Any) -> Node:
    """A node that does what this one does, with other parents and saved values."""
    if isinstance(node, MultiOutputNode):
        return MultiOutputNode(node.op, parents, saved, node.cost)
    if isinstance(node, Output) and isinstance(parents[0], MultiOutputNode):
        return parents[0].output(saved, node)
    return Node(node.op, parents, saved, node.shape, node.dtype, node.cost)
