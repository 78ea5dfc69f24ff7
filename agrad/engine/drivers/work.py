"""Work: all that a driver knows of what it runs. A backward call is work, as is `ag.compute`."""

from __future__ import annotations

import asyncio
import random
import threading
from collections.abc import Collection
from types import FrameType
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from agrad.engine.commit.ledger import Place
    from agrad.engine.drivers.requests import Request, UserCode
    from agrad.engine.instruments import Instrument


class Work:
    """A state machine that a driver moves on, one slice at a time.

    While the work is `ready`, the driver calls `advance`. After each slice it serves what
    `take_request` gives, and hands each answer to `resume`. It stops once the work has `finished`
    or `failed`. Whoever started the work then calls `close`.

    Attributes:
        in_own_task: Whether its slices run in its caller's task, and not in the scheduler's.
        place: Its number, and how deeply it is nested.
        shuffle: Under `ag.testing.shuffled`, the source of the driver's choices.
        waiting: The requests that have not been answered yet.
    """

    __slots__ = ("__weakref__", "instruments", "place", "shuffle", "status", "waiting")

    in_own_task: ClassVar[bool] = False
    instruments: tuple[Instrument, ...]
    place: Place
    shuffle: random.Random | None
    status: Status
    waiting: Collection[Request]

    @property
    def ready(self) -> bool:
        """Whether `advance` has something to do."""
        raise NotImplementedError

    @property
    def finished(self) -> bool:
        raise NotImplementedError

    @property
    def failed(self) -> bool:
        raise NotImplementedError

    def advance(self, budget: float, heavy: float) -> float | None:
        """Run until the budget is used or there is a request, and return the cost. Never raises.

        A kernel that costs `heavy` or more becomes a request.

        Work that runs in a task of its own wakes that task and returns None. It gives the cost to
        `Scheduler.end_slice` afterwards.
        """
        raise NotImplementedError

    def take_request(self) -> Request | None:
        """The next request to serve, if there is one."""
        raise NotImplementedError

    def resume(self, request: Request, answer: Any) -> None:
        raise NotImplementedError

    def fail(self, error: BaseException) -> None:
        """Serving a request raised this error, or the driver itself did."""
        raise NotImplementedError

    def close(self) -> None:
        """Leave the ledger and let go of everything, whatever has happened. It may be repeated."""
        raise NotImplementedError


class Status:
    """Where a piece of work is. `ag.open_calls()` and debug mode read it, from any thread.

    Attributes:
        origin: In debug mode, the line that computed the tensor being differentiated.
        task: The caller's task, under the scheduler.
        frame: The caller's frame, when the caller is a plain function.
        running: The user's code that is running at this moment.
        progress: Goes up whenever the work moves.
    """

    __slots__ = ("frame", "origin", "progress", "running", "task", "thread")

    def __init__(self, origin: tuple[str, int] | None = None) -> None:
        self.origin = origin
        self.thread = threading.get_ident()
        self.task: asyncio.Task[Any] | None = None
        self.frame: FrameType | None = None
        self.running: UserCode | None = None
        self.progress = 0

    @property
    def abandoned(self) -> bool:
        """Whether its loop was closed under it, so that it will never end by itself."""
        task = self.task
        return task is not None and task.get_loop().is_closed()
