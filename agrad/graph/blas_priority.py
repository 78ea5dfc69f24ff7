"""Lets short matrix products pass long ones.

BLAS has one set of threads for the process. A short product waits there for a long one to end, and
its call's next product waits for the next long one, however many workers are free. So a worker for
long jobs pauses after a product that has held up a short one. The pause is bounded, and changes
when a job ends but not when its result is taken.
"""

import math
import threading
import time
from collections.abc import Callable
from typing import Any

_LINGER_SECONDS = 0.001  # longer than the gaps between the products of a short call
_LONGEST_SECONDS = 0.02  # about one tile, so a stream of short products gets half of the time

_last_short = 0.0  # when one last ended, or infinity while one runs
_this_thread = threading.local()


def always_give_way() -> None:
    """Make this thread one that may pause."""
    _this_thread.gives_way = True


def short(product: Callable[..., Any], *args: Any) -> Any:
    global _last_short
    try:
        _last_short = math.inf
        return product(*args)
    finally:
        _last_short = time.monotonic()


def long(product: Callable[..., Any], *args: Any) -> Any:
    start = time.monotonic()
    result = product(*args)
    if _last_short > start and hasattr(_this_thread, "gives_way"):
        deadline = time.monotonic() + _LONGEST_SECONDS
        while time.monotonic() < min(_last_short + _LINGER_SECONDS, deadline):
            time.sleep(_LINGER_SECONDS)
    return result
