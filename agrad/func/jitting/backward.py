"""The one node of a replay, and its backward."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from agrad.engine.backward.call import Call, Options
from agrad.engine.backward.visit import Procedure, Spend, Steps, Visit
from agrad.engine.drivers.requests import InnerCall, Kernel
from agrad.forks import fence
from agrad.func.jitting.recorded_graph import RecordedGraph, identity
from agrad.func.jitting.rule_table import FoundNaN, RuleTable
from agrad.graph.node import PARTIAL_OUTPUT, Bundle, Extras, MultiOutputNode, Node, Terms
from agrad.modes import MODE


class Backward(Procedure):
    """The rules of every node that one program's replays make. Each saves its replay's memory."""

    __slots__ = ("_first_slot", "_tables", "graph")
    frees_early = True

    def __init__(self, name: str, graph: RecordedGraph, first_slot: int) -> None:
        super().__init__(name, frees=True)
        self.graph, self._first_slot = graph, first_slot
        self._tables: dict[tuple[Any, ...], RuleTable] = {}

    @property
    def inner_nodes(self) -> Collection[Node]:
        return self.graph.lines

    def record(self, inputs: list[Any], memory: list[Any]) -> list[Node | None]:
        """Make the node of one replay, given those of its inputs. Returns each result's."""
        graph = self.graph
        if graph.roots:
            parents = [
                identity(inputs[edge.input]) if edge.ported else inputs[edge.input]
                for edge in graph.edges
            ]
            inputs = self._output_nodes(tuple(parents), memory) + inputs
        return [None if place is None else inputs[place] for place in graph.outputs]

    def _output_nodes(self, parents: tuple[Node, ...], memory: list[Any]) -> list[Node]:
        roots, cost = self.graph.roots, self.graph.cost
        if len(roots) == 1:
            node = Node(self, parents, memory, roots[0].shape, roots[0].dtype, cost)
            outputs = [node]
        else:
            node = several = MultiOutputNode(self, parents, memory, cost)
            outputs = [several.output(index, root) for index, root in enumerate(roots)]
            for index in self.graph.inner_roots:
                outputs[index].op = PARTIAL_OUTPUT
        node.extras = Extras()  # which keeps it out of the engine's tight loop
        for instrument in MODE.get().instruments:
            instrument.recorded(node)
        return outputs

    def backward(
        self, visit: Visit, node: Node, grad: Any, saved: Any, receivers: Sequence[Node | None]
    ) -> Steps:
        seeds = dict(sorted(grad.parts.items())) if type(grad) is Bundle else {0: grad}
        call = visit.call
        debugging = bool(call.instruments) and any(x.checks_replays for x in call.instruments)
        if call.options.create_graph or call.contexts.tracing or debugging:
            return self._through_nodes(visit, node, seeds, saved, receivers)
        return self._through_table(seeds, saved, tuple([x is not None for x in receivers]))

    def _through_table(
        self, seeds: dict[int, Any], saved: Any, wanted: tuple[bool, ...], careful: bool = False
    ) -> Steps:
        key = (tuple(seeds), wanted, careful)
        table = self._tables.get(key)
        if table is None:
            table = self._tables[key] = RuleTable(self.graph, self._first_slot, *key)
        memory = saved + table.initial
        for slot, index in zip(table.seeds, key[0], strict=True):
            memory[slot] = seeds[index]
        if not table.quick:
            seeds, saved = {}, None  # so that each value is freed after its last use
        try:
            for segment in table.segments:
                if segment.heavy and not table.quick:
                    yield Kernel(segment.cost, segment.run, memory)
                else:
                    with fence():
                        segment.run(memory)
                    yield Spend(segment.cost)
        except FoundNaN:
            return (yield from self._through_table(seeds, saved, wanted, careful=True))
        return [None if slot is None else memory[slot] for slot in table.parts]

    def _through_nodes(
        self,
        visit: Visit,
        node: Node,
        seeds: dict[int, Any],
        memory: list[Any],
        receivers: Sequence[Node | None],
    ) -> Steps:
        """Make the nodes that a plain run would have, for a call that has to see each of them."""
        edges, create_graph = self.graph.edges, visit.call.options.create_graph
        # The inner call stops at these. Higher derivatives go on through them, to the real graph.
        ends: dict[int, Node] = {}
        wanted: set[Node] = set()
        for edge, parent, receiver in zip(edges, node.parents, receivers, strict=True):
            shared = identity(parent) if edge.summed else None
            ends |= {use: shared or identity(parent) for use in edge.uses}
            if receiver is not None:
                wanted.update(ends[use] for use in edge.uses)
        roots = self.graph.rebuilt(memory, ends, origins=bool(visit.call.instruments))
        options = Options(retain_graph=create_graph, create_graph=create_graph)
        inner = Call([roots[i] for i in seeds], [*seeds.values()], wanted, options, host=visit)
        del roots, memory
        yield InnerCall(inner)
        results = inner.take_results()
        parts = [[results.pop(ends[use]) for use in e.uses if ends[use] in results] for e in edges]
        return [Terms(terms) if len(terms) > 1 else next(iter(terms), None) for terms in parts]
