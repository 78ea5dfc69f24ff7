"""The part of a graph between a function's inputs and outputs, and what a pass through it costs."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from agrad.engine.backward.visit import Procedure
from agrad.graph import costs
from agrad.graph.node import Node
from agrad.tensors.core import Tensor

_BATCHED_NODE = 5 * costs.NODE  # nanoseconds of overhead for one node under `vmap`
_FEW = 3  # passes; up to here, making them one by one is quicker than batching them
# Elements, over all the passes of a batch: of its largest gradient, and of all of them together.
_LARGEST, _TOTAL = 2**20, 2**26


class Span:
    """The nodes that lead to the outputs and depend on the inputs."""

    def __init__(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
        self.nodes = [inner for node in _between(outputs, inputs) for inner in _unfolded(node)]
        sizes = [math.prod(node.shape) for node in self.nodes]
        self._largest, self._total = max(sizes, default=0), sum(sizes)
        # It may read values or keep what it is given, so it must get one true gradient at a time.
        self.has_user_code = any(
            isinstance(node.op, Procedure) or (node.extras is not None and node.extras.hooks)
            for node in self.nodes
        )

    def batch_size(self, passes: int) -> int:
        """How many of so many passes to make at once."""
        fitting = min(_LARGEST // max(self._largest, 1), _TOTAL // max(self._total, 1))
        if self.has_user_code or min(passes, fitting) <= _FEW:
            return 1
        return math.ceil(passes / math.ceil(passes / fitting))  # batches of even size

    def favours_forward(self, rows: int, columns: int) -> bool:
        """Whether a Jacobian is cheaper by columns. They go back through a recorded pass."""
        if self.has_user_code:
            return False
        return self._cost(rows) > 3 * self._cost(1) + 1.5 * self._cost(columns)

    def _cost(self, passes: int) -> float:
        size = self.batch_size(passes)
        overhead = math.ceil(passes / size) * (costs.NODE if size == 1 else _BATCHED_NODE)
        return len(self.nodes) * overhead + passes * self._total * costs.ELEMENT


def _unfolded(node: Node) -> Collection[Node]:
    """A replay of a `jit` function costs what the nodes that it stands for do."""
    return (node.op.inner_nodes if isinstance(node.op, Procedure) else None) or [node]


def _between(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Node]:
    depends = {x._node: True for x in inputs if x._node is not None}
    todo = [y._node for y in outputs if y._node is not None]
    while todo:
        node = todo[-1]
        if node not in depends:
            parents = node.parents
            if unknown := [parent for parent in parents if parent not in depends]:
                todo += unknown
                continue
            depends[node] = any(map(depends.get, parents))
        todo.pop()
    return [node for node, found in depends.items() if found]
