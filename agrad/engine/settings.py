"""The engine's process-wide limits, and the way that users change them."""

import os
from collections.abc import Callable
from dataclasses import dataclass


def _usable_cores() -> int:
    """In a container or under `taskset`, that is fewer than the machine has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 2


CORES = _usable_cores()


@dataclass
class Settings:
    workers: int = max(2, min(8, CORES))
    max_depth: int = 100_000
    max_held_bytes: int = 256 * 2**20


SETTINGS = Settings()
AFTER_CHANGE: list[Callable[[], object]] = []


def configure(
    *, workers: int | None = None, max_depth: int | None = None, max_held_bytes: int | None = None
) -> None:
    """Change the engine's limits, for the whole process. It is safe while calls are open.

    Args:
        workers: Threads that run heavy work; 0 runs everything inline. The default is one for each
            core that the process may use, from 2 to 8. It never changes a gradient. On two
            cores, `compute` may use one more thread, of low priority, in their place.
        max_depth: How deep calls may nest before one raises `RecursionError` (100,000).
        max_held_bytes: How much gradient may be held back so that it is summed in the order in
            which calls started (256 MiB).
    """
    given = {"workers": workers, "max_depth": max_depth, "max_held_bytes": max_held_bytes}
    changes = {name: value for name, value in given.items() if value is not None}
    for name, value in changes.items():
        check_count(name, value)
    vars(SETTINGS).update(changes)
    for notify in AFTER_CHANGE:
        notify()


def check_count(name: str, value: object) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, such as {name}=2, not {value!r}.")
    if value.__index__() < 0:
        raise ValueError(f"{name} must be 0 or more, not {value!r}.")
