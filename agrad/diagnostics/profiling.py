"""Profiles: which nodes ran, in what order, where and when."""

from __future__ import annotations

import json
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from agrad.diagnostics.events import Event as Event
from agrad.diagnostics.events import chrome_records, summarize
from agrad.diagnostics.scopes import Watcher
from agrad.engine.drivers.work import Work
from agrad.engine.instruments import Span

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Profile(Watcher):
    """A record of the calls started inside `with ag.profile() as t:`. It changes no schedule.

    As the last value of a notebook cell, it shows its timeline.
    """

    def __init__(self) -> None:
        self._calls: dict[int, int] = {}
        self._spans: list[tuple[int, int, Span]] = []
        self._origin = time.perf_counter()
        self._active = 0

    def __enter__(self) -> Self:
        self._active += 1
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        self._active -= 1  # a task created in the block keeps the mode, but is watched no further
        super().__exit__(*exception)

    @property
    def events(self) -> list[Event]:
        """One event per node run, in the order in which they were picked."""
        zero = self._origin
        return [
            Event(call, depth, s.name, s.thread, s.pooled, s.start - zero, s.end - zero)
            for call, depth, s in self._spans
        ]

    def summary(self) -> str:
        """A table of counts and times with a line per op, the one that took longest first.

        >>> w = ag.tensor(1.0, requires_grad=True)
        >>> with ag.profile() as t:
        ...     (w * 2 * 3).backward_sync()
        >>> print(t.summary())  # doctest: +ELLIPSIS
        op           nodes   in pool   total ms    mean ms     max ms
        multiply         2         0 ...
        """
        return summarize(self.events)

    def timeline(self) -> Figure:
        """A Matplotlib figure with a lane per thread, rows by depth and a colour per call.

        Keep it with `.savefig("timeline.png")`. It needs the `plot` extra.
        """
        from agrad.diagnostics.timeline import draw_timeline  # brings in Matplotlib

        return draw_timeline(self.events)

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the events as a JSON file that Perfetto and `chrome://tracing` open."""
        text = json.dumps({"traceEvents": chrome_records(self.events)})
        Path(path).write_text(text, encoding="utf-8")

    def __repr__(self) -> str:
        return f"<Profile calls={len(self._calls)} events={len(self._spans)}>"

    def _repr_mimebundle_(self, **_: object) -> Any:
        try:
            picture: Any = self.timeline()
        except ModuleNotFoundError as error:
            return {"text/plain": f"{self.summary()}\n\nNo timeline: {error}"}
        png, size = picture._repr_png_()
        return {"image/png": png}, {"image/png": size}

    def opened(self, work: Work) -> None:
        if self._active:
            self._calls.setdefault(work.place.number, len(self._calls))

    def picked(self, work: Work, span: Span) -> None:
        if (number := self._calls.get(work.place.number)) is not None:
            self._spans.append((number, work.place.depth, span))


def profile() -> Profile:
    """Record what the engine runs inside `with ag.profile() as p:`.

    >>> w = ag.tensor(1.0, requires_grad=True)
    >>> with ag.profile() as p:
    ...     np.exp(w * 2).backward_sync()
    >>> [event.name for event in p.events]
    ['exp', 'multiply']
    """
    return Profile()
