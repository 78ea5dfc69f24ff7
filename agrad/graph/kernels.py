"""Running heavy work that is not an op, so that under `compute` it gives way as ops do."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import Any, NamedTuple, Protocol, TypeVar

from agrad.forks import fence
from agrad.modes import MODE

T = TypeVar("T")


class Piece(NamedTuple):
    """One of several kernels that may run side by side."""

    cost: float
    function: Callable[..., Any]
    args: Sequence[Any] = ()


class Runner(Protocol):
    """What `compute` puts in the task's mode. Its `run...` methods back the functions below."""

    def is_running(self) -> bool:
        """Whether the code that asks is the computed function's, on its own stack."""

    def can_give_way(self) -> bool:
        """Whether, moreover, it is safe to let other tasks run now."""

    def wait(self, awaitable: Awaitable[T]) -> T:
        """Have the caller's task await this. Only if `can_give_way()`."""

    def spend(self, cost: float) -> None:
        """Count light work that is about to run, after giving way if the slice is used up."""

    def run(self, name: str, cost: float, function: Callable[..., T], args: Sequence[Any]) -> T: ...

    def run_all(self, name: str, pieces: Sequence[Piece]) -> list[Any]: ...

    def run_io(
        self, name: str, cost: float, function: Callable[..., T], args: Sequence[Any]
    ) -> T: ...

    def run_unscheduled(self, function: Callable[[], T]) -> T: ...

    def uncancelled(self) -> AbstractContextManager[None]: ...


def run_kernel(name: str, cost: float, function: Callable[..., T], *args: Any) -> T:
    """`function(*args)`. Under `compute`, other tasks may run meanwhile, and a heavy one is a job.

    The function must be pure, and wait for no other work: what it computes is fixed by its
    arguments. `cost` is in nanoseconds, from shapes alone. With `GRAPH_LOCK` or the fence held, it
    runs on the spot.
    """
    runner = MODE.get().runner
    if runner is not None:
        return runner.run(name, cost, function, args)
    with fence():
        return function(*args)


def run_kernels(name: str, pieces: Sequence[Piece]) -> list[Any]:
    """Like `run_kernel` for each piece. Under `compute`, several workers may take them at once."""
    runner = MODE.get().runner
    if runner is not None:
        return runner.run_all(name, pieces)
    with fence():
        return [piece.function(*piece.args) for piece in pieces]


def run_io(name: str, cost: float, function: Callable[..., T], *args: Any) -> T:
    """Like `run_kernel`, for a function that waits for the disk.

    It has its place in logical time like any job, so a run that saves still repeats. But it gets a
    thread of its own, so a slow disk holds neither a worker nor a fork.
    """
    runner = MODE.get().runner
    return function(*args) if runner is None else runner.run_io(name, cost, function, args)


def run_unscheduled(function: Callable[[], T]) -> T:
    """`function()`, for set-up that happens once in a process, such as an import or a compilation.

    Under `compute` it runs on a thread while the loop keeps turning. Logical time stands still
    meanwhile, so the schedule is that of a run in which the set-up was already done. See
    Note [Hand-overs] for the tasks that move on during those turns.
    """
    runner = MODE.get().runner
    return function() if runner is None else runner.run_unscheduled(function)


def uncancelled() -> AbstractContextManager[None]:
    """A block that `compute` lets finish before it raises a cancellation."""
    runner = MODE.get().runner
    return nullcontext() if runner is None else runner.uncancelled()


def load_module(name: str) -> ModuleType:
    """Import a module on first use, and under `compute` off the loop."""
    if name in sys.modules:
        return importlib.import_module(name)  # waits, if another thread is importing it
    return run_unscheduled(lambda: importlib.import_module(name))
