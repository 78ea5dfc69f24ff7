"""The asyncio driver: one task per loop that interleaves all the work on it, in logical time.

*Logical time* is the sum of the estimated costs of what has run. No decision reads a real clock,
so the same program makes the same decisions on every run.

Note [The pause]. `gather` and task groups take a few loop turns to pass control on. If a result
from the pool could be taken during those, the work that they are about to start would race it. So
after a task or a piece of work begins or ends, no result is taken for a while.

Note [Beside long work]. BLAS has one set of threads. While workers keep them busy, a light product
that needs them can spin for tens of milliseconds, and must not do so on the loop's thread. Such a
product is priced at `costs.THREADED` or more, and that much counts as heavy while long work has a
job in the pool. Beside short work, the extra trips would cost more than they save.
"""

from __future__ import annotations

import asyncio
import contextlib
import heapq
import itertools
import threading
from collections import deque
from contextvars import Context
from typing import Any

from agrad import forks
from agrad.engine.commit import ledger
from agrad.engine.drivers.pool import Backlog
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

    __slots__ = ("done", "hook_tasks", "outer", "pooled_cost", "queued", "work")

    def __init__(
        self,
        work: Work,
        done: asyncio.Future[None],
        hook_tasks: dict[Await, asyncio.Task[None]],
        outer: tuple[Entry, InnerCall] | None = None,
    ) -> None:
        self.work = work
        self.done = done  # set when the work has finished or failed, cancelled with its caller
        self.hook_tasks = hook_tasks
        self.outer = outer  # for an inner call: who asked for it
        self.queued = False
        self.pooled_cost: float = 0 if outer is None else outer[0].pooled_cost  # of its jobs so far


class _Job:
    """A kernel in the pool."""

    __slots__ = ("answer", "due", "ended", "entry", "error", "kernel", "taken")

    def __init__(self, entry: Entry, kernel: Kernel, due: float) -> None:
        self.entry = entry
        self.kernel = kernel
        self.due = due  # the logical time at which its result is taken
        self.ended = self.taken = False
        self.answer: Any = None
        self.error: BaseException | None = None

    @property
    def wanted(self) -> bool:
        return not (self.taken or self.entry.done.done())


class Scheduler:
    """Serves one loop's work, from when some arrives until none is left."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._ready: ReadyQueue[Entry] = ReadyQueue()
        self._entries: dict[asyncio.Future[None], Entry] = {}
        self._clock = 0.0
        self._sequence = itertools.count()
        self._backlog = Backlog()
        self._jobs: list[tuple[float, int, _Job]] = []  # a heap, by due time
        self._long_jobs: deque[_Job] = deque()  # see Note [Beside long work]
        self._ended: deque[_Job] = deque()  # workers append to it
        self._mid_slice: set[Entry] = set()  # work whose slice is running in a task of its own
        self.advancing: Work | None = None  # work whose slice is running in the scheduler's task
        self._pause = 0
        # False once a timer or I/O has started work midway, which no run repeats. Results are then
        # taken as they come, until no work is left.
        self._in_due_order = True
        self._alarm: asyncio.Future[None] | None = None  # there while the task sleeps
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

    def admit(self, work: Work) -> Entry:
        """Begin to serve this work."""
        entry = Entry(work, self._loop.create_future(), {})
        self._entries[entry.done] = entry
        self._note_activity()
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
            self._wake()
        elif self._alarm is not None:  # something other than us had woken it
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
        """Each round takes the result that is due, if any, and then runs one slice."""
        paused = 0
        while self._entries:
            if self._mid_slice:
                await self._sleep()
                continue
            if not self._in_due_order:
                self._jobs.clear()
                while self._ended:
                    self._take_result(self._ended.popleft())
            elif (job := self._first_job()) and (job.due <= self._clock or self._ready.empty()):
                # Take results in due order: completion order depends on the OS.
                if self._pause:  # see Note [The pause]
                    self._pause, paused = self._pause - 1, paused + 1
                    self._in_due_order = paused < _LONGEST_PAUSE
                    await asyncio.sleep(0)
                    continue
                paused = 0
                if not job.ended:
                    await self._sleep()
                    continue
                self._take_result(job)

            if (entry := self._ready.get()) is not None:
                self._run_slice(entry)
                self._pause = max(self._pause - 1, 0)
                if self._entries:
                    await asyncio.sleep(0)  # so a nested call is queued before we pick again
            elif self._entries and not (self._in_due_order and self._first_job()):
                await self._sleep()
        self._jobs.clear()
        self._long_jobs.clear()
        self._ended.clear()

    async def _sleep(self) -> None:
        self._alarm = self._loop.create_future()
        try:
            await self._alarm
        finally:
            self._alarm = None

    def _wake(self) -> None:
        if self._alarm is not None and not self._alarm.done():
            self._alarm.set_result(None)

    def _note_activity(self) -> None:
        """A task or a piece of work began or ended. See Note [The pause]."""
        self._pause = _PAUSE
        if self._alarm is not None:
            # If we were waiting for the pool, this came from outside, at a moment that no run
            # repeats. The order is lost anyway, so the newcomer need not wait for the job.
            if self._jobs and not self._mid_slice:
                self._in_due_order = False
            self._wake()

    def _run_slice(self, entry: Entry) -> None:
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
                self._follow_up(Entry(request.call, entry.done, entry.hook_tasks, (entry, request)))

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
        job = _Job(entry, kernel, self._clock + patience * kernel.cost)
        order = (job.due, next(self._sequence))
        heapq.heappush(self._jobs, (*order, job))
        if isinstance(kernel, Io):
            threading.Thread(target=self._run_job, args=(job, True), name="agrad-io").start()
            return
        if entry.pooled_cost >= costs.LONG and kernel.cost >= costs.HEAVY:
            self._long_jobs.append(job)
        entry.pooled_cost += kernel.cost  # the total picks the pool's lane: short or long
        self._backlog.submit(order, entry.pooled_cost, lambda pooled: self._run_job(job, pooled))

    def _run_job(self, job: _Job, pooled: bool) -> None:
        """Runs on a worker."""
        if not job.wanted or self._loop.is_closed():
            return
        try:
            job.answer = job.kernel.run(pooled)
        except BaseException as error:
            job.error = error
        self._ended.append(job)
        job.ended = True
        if pooled:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._wake)

    def _first_job(self) -> _Job | None:
        """The job that is due first, of those whose result is still wanted."""
        jobs, ended = self._jobs, self._ended
        while ended and not ended[0].wanted:
            ended.popleft()
        while jobs:
            job = jobs[0][-1]
            if job.wanted:
                return job
            heapq.heappop(jobs)
        return None

    def _take_result(self, job: _Job) -> None:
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
