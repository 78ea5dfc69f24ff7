"""How the scheduler's task sleeps, and how tasks and workers wake it."""

import asyncio
import contextlib
from collections.abc import Callable


class Alarm:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._ringing: asyncio.Future[None] | None = None

    @property
    def asleep(self) -> bool:
        return self._ringing is not None

    async def sleep(self) -> None:
        self._ringing = self.loop.create_future()
        try:
            await self._ringing
        finally:
            self._ringing = None

    def wake(self) -> None:
        if self._ringing is not None and not self._ringing.done():
            self._ringing.set_result(None)

    def wake_from_thread(self) -> None:
        self._call_on_loop(self.wake)

    def nudge_loop(self) -> None:
        """From any thread: make the loop turn, and leave the scheduler asleep."""
        self._call_on_loop(lambda: None)

    def _call_on_loop(self, callback: Callable[[], None]) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self.loop.call_soon_threadsafe(callback)
