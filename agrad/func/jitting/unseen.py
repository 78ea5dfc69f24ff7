"""What a function may do out of any interpreter's sight: draw random numbers, and use threads."""

from __future__ import annotations

import dis
import itertools
import pickle
import random
from collections.abc import Iterable
from concurrent.futures import Executor
from types import CodeType
from typing import Any

import numpy as np

from agrad.func.jitting.closures import line_naming
from agrad.func.jitting.search import Search
from agrad.func.jitting.steps import Line, Refusal

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_MAKE_GENERATORS = frozenset({"default_rng", "RandomState", "Random", "SystemRandom"})
_MAKE_THREADS = ("Thread", "ThreadPoolExecutor")


class Unseen:
    """Made before the function runs, from what it can reach."""

    def __init__(self, search: Search) -> None:
        self._search = search
        named = [(x, search.paths(x)[0].name) for x in search.instances(_GENERATORS)]
        named += [(random, "random"), (np.random.get_bit_generator(), "random")]  # type: ignore[attr-defined]
        self._generators = [
            (x, name, _state_of(x)) for x, name in named if not isinstance(x, random.SystemRandom)
        ]

    def refusal(self, ran: Iterable[CodeType]) -> Refusal | None:
        """Asked after the run. `ran` has the user's functions that ran ops."""
        search = self._search
        codes = [*ran, *search.codes]
        for generator, name, state in self._generators:
            if _state_of(generator) != state:
                return "draws random numbers itself", line_naming(name, codes)
        for code in codes:
            if (line := _line_making_a_generator(code)) is not None:
                return "makes a random generator without a seed", line
        pools = [path.name for pool in search.instances(Executor) for path in search.paths(pool)]
        for name in (*_MAKE_THREADS, *pools):
            if name in search.names:
                return "hands work to another thread", line_naming(name, codes)
        return None


def _state_of(generator: Any) -> Any:
    if generator is random or isinstance(generator, random.Random):
        return generator.getstate()
    return pickle.dumps(generator)


def _line_making_a_generator(code: CodeType) -> Line | None:
    """A line such as `np.random.default_rng()`. That generator has come and gone within the run."""
    if _MAKE_GENERATORS.isdisjoint(code.co_names):
        return None
    instructions = (x for x in dis.get_instructions(code) if x.opname != "PUSH_NULL")
    for load, call in itertools.pairwise(instructions):
        has_no_arguments = call.opname in ("PRECALL", "CALL") and not call.arg
        if has_no_arguments and load.argval in _MAKE_GENERATORS and call.positions:
            return code.co_filename, call.positions.lineno or code.co_firstlineno
    return None
