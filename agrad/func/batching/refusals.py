"""The error for code that needs one value where there is one for each example."""

import linecache
import sys
from typing import NoReturn

from agrad.errors import user_frame
from agrad.graph.batched import BatchingError


def refuse(what: str, fix: str) -> NoReturn:
    """`what` completes the sentence "this line ...", and ends with the thing that differs."""
    frame = user_frame(sys._getframe())
    path, number = frame.f_code.co_filename, frame.f_lineno
    del frame
    source = linecache.getline(path, number).strip()
    quoted = f"\n    {source}\n" if source else " "
    raise BatchingError(
        f"{path}:{number} {what}, but under ag.func.vmap that differs from one example to the "
        f"next.{quoted}{fix}"
    ) from None
