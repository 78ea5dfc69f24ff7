"""The locks that keep a fork from landing in the middle of agrad's work.

`os.fork()` hangs while another thread is inside a multi-threaded BLAS call, and a child forked
during a commit would see half of it. So a fork waits for both.
"""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

# Guards every leaf's gradient and the ledger. Held for bookkeeping only, never across user code.
GRAPH_LOCK = threading.RLock()

_turnstile = threading.RLock()  # held by the thread that is forking
_fences: weakref.WeakSet[Any] = weakref.WeakSet()
_held: list[Any] = []
_in_parent: list[Callable[[], None]] = []
_this_thread = threading.local()


def fence() -> Any:
    """This thread's own lock, to hold around anything that may call BLAS: `with fence():`."""
    try:
        lock = _this_thread.fence
    except AttributeError:
        with _turnstile:
            lock = _this_thread.fence = threading.RLock()
            _fences.add(lock)
    if _held and not lock._is_owned():
        with _turnstile:  # locks are not fair: a busy thread would starve the fork
            pass
    return lock


def holds_a_lock() -> bool:
    """Whether this thread is inside `with fence():` or `with GRAPH_LOCK:`."""
    lock = getattr(_this_thread, "fence", None)
    return bool(GRAPH_LOCK._is_owned() or (lock is not None and lock._is_owned()))  # type: ignore[attr-defined]


def in_child(reset: Callable[[], None]) -> None:
    """Run `reset` in every forked child."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


def in_parent(repair: Callable[[], None]) -> None:
    """Run `repair` in the parent after every fork, before other threads pass their fences."""
    _in_parent.append(repair)


def _before_fork() -> None:
    _turnstile.acquire()
    _held.append(_turnstile)
    for lock in (*_fences, GRAPH_LOCK):
        lock.acquire()
        _held.append(lock)


def _after_fork() -> None:
    while _held:
        _held.pop().release()


def _after_fork_in_parent() -> None:
    try:
        for repair in _in_parent:
            repair()
    finally:
        _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork
    )
