"""When and where a scheduler's jobs run. That never changes the order of taking their results.

Note [Deferred jobs]. While a model trains on two cores, one of BLAS's threads spins on the second.
A job that ran beside a slice would end no sooner, and the loop's thread would have to queue for its
core. So under `compute` a job is then *deferred*: it starts only when the scheduler needs its
result, on a worker that the loop's thread outranks. The jobs that are due next share the trip.
"""

from __future__ import annotations

import heapq
import threading
import time
from collections import deque
from functools import partial
from typing import TYPE_CHECKING, Any

from agrad.engine.drivers import low_priority
from agrad.engine.drivers.alarm import Alarm
from agrad.engine.drivers.pool import Backlog
from agrad.engine.drivers.requests import Io, Kernel
from agrad.engine.settings import CORES, SETTINGS
from agrad.graph import blas_threads, costs

if TYPE_CHECKING:
    from agrad.engine.drivers.scheduler import Entry


class Job:
    """A kernel for the pool."""

    __slots__ = ("answer", "due", "ended", "entry", "error", "kernel", "order", "taken")

    def __init__(self, entry: Entry, kernel: Kernel, due: float, sequence: int) -> None:
        self.entry = entry
        self.kernel = kernel
        self.due = due  # the logical time at which its result is taken
        self.order = (due, sequence)
        self.ended = self.taken = False
        self.answer: Any = None
        self.error: BaseException | None = None

    @property
    def wanted(self) -> bool:
        return not (self.taken or self.entry.done.done())


Queued = tuple[tuple[float, int], Job]  # a job in a heap, behind its `order`


class Dispatcher:
    """Starts one scheduler's jobs, and wakes it when some have ended."""

    def __init__(self, alarm: Alarm) -> None:
        self.ended: deque[Job] = deque()  # workers append to it
        self._alarm = alarm
        self._backlog = Backlog()
        self._deferred: list[Queued] = []  # a heap

    def submit(self, job: Job, may_defer: bool) -> None:
        if isinstance(job.kernel, Io):
            threading.Thread(target=self._run, args=([job], True), name="agrad-io").start()
        elif may_defer and job.kernel.cost < costs.UNDEFERRED and _one_core_is_left():
            heapq.heappush(self._deferred, (job.order, job))
        else:
            self._start([job])

    def start_if_deferred(self, first: Job) -> None:
        """The scheduler is about to wait for this job, the first due of those that it wants."""
        deferred = self._deferred
        while deferred and not deferred[0][1].wanted:
            heapq.heappop(deferred)
        if not deferred or deferred[0][1] is not first:
            return
        jobs, cost = [heapq.heappop(deferred)[1]], first.kernel.cost
        while deferred and (cost := cost + deferred[0][1].kernel.cost) <= costs.TRIP:
            jobs.append(heapq.heappop(deferred)[1])
        trip = partial(self._run_trip, jobs, _millisecond())
        if not low_priority.submit(trip, self._alarm.wake_from_thread):
            self._start(jobs)
            if first.ended:  # the pool may have shrunk to no workers, and run it here
                self._alarm.wake_from_thread()

    def start_all_deferred(self) -> None:
        while self._deferred:
            self._start([heapq.heappop(self._deferred)[1]])

    def clear(self) -> None:
        self._deferred.clear()
        self.ended.clear()

    def _start(self, jobs: list[Job]) -> None:
        # The work's total so far picks the pool's lane: short or long.
        order, total = jobs[0].order, jobs[0].entry.pooled_cost
        self._backlog.submit(order, total, lambda pooled: self._run(jobs, pooled))

    # On a worker, unless there are none

    def _run(self, jobs: list[Job], pooled: bool) -> None:
        for job in jobs:
            self._run_job(job, pooled)
        if pooled:
            self._alarm.wake_from_thread()

    def _run_trip(self, jobs: list[Job], began: int) -> None:
        """Run deferred jobs, and let the loop check its timers once when the millisecond changes.

        uvloop waits in whole milliseconds, counted from when it falls asleep. A timer that was
        nearly due when the trip began would otherwise be a millisecond late.
        """
        nudged = False
        for job in jobs:
            if not nudged and _millisecond() != began:
                nudged = True
                self._alarm.nudge_loop()
            self._run_job(job, True)

    def _run_job(self, job: Job, pooled: bool) -> None:
        if job.wanted and not self._alarm.loop.is_closed():
            try:
                job.answer = job.kernel.run(pooled)
            except BaseException as error:
                job.error = error
            self.ended.append(job)
            job.ended = True


def _millisecond() -> int:
    return time.monotonic_ns() // 1_000_000


def _one_core_is_left() -> bool:
    # With more cores, the workers could gain much by taking turns with the spinning threads.
    return CORES == 2 and blas_threads.are_spinning() and SETTINGS.workers > 0
