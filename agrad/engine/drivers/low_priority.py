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

_executor: ThreadPoolExecutor | None = None
_busy = threading.Lock()
_resting_until = 0.0
_ready_since = 0.0  # when the worker's thread had started up


def submit(work: Callable[[], None], afterwards: Callable[[], None]) -> bool:
    """Have the worker call `work`, and `afterwards` once it is free again. False if it cannot."""
    global _executor
    if sys.platform != "linux":  # elsewhere, a niceness belongs to the whole process
        return False
    if not SETTINGS.workers or time.monotonic() + _EXCUSED < _resting_until:
        return False
    if not _busy.acquire(blocking=False):
        return False
    try:
        executor = _executor = _executor or ThreadPoolExecutor(1, _NAME, _lower_priority)
        executor.submit(_run, work, afterwards, time.monotonic())
    except RuntimeError:  # the interpreter is exiting, or another thread has just stopped it
        _busy.release()
        return False
    return True


def is_current_thread() -> bool:
    return threading.current_thread().name.startswith(_NAME)


def _run(work: Callable[[], None], afterwards: Callable[[], None], submitted: float) -> None:
    global _resting_until
    before = time.thread_time()
    try:
        work()
    finally:
        now, used = time.monotonic(), time.thread_time() - before
        # An ordinary worker too would get only half of a core that another thread wants.
        lost = now - max(submitted, _ready_since) - 2 * used
        _resting_until = max(_resting_until, now) + _REST * max(lost, 0)
        _busy.release()
        afterwards()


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
    _ready_since = time.monotonic()


def _start_blas_threads() -> None:
    """A fork stops OpenBLAS's threads, and the next large product starts them again."""
    square = np.zeros((128, 128))
    np.matmul(square, square)
    if scipys_product := getattr(sys.modules.get("scipy.linalg.blas"), "dgemm", None):
        scipys_product(1.0, square, square)


def _after_fork() -> None:
    if _executor is not None:
        _start_blas_threads()


def _stop() -> None:
    global _executor
    executor, _executor = _executor, None
    if executor is not None:
        executor.shutdown(wait=False)  # it still runs what it was given


def _forget_thread() -> None:
    global _busy, _executor
    _busy, _executor = threading.Lock(), None


AFTER_CHANGE.append(_stop)
forks.in_parent(_after_fork)
forks.in_child(_forget_thread)
