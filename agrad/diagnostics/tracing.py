"""Traces: which nodes ran, in what order, where and when."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Self

from agrad.diagnostics.scopes import Watcher
from agrad.engine.call import Call
from agrad.engine.instruments import Span


@dataclass(frozen=True, slots=True)
class Event:
    """One node that ran.

    Attributes:
        call: Its call, numbered from 0 in the order in which the trace's calls began.
        depth: How deeply that call was nested; 0 at the top level.
        name: The op.
        thread: The name of the thread that computed it.
        pooled: Whether that was one of the pool's workers.
        start: Seconds from the start of the trace.
        end: The same, for its end. An async node's time includes what it awaited.
    """

    call: int
    depth: int
    name: str
    thread: str
    pooled: bool
    start: float
    end: float


class Trace(Watcher):
    """A record of the calls started inside `with ag.trace() as t:`. It changes no schedule."""

    def __init__(self) -> None:
        self._calls: dict[int, int] = {}
        self._spans: list[tuple[int, int, Span]] = []
        self._origin = time.perf_counter()
        self._active = 0

    def __enter__(self) -> Self:
        self._active += 1
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        self._active -= 1  # a task created in the block keeps the mode, but is traced no further
        super().__exit__(*exception)

    @property
    def events(self) -> list[Event]:
        """One event per node run, in the order in which they were picked."""
        zero = self._origin
        return [
            Event(call, depth, s.name, s.thread, s.pooled, s.start - zero, s.end - zero)
            for call, depth, s in self._spans
        ]

    def opened(self, call: Call) -> None:
        if self._active:
            self._calls.setdefault(call.number, len(self._calls))

    def picked(self, call: Call, span: Span) -> None:
        if (number := self._calls.get(call.number)) is not None:
            self._spans.append((number, call.depth, span))
