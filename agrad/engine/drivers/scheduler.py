"""The asyncio driver: one task per loop that interleaves every call on it, in logical time."""

from __future__ import annotations

import asyncio
import contextlib
import heapq
import itertools
from collections import deque
from contextvars import Context
from typing import Any

from agrad import forks
from agrad.engine.backward.call import Call
from agrad.engine.commit import ledger
from agrad.engine.drivers.pool import Backlog
from agrad.engine.drivers.requests import Await, Kernel, Nested
from agrad.graph import costs

# Note [The pause]. `gather` and task groups take a few loop turns to pass control on. If a result
# from the pool could be taken during those, the call that they are about to start would race it.
_PAUSE = 16  # turns
_LONGEST_PAUSE = 256  # turns; when calls keep arriving for this long, they come from the outside

_schedulers: dict[asyncio.AbstractEventLoop, Scheduler] = {}
forks.in_child(_schedulers.clear)


class Run:
    """A call as the scheduler sees it. An inner call's run shares `done` and `tasks`."""

    __slots__ = ("call", "done", "outer", "pooled", "queued", "tasks")

    def __init__(
        self,
        call: Call,
        done: asyncio.Future[None],
        tasks: dict[Await, asyncio.Task[None]],
        outer: tuple[Run, Nested] | None = None,
    ) -> None:
        self.call = call
        self.done = done  # set when the call has finished or failed, cancelled with its caller
        self.tasks = tasks  # of async hooks
        self.outer = outer
        self.queued = False
        self.pooled: float = 0 if outer is None else outer[0].pooled  # the cost of its jobs so far


class _Job:
    """A kernel in the pool."""

    __slots__ = ("answer", "due", "ended", "error", "kernel", "run", "taken")

    def __init__(self, run: Run, kernel: Kernel, due: float) -> None:
        self.run = run
        self.kernel = kernel
        self.due = due
        self.ended = self.taken = False
        self.answer: Any = None
        self.error: BaseException | None = None


class Scheduler:
    """Serves one loop's calls, from when one arrives until none is left."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._ready: asyncio.PriorityQueue[tuple[int, float, int, Run]] = asyncio.PriorityQueue()
        self._runs: dict[asyncio.Future[None], Run] = {}
        self._clock = 0.0
        self._sequence = itertools.count()
        self._backlog = Backlog()
        self._jobs: list[tuple[float, int, _Job]] = []  # a heap, by due time
        self._ended: deque[_Job] = deque()  # workers append to it
        self._pause = 0
        self._in_due_order = True  # until the outside has set the order anyway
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

    def admit(self, call: Call) -> Run:
        run = Run(call, self._loop.create_future(), {})
        self._runs[run.done] = run
        self._stir()
        self._follow_up(run)
        return run

    def dismiss(self, run: Run) -> list[asyncio.Task[None]]:
        """Stop serving a call. Returns the tasks that its caller must see end."""
        if self._runs.pop(run.done, None) is not None:
            if not self._runs and _schedulers.get(self._loop) is self:
                del _schedulers[self._loop]
            if self._loop.is_closed():
                return []
            for task in run.tasks.values():
                task.cancel()
            if not run.done.done():
                run.done.set_result(None)
            self._stir()
        return [*run.tasks.values()] if self._runs else [*run.tasks.values(), self._task]

    def _start(self) -> None:
        # Not create_task: an eager factory would run the scheduler inside its caller.
        self._task = asyncio.Task(self._serve(), loop=self._loop, name="agrad", context=Context())
        self._task.add_done_callback(self._replace, context=Context())

    def _replace(self, task: asyncio.Task[None]) -> None:
        """Whatever ended the task, no call is left hanging."""
        error = None if task.cancelled() else task.exception()
        if error is not None:  # Ctrl-C between two of our own lines: trust none of the state
            for run in list(self._runs.values()):
                run.call.fail(error if isinstance(error, Exception) else asyncio.CancelledError())
                self.dismiss(run)
        elif self._runs:
            self._start()

    async def _serve(self) -> None:
        paused = 0
        while self._runs:
            if not self._in_due_order:
                self._jobs.clear()
                while self._ended:
                    self._take(self._ended.popleft())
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
                self._take(job)

            if not self._ready.empty():
                self._run_slice(self._ready.get_nowait()[-1])
                self._pause = max(self._pause - 1, 0)
                if self._runs:
                    await asyncio.sleep(0)  # so a nested call is queued before we pick again
            elif self._runs and not (self._in_due_order and self._first_job()):
                await self._sleep()
        self._jobs.clear()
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

    def _stir(self) -> None:
        """A call or a task began or ended."""
        self._pause = _PAUSE
        if self._alarm is not None:
            if self._jobs:
                self._in_due_order = False  # a newcomer must not wait for the job that is due
            self._wake()

    def _run_slice(self, run: Run) -> None:
        run.queued = False
        if not run.done.done():
            shuffle = run.call.shuffle
            budget = costs.SLICE if shuffle is None else shuffle.randint(1, 3) * costs.NODE
            self._clock += run.call.advance(budget)
            self._follow_up(run)

    def _follow_up(self, run: Run) -> None:
        """After anything happened to a call: serve its request, and queue it or end it."""
        call = run.call
        if run.done.done():
            return
        if call.owner.error is not None:
            self.dismiss(run)
            return
        request, call.request = call.request, None
        if isinstance(request, Kernel):
            self._submit(run, request)
        elif isinstance(request, Await):
            self._spawn(run, request)
        elif isinstance(request, Nested):
            self._follow_up(Run(request.call, run.done, run.tasks, (run, request)))

        if call.ready:
            if not run.queued:
                run.queued = True
                time = self._clock
                if call.shuffle is not None:
                    time += call.shuffle.random() * 16 * costs.NODE
                self._ready.put_nowait((-call.depth, time, next(self._sequence), run))
        elif call.finished:
            if run.outer is None:
                self.dismiss(run)
            else:
                outer, nested = run.outer
                outer.call.resume(nested, None)
                self._follow_up(outer)

    def _submit(self, run: Run, kernel: Kernel) -> None:
        patience: float = costs.PATIENCE
        if run.call.shuffle is not None:
            patience *= 2 * run.call.shuffle.random()
        job = _Job(run, kernel, self._clock + patience * kernel.cost)
        order = (job.due, next(self._sequence))
        heapq.heappush(self._jobs, (*order, job))
        run.pooled += kernel.cost  # once a call has proved long, so are all its jobs
        self._backlog.submit(order, run.pooled, lambda pooled: self._work(job, pooled))

    def _work(self, job: _Job, pooled: bool) -> None:
        """Runs on a worker."""
        if job.run.done.done() or self._loop.is_closed():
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
        while ended and (ended[0].taken or ended[0].run.done.done()):
            ended.popleft()
        while jobs:
            job = jobs[0][-1]
            if not (job.taken or job.run.done.done()):
                return job
            heapq.heappop(jobs)
        return None

    def _take(self, job: _Job) -> None:
        if job.taken or job.run.done.done():
            return
        self._clock = max(self._clock, job.due)
        if job.error is None:
            job.run.call.resume(job.kernel, job.answer)
        else:
            job.run.call.fail(job.error)
        job.taken, job.answer, job.error = True, None, None
        self._follow_up(job.run)

    def _spawn(self, run: Run, request: Await) -> None:
        name, work = f"agrad: {request.code.what}", self._attend(run, request)
        task = request.task = asyncio.Task(
            work, loop=self._loop, name=name, context=request.context
        )
        run.tasks[request] = task
        # A task that is cancelled before its first step never enters `_attend`.
        task.add_done_callback(lambda _: self._rejoin(run, request, asyncio.CancelledError()))
        self._stir()

    async def _attend(self, run: Run, request: Await) -> None:
        # Rejoin from inside the task: a done-callback would be a turn late.
        try:
            answer = await request.awaitable
        except GeneratorExit:
            raise
        except BaseException as error:
            self._rejoin(run, request, error)
        else:
            self._rejoin(run, request, None, answer)

    def _rejoin(
        self, run: Run, request: Await, error: BaseException | None, answer: Any = None
    ) -> None:
        if run.tasks.pop(request, None) is None or run.done.done():
            return
        if error is None:
            run.call.resume(request, answer)
        else:
            request.code.annotate(error)
            run.call.fail(error)
        self._stir()
        self._follow_up(run)
