"""Checkpoints: regions whose values are computed again in backward, instead of being stored."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from agrad.autograd.tape import Tape, can_tape
from agrad.graph.interpreter import interpreting
from agrad.modes import MODE

P = ParamSpec("P")
T = TypeVar("T")


def checkpoint(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Return `function(*args, **kwargs)`, and keep none of the values computed on the way.

    Backward computes them again from a tape of the operations. `function` itself runs once, so it
    may draw random numbers, read weights that later change, and return anything.

    >>> w = ag.tensor(2.0, requires_grad=True)
    >>> ag.checkpoint(lambda x: x * w * w, 5.0).backward_sync()
    >>> w.grad.item()
    20.0
    """
    if inspect.iscoroutinefunction(function):
        raise TypeError(
            "checkpoint() takes a plain function, since backward cannot replay what an async one "
            "awaits. Checkpoint the parts between its awaits."
        )
    mode = MODE.get()
    if not mode.enabled or not can_tape():
        return function(*args, **kwargs)
    tape = Tape(mode.interpreter)
    try:
        with interpreting(tape):
            return function(*args, **kwargs)
    finally:
        tape.seal()
