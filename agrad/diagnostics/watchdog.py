"""Debug mode's thread. It notices calls that have stopped moving, and a GIL that was held."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from agrad.diagnostics.waits import running_place
from agrad.engine.backward.call import Call
from agrad.engine.commit import ledger
from agrad.engine.drivers.requests import Kernel
from agrad.engine.drivers.work import Work
from agrad.forks import GRAPH_LOCK

_IDLE_SECONDS = 0.25  # the thread ends after so long with no call to watch


@dataclass
class _Sighting:
    progress: int
    since: float
    reported: bool = False
    work: Work | None = None
    last_seen: tuple[int, tuple[str, int] | None] = (-1, None)  # its progress, and its line


class Watchdog:
    """Runs only while the calls given to `watch` are open."""

    def __init__(
        self, tick: float, patience: float, on_stall: Callable[[list[Work]], None]
    ) -> None:
        self._tick, self._patience, self._on_stall = tick, patience, on_stall
        self._watched: dict[int, _Sighting] = {}
        self._running_in: int | None = None  # a process ID: a forked child has no such thread
        self._due = 0.0  # when the thread should next wake
        self._delays: deque[tuple[float, float]] = deque(maxlen=256)  # (due, woke)

    def watch(self, call: Work) -> None:
        with GRAPH_LOCK:
            self._watched[call.place.number] = _Sighting(-1, time.perf_counter(), work=call)
            start, self._running_in = self._running_in != os.getpid(), os.getpid()
        if start:
            self._due = time.perf_counter() + self._tick
            threading.Thread(target=self._run, name="agrad-debug", daemon=True).start()

    def longest_delay(self, start: float, end: float) -> float:
        """The longest that this thread, which wanted the GIL, went without it in that period."""
        delays = [(self._due, end), *self._delays.copy()]
        return max(min(woke, end) - max(due, start) for due, woke in delays)

    def line_held(self, work: Work) -> tuple[str, int] | None:
        """The line on which the work was last seen running, since it last made progress."""
        sighting = self._watched.get(work.place.number)
        progress, line = (-1, None) if sighting is None else sighting.last_seen
        return line if progress == work.status.progress else None

    def _note_lines(self) -> None:
        for sighting in self._watched.copy().values():
            if (work := sighting.work) is not None and work.status.running is not None:
                sighting.last_seen = (work.status.progress, running_place(work))

    def _run(self) -> None:
        busy = checked = time.perf_counter()
        while True:
            time.sleep(self._tick)
            now = time.perf_counter()
            if now - self._due > self._tick:
                self._delays.append((self._due, now))
            self._due = now + self._tick
            self._note_lines()
            if now - checked >= min(self._patience, _IDLE_SECONDS) / 4:
                checked = now
                self._check(now)
                self._due = time.perf_counter() + self._tick
            with GRAPH_LOCK:
                if self._watched:
                    busy = now
                elif now - busy > _IDLE_SECONDS:
                    self._running_in = None
                    return

    def _check(self, now: float) -> None:
        with GRAPH_LOCK:
            calls = {call.place.number: call for call in ledger.open_work()}
            watched = self._watched = {n: s for n, s in self._watched.items() if n in calls}
            watched = watched.copy()
        busy_threads = set()
        for number in sorted(watched, reverse=True):  # nested calls before their parents
            call, sighting = calls[number], watched[number]
            if not _waits_itself(call):
                sighting.since = now  # a `compute` that waits for a call, which is watched itself
            computing = not all(kernel.ended for kernel in _kernels(call))
            if call.status.progress != sighting.progress or computing or sighting.since == now:
                sighting.progress, sighting.since, sighting.reported = (
                    call.status.progress,
                    now,
                    False,
                )
                busy_threads.add(call.status.thread)
                if call.place.parent in watched:
                    watched[call.place.parent].since = now
        stalled = []
        for number, sighting in watched.items():
            call = calls[number]
            queued = call.ready or _kernels(call)
            if queued and call.status.running is None and call.status.thread in busy_threads:
                sighting.since = now  # only queued behind others
            elif now - sighting.since >= self._patience and not sighting.reported:
                sighting.reported = True
                stalled.append(call)
        if stalled:
            self._on_stall(stalled)


def _waits_itself(work: Work) -> bool:
    return bool(isinstance(work, Call) or work.ready or work.waiting or work.status.running)


def _kernels(call: Work) -> list[Kernel]:
    return [request for request in list(call.waiting) if isinstance(request, Kernel)]
