"""How profiles and debuggers watch the engine. They observe, and never steer."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from agrad.graph.node import Node

if TYPE_CHECKING:
    from agrad.engine.backward.call import Call
    from agrad.engine.drivers.requests import UserCode
    from agrad.engine.drivers.work import Work


class Span:
    """When and where one node ran, or one job of a `compute`."""

    __slots__ = ("cost", "end", "name", "pooled", "start", "thread", "timed")

    def __init__(self, name: str, cost: float) -> None:
        self.name = name
        self.cost = cost
        self.pooled = self.timed = False
        self.thread = threading.current_thread().name
        self.start = self.end = time.perf_counter()

    @contextmanager
    def timing(self, pooled: bool) -> Iterator[None]:
        """Around a kernel, whose thread and times then count as the node's."""
        self.pooled, self.timed = pooled, True
        self.thread = threading.current_thread().name
        self.start = self.end = time.perf_counter()
        try:
            yield
        finally:
            self.end = time.perf_counter()


class Instrument:
    """Override what you want to see, and add the instance to the task's `Mode.instruments`."""

    checks_replays = False  # `jit` then runs its function, to compare that with its program

    def replay_differs(self, text: str, place: tuple[str, int]) -> None:
        """A `jit` function no longer does what was recorded."""

    def recorded(self, node: Node) -> None:
        """A forward op made a node."""

    def opened(self, work: Work) -> None:
        """A call or a `compute` began."""

    def blocked_loop(self, call: Call) -> None:
        """The blocking driver took a call on a thread whose event loop is running."""

    def picked(self, work: Work, span: Span) -> None:
        """A node or a job is about to run. The span is filled in as it does."""

    def computed(self, call: Call, node: Node, grad: Any, parts: Sequence[Any]) -> None:
        """A node turned its gradient into those of its parents."""

    def ran_user_code(self, work: Work, code: UserCode, start: float, end: float) -> None:
        """A plain hook, callback or `Function.backward` returned, or a `compute` gave way."""
