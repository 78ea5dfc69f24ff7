"""How traces and debuggers watch the engine. They observe, and never steer."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from agrad.graph.node import Node

if TYPE_CHECKING:
    from agrad.engine.backward.call import Call
    from agrad.engine.drivers.requests import UserCode


class Span:
    """When and where one node ran. As a context manager, it times a kernel on the node's behalf."""

    __slots__ = ("cost", "end", "name", "pooled", "start", "thread", "timed")

    def __init__(self, name: str, cost: float) -> None:
        self.name = name
        self.cost = cost
        self.pooled = self.timed = False
        self.thread = threading.current_thread().name
        self.start = self.end = time.perf_counter()

    def __enter__(self) -> None:
        self.timed = True
        self.thread = threading.current_thread().name
        self.start = self.end = time.perf_counter()

    def __exit__(self, *exception: object) -> None:
        self.end = time.perf_counter()


class Instrument:
    """Override what you want to see, and add the instance to the task's `Mode.instruments`."""

    def recorded(self, node: Node) -> None:
        """A forward op made a node."""

    def opened(self, call: Call) -> None:
        """A call began."""

    def blocked_loop(self, call: Call) -> None:
        """The blocking driver took a call on a thread whose event loop is running."""

    def picked(self, call: Call, span: Span) -> None:
        """A node is about to run. The span is filled in as it does."""

    def computed(self, call: Call, node: Node, grad: Any, parts: Sequence[Any]) -> None:
        """A node turned its gradient into those of its parents."""

    def ran_user_code(self, call: Call, code: UserCode, start: float, end: float) -> None:
        """A plain hook, callback or `Function.backward` returned."""
