"""Doing ahead of time what agrad otherwise does on first use."""

from agrad import native
from agrad.graph.kernels import load_module

_MODULES = (
    "agrad.array_api",
    "agrad.func",
    "agrad.nn",
    "agrad.optim",
    "agrad.scipy.integrate",
    "agrad.scipy.linalg",
    "agrad.scipy.optimize",
    "agrad.scipy.signal",
    "agrad.scipy.sparse",
    "agrad.scipy.special",
    "agrad.scipy.stats",
    "agrad.serialization.shards",
    "agrad.serialization.writing",
    "agrad.special",
)


def warm_up() -> None:
    """Import everything that agrad loads on first use, and compile its native kernels.

    Call it once before a server takes requests. Under `compute` such set-up does not hold the loop,
    but agrad's other work waits for it.
    """
    for name in _MODULES:
        load_module(name)
    native.warm_up()
