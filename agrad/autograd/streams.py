"""Whose random generator is whose.

A context variable holds a *stream*: a generator, and who owns it. Tasks, threads and hooks inherit
the variable from whoever started them. One that finds another's stream there splits a generator
off it, without drawing from it, and owns that from then on. So no two ever race for a generator.
"""

from __future__ import annotations

import asyncio
import inspect
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType
from typing import Any, cast

import greenlet
import numpy as np

from agrad.engine.backward.contexts import RUNNING
from agrad.engine.backward.visit import Visit
from agrad.engine.commit import ledger
from agrad.forks import GRAPH_LOCK

# A visit's place among all calls: its top-level call's ticket, and its fixed place within that.
_Place = tuple[int, tuple[int, ...]]


class Stream:
    """A generator, bound to the task, the thread and the hook that are running as it is made."""

    def __init__(self, generator: np.random.Generator, seeded: bool) -> None:
        self.generator = generator
        self.seeded = seeded  # if not, its seed came from the OS, and a forked child needs another
        task = current_task()
        self._task = None if task is None else weakref.ref(task)
        self._thread, self._pid = threading.get_ident(), os.getpid()
        self._place = _place_of(RUNNING.get())
        self._calls: weakref.WeakKeyDictionary[Any, _CallSeeds] | None = None

    def is_usable(self) -> bool:
        return self.seeded or self._pid == os.getpid()

    def is_ours(self) -> bool:
        """Whether the running code owns it. A loop's callback counts as the task that set it up."""
        if self._place != _place_of(RUNNING.get()):
            return False
        if (task := current_task()) is None:
            return self._thread == threading.get_ident()
        return self._task is not None and self._task() is task

    def split(self) -> Stream:
        """A stream for the running code, numbered among those that were split off before it."""
        seeds = cast(np.random.SeedSequence, self.generator.bit_generator.seed_seq)
        place = _place_of(RUNNING.get())
        with GRAPH_LOCK:
            if place and place != self._place and (call := ledger.top_level_call(place[0])):
                if self._calls is None:
                    self._calls = weakref.WeakKeyDictionary()
                if call not in self._calls:
                    self._calls[call] = _CallSeeds(seeds.spawn(1)[0])
                seeds = self._calls[call].at(place[1])
            seeds = seeds.spawn(1)[0]
        return Stream(np.random.default_rng(seeds), self.seeded)


class _CallSeeds:
    """The seeds of one call's hooks, by their place in it and not by which of them draws first."""

    def __init__(self, root: np.random.SeedSequence) -> None:
        self._root = root
        self._visits: dict[tuple[int, ...], np.random.SeedSequence] = {}

    def at(self, path: tuple[int, ...]) -> np.random.SeedSequence:
        if path not in self._visits:
            words = [word for number in path for word in divmod(number % 2**64, 2**32)]
            key = (*self._root.spawn_key, len(path), *words)
            self._visits[path] = np.random.SeedSequence(self._root.entropy, spawn_key=key)
        return self._visits[path]


_STREAM: ContextVar[Stream | None] = ContextVar("agrad.stream", default=None)

# Note [The prompt]. IPython and `python -m asyncio` run an input in a new task, or in a context
# that they then forget. To the user it is all one program, so its stream is kept here instead.
_prompt_stream: Stream | None = None


def claim() -> Stream | None:
    """The running code's own stream, or None if nothing has seeded or drawn in its context."""
    inherited = _STREAM.get()
    if _at_prompt():
        stream = _prompt_stream or inherited
        return stream if stream is not None and stream.is_usable() else None
    stream = inherited or _prompt_stream
    if stream is None or not stream.is_usable():
        return None
    if stream is not inherited or not stream.is_ours():
        _STREAM.set(stream := stream.split())
    return stream


def own(generator: np.random.Generator, seeded: bool) -> Stream:
    """Make this the running code's generator."""
    global _prompt_stream
    stream = Stream(generator, seeded)
    if _at_prompt():
        _prompt_stream = stream
        _STREAM.set(None)
    else:
        _STREAM.set(stream)
    return stream


def task_generator() -> np.random.Generator:
    """`nn.generator()` for agrad's own draws, which are ops that `jit` can replay."""
    return (claim() or own(np.random.default_rng(), seeded=False)).generator


class Handover:
    """Lends a task's generator to the thread that it waits for, and takes back what that leaves."""

    def __init__(self) -> None:
        self._lent = claim()
        self._in_thread: Stream | None = None
        self._left: Stream | None = None
        self._ended = False

    def begin_thread(self) -> None:
        if self._lent is not None:
            self._in_thread = own(self._lent.generator, self._lent.seeded)

    def end_thread(self) -> None:
        self._left, self._ended = _STREAM.get(), True

    def take_back(self) -> None:
        """In the task, once it has stopped waiting."""
        if not self._ended:  # the thread runs on, and may still draw
            if self._lent is not None:
                own(self._lent.split().generator, self._lent.seeded)
        elif self._left is not None and self._left is not self._in_thread:
            own(self._left.generator, self._left.seeded)


def _place_of(visit: Visit | None) -> _Place | None:
    if visit is None:
        return None
    ticket, *within = visit.call.place.key
    return ticket, (*within, *visit.path)


def _at_prompt() -> bool:
    """Whether the running code was called by an input of an interactive session."""
    if not hasattr(sys, "ps1") or RUNNING.get() is not None:
        return False
    task: Any = current_task()
    coroutine = task.get_coro() if hasattr(task, "get_coro") else getattr(task, "coro", None)
    outermost = getattr(coroutine, "cr_frame", None)
    for frame in _frames():
        is_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED
        if not is_function and frame.f_globals.get("__name__") == "__main__":
            return task is None or outermost is not None
        if frame is outermost:  # what lies beyond runs the loop, and not this task
            break
    return False


def _frames() -> Iterator[FrameType]:
    """The stack from the inside out, on through the task that awaits a `compute`."""
    frame: FrameType | None = sys._getframe()
    outer = greenlet.getcurrent().parent
    while True:
        while frame is not None:
            yield frame
            frame = frame.f_back
        if outer is None:
            return
        frame, outer = outer.gr_frame, outer.parent


def current_task() -> object | None:
    """The asyncio or Trio task that is running, if any."""
    if (loop := asyncio._get_running_loop()) is not None:
        return asyncio.current_task(loop)
    trio = sys.modules.get("trio")
    try:
        return None if trio is None else cast(object, trio.lowlevel.current_task())
    except RuntimeError:
        return None
