"""The worker threads. They run only agrad's own kernels, which wait for nothing."""

from __future__ import annotations

import heapq
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from agrad import forks
from agrad.engine.drivers import low_priority
from agrad.engine.settings import AFTER_CHANGE, SETTINGS
from agrad.graph import costs
from agrad.graph.blas_priority import always_give_way

_SHORT, _LONG = 0, 1
_LARGEST_KEPT = 31 * 2**20  # bytes; glibc ignores a block of 32 MiB
_lock = threading.Lock()
_workers = 0
_lanes: tuple[ThreadPoolExecutor, ...] = ()


class Backlog:
    """One scheduler's jobs that no worker has started. A free worker takes the one due first."""

    def __init__(self) -> None:
        self._heaps: tuple[list[Any], list[Any]] = ([], [])

    def submit(self, order: tuple[float, int], cost: float, job: Callable[[bool], None]) -> None:
        """Have `job(pooled)` run, on a worker if there are any."""
        lane = _LONG if cost >= costs.LONG and SETTINGS.workers > 1 else _SHORT
        heap = self._heaps[lane]
        with _lock:
            heapq.heappush(heap, (order, job))
        if not _submit(lane, _run_first, heap, True):
            _run_first(heap, False)


def run_in_background(function: Callable[..., None], *args: Any) -> None:
    """Run housekeeping that nobody waits for."""
    if not _submit(_LONG, function, *args):
        function(*args)


def offer(step: Callable[[], bool], workers: int) -> None:
    """Let so many workers, as they come free, call `step` until it says that nothing is left."""
    if low_priority.is_current_thread():  # BLAS has the other core: see Note [Deferred jobs]
        return
    # A caller that is a worker fills a place in its own lane, so the other lane is asked first.
    first = _SHORT if threading.current_thread().name.startswith("agrad-long") else _LONG
    for turn in range(workers):
        lane = (first + turn) % 2
        _submit(lane, _take_step, lane, step)


def _take_step(lane: int, step: Callable[[], bool]) -> None:
    if step():
        _submit(lane, _take_step, lane, step)  # behind any job that has arrived meanwhile


def _run_first(heap: list[Any], pooled: bool) -> None:
    with _lock:
        if not heap:
            return
        _, job = heapq.heappop(heap)
    job(pooled)


def _submit(lane: int, function: Callable[..., None], *args: Any) -> bool:
    lanes = _lanes if _workers == SETTINGS.workers else resize()
    if not lanes:
        return False
    try:
        lanes[lane].submit(function, *args)
    except RuntimeError:  # the interpreter is exiting, or another thread has just resized the pool
        return False
    return True


def resize() -> tuple[ThreadPoolExecutor, ...]:
    """Split the workers into two lanes, so that a short job never queues behind long ones."""
    global _lanes, _workers
    with _lock:
        old, workers = _lanes, SETTINGS.workers
        if workers == _workers:
            return old
        if workers > 1:
            _lanes = (
                ThreadPoolExecutor(workers // 2, "agrad-short"),
                ThreadPoolExecutor(workers - workers // 2, "agrad-long", always_give_way),
            )
        else:
            _lanes = (ThreadPoolExecutor(1, "agrad"),) * 2 if workers else ()
        _workers = workers
    for executor in old:
        executor.shutdown(wait=False)  # it still runs what it was given
    return _lanes


def _keep_freed_memory() -> None:
    """Spare each step the page faults of arrays that the last one gave back to the system.

    That takes 15% to 25% off a small CNN's step. Giving them back takes milliseconds too, and on
    the loop's thread.

    glibc keeps freed memory up to twice the largest block that it has seen freed. This block is
    never touched, so it costs nothing, and other allocators make nothing of it.
    """
    np.empty(_LARGEST_KEPT, np.uint8)


def _forget_threads() -> None:
    global _lanes, _lock, _workers
    _lanes, _lock, _workers = (), threading.Lock(), 0


AFTER_CHANGE.append(resize)
forks.in_child(_forget_threads)
_keep_freed_memory()
