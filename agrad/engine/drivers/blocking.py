"""The blocking driver: one call, in plan order, on the calling thread."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar

from agrad.engine.backward.call import Call
from agrad.engine.drivers import awaited
from agrad.engine.drivers.requests import Await, InnerCall, Kernel
from agrad.graph import costs
from agrad.graph.kernels import Runner
from agrad.modes import MODE

_MAX_FRAMES = 600  # per thread, whatever the recursion limit: nesting uses the C stack too
_BUDGET = 10 * costs.SLICE  # between two looks at INTERRUPT
_POLL_SECONDS = 0.02  # the same, while a call is on a loop of its own

# Raises if whoever waits for this thread has given up, so that its calls stop and write nothing.
INTERRUPT: ContextVar[Callable[[], None] | None] = ContextVar("agrad.interrupt", default=None)


class _ThisThread(threading.local):
    holds_up_loop = False  # it stands in for a thread whose loop is running
    own_loop = False  # the loop that is running is one of ours


_this_thread = _ThisThread()


def run(call: Call) -> None:
    """Take a call to its end."""
    try:
        call.status.frame = sys._getframe(1)
        # Under `compute` it need not block after all. A traced call gives way at each of its ops.
        if not call.contexts.tracing and (runner := _runner()) is not None:
            runner.wait(awaited.run(call, under_compute=True))
            return
        call.start()
        if call.instruments and MODE.get().runner is None and users_loop_is_running():
            for instrument in call.instruments:
                instrument.blocked_loop(call)
        if call.place.depth and _stack_is_deep():
            _run_on_fresh_thread(call)
        else:
            _run_here(call)
        call.close()
    except BaseException:  # from `close` too: see Note [Interrupts]
        call.close()
        raise


def _run_here(call: Call) -> None:
    if _drive(call):
        if _cannot_await():  # refuse now, while nothing is written
            for code in call.transaction.pending_callbacks():
                hook = inspect.unwrap(code.function)
                if any(map(inspect.iscoroutinefunction, (hook, type(hook).__call__))):
                    raise _needs_await(code.what)
        call.commit()
        if call.finished or _drive(call):  # its callbacks
            return
    if (runner := _runner()) is not None:
        runner.wait(awaited.run(call, under_compute=True))
    else:
        _finish_on_own_loop(call)


def _runner() -> Runner | None:
    """The `compute` whose task can await for us, if there is one."""
    runner = MODE.get().runner
    return runner if runner is not None and runner.can_give_way() else None


def _cannot_await() -> bool:
    return _loop_is_running() and _runner() is None


def _drive(top: Call) -> bool:
    """Run a call and its inner calls. Returns False on meeting something to await."""
    calls, interrupt = [top], INTERRUPT.get()
    while True:
        top.transaction.raise_if_failed()
        if interrupt is not None:
            interrupt()
        call = calls[-1]
        request = call.request
        if isinstance(request, Kernel):
            call.take_request()
            call.resume(request, request.run())
        elif isinstance(request, InnerCall):
            if request.call.finished:
                call.take_request()
                call.resume(request, None)
            else:
                calls.append(request.call)
        elif isinstance(request, Await):
            if _cannot_await():
                raise _needs_await(request.code.what)
            return False  # the requests stay unserved, for the scheduler to find
        elif not call.finished:
            call.advance(_BUDGET)
        elif calls.pop() is top:
            return True


def _finish_on_own_loop(call: Call) -> None:
    async def finish() -> None:
        interrupt = INTERRUPT.get()
        if interrupt is None:
            await awaited.run(call)
            return
        task = asyncio.ensure_future(awaited.run(call, interrupt))
        while not task.done():
            interrupt()  # if it raises, the runner cancels the task
            await asyncio.wait([task], timeout=_POLL_SECONDS)
        task.result()

    _this_thread.own_loop = True
    try:
        # With a factory, the runner leaves the thread's current loop as it is.
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            runner.run(finish())
    finally:
        _this_thread.own_loop = False


def _run_on_fresh_thread(call: Call) -> None:
    errors: list[BaseException] = []
    given_up, ended = threading.Event(), threading.Event()
    holds_up_loop, own_loop = _loop_is_running(), _this_thread.own_loop

    def interrupt() -> None:
        if given_up.is_set():
            raise KeyboardInterrupt

    def work() -> None:
        _this_thread.holds_up_loop, _this_thread.own_loop = holds_up_loop, own_loop
        call.status.thread = threading.get_ident()
        if not inherited:
            INTERRUPT.set(interrupt)
            call.contexts.set_for_user_code(INTERRUPT, interrupt)
        try:
            _run_here(call)
        except BaseException as error:
            errors.append(error)
        finally:
            ended.set()

    inherited = INTERRUPT.get() is not None  # then an outer thread is the one that hears Ctrl-C
    context = contextvars.copy_context()
    thread = threading.Thread(target=context.run, args=(work,), name="agrad-nested", daemon=True)
    thread.start()
    try:
        ended.wait()
    finally:
        if not ended.is_set():
            given_up.set()
        thread.join()
    if errors:
        raise errors.pop()


def _stack_is_deep() -> bool:
    try:
        sys._getframe(min(_MAX_FRAMES, sys.getrecursionlimit() * 3 // 5))
    except ValueError:
        return False
    return True


def users_loop_is_running() -> bool:
    """Whether blocking this thread would freeze a loop that has other work to do."""
    return _loop_is_running() and not _this_thread.own_loop


def _loop_is_running() -> bool:
    return _this_thread.holds_up_loop or asyncio._get_running_loop() is not None


def _needs_await(what: str) -> RuntimeError:
    whose = ", which an outer call started for its own async code," * _this_thread.own_loop
    return RuntimeError(
        f"{what} is async, and a blocking call cannot wait for it while this thread's event loop"
        f"{whose} is running. Use `await t.backward()` or `await ag.grad(...)` instead."
    )
