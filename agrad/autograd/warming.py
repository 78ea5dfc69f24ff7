"""Doing ahead of time what agrad otherwise does on first use."""

from agrad.graph.kernels import load_module

_MODULES = (
    "agrad.func",
    "agrad.nn",
    "agrad.optim",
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
