"""When a call replays each checkpoint. See Note [Checkpoints].

Note [Replay order]. A replay gives values to all the nodes of a region, and each holds them until
it runs. If every region adds a term to the loss, a node of each is ready at once, and replaying on
demand would bring back the whole forward pass. So a node that needs a replay is *parked* until the
call has no other arithmetic left, and then the one that was recorded last goes first.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from heapq import heappop, heappush
from typing import Any

from agrad.engine.backward.plan import Plan
from agrad.engine.drivers.requests import Kernel
from agrad.graph.recipes import Dropped, Ref, Region, refs_in, replay

_Inputs = dict[Region, dict[Ref, Any]]


class Replays:
    """One call's regions. Only one of them is being replayed at a time."""

    def __init__(self, plan: Plan, ready: list[int]) -> None:
        self.parked: set[int] = set()
        self._plan, self._ready = plan, ready
        self._latest: list[tuple[int, int]] = []  # a heap of parked nodes; `begin` skips stale ones
        # For each region: how many replays are still to come, of it and of the regions inside it.
        # A region with two inside it starts at 3, and the inputs kept for it are dropped at 0.
        self._left = Counter(outer for region in plan.regions for outer in region.lineage())
        self._inputs: _Inputs = {}  # of nested regions, so that each need not start from the top

    def park(self, position: int) -> None:
        self.parked.add(position)
        heappush(self._latest, (-self._plan.dropped[position].number, position))

    def begin(self) -> tuple[Region, Kernel]:
        """The region to replay next, and the kernel for that. Give its answer to `end`."""
        while (position := heappop(self._latest)[1]) not in self.parked:
            pass
        dropped = self._plan.dropped
        region = dropped[position].region
        wanted = {p: dropped[p] for p in self._plan.regions.pop(region) if p in dropped}
        lineage = region.lineage()
        inputs = [self._inputs[outer] for outer in lineage if outer in self._inputs]
        start = next((outer for outer in lineage if outer in self._inputs), lineage[-1])
        left = self._left

        def keeps_inputs(reader: Region) -> bool:
            # Those deeper inside another region get theirs when that one's turn comes.
            return reader.outer in lineage and left[reader] > 0

        return region, Kernel(start.cost, _restore, wanted, inputs, keeps_inputs)

    def end(self, region: Region, saved: dict[int, Any], inputs: _Inputs) -> None:
        plan = self._plan
        for position, values in saved.items():
            if plan.dropped.pop(position, None) is not None:
                plan.saved[position] = values
                if position in self.parked:
                    self.parked.remove(position)
                    heappush(self._ready, -position)
        for reader, found in inputs.items():
            self._inputs.setdefault(reader, {}).update(found)
        for outer in region.lineage():
            self._left[outer] -= 1
            if not self._left[outer]:
                self._inputs.pop(outer, None)


def _restore(
    wanted: dict[int, Dropped], inputs: list[dict[Ref, Any]], keeps: Callable[[Region], bool]
) -> tuple[dict[int, Any], _Inputs]:
    refs = {ref for dropped in wanted.values() for ref in refs_in(dropped.template)}
    known = {ref: value for found in inputs for ref, value in found.items()}
    values, passed = replay(refs, known, keeps)
    return {position: dropped.restore(values) for position, dropped in wanted.items()}, passed
