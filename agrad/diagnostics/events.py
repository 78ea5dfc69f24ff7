"""What a trace is made of, and the arrangements of it that need no picture."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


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
        end: The same, for its end. An async node's time includes what it awaited. It equals
            `start` if the node has not ended, or never did because its call stopped.
    """

    call: int
    depth: int
    name: str
    thread: str
    pooled: bool
    start: float
    end: float


def by_thread(events: Sequence[Event]) -> dict[str, list[Event]]:
    """Each thread's events: the callers' threads as they appear, then the workers by name."""
    threads: dict[str, list[Event]] = defaultdict(list)
    for event in sorted(events, key=lambda event: event.thread if event.pooled else ""):
        threads[event.thread].append(event)
    return threads


def into_rows(events: Sequence[Event]) -> list[list[Event]]:
    """Spread events over as few rows as keep them apart. Nodes that await overlap on a thread."""
    rows: list[list[Event]] = []
    busy: list[tuple[float, int]] = []  # a heap of rows, by when they are free again
    free: list[int] = []
    for event in sorted(events, key=lambda event: event.start):
        while busy and busy[0][0] <= event.start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        if not free:
            free.append(len(rows))
            rows.append([])
        row = heapq.heappop(free)
        rows[row].append(event)
        heapq.heappush(busy, (event.end, row))
    return rows


def summarize(events: Sequence[Event]) -> str:
    """A table with a line per op, the one that took longest first."""
    ops: dict[str, list[Event]] = defaultdict(list)
    for event in events:
        ops[event.name].append(event)
    times = {name: [(e.end - e.start) * 1e3 for e in runs] for name, runs in ops.items()}
    width = max(map(len, ["op", *ops]))
    lines = [f"{'op':{width}}     nodes   in pool   total ms    mean ms     max ms"]
    for name in sorted(ops, key=lambda name: -sum(times[name])):
        count, total = len(ops[name]), sum(times[name])
        pooled = sum(event.pooled for event in ops[name])
        lines.append(
            f"{name:{width}} {count:9} {pooled:9} "
            f"{total:10.3f} {total / count:10.3f} {max(times[name]):10.3f}"
        )
    return "\n".join(lines)


def chrome_records(events: Sequence[Event]) -> list[dict[str, Any]]:
    """The events in Chrome's trace format, where those of one track may not overlap in part."""
    tracks = [
        (f"{thread} ({number})" if number > 1 else thread, row)
        for thread, own in by_thread(events).items()
        for number, row in enumerate(into_rows(own), 1)
    ]
    records: list[dict[str, Any]] = [
        {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "agrad"}}
    ]
    for tid, (title, row) in enumerate(tracks, 2):
        track = {"pid": 1, "tid": tid}
        records.append({"ph": "M", "name": "thread_name", **track, "args": {"name": title}})
        records += (
            {
                "ph": "X",
                "name": event.name,
                **track,
                "ts": event.start * 1e6,
                "dur": (event.end - event.start) * 1e6,
                "args": {"call": event.call, "depth": event.depth},
            }
            for event in row
        )
    return records
