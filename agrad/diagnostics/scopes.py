"""`with` blocks that watch or vary the calls started inside them."""

from __future__ import annotations

import random
from typing import Self

from agrad.engine.instruments import Instrument
from agrad.modes import Mode, Scope


class Watcher(Scope, Instrument):
    """An instrument that is on inside its `with` block, and in the tasks created there."""

    def _changed(self, mode: Mode) -> Mode:
        others = tuple(instrument for instrument in mode.instruments if instrument is not self)
        return mode.replace(instruments=(*others, self))

    def __enter__(self) -> Self:
        self._push()
        return self

    def __exit__(self, *exception: object) -> None:
        self._pop()


class Shuffled(Scope):
    """What `shuffled` returns."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def _changed(self, mode: Mode) -> Mode:
        return mode.replace(shuffle=random.Random(self._seed))

    def __enter__(self) -> None:
        self._push()

    def __exit__(self, *exception: object) -> None:
        self._pop()


def shuffled(seed: int) -> Shuffled:
    """Make other legal choices for the calls started in this block: the same ones for each seed.

    Which ready node runs next, which call of the same depth, and when a job is due all vary.
    Gradients do not, so a result that changes with the seed comes from a hook or a `Function`
    that depends on order.
    """
    return Shuffled(seed)
