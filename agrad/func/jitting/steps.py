"""Steps: calls on plain arrays, which read and write the numbered *slots* of one list.

A table of steps is run by a small loop. Unlike generated Python, that needs no
compiling, and can stop between any two steps to give way to the loop.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from agrad.engine.backward.gradients import conform
from agrad.forks import GRAPH_LOCK
from agrad.graph import costs
from agrad.graph.node import Node

Line = tuple[str, int]  # of the user's: a file and a line number
Refusal = tuple[str, Line | None]  # what a function does that a replay would not, and where
Assumption = tuple[Callable[[], object], object]  # a reader of Python state, and what it must give
ErrorState = dict[str, Any]  # arguments for np.errstate

_STEP = 1_000  # nanoseconds for one step on tiny arrays
_LARGE = 20_000  # nanoseconds; from here a step spends its time in NumPy, mostly without the GIL
_JOB = costs.LONG / 2  # large steps share a job up to this, which spares trips to the pool


class Slot(int):
    """Stands for the array in that slot, among the arguments of an op or what a node saved."""


class Step(NamedTuple):
    """`memory[out] = function(*(memory[slot] for slot in args))`.

    Attributes:
        cost: Nanoseconds of array work.
        name: Of the op, for errors.
        like: For a rule, the node whose shape and dtype its result must be given.
        in_task: It reads or changes state outside, so it may not run on a worker.
        atomic: It is part of an update, in which no other task or thread may come between.
    """

    function: Callable[..., Any]
    args: tuple[int, ...]
    out: int
    cost: float = 0
    name: str = ""
    line: Line | None = None
    errors: ErrorState | None = None
    like: Node | None = None
    in_task: bool = False
    atomic: bool = False


class Builder:
    """Collects steps, and what the slots hold before the first of them."""

    def __init__(self, first_slot: int = 0) -> None:
        self.steps: list[Step] = []
        self.initial: list[Any] = []  # for the slots from `first_slot` on
        self._first_slot = first_slot

    def new_slot(self, constant: Any = None) -> Slot:
        self.initial.append(constant)
        return Slot(self._first_slot + len(self.initial) - 1)

    def add(self, function: Callable[..., Any], *args: int, **fields: Any) -> Slot:
        out = self.new_slot()
        self.steps.append(Step(function, args, out, **fields))
        return out

    def slot_of(self, template: Any, errors: ErrorState | None = None) -> Slot:
        """A slot that holds `template`, with arrays in place of the slots in it."""
        if type(template) is Slot:
            return template
        if next(slots_in(template), None) is None:
            return self.new_slot(template)
        items = [self.slot_of(item, errors) for item in template]
        return self.add(_as_list if type(template) is list else _as_tuple, *items, errors=errors)


def slots_in(template: Any) -> Iterator[Slot]:
    if type(template) is Slot:
        yield template
    elif type(template) in (tuple, list):
        for item in template:
            yield from slots_in(item)


def filled(template: Any, memory: Sequence[Any]) -> Any:
    if type(template) is Slot:
        return memory[template]
    if type(template) in (tuple, list):
        return type(template)([filled(item, memory) for item in template])
    return template


def _as_tuple(*items: Any) -> tuple[Any, ...]:
    return items


def _as_list(*items: Any) -> list[Any]:
    return list(items)


class Segment:
    """Steps that run at one go: a job for the pool if `heavy`, and otherwise part of a slice."""

    def __init__(self, steps: Sequence[Step], last_uses: dict[int, list[int]]) -> None:
        self._steps = steps
        self._errors = steps[0].errors
        self._rows = [_row(step, last_uses.get(step.out)) for step in steps]
        self.cost = sum(_STEP + step.cost for step in steps)
        self._atomic = steps[0].atomic
        large = sum(step.cost for step in steps if step.cost >= _LARGE)
        self.heavy = large >= costs.HEAVY and not steps[0].in_task

    def run(self, memory: list[Any]) -> None:
        """The caller holds the fence."""
        if self._errors is None and not self._atomic:
            self._run(memory)
            return
        with np.errstate(**self._errors or {}), GRAPH_LOCK if self._atomic else nullcontext():
            self._run(memory)

    def _run(self, memory: list[Any]) -> None:
        out = -1
        try:
            for function, a, b, out, like, dead, more_dead in self._rows:
                if b >= 0:
                    x = function(memory[a], memory[b])
                elif b == _ONE:
                    x = function(memory[a])
                else:
                    x = function(*a(memory))
                if like is not None and (x.shape != like.shape or x.dtype is not like.dtype):
                    x = conform(x, like)
                memory[out] = x
                if dead is not None:
                    memory[dead] = None
                    if more_dead:
                        for slot in more_dead:
                            memory[slot] = None
        except Exception as error:
            step = next((step for step in self._steps if step.out == out), None)
            if step is not None and step.line is not None:
                what = f"the backward of `{step.name}`" if step.like else f"`{step.name}`"
                error.add_note(
                    f"Raised in {what}, which jit recorded at {step.line[0]}:{step.line[1]}."
                )
            raise


_ONE, _MANY = -1, -2  # in place of a row's second argument


def _row(step: Step, dead: list[int] | None) -> tuple[Any, ...]:
    args = [*map(int, step.args)]  # the interpreter indexes faster with a true int
    rest = int(step.out), step.like, dead and dead[0], dead and dead[1:]
    if len(args) == 1:
        args.append(_ONE)
    elif len(args) != 2:
        return step.function, _getter(args), _MANY, *rest
    return step.function, args[0], args[1], *rest


def _getter(slots: list[int]) -> Callable[[list[Any]], Any]:
    return operator.itemgetter(*slots) if slots else lambda memory: ()


def segments(
    steps: Sequence[Step], kept: Collection[int], owned: Collection[int] = ()
) -> list[Segment]:
    """Cut steps into segments, which free each value after its last use unless it is `kept`.

    The values to free are those that the steps compute, and those in the slots `owned`.
    """
    last_use: dict[int, int] = {}
    mortal = {*owned, *(step.out for step in steps)}.difference(kept)
    for step in steps:
        for slot in (*step.args, step.out):
            if slot in mortal:
                last_use[slot] = step.out
    last_uses: dict[int, list[int]] = {}
    for slot, out in last_use.items():
        last_uses.setdefault(out, []).append(int(slot))
    return [Segment(run, last_uses) for run in _runs(steps)]


def _runs(steps: Sequence[Step]) -> Iterator[list[Step]]:
    run: list[Step] = []
    small = large = 0.0
    for step in steps:
        if (
            run
            and not (step.atomic and run[0].atomic)
            and (
                step.atomic != run[0].atomic
                or small >= costs.SLICE / 2
                or large >= _JOB
                or step.in_task != run[0].in_task
                or step.errors != run[0].errors
            )
        ):
            yield run
            run, small, large = [], 0, 0
        run.append(step)
        if step.cost >= _LARGE:
            large += step.cost
        else:
            small += _STEP + step.cost
    if run:
        yield run
