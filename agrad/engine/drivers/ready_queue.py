"""The ready queue: the deepest work goes first, but holds nobody else up for long.

A top-level call and all that is nested in it are one *family*. Running the deepest first finishes
nested calls before their siblings begin, which keeps memory low. Left at that, a hook that makes
nested calls in a loop would keep every other family waiting for ever.

So once a family has spent `costs.LEAD` ahead of the top level, it is *parked*: it goes to the back
of the top level's line as a whole, and resumes, deepest first again, when its turn comes.
"""

from __future__ import annotations

import asyncio
import itertools
from typing import Generic, NamedTuple, TypeVar

from agrad.graph import costs

T = TypeVar("T")


class _Item(NamedTuple):
    priority: int  # minus the depth
    time: float
    sequence: int  # unique, so the fields below are never compared
    family: int
    entry: object  # None marks the turn of a parked family


class ReadyQueue(Generic[T]):
    def __init__(self) -> None:
        self._queue: asyncio.PriorityQueue[_Item] = asyncio.PriorityQueue()
        self._sequence = itertools.count()
        self._leads: dict[int, float] = {}  # by family: time spent since the top level last ran
        self._parked: dict[int, list[_Item]] = {}

    def empty(self) -> bool:
        return self._queue.empty()

    def put(self, entry: T, depth: int, family: int, time: float) -> None:
        # Not `_Item(...)`, which takes three times as long.
        item = tuple.__new__(_Item, (-depth, time, next(self._sequence), family, entry))
        self._queue.put_nowait(item)

    def get(self) -> T | None:
        """The entry to run next. It is None if only the turns of parked families were left."""
        while not self._queue.empty():
            item = self._queue.get_nowait()
            if item.entry is None:
                for parked in self._parked.pop(item.family):
                    self._queue.put_nowait(parked)
            elif item.family in self._parked:
                self._parked[item.family].append(item)
            else:
                if not item.priority and self._leads:
                    self._leads.clear()
                return item.entry  # type: ignore[return-value]
        return None

    def charge(self, family: int, cost: float, now: float) -> None:
        """Count a slice that a family's nested work has run."""
        lead = self._leads[family] = self._leads.get(family, 0) + cost
        if lead >= costs.LEAD and family not in self._parked:
            del self._leads[family]
            self._parked[family] = []
            self._queue.put_nowait(_Item(0, now, next(self._sequence), family, None))
