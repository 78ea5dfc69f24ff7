"""`compute`: a plain function that gives way to the loop at its ops.

The function runs in a greenlet, which is a call stack of its own on the loop's thread. To wait, it
switches back to the caller's task, which awaits on its behalf. So it runs in that task and its
context, and none of the user's code ever enters the pool.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import inspect
import random
import sys
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, ParamSpec, TypeVar

import anyio.lowlevel
from greenlet import GreenletExit, getcurrent, greenlet

from agrad.autograd.foreign_frames import can_suspend
from agrad.engine.backward.call import enter_ledger
from agrad.engine.commit import ledger
from agrad.engine.drivers.awaited import (
    anyio_shield,
    refuse_reentered_loop,
    uses_anyio,
    wait_for_tasks,
)
from agrad.engine.drivers.requests import Io, Kernel, Request, UserCode
from agrad.engine.drivers.scheduler import Scheduler
from agrad.engine.drivers.work import Status, Work
from agrad.engine.instruments import Span
from agrad.forks import fence, holds_a_lock
from agrad.graph import costs
from agrad.graph.kernels import Piece
from agrad.modes import MODE, Underneath

P = ParamSpec("P")
T = TypeVar("T")

_IDLE = object()  # what a greenlet switches out with when it is free for another function


async def compute(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call a plain function, and let other tasks run at each of its ops.

    Heavy ops, optimiser steps and `backward_sync` go to the pool, and light work is cut into
    slices. The result has the bits of a direct call, and tasks that start together interleave in
    the same order on every run. If the task is cancelled, the function's next op raises.

    Code that is not agrad's, such as NumPy on plain arrays or `time.sleep`, still holds the loop.

    >>> import asyncio
    >>> w = ag.tensor([1.0, 2.0], requires_grad=True)
    >>> def step():
    ...     np.sum(w * w).backward_sync()
    >>> asyncio.run(ag.compute(step))
    >>> w.grad.tolist()
    [2.0, 4.0]
    """
    return await Computation(function, args, kwargs).to_end()  # type: ignore[no-any-return]


class Computation(Work):
    """One `compute`. To the scheduler it is `Work`, and to the ops inside it, a `Runner`."""

    in_own_task = True
    waiting: dict[Request, int]  # each kernel, with its place in `_outcomes`

    def __init__(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        _check_function(function)
        try:
            self._loop = asyncio.get_running_loop()
        except RuntimeError:
            raise RuntimeError(
                "ag.compute() needs an asyncio event loop. Under Trio, use "
                "`await ag.to_thread(function, ...)`; with no loop, call the function directly."
            ) from None
        mode = MODE.get()
        self.instruments = mode.instruments
        self.shuffle = mode.shuffle and random.Random(mode.shuffle.random())
        self.place, self.status, self.waiting = ledger.Place(), Status(), {}
        self._code = UserCode("a function under ag.compute()", function, args)
        self._kwargs = kwargs
        self._greenlet: greenlet | None = None
        self._turn: asyncio.Future[None] | None = None  # there while it waits for its next slice
        self._unserved: list[Kernel] = []
        self._outcomes: list[tuple[Any, Exception | None]] = []
        self._used, self._budget, self._heavy = 0.0, float(costs.SLICE), float(costs.HEAVY)
        self._shields = 0  # how many `uncancelled` blocks it is in
        self._cancellation: BaseException | None = None  # put off until the last of them ends
        self._error: BaseException | None = None
        self._result: Any = None

    # The caller's task

    async def to_end(self, at_once: bool = False) -> Any:
        """Run the function. With `at_once`, it begins before this first suspends."""
        self.status.task = asyncio.current_task()
        self._scheduler = Scheduler.of(self._loop)
        try:
            enter_ledger(self)
            self._entry = self._scheduler.admit(self, under_compute=True)
        except BaseException:
            self.close()
            raise
        refuse_reentered_loop(self._loop, self._scheduler, self._entry)
        try:
            if not at_once:  # or a thousand that start together would all run in one loop turn
                await self._next_turn()
            return await self._relay()
        except GeneratorExit:  # the task is being destroyed, and cannot wait for anything
            raise
        except BaseException:
            await wait_for_tasks(self._scheduler.dismiss(self._entry))
            raise
        finally:
            self._scheduler.dismiss(self._entry)
            self.close()

    async def _relay(self) -> Any:
        """Await whatever the function switches out with, until it returns."""
        self._greenlet = _idle_greenlet(self._scheduler)
        self._greenlet.gr_context = getcurrent().gr_context  # not a copy: what it sets comes out
        outcome = self._switch_in(greenlet.switch, self._call_function)
        while self._greenlet and outcome is not _IDLE:
            try:
                answer = await outcome
            except GeneratorExit:
                raise
            except BaseException as error:
                outcome = self._switch_in(greenlet.throw, error)
            else:
                outcome = self._switch_in(greenlet.switch, answer)
        if isinstance(outcome, GreenletExit):  # the function raised it, and greenlet returns it
            raise outcome
        if self._greenlet:  # still alive, for the next function
            self._greenlet.gr_context = None
            self._scheduler.spare_greenlet = self._greenlet
        return self._result

    def _switch_in(self, resume: Callable[..., Any], *value: Any) -> Any:
        assert self._greenlet is not None
        self._greenlet.parent = getcurrent()
        status, start = self.status, time.perf_counter()
        status.running, status.frame = self._code, None
        status.progress += 1
        try:
            outcome = resume(self._greenlet, *value)
        finally:
            status.running, status.frame = None, self._greenlet.gr_frame
        for instrument in self.instruments:
            instrument.ran_user_code(self, self._code, start, time.perf_counter())
        return outcome

    async def _next_turn(self) -> None:
        """End this slice, and wait until the scheduler grants another."""
        with anyio_shield() if self._shields else contextlib.nullcontext():
            while self._error is None:
                turn = self._turn = self._loop.create_future()
                self._end_slice()
                try:
                    await turn
                except asyncio.CancelledError as error:  # asyncio's cancel() ignores the shield
                    if not self._shields:
                        raise
                    self._cancellation = error
                finally:
                    self._turn = None
                if not turn.cancelled():
                    break
        if self._error is not None:
            raise self._error
        if not self._shields:
            await _raise_if_cancelled()

    async def _between_slices(self, awaitable: Awaitable[T]) -> T:
        self._end_slice()
        try:
            await _raise_if_cancelled()
        except BaseException:
            if inspect.iscoroutine(awaitable):
                awaitable.close()
            raise
        return await awaitable

    def _end_slice(self) -> None:
        used, self._used = self._used, 0.0
        self._scheduler.end_slice(self._entry, used)

    # The scheduler's side: `Work`

    @property
    def ready(self) -> bool:
        return self._turn is not None and not self._turn.done() and not self.waiting

    @property
    def finished(self) -> bool:
        return False  # its own task dismisses it

    @property
    def failed(self) -> bool:
        return self._error is not None

    def advance(self, budget: float, heavy: float) -> float | None:
        if self._turn is None or not self.ready:  # it was cancelled while it was queued
            return 0.0
        self._budget, self._heavy = budget, heavy
        self._turn.set_result(None)
        return None

    def take_request(self) -> Request | None:
        return self._unserved.pop() if self._unserved else None

    def resume(self, request: Request, answer: Any) -> None:
        if (index := self.waiting.pop(request, None)) is not None:
            self._outcomes[index] = answer

    def fail(self, error: BaseException) -> None:
        self._error = error
        if self._turn is not None and not self._turn.done():
            self._turn.set_result(None)

    def close(self) -> None:
        # Dropping a greenlet that is still suspended unwinds it, with GreenletExit.
        self.status.task = self.status.frame = self._greenlet = self._error = self._result = None
        self._code, self._kwargs = self._code._replace(args=()), {}
        ledger.leave(self.place, (), on_loop=True)

    # Inside the function: `Runner`

    def is_running(self) -> bool:
        # Tasks and threads that the function starts inherit its mode, and so this runner.
        return getcurrent() is self._greenlet

    def can_give_way(self) -> bool:
        return (
            self.is_running()
            and not holds_a_lock()  # they are per thread, so another task would walk right in
            and asyncio._get_running_loop() is self._loop  # not so in a forked child
            and asyncio.current_task() is self.status.task  # not so in an eager task's first step
            and can_suspend(sys._getframe())
        )

    def wait(self, awaitable: Awaitable[T]) -> T:
        return self._switch_out(self._between_slices(awaitable))

    def run(self, name: str, cost: float, function: Callable[..., T], args: Sequence[Any]) -> T:
        if cost >= self._heavy and self.can_give_way():
            return self._run_in_pool(name, [Piece(cost, function, args)])[0]  # type: ignore[no-any-return]
        self.spend(costs.OP + cost)
        with fence():
            return function(*args)

    def spend(self, cost: float) -> None:
        if self.is_running():
            if self._used >= self._budget:
                if self.can_give_way():
                    self._switch_out(self._next_turn())
                else:
                    self._budget = self._used + costs.SLICE  # looking takes time too
            self._used += cost

    def run_all(self, name: str, pieces: Sequence[Piece]) -> list[Any]:
        if sum(piece.cost for piece in pieces) >= costs.HEAVY and self.can_give_way():
            return self._run_in_pool(name, pieces)
        return [self.run(name, *piece) for piece in pieces]

    def run_io(self, name: str, cost: float, function: Callable[..., T], args: Sequence[Any]) -> T:
        if not self.can_give_way():
            return function(*args)
        return self._run_in_pool(name, [Piece(cost, function, args)], Io)[0]  # type: ignore[no-any-return]

    def run_unscheduled(self, function: Callable[[], T]) -> T:
        if not self.can_give_way():
            return function()
        self._scheduler.begin_slice(self._entry)  # if it is not in one already
        try:
            return self._switch_out(asyncio.to_thread(function))
        except asyncio.CancelledError as error:
            if not self._shields:
                raise
            self._cancellation = error
            return function()

    @contextlib.contextmanager
    def uncancelled(self) -> Iterator[None]:
        if not self.is_running():
            yield
            return
        self._shields += 1
        try:
            yield
        finally:
            self._shields -= 1
            if not self._shields and self._cancellation is not None:
                cancellation, self._cancellation = self._cancellation, None
                raise cancellation

    def _call_function(self) -> bool:
        """Returns whether its greenlet should wait for another function."""
        with Underneath(runner=self):
            result = self._code.function(*self._code.args, **self._kwargs)
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError(
                "the function given to ag.compute() returned a coroutine, which would never run. "
                "Inside it, use t.backward_sync() or ag.grad_sync(); or await the coroutine itself."
            )
        self._result = result
        return self.is_running() and self._scheduler.serves_several

    def _switch_out(self, awaitable: Awaitable[T]) -> T:
        return getcurrent().parent.switch(awaitable)  # type: ignore[no-any-return, union-attr]

    def _run_in_pool(
        self, name: str, pieces: Sequence[Piece], kind: type[Kernel] = Kernel
    ) -> list[Any]:
        outcomes = self._outcomes = [(None, None)] * len(pieces)
        for index, piece in enumerate(pieces):
            span = Span(name, piece.cost) if self.instruments else None
            if span is not None:
                for instrument in self.instruments:
                    instrument.picked(self, span)
            kernel = kind(piece.cost, _attempt, piece)
            kernel.prepare(name, contextvars.copy_context(), span)  # with the caller's np.errstate
            self.waiting[kernel] = index
            self._unserved.insert(0, kernel)
        self._used += costs.OP
        try:
            self._switch_out(self._next_turn())
        finally:
            for request in self.waiting:  # if it was cancelled, no worker need begin these
                request.release()
            self.waiting, self._unserved, self._outcomes = {}, [], []
        for _, error in outcomes:
            if error is not None:
                raise error
        return [answer for answer, _ in outcomes]


def _idle_greenlet(scheduler: Scheduler) -> greenlet:
    """One that waits to be given a function. Mapping a new one's memory is 2% of a small step."""
    spare: greenlet | None = scheduler.spare_greenlet
    scheduler.spare_greenlet = None
    if spare is None or spare.parent is not getcurrent():  # a loop may move to another thread
        spare = greenlet(_call_functions)
        spare.switch()
    return spare


def _call_functions() -> None:
    """A greenlet's whole life. It has no variables, so that it keeps nothing alive while idle."""
    while getcurrent().parent.switch(_IDLE)():  # type: ignore[union-attr]
        pass


async def _raise_if_cancelled() -> None:
    """AnyIO cancels only a task that it finds waiting, and our waits may always end too soon."""
    if uses_anyio():
        await anyio.lowlevel.checkpoint_if_cancelled()


def _attempt(piece: Piece) -> tuple[Any, Exception | None]:
    """An op's error is the function's to handle, so it must not fail the whole computation."""
    try:
        return piece.function(*piece.args), None
    except Exception as error:
        return None, error


def _check_function(function: Any) -> None:
    if inspect.iscoroutinefunction(function) or hasattr(function, "__await__"):
        if inspect.iscoroutine(function):
            function.close()
        raise TypeError(
            "ag.compute() takes a plain function, and this one is async. Write `await function()`, "
            "and use `await ag.compute(...)` inside it for the heavy parts."
        )
    if not callable(function):
        raise TypeError(
            f"ag.compute() takes a function, not a {type(function).__name__}. Pass the function "
            "and its arguments apart, as in `await ag.compute(model, x)`."
        )
