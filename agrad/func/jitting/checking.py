"""For debug mode: whether a new recording of a function is the program that would be replayed."""

from __future__ import annotations

from typing import Any

import numpy as np

from agrad.func.jitting.program import Program
from agrad.func.jitting.steps import Line


def first_difference(old: Program, new: Program) -> tuple[str, Line | None] | None:
    """What a replay of `old` would get wrong, and the line on which `new` shows it."""
    old_ops, new_ops = ([step for step in x.steps if step.name] for x in (old, new))
    old_constants, new_constants = _constants(old), _constants(new)
    for before, now in zip(old_ops, new_ops, strict=False):
        if before.name != now.name or len(before.args) != len(now.args):
            return f"runs `{now.name}` where the first call ran `{before.name}`", now.line
        if before.args != now.args or not _equal(old_constants[before.out], new_constants[now.out]):
            return f"gives `{now.name}` another constant or operand than at first", now.line
    if len(old_ops) != len(new_ops):
        return f"runs {len(new_ops)} ops where the first call ran {len(old_ops)}", None
    if not _equal(_returned(old, old_constants), _returned(new, new_constants)):
        return "returns something else than at first", None
    return None


def _returned(program: Program, constants: dict[int, Any]) -> list[Any]:
    results = program.results
    return [results.slots, results.constants, [constants.get(slot) for slot in results.slots]]


def _constants(program: Program) -> dict[int, Any]:
    """For each slot, the constants that have gone into it since the last op."""
    found: dict[int, Any] = dict(enumerate(program.initial))
    ops = {step.out for step in program.steps if step.name}
    for step in program.steps:
        found[step.out] = [found[slot] for slot in step.args if slot not in ops]
    return found


def _equal(a: Any, b: Any) -> bool:
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_equal, a, b))
    if isinstance(a, np.ndarray | np.generic | int | float | complex):
        return type(a) is type(b) and np.array_equal(a, b, equal_nan=True)
    # Any other setting, such as a function that raises, may be made anew in each call.
    return a == b if isinstance(a, str | slice | np.dtype) else type(a) is type(b)
