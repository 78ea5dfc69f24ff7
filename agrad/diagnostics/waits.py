"""What each open call is waiting for, in words that point at the user's code."""

from __future__ import annotations

import asyncio
import functools
import inspect
import linecache
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

from agrad.engine.backward.call import Call
from agrad.engine.commit import ledger
from agrad.engine.drivers.requests import Await, InnerCall, Kernel, Request
from agrad.engine.drivers.work import Work
from agrad.errors import is_library_file

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


@dataclass(frozen=True)
class OpenCall:
    """A call or an `ag.compute` that has begun and not ended. Its `str()` is a few readable lines.

    Attributes:
        number: Calls are numbered in the order in which they began, across the process.
        depth: How deeply it is nested; 0 at the top level.
        parent: The number of the call whose hook or `Function` started it.
        where: The line that is waiting for it or, failing that, its task.
        waiting_for: One description for each thing that it is waiting for.
        kind: "call" or "compute".
    """

    number: int
    depth: int
    parent: int | None
    where: str
    waiting_for: tuple[str, ...]
    kind: str = "call"

    def __str__(self) -> str:
        inside = "" if self.parent is None else f" (inside call {self.parent})"
        lines = [f"{self.kind} {self.number}{inside}, from {self.where}"]
        return "\n".join(lines + [f"  waits for {wait}" for wait in self.waiting_for])


def open_calls() -> list[OpenCall]:
    """Every open call in the process, oldest first. Safe at any time, from any thread.

    >>> w = ag.tensor(1.0, requires_grad=True)
    >>> handle = w.register_hook(lambda grad: print(len(ag.open_calls())))
    >>> (w * 2).backward_sync()
    1
    """
    calls = ledger.open_work()
    by_task = {call.status.task: call for call in calls if call.status.task is not None}
    return [
        OpenCall(
            call.place.number,
            call.place.depth,
            call.place.parent,
            _where(call),
            tuple(_waits(call, by_task)),
            "call" if isinstance(call, Call) else "compute",
        )
        for call in calls
    ]


def definition(function: Any) -> tuple[str, int]:
    """The file and line where a hook, or whatever it wraps, is defined."""
    function = inspect.unwrap(function)
    while isinstance(function, functools.partial):
        function = inspect.unwrap(function.func)
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return ("<built-in>", 0) if code is None else (code.co_filename, code.co_firstlineno)


def running_place(work: Work) -> tuple[str, int] | None:
    """The user's line that the work's thread is on at this moment."""
    return _first_user_place(list(_outwards(sys._current_frames().get(work.status.thread))))


def quote(filename: str, line: int) -> str:
    source = linecache.getline(filename, line).strip()
    return f"{filename}:{line}" + (f" `{source}`" if source else "")


def _where(call: Work) -> str:
    task, frame = call.status.task, call.status.frame
    if frame is not None:
        frames = list(_outwards(frame))
    elif task is not None:
        frames = _suspended(task.get_coro())[::-1]
    else:
        return "another call"
    if line := _first_user_line(frames):
        return line
    where = "a thread" if task is None else f"task {task.get_name()!r}"
    return (
        where
        if call.status.origin is None
        else f"{where}, on the result of {quote(*call.status.origin)}"
    )


def _waits(call: Work, by_task: dict[Any, Work]) -> Iterator[str]:
    if not isinstance(call, Call):
        inner = by_task.get(call.status.task, call)
        if (code := call.status.running) is not None:
            line = quote(*running_place(call) or definition(code.function))
            yield (
                f"its own code, which holds the loop at {line}. If that takes a threading.Lock, "
                "another task may hold the lock across an op: use an asyncio.Lock around compute"
            )
            return
        if inner is not call:
            yield f"call {inner.place.number}"
            return
    if (code := call.status.running) is not None:
        # If it has started a blocking call, the thread's innermost frame is that call's.
        frames = _outwards(sys._current_frames().get(call.status.thread))
        place = definition(code.function)
        own = (f for f in frames if (f.f_code.co_filename, f.f_code.co_firstlineno) == place)
        yield f"{code.what}, running at {_first_user_line(list(own)) or quote(*place)}"
    for request in list(call.waiting):
        yield _describe(request, by_task)
    if call.status.running is None and not call.waiting:
        yield "its caller to commit it" if call.finished else "its turn to run"


def _describe(request: Request, by_task: dict[Any, Work]) -> str:
    if isinstance(request, InnerCall):
        return f"call {request.call.place.number}, the inside of one of its nodes"
    if isinstance(request, Kernel):
        return f"a kernel of `{request.name}`"
    assert isinstance(request, Await)
    line = _first_user_line(_suspended(request.awaitable)[::-1])
    text = f"{request.code.what}, at {line or quote(*definition(request.code.function))}"
    awaited = getattr(request.task, "_fut_waiter", None)
    other = by_task.get(request.task) or (
        isinstance(awaited, asyncio.Task) and by_task.get(awaited)
    )
    return f"{text}, which waits for call {other.place.number}" if other else text


def _suspended(coroutine: Any) -> list[FrameType]:
    """The frames of a chain of awaits, outermost first."""
    frames = []
    while (frame := getattr(coroutine, "cr_frame", None)) is not None:
        frames.append(frame)
        coroutine = coroutine.cr_await
    return frames


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _first_user_line(frames: list[FrameType]) -> str | None:
    place = _first_user_place(frames)
    return place and quote(*place)


def _first_user_place(frames: list[FrameType]) -> tuple[str, int] | None:
    for frame in frames:
        name = frame.f_code.co_filename
        standard = name.startswith(_STANDARD_LIBRARY) and "site-packages" not in name
        if not (standard or is_library_file(name)):
            return name, frame.f_lineno or frame.f_code.co_firstlineno
    return None
