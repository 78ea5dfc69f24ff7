"""The way that users change the engine's limits."""

from agrad.engine.drivers import pool
from agrad.engine.settings import SETTINGS, check_count


def configure(
    *, workers: int | None = None, max_depth: int | None = None, max_held_bytes: int | None = None
) -> None:
    """Change the engine's limits, for the whole process. It is safe while calls are open.

    Args:
        workers: Threads that run heavy nodes; 0 runs everything inline. The default is one per
            core, from 2 to 8. It never changes a gradient.
        max_depth: How deep calls may nest before one raises `RecursionError` (100,000).
        max_held_bytes: How much gradient may be held back so that it is summed in the order in
            which calls started (256 MiB).
    """
    given = {"workers": workers, "max_depth": max_depth, "max_held_bytes": max_held_bytes}
    changes = {name: value for name, value in given.items() if value is not None}
    for name, value in changes.items():
        check_count(name, value)
    vars(SETTINGS).update(changes)
    pool.resize()
