"""Several workers on one large kernel.

The caller offers the pieces to the pool and takes pieces itself, from the same counter. It waits
only for those that a worker has already begun, so it ends even if no worker ever comes: a job may
do this while it occupies the pool's only thread.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from itertools import pairwise
from typing import Generic, TypeVar

from agrad.engine.drivers import pool
from agrad.engine.settings import SETTINGS

T = TypeVar("T")

_PIECE = 100_000  # nanoseconds, at least: waking a worker takes about a third of that
_MOST_PIECES = 16


def in_pieces(function: Callable[[slice], T], length: int, cost: float) -> list[T]:
    """`function(cut)` for cuts that cover `range(length)`, and the results in that order.

    `cost` is the nanoseconds for all of them. With `length` it alone fixes the cuts, so the bits
    do not depend on the workers. `function` should release the GIL. It must wait for nothing and
    take no `fence()`: a fork that waits for the caller's would never let it have one.
    """
    most = max(1, min(length, _MOST_PIECES, int(cost // _PIECE)))
    count = 1 << (most.bit_length() - 1)  # a power of two divides evenly among most pools
    cuts = [slice(*ends) for ends in pairwise(length * i // count for i in range(count + 1))]
    helpers = min(count, SETTINGS.workers) - 1
    if helpers < 1:
        return [function(cut) for cut in cuts]
    return _Pieces(function, cuts).run(helpers)


class _Pieces(Generic[T]):
    def __init__(self, function: Callable[[slice], T], cuts: list[slice]) -> None:
        self._waiting = [(index, function, cut) for index, cut in enumerate(cuts)]
        self._results: dict[int, T] = {}
        self._errors: list[Exception] = []
        self._unfinished = len(cuts)
        self._lock = threading.Lock()
        self._finished = threading.Lock()  # held until the last piece has ended
        self._finished.acquire()

    def run(self, helpers: int) -> list[T]:
        try:
            pool.offer(self._take_one, helpers)
            while self._take_one():
                pass
            self._finished.acquire()
        finally:
            self._waiting.clear()  # after an interrupt, nobody wants them
        if self._errors:
            raise self._errors.pop(0)
        # An offer may lie in the pool's queue for long, and should keep no array alive.
        return [self._results.pop(index) for index in range(len(self._results))]

    def _take_one(self) -> bool:
        """Run a piece if one is left, and say whether there are more."""
        try:
            index, function, cut = self._waiting.pop()
        except IndexError:
            return False
        try:
            self._results[index] = function(cut)
        except Exception as error:
            self._errors.append(error)
        with self._lock:
            self._unfinished -= 1
            if not self._unfinished:
                self._finished.release()
        return bool(self._waiting)
