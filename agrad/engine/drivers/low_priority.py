"""A worker that the loop's thread can always interrupt, for when the two share a core.

Linux shares a core evenly. Beside an ordinary worker, a loop that has just run a slice must often
wait for that worker's share, which can be 4 ms. Beside this one it rarely waits.

But every other busy thread outranks this worker too. So it measures how long it was kept waiting,
and then refuses work for long enough that such waits are a small part of the whole time.
"""

from __future__ import annotations

import contextlib
import importlib.util
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from agrad import forks
from agrad.engine.settings import AFTER_CHANGE, SETTINGS

_NAME = "agrad-low"
_NICENESS = 10  # about a tenth of an ordinary thread's share
_REST = 20  # seconds of refusing work for each second lost, so at most 5% of the time is lost
_EXCUSED = 0.5  # seconds of that rest which it may owe: an idle machine has hiccups too
_SHIFT = 16  # trips
_LINGER = 0.01  # seconds for which a shift waits for its next trip

_Trip = tuple[Callable[[], None], Callable[[], None], float]  # `submit`'s arguments, and its time

_resting_until = 0.0
_ready_since = 0.0  # when the worker's thread had started up


class _Worker:
    """Serves trips in *shifts*, each one task of an executor: a task per trip costs 3% of a step.

    An exiting process waits for the current shift, so that is short, and ends when trips stop.
    """

    def __init__(self) -> None:
        self.executor = ThreadPoolExecutor(1, _NAME, _lower_priority)
        self._trip: _Trip | None = None  # there until its work has ended
        self._listening = False  # a shift is waiting for the bell
        # Released to ring it. Not a SimpleQueue: in Python 3.11 its timed wait can last for ever.
        self._bell = threading.Lock()
        self._bell.acquire()
        self._lock = threading.Lock()  # so that a shift never ends just as the bell rings

    def accept(self, trip: _Trip) -> bool:
        with self._lock:
            if self._trip is not None:
                return False
            self._trip = trip
            if self._listening:
                self._listening = False
                self._bell.release()
                return True
        try:
            self.executor.submit(self._serve_shift)
        except RuntimeError:  # the interpreter is exiting, or another thread has just stopped it
            self._trip = None
            return False
        return True

    def _serve_shift(self) -> None:
        for _ in range(_SHIFT - 1):
            self._serve_trip(then_listen=True)
            if not self._wait_for_bell():
                return
        self._serve_trip(then_listen=False)

    def _serve_trip(self, then_listen: bool) -> None:
        global _resting_until
        assert self._trip is not None
        work, afterwards, submitted = self._trip
        before = time.thread_time()
        work()
        now, used = time.monotonic(), time.thread_time() - before
        # An ordinary worker too would get only half of a core that another thread wants.
        lost = now - max(submitted, _ready_since) - 2 * used
        _resting_until = max(_resting_until, now) + _REST * max(lost, 0)
        with self._lock:
            self._trip, self._listening = None, then_listen
        afterwards()

    def _wait_for_bell(self) -> bool:
        if self._bell.acquire(timeout=_LINGER):
            return True
        with self._lock:
            self._listening = False
            return self._bell.acquire(blocking=False)


_worker: _Worker | None = None


def submit(work: Callable[[], None], afterwards: Callable[[], None]) -> bool:
    """Have the worker call `work`, and `afterwards` once it is free again. False if it cannot.

    Neither may raise.
    """
    global _worker
    if sys.platform != "linux":  # elsewhere, a niceness belongs to the whole process
        return False
    now = time.monotonic()
    if not SETTINGS.workers or now + _EXCUSED < _resting_until:
        return False
    worker = _worker = _worker or _Worker()
    return worker.accept((work, afterwards, now))


def is_current_thread() -> bool:
    return threading.current_thread().name.startswith(_NAME)


def _lower_priority() -> None:
    """A new thread inherits its starter's niceness for good, so let BLAS start its own first."""
    global _ready_since
    # A sandbox may forbid it. The work must run all the same, and an error here would drop it.
    with contextlib.suppress(Exception):
        with forks.fence():
            if importlib.util.find_spec("numba"):  # a job may load it, and it loads SciPy's BLAS
                importlib.import_module("scipy.linalg")
            _start_blas_threads()
        os.nice(_NICENESS)
        # Or else, when it is woken, it may take the core before the loop's thread has fallen
        # asleep. No timer wakes that thread then, and it waits for the kernel's next tick.
        if sys.platform == "linux":
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    _ready_since = time.monotonic()


def _start_blas_threads() -> None:
    """A fork stops OpenBLAS's threads, and the next large product starts them again."""
    square = np.zeros((128, 128))
    np.matmul(square, square)
    if scipys_product := getattr(sys.modules.get("scipy.linalg.blas"), "dgemm", None):
        scipys_product(1.0, square, square)


def _after_fork() -> None:
    if _worker is not None:
        _start_blas_threads()


def _stop() -> None:
    global _worker
    worker, _worker = _worker, None
    if worker is not None:
        worker.executor.shutdown(wait=False)  # it still runs what it was given


def _forget_thread() -> None:
    global _worker
    _worker = None


AFTER_CHANGE.append(_stop)
forks.in_parent(_after_fork)
forks.in_child(_forget_thread)
