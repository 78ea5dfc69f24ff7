"""The graph that a recording made, without its values, and how one node can stand for it.

Note [Edges of a replay]. A plain run adds up a tensor's gradients in the order in which the plan's
walk finds its uses (Note [Slot order]), and a replay must give the same bits. So its node does not
sum the uses of an input. It hands them to the engine one by one, as `Terms`.

The walk numbers an edge when it leaves the node that the edge comes from. In a plain run it may
leave one use of `w`, and only then descend into an input `h` that was computed from `w` too, as in
a recurrent network. A replay's node would be left after all its inputs. So such a use goes through
a *port*, an identity node that the walk leaves at the right moment.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from agrad.engine.backward.plan import Plan
from agrad.engine.backward.visit import Procedure
from agrad.func.jitting.outside import COMPUTED_UNSEEN
from agrad.func.jitting.recorder import Recorder, shape_only
from agrad.func.jitting.steps import Line, filled, slots_in
from agrad.graph import costs
from agrad.graph.leaf import Leaf, Version
from agrad.graph.node import MultiOutputNode, Node, Output, Rules
from agrad.primitives.bound_rules import BoundRules

_IDENTITY = Rules("jit input", (lambda grad, saved: grad,))
# In elements, over all the uses of one input. Up to the first, they share an edge. Past the second,
# holding them all would take too much memory, so they are summed as they come.
_FEW, _TOO_MANY = costs.HEAVY / costs.ELEMENT, 2**23


class Unreplayable(Exception):
    """The graph is not one that a replay can stand for. The argument says what the function did."""


class Edge(NamedTuple):
    """An edge of the replay's node.

    Attributes:
        input: Which of the program's inputs it leads to.
        uses: The edges of `RecordedGraph.plan` that it stands for, in the order of summing. There
            are none if it is only there to make the walk descend.
    """

    input: int
    uses: tuple[int, ...]
    ported: bool = False
    summed: bool = False


class RecordedGraph:
    """Copies of the nodes, whose `saved` has slots in place of arrays. They end in *stubs*.

    Attributes:
        roots: The copies that are outputs of the replay's node.
        lines: Every copy, with the user's line that made it.
        outputs: For each result with a gradient: its place among the roots, and then the inputs.
    """

    def __init__(
        self, recorder: Recorder, inputs: Mapping[Node, int], outputs: Sequence[Node | None]
    ) -> None:
        self.lines: dict[Node, Line | None] = {}
        self._input_of: dict[Node, int] = {}  # by stub
        self._computed: set[Node] = set()  # the stubs of inputs that are no leaves
        copies = self._copy_graph(recorder, inputs, [*filter(None, outputs)])
        if any(type(output) is Version and output not in inputs for output in outputs):
            raise Unreplayable("returns a new leaf that requires grad")
        ends = [output and copies[output] for output in outputs]
        self.roots = [x for x in dict.fromkeys(filter(None, ends)) if x not in self._input_of]
        places = {root: index for index, root in enumerate(self.roots)}
        places |= {stub: len(self.roots) + index for stub, index in self._input_of.items()}
        self.outputs = [None if end is None else places[end] for end in ends]

    @functools.cached_property
    def saved_slots(self) -> set[int]:
        return {slot for node in self.lines for slot in slots_in(node.saved)}

    @functools.cached_property
    def inner_roots(self) -> list[int]:
        """The places of the roots from which other roots are computed."""
        used = {parent for node in self.lines for parent in node.parents}
        return [index for index, root in enumerate(self.roots) if root in used]

    @functools.cached_property
    def cost(self) -> float:
        return sum(node.cost for node in self.lines)

    @functools.cached_property
    def plan(self) -> Plan:
        stubs = {parent for node in self.lines for parent in node.parents if parent.first is None}
        plan = Plan(self.roots, stubs, stop_at_inputs=True)
        while not plan.complete:
            plan.walk(100_000)
        return plan

    def edges_from(self, position: int) -> list[tuple[int, Node]]:
        """For each operand of the node at this position: its edge in the plan, and its node."""
        last = self.plan.edge_stops[position] - 1
        return [(last - i, parent) for i, parent in enumerate(self.plan.nodes[position].parents)]

    @functools.cached_property
    def edges(self) -> list[Edge]:
        """See Note [Edges of a replay]."""
        early: list[Edge] = []  # up to the last descent into a computed input
        late: list[tuple[Node, int]] = []
        uses: dict[Node, list[int]] = {}
        for position, node in enumerate(self.plan.nodes):
            if node in self._computed:
                early += [Edge(self._input_of[stub], (use,), ported=True) for stub, use in late]
                early.append(Edge(self._input_of[node], ()))
                late = []
            for use, parent in reversed(self.edges_from(position)):
                if parent in self._input_of:
                    late.append((parent, use))
                    uses.setdefault(parent, []).insert(0, use)

        shared: list[Edge] = []
        for stub, own in uses.items():
            index, size = self._input_of[stub], len(own) * math.prod(stub.shape)
            own_late = [use for other, use in reversed(late) if other is stub]
            if size > _TOO_MANY and len(own) > 1:
                early = [edge for edge in early if edge.input != index or not edge.uses]
                shared.append(Edge(index, tuple(own), summed=True))
            elif size > _FEW:
                shared += [Edge(index, (use,)) for use in own_late]
            elif own_late:
                shared.append(Edge(index, tuple(own_late)))
        return early + shared

    def rebuilt(self, memory: list[Any], ends: Mapping[int, Node], origins: bool) -> list[Node]:
        """The roots of a true graph, as a plain run would have made. `ends` has a node per use."""
        made: dict[Node, Node] = {}
        for position, copy in enumerate(self.plan.nodes):
            if copy.first is not None:
                parents = tuple(
                    ends.get(edge) or made.get(parent) or _dead_end(parent)
                    for edge, parent in self.edges_from(position)
                )
                made[copy] = _like(copy, parents, filled(copy.saved, memory))
                if origins:
                    made[copy].ensure_extras().origin = self.lines[copy]
        return [made[root] for root in self.roots]

    def _copy_graph(
        self, recorder: Recorder, inputs: Mapping[Node, int], roots: list[Node]
    ) -> dict[Node, Node | None]:
        """The copy of each node, or None for one that leads to no input."""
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
                if type(node) is not Version:
                    self._computed.add(stub)
            elif missing := [parent for parent in node.parents if parent not in copies]:
                todo += missing
            else:
                copies[node] = self._copy(node, [copies[x] for x in node.parents], recorder)
        return copies

    def _copy(self, node: Node, parents: list[Node | None], recorder: Recorder) -> Node | None:
        if isinstance(node.op, Procedure | BoundRules) and node not in recorder.saved:
            raise Unreplayable(COMPUTED_UNSEEN)
        if not any(parents):  # such as a leaf that the function made for a gradient of its own
            return None
        kept = tuple(new or shape_only(old) for new, old in zip(parents, node.parents, strict=True))
        copy = _like(node, kept, recorder.saved.get(node, node.saved))
        self.lines[copy] = recorder.lines.get(node)
        return copy


def identity(parent: Node) -> Node:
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
