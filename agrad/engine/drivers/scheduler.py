"""The asyncio driver: one task per loop that interleaves all the work on it, in logical time.

*Logical time* is the sum of the estimated costs of what has run. The order of work depends on no
other clock, so it is the same on every run.

Note [The pause]. `gather` and task groups take a few loop turns to pass control on. If a result
from the pool could be taken during those, the work that they are about to start would race it. So
after a task or a piece of work begins or ends, no result is taken for a while.

Note [Hand-overs]. A slice of `compute` lasts one loop turn, but many if it meets a first import.
Work that such a `gather` is about to start would then join the queue earlier than on the next run.
So when a caller's task ends with its work, no slice runs either until control has been passed on.
A task that goes on to its next `compute` hands nothing over, and is spared those turns.

Note [Beside long work]. BLAS has one set of threads. While workers keep them busy, a light product
that needs them can spin for tens of milliseconds, and must not do so on the loop's thread. Such a
product is priced at `costs.THREADED` or more, and that much counts as heavy while long work has a
job in the pool. Beside short work, the extra trips would cost more than they save. `compute` puts
the loop first and always makes them: see `Op._scheduled`.

Note [Abreast]. When nothing is ready, the clock jumps to the next job's due time. Of several tasks
that train one model, one would then run ahead alone, with a trip to the pool for each light job. So
under `compute` the clock also passes the jobs that come next and are alike. The tasks stay abreast:
their light jobs can share a trip, and they find the same weights in the CPU's cache.

If the first job is a backward call's, those results are taken before the next slice, so that calls
that then end share one pause. That stops at a trip's worth, or the first would wait for all the
others' heavy jobs. A function's slices are longer, and gain more by running beside the pool.
"""

from __future__ import annotations

import asyncio
import heapq
import itertools
import types
from collections import deque
from collections.abc import Generator
from contextvars import Context
from typing import Any

from agrad import forks
from agrad.engine.commit import ledger
from agrad.engine.drivers.alarm import Alarm
from agrad.engine.drivers.jobs import Dispatcher, Job, Queued
from agrad.engine.drivers.ready_queue import ReadyQueue
from agrad.engine.drivers.requests import Await, InnerCall, Io, Kernel
from agrad.engine.drivers.work import Work
from agrad.graph import costs

_PAUSE = 16  # loop turns
_LONGEST_PAUSE = 256  # loop turns; when work keeps arriving for this long, it comes from outside

_schedulers: dict[asyncio.AbstractEventLoop, Scheduler] = {}
forks.in_child(_schedulers.clear)


class Entry:
    """The scheduler's record of one piece of work. An inner call shares `done` and `hook_tasks`."""

    __slots__ = ("done", "hook_tasks", "outer", "pooled_cost", "queued", "under_compute", "work")

    def __init__(
        self,
        work: Work,
        done: asyncio.Future[None],
        hook_tasks: dict[Await, asyncio.Task[None]],
        under_compute: bool,
        outer: tuple[Entry, InnerCall] | None = None,
    ) -> None:
        self.work = work
        self.done = done  # set when the work has finished or failed, cancelled with its caller
        self.hook_tasks = hook_tasks
        self.under_compute = under_compute  # it is a `compute`, or a call that one has made
        self.outer = outer  # for an inner call: who asked for it
        self.queued = False
        self.pooled_cost: float = 0 if outer is None else outer[0].pooled_cost  # of its jobs so far


class Scheduler:
    """Serves one loop's work, from when some arrives until none is left."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._ready: ReadyQueue[Entry] = ReadyQueue()
        self._entries: dict[asyncio.Future[None], Entry] = {}
        self._clock = 0.0
        self._sequence = itertools.count()
        self._alarm = Alarm(loop)
        self._dispatcher = Dispatcher(self._alarm)
        self._jobs: list[Queued] = []  # a heap
        self._long_jobs: deque[Job] = deque()  # see Note [Beside long work]
        self._mid_slice: set[Entry] = set()  # work whose slice is running in a task of its own
        self._waits_for_slice = False  # still true in the turn in which that slice ends
        self.advancing: Work | None = None  # work whose slice is running in the scheduler's task
        self.spare_greenlet: Any = None  # left by one `compute` for the next
        self._pause = 0
        self._has_served_compute = False
        self._last_caller: asyncio.Task[Any] | None = None  # of the work that has just ended
        # False once a timer or I/O has started work midway, which no run repeats. Results are then
        # taken as they come, until no work is left.
        self._in_due_order = True
        self._start()

    @staticmethod
    def of(loop: asyncio.AbstractEventLoop) -> Scheduler:
        scheduler = _schedulers.get(loop)
        if scheduler is None:
            for other in _schedulers.copy():
                if other.is_closed():
                    _schedulers.pop(other, None)
                    ledger.close_abandoned(everywhere=True)
            scheduler = _schedulers[loop] = Scheduler(loop)
        return scheduler

    @property
    def serves_several(self) -> bool:
        """Whether it serves more than one piece of work."""
        return len(self._entries) > 1

    def admit(self, work: Work, under_compute: bool, pause: bool = True) -> Entry:
        """Begin to serve this work. It needs no pause if no other can be starting with it."""
        entry = Entry(work, self._loop.create_future(), {}, under_compute)
        self._entries[entry.done] = entry
        self._has_served_compute |= under_compute
        self._note_activity(_PAUSE if pause else 0)
        self._follow_up(entry)
        return entry

    def dismiss(self, entry: Entry) -> list[asyncio.Task[None]]:
        """Stop serving it. Returns the tasks whose end its caller must wait for."""
        if self._entries.pop(entry.done, None) is not None:
            if not self._entries and _schedulers.get(self._loop) is self:
                del _schedulers[self._loop]
            if self._loop.is_closed():
                return []
            for task in entry.hook_tasks.values():
                task.cancel()
            if not entry.done.done():
                entry.done.set_result(None)
            self._note_activity()
            self._mid_slice.discard(entry)
            if self._has_served_compute and self._entries:
                self._last_caller = entry.work.status.task
        tasks = [*entry.hook_tasks.values()]
        return tasks if self._entries else [*tasks, self._task]

    def begin_slice(self, entry: Entry) -> None:
        """Run nothing else until `end_slice`: this work is running in a task of its own."""
        if not entry.done.done():
            self._mid_slice.add(entry)

    def end_slice(self, entry: Entry, cost: float) -> None:
        """The work has stopped running in its own task, having spent so much."""
        if entry in self._mid_slice:
            self._mid_slice.remove(entry)
            self._alarm.wake()
        elif self._alarm.asleep:  # something other than us had woken it
            self._note_activity()
        self._after_slice(entry, cost)

    def _start(self) -> None:
        # Not create_task: an eager factory would run the scheduler inside its caller.
        self._task = asyncio.Task(self._serve(), loop=self._loop, name="agrad", context=Context())
        self._task.add_done_callback(self._restart_if_needed, context=Context())

    def _restart_if_needed(self, task: asyncio.Task[None]) -> None:
        """Whatever ended the task, no work is left hanging."""
        error = None if task.cancelled() else task.exception()
        if error is not None:  # Ctrl-C between two of our own lines: trust none of the state
            for entry in list(self._entries.values()):
                entry.work.fail(error if isinstance(error, Exception) else asyncio.CancelledError())
                self.dismiss(entry)
        elif self._entries:  # somebody cancelled every task, ours among them
            self._start()

    async def _serve(self) -> None:
        """Each round takes the results that are due, if any, and then runs one slice."""
        paused = 0  # loop turns, in a row
        together = 0  # results that are yet to be taken before the next slice
        while self._entries:
            self._waits_for_slice = bool(self._mid_slice)
            if self._waits_for_slice:
                await self._alarm.sleep()
                continue
            if self._last_caller is not None:  # see Note [Hand-overs]
                turns = _PAUSE if self._in_due_order and self._last_caller.done() else 0
                self._last_caller = None
                await self._let_loop_turn(turns)
                continue
            if not self._in_due_order:
                self._jobs.clear()
                self._dispatcher.start_all_deferred()
                while self._dispatcher.ended:
                    self._take_result(self._dispatcher.ended.popleft())
            elif (job := self._first_job()) and (job.due <= self._clock or self._ready.empty()):
                # Take results in due order: completion order depends on the OS.
                if self._pause:  # see Note [The pause]
                    paused += 1
                    self._in_due_order = paused < _LONGEST_PAUSE
                    await self._let_loop_turn()
                    continue
                paused = 0
                if not job.ended:
                    self._dispatcher.start_if_deferred(job)
                    # Even if it has ended by now: its worker is free only once it wakes us.
                    await self._alarm.sleep()
                    continue
                if job.due > self._clock and job.entry.under_compute:
                    together = self._pass_alike(job)
                self._take_result(job)
                together -= 1
                if together > 0:
                    continue

            together = 0
            if (entry := self._ready.get()) is not None:
                self._run_slice(entry)
                await self._let_loop_turn()  # so that a nested call is queued by then
                if entry.under_compute and entry.pooled_cost:
                    # After a job the caches are cold, and slices outlast their estimates. A timer
                    # of uvloop's takes two turns from a slice's end to wake its task, which should
                    # not wait for a second slice.
                    await self._let_loop_turn(2 if entry.work.in_own_task else 1)
            elif self._entries and not (self._in_due_order and self._first_job()):
                await self._alarm.sleep()
        self._jobs.clear()
        self._long_jobs.clear()
        self._dispatcher.clear()
        self.spare_greenlet = self._last_caller = None

    @types.coroutine
    def _let_loop_turn(self, turns: int = 1) -> Generator[None, None, None]:
        """Let other tasks run. Every turn counts towards the pause."""
        while turns and self._entries:
            turns -= 1
            if self._pause:
                self._pause -= 1
            yield  # what `asyncio.sleep(0)` comes to, without its two frames

    def _note_activity(self, pause: int = _PAUSE) -> None:
        """A task or a piece of work began or ended. See Note [The pause]."""
        self._pause = max(self._pause, pause)
        if self._alarm.asleep:
            # If we were waiting for the pool, this came from outside, at a moment that no run
            # repeats. The order is lost anyway, so the newcomer need not wait for the job.
            if self._jobs and not (self._mid_slice or self._waits_for_slice):
                self._in_due_order = False
            self._alarm.wake()

    def _run_slice(self, entry: Entry) -> None:
        """Work that is `in_own_task` runs the slice there, in the next turn."""
        entry.queued = False
        if entry.done.done():
            return
        work = self.advancing = entry.work
        shuffle = work.shuffle
        while self._long_jobs and not self._long_jobs[0].wanted:
            self._long_jobs.popleft()
        budget = costs.SLICE if shuffle is None else shuffle.randint(1, 3) * costs.NODE
        cost = work.advance(budget, costs.THREADED if self._long_jobs else costs.HEAVY)
        self.advancing = None
        if cost is None:
            self.begin_slice(entry)
        else:
            self._after_slice(entry, cost)

    def _after_slice(self, entry: Entry, cost: float) -> None:
        self._clock += cost
        place = entry.work.place
        if place.depth:
            self._ready.charge(place.ticket, cost, self._clock)
        self._follow_up(entry)

    def _follow_up(self, entry: Entry) -> None:
        """After anything happened to the work: serve its requests, and queue it or end it."""
        work = entry.work
        if entry.done.done():
            return
        if work.failed:
            self.dismiss(entry)
            return
        while (request := work.take_request()) is not None:
            if isinstance(request, Kernel):
                self._submit(entry, request)
            elif isinstance(request, Await):
                self._start_async_hook(entry, request)
            elif isinstance(request, InnerCall):
                shared = entry.done, entry.hook_tasks, entry.under_compute
                self._follow_up(Entry(request.call, *shared, (entry, request)))

        if work.ready:
            if not entry.queued:
                entry.queued = True
                time = self._clock
                if work.shuffle is not None:
                    time += work.shuffle.random() * 16 * costs.NODE
                self._ready.put(entry, work.place.depth, work.place.ticket, time)
        elif work.finished:
            if entry.outer is None:
                self.dismiss(entry)
            else:
                outer, nested = entry.outer
                outer.work.resume(nested, None)
                self._follow_up(outer)

    def _submit(self, entry: Entry, kernel: Kernel) -> None:
        patience: float = costs.PATIENCE
        if entry.work.shuffle is not None:
            patience *= 2 * entry.work.shuffle.random()
        job = Job(entry, kernel, self._clock + patience * kernel.cost, next(self._sequence))
        heapq.heappush(self._jobs, (job.order, job))
        if not isinstance(kernel, Io):
            if entry.pooled_cost >= costs.LONG and kernel.cost >= costs.HEAVY:
                self._long_jobs.append(job)
            entry.pooled_cost += kernel.cost
        self._dispatcher.submit(job, may_defer=entry.under_compute and self._in_due_order)

    def _first_job(self) -> Job | None:
        """The job that is due first, of those whose result is still wanted."""
        jobs, ended = self._jobs, self._dispatcher.ended
        while ended and not ended[0].wanted:
            ended.popleft()
        while jobs:
            _, job = jobs[0]
            if job.wanted:
                return job
            heapq.heappop(jobs)
        return None

    def _pass_alike(self, first: Job) -> int:
        """Move the clock past the jobs in a row that are like the first due. See Note [Abreast].

        Returns how many results to take before the next slice.
        """
        name, most, alike = first.kernel.name, costs.ALIKE * first.kernel.cost, []
        while (job := self._first_job()) and job.kernel.name == name and job.kernel.cost <= most:
            alike.append(heapq.heappop(self._jobs))
        for queued in alike:
            heapq.heappush(self._jobs, queued)
        if alike:  # a cost that is negative or NaN is not even like itself
            self._clock = alike[-1][1].due
        if first.entry.work.in_own_task:
            return 1
        totals = itertools.accumulate(job.kernel.cost for _, job in alike)
        return sum(total <= costs.TRIP for total in totals)

    def _take_result(self, job: Job) -> None:
        if not job.wanted:
            return
        self._clock = max(self._clock, job.due)
        if job.error is None:
            job.entry.work.resume(job.kernel, job.answer)
        else:
            job.entry.work.fail(job.error)
        job.taken, job.answer, job.error = True, None, None
        self._follow_up(job.entry)

    def _start_async_hook(self, entry: Entry, request: Await) -> None:
        task = request.task = entry.hook_tasks[request] = asyncio.Task(
            self._run_async_hook(entry, request),
            loop=self._loop,
            name=f"agrad: {request.code.what}",
            context=request.context,
        )
        # A task that is cancelled before its first step never enters `_run_async_hook`.
        task.add_done_callback(lambda _: self._end_hook(entry, request, asyncio.CancelledError()))
        self._note_activity()

    async def _run_async_hook(self, entry: Entry, request: Await) -> None:
        # Report from inside the task: a done-callback would be a loop turn late.
        try:
            answer = await request.awaitable
        except GeneratorExit:
            raise
        except BaseException as error:
            self._end_hook(entry, request, error)
        else:
            self._end_hook(entry, request, None, answer)

    def _end_hook(
        self, entry: Entry, request: Await, error: BaseException | None, answer: Any = None
    ) -> None:
        if entry.hook_tasks.pop(request, None) is None or entry.done.done():
            return
        if error is None:
            entry.work.resume(request, answer)
        else:
            request.code.annotate(error)
            entry.work.fail(error)
        self._note_activity()
        self._follow_up(entry)
