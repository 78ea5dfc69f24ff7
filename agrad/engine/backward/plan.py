"""The plan of a call: which nodes run, in what order, and in what order their gradients meet."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from agrad.errors import GraphFreedError
from agrad.graph.leaf import Leaf, Version
from agrad.graph.node import Node
from agrad.graph.recipes import Dropped, Region

UNNEEDED = -1
_LARGE = 250_000  # nodes


class _OwnPages:
    """Extending a list with this adds nothing, but moves the list to pages of its own.

    There it grows without being copied, which for a million nodes would stall the loop for 30 ms.
    """

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def __length_hint__(self) -> int:
        return 5_000_000  # more than glibc ever takes from its heap; it is given back untouched


class Plan:
    """A depth-first walk from the roots that can stop and go on, and the tables that it fills.

    A node's *position* is its rank in the walk's post-order, so it depends on the graph's
    structure alone. Going from the highest position down is a topological order, last operand
    first. The tables are flat lists: an object per node would set off the cycle collector.

    Note [Slot order]. The edges into a node are numbered from 1, as the walk finds them. Its
    gradients are summed from the highest number down. One that arrives early waits in the *slot*
    for its number, so the sum does not depend on timing.
    """

    def __init__(
        self, roots: Sequence[Node], inputs: Collection[Node] | None, stop_at_inputs: bool
    ) -> None:
        # By position:
        self.nodes: list[Any] = []
        # Held here (*pinned*), so that no other call can free them. None if no rule is to run.
        self.saved: list[Any] = []
        self.edge_stops: list[int] = []  # one past its edges, of which its first operand's is last
        self.next_edge: list[int] = []  # the number of the edge whose gradient is added next
        self.grads: list[Any] = []  # the sum so far, for `Flow` to fill
        # By edge:
        self.targets: list[int] = []
        self.edge_numbers: list[int] = []

        self.wanted: dict[int, Node] = {}  # whose gradients are the call's results
        self.versions: dict[Leaf, int] = {}  # the earliest version that the forward pass read
        self.dropped: dict[int, Dropped] = {}  # the saved values that are still to be replayed
        self.regions: dict[Region, list[int]] = {}  # the positions of those, by checkpoint
        self._inputs = inputs  # None stands for every leaf
        self._stop_at_inputs = stop_at_inputs
        self._todo: list[Node | None] = list(reversed(roots))  # None: leave the node below it
        self._found: list[int] = []  # positions of operands whose consumer is still to be left
        self._seen: dict[Node, int] = {}
        self._on_own_pages = False
        # The walk remembers only nodes that are used more than once, and must remember these.
        for node in (*roots, *inputs) if inputs else roots:
            node.uses += 2

    @property
    def complete(self) -> bool:
        return not self._todo

    def walk(self, steps: int) -> int:
        """Take up to `steps` steps, and return how many were taken."""
        if not self._on_own_pages and len(self._todo) + len(self.nodes) > _LARGE:
            self._on_own_pages = True
            rows = (self.nodes, self.saved, self.edge_stops, self.next_edge, self.grads)
            for table in (*rows, self.targets, self.edge_numbers, self._todo):
                table.extend(_OwnPages())
        taken = self._walk(steps)
        self.grads += [None] * (len(self.nodes) - len(self.grads))
        return taken

    def _walk(self, steps: int) -> int:
        todo, found, seen, inputs = self._todo, self._found, self._seen, self._inputs
        nodes, next_edge, targets, edge_numbers = (
            self.nodes,
            self.next_edge,
            self.targets,
            self.edge_numbers,
        )
        pins, edge_stops = self.saved, self.edge_stops
        for step in range(steps):
            if not todo:
                return step
            node: Any = todo.pop()
            if node is not None:
                if node.uses > 1 and node in seen:
                    found.append(seen[node])
                elif type(node) is Version:
                    found.append(self._meet_leaf(node))
                elif inputs is not None and self._stop_at_inputs and node in inputs:
                    found.append(self._add_terminal(node))
                else:
                    todo.append(node)
                    todo.append(None)
                    if node.rest:
                        todo += node.rest[::-1]
                    if node.second is not None:
                        todo.append(node.second)
                    todo.append(node.first)
                continue

            node = todo.pop()
            edges = 1 if node.second is None else 2 + len(node.rest)
            if inputs is not None and max(found[-edges:]) == UNNEEDED:
                del found[-edges:]
                found.append(self._add_terminal(node))
                continue
            saved = node.saved
            if saved is None:
                raise GraphFreedError(
                    f"an earlier call freed the values that `{node.op.name}` saved.\n"
                    "To go through a graph twice, pass retain_graph=True to the first call."
                )
            while edges:
                edges -= 1
                target = found.pop()
                targets.append(target)
                if target >= 0:
                    number = next_edge[target] = next_edge[target] + 1
                    edge_numbers.append(number)
                else:
                    edge_numbers.append(0)
            position = len(nodes)
            if type(saved) is Dropped:
                self.dropped[position] = saved
                self.regions.setdefault(saved.region, []).append(position)
            nodes.append(node)
            pins.append(saved)
            edge_stops.append(len(targets))
            next_edge.append(0)
            found.append(position)
            if node.uses > 1:
                seen[node] = position
                if inputs is not None and node in inputs:
                    self.wanted[position] = node
        return steps

    def connect_roots(self) -> list[tuple[int, int]]:
        """End the walk. Returns the position of each root, and the edge number of its seed."""
        edges = []
        for target in reversed(self._found):
            if target != UNNEEDED:
                self.next_edge[target] += 1
            edges.append((target, self.next_edge[target] if target != UNNEEDED else 0))
        self._seen.clear()
        return edges[::-1]

    def _meet_leaf(self, version: Version) -> int:
        leaf = version.leaf
        position = self._seen.get(leaf)
        if position is None:
            self.versions[leaf] = version.writes
            position = self._add_terminal(leaf)
        elif version.writes < self.versions[leaf]:
            self.versions[leaf] = version.writes
        self._seen[version] = position
        return position

    def _add_terminal(self, node: Node) -> int:
        """Place a node whose rules need not run, if its gradient is wanted."""
        if self._inputs is None or node in self._inputs:
            position = len(self.nodes)
            self.nodes.append(node)
            self.saved.append(None)
            self.edge_stops.append(len(self.targets))
            self.next_edge.append(0)
            self.wanted[position] = node
        else:
            position = UNNEEDED
        if node.uses > 1 or type(node) is Leaf:
            self._seen[node] = position
        return position
