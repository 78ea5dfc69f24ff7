"""What a checkpoint keeps in place of values: how to compute each of them again.

Note [Checkpoints]. A checkpoint records the graph of a plain run. When its region ends, each node
gives up the saved values that were computed inside, and holds a `Dropped` instead. A call that
reaches such a node *replays* the recipes, on arrays, and then runs the node as any other. So hooks,
sums, freeing and higher derivatives need to know nothing of checkpoints.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

_numbers = itertools.count()


class Region:
    """One call of `checkpoint`. Its `cost` is that of all its forwards, in nanoseconds."""

    __slots__ = ("cost", "outer")

    def __init__(self, outer: Region | None) -> None:
        self.outer = outer
        self.cost = 0.0

    def lineage(self) -> list[Region]:
        """This region, and then those around it."""
        regions = [self]
        while (outer := regions[-1].outer) is not None:
            regions.append(outer)
        return regions


class Recipe:
    """One forward. `compute(inputs)` gives its output, or a tuple of them, and its stash.

    Attributes:
        inputs: Constants, and a `Ref` for each array that another recipe makes.
        number: Higher than that of every recipe that it needs.
        read_by: The nested regions that take one of its outputs as an input, and which output.
    """

    __slots__ = ("compute", "inputs", "number", "read_by", "region")

    def __init__(self, compute: Callable[[Any], Any], inputs: list[Any], region: Region) -> None:
        self.compute, self.inputs, self.region = compute, inputs, region
        self.number = next(_numbers)
        self.read_by: list[tuple[Region, int]] | None = None

    def add_reader(self, region: Region, position: int) -> None:
        if self.read_by is None:
            self.read_by = []
        self.read_by.append((region, position))


STASH = -1


class Ref(NamedTuple):
    """Stands for one of a recipe's outputs, or for its `STASH`."""

    recipe: Recipe
    position: int


class Dropped:
    """Stands for a node's saved values: `template`, with values for its refs, through `build`."""

    __slots__ = ("build", "number", "region", "template")

    def __init__(
        self, template: Any, region: Region, build: Callable[[Any], Any] | None = None
    ) -> None:
        self.template, self.region, self.build = template, region, build
        self.number = next(_numbers)  # the order of the forward pass

    def restore(self, values: Mapping[Ref, Any]) -> Any:
        saved = _filled(self.template, values)
        return saved if self.build is None else self.build(saved)


def refs_in(template: Any) -> Iterator[Ref]:
    if type(template) is Ref:
        yield template
    elif type(template) in (list, tuple):
        for item in template:
            yield from refs_in(item)


def replay(
    wanted: set[Ref], known: Mapping[Ref, Any], keeps_inputs: Callable[[Region], bool]
) -> tuple[dict[Ref, Any], dict[Region, dict[Ref, Any]]]:
    """Compute the values `wanted`, from constants and from those `known`.

    Also returns the inputs that came up on the way, for each region that `keeps_inputs`. Any other
    value is let go of after its last use.
    """
    values = dict(known)
    needs: dict[Recipe, list[Ref]] = {}
    uses = dict.fromkeys(wanted, 1)
    todo = list(wanted)
    while todo:
        ref = todo.pop()
        if ref not in values and ref.recipe not in needs:
            needs[ref.recipe] = inputs = list(refs_in(ref.recipe.inputs))
            for needed in inputs:
                uses[needed] = uses.get(needed, 0) + 1
            todo += inputs

    passed: dict[Region, dict[Ref, Any]] = {}
    for recipe in sorted(needs, key=lambda recipe: recipe.number):
        results = _run(recipe, values)
        values.update((ref, results[ref]) for ref in results if ref in uses)
        for region, position in recipe.read_by or ():
            if keeps_inputs(region):
                ref = Ref(recipe, position)
                passed.setdefault(region, {})[ref] = results[ref]
        del results
        for ref in needs[recipe]:
            uses[ref] -= 1
            if not uses[ref]:
                del values[ref]
    return values, passed


def _run(recipe: Recipe, values: Mapping[Ref, Any]) -> dict[Ref, Any]:
    out, stash = recipe.compute(_filled(recipe.inputs, values))
    results = {Ref(recipe, i): x for i, x in enumerate(out if type(out) is tuple else (out,))}
    results[Ref(recipe, STASH)] = stash
    return results


def _filled(template: Any, values: Mapping[Ref, Any]) -> Any:
    kind = type(template)
    if kind is Ref:
        return values[template]
    return kind([_filled(item, values) for item in template]) if kind in (list, tuple) else template
