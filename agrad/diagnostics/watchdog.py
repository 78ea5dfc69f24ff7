"""Debug mode's thread. It notices calls that have stopped moving, and a GIL that was held."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from agrad.engine.backward.call import Call
from agrad.engine.commit import ledger
from agrad.engine.drivers.requests import Kernel
from agrad.forks import GRAPH_LOCK

_IDLE_SECONDS = 0.25  # the thread ends after so long with no call to watch


@dataclass
class _Sighting:
    progress: int
    since: float
    reported: bool = False


class Watchdog:
    """Runs only while the calls given to `watch` are open."""

    def __init__(
        self, tick: float, patience: float, on_stall: Callable[[list[Call]], None]
    ) -> None:
        self._tick, self._patience, self._on_stall = tick, patience, on_stall
        self._watched: dict[int, _Sighting] = {}
        self._running_in: int | None = None  # a process ID: a forked child has no such thread
        self._due = 0.0  # when the thread should next wake
        self._delays: deque[tuple[float, float]] = deque(maxlen=256)  # (due, woke)

    def watch(self, call: Call) -> None:
        with GRAPH_LOCK:
            self._watched[call.number] = _Sighting(-1, time.perf_counter())
            start, self._running_in = self._running_in != os.getpid(), os.getpid()
        if start:
            self._due = time.perf_counter() + self._tick
            threading.Thread(target=self._run, name="agrad-debug", daemon=True).start()

    def longest_delay(self, start: float, end: float) -> float:
        """The longest that this thread, which wanted the GIL, went without it in that period."""
        delays = [(self._due, end), *self._delays.copy()]
        return max(min(woke, end) - max(due, start) for due, woke in delays)

    def _run(self) -> None:
        busy = checked = time.perf_counter()
        while True:
            time.sleep(self._tick)
            now = time.perf_counter()
            if now - self._due > self._tick:
                self._delays.append((self._due, now))
            self._due = now + self._tick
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
            calls = {call.number: call for call in ledger.open_calls()}
            watched = self._watched = {n: s for n, s in self._watched.items() if n in calls}
            watched = watched.copy()
        busy_threads = set()
        for number in sorted(watched, reverse=True):  # nested calls before their parents
            call, sighting = calls[number], watched[number]
            computing = not all(kernel.ended for kernel in _kernels(call))
            if call.progress != sighting.progress or computing or sighting.since == now:
                sighting.progress, sighting.since, sighting.reported = call.progress, now, False
                busy_threads.add(call.thread)
                if call.parent in watched:
                    watched[call.parent].since = now
        stalled = []
        for number, sighting in watched.items():
            call = calls[number]
            queued = call.ready or _kernels(call)
            if queued and call.running is None and call.thread in busy_threads:
                sighting.since = now  # only queued behind others
            elif now - sighting.since >= self._patience and not sighting.reported:
                sighting.reported = True
                stalled.append(call)
        if stalled:
            self._on_stall(stalled)


def _kernels(call: Call) -> list[Kernel]:
    return [request for request in call.waiting.copy() if isinstance(request, Kernel)]
