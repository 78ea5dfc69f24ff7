"""Calling the user's function, plain or async, on the variables of a new level."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from agrad.func import trees
from agrad.func.levels import Level, Passes, drive, drive_sync, must_record, release, snapshot
from agrad.func.wrappers import check_function, is_async, named, transformed
from agrad.graph.value import as_value
from agrad.modes import enable_grad
from agrad.tensors.core import Tensor

Argnums: TypeAlias = int | Sequence[int]


class Run:
    """One call of a transformed function: its inputs and, once it has returned, its outputs.

    `inputs` and `outputs` are flat. `input_tree` and `output_tree` have the user's containers.
    """

    def __init__(
        self, args: Sequence[Any], kwargs: dict[str, Any], argnums: Argnums, has_aux: bool
    ) -> None:
        positions = _positions(argnums, len(args))
        given = [item for i in positions for item in trees.items(args[i], f"args[{i}]")]
        self._level = Level(snapshot(value, path) for path, value in given)
        self._given_arrays = [isinstance(value, np.ndarray) for _, value in given]
        self._has_aux = has_aux
        self.given_tensors = any(isinstance(value, Tensor) for _, value in given)
        self.is_async = False

        self.inputs = self._level.variables
        chosen = tuple(args[i] for i in positions)
        tree = trees.filled(chosen, self.inputs)
        self.input_tree = tree[0] if isinstance(argnums, int) else tree
        # The function gets tensors and containers of its own, and may change either.
        own = dict(zip(positions, trees.mapped(as_value, tree), strict=True))
        self._args = [own.get(i, arg) for i, arg in enumerate(args)]
        self._kwargs = kwargs

    def through(
        self, name: str, fun: Callable[..., Any], finish: Callable[[Run], Passes[Any]]
    ) -> Any:
        """Call `fun`, then `finish`. If `fun` returns an awaitable, so does this."""
        if is_async(fun):
            # Called at the first step, so a task cancelled before that leaves no coroutine behind.
            start = functools.partial(fun, *self._args, **self._kwargs)
            return named(self._later(start, finish), name, fun)
        result = None
        try:
            with enable_grad():
                result = fun(*self._args, **self._kwargs)
        finally:
            if not inspect.isawaitable(result):
                self._level.close()
        if inspect.isawaitable(result):
            return named(self._later(lambda: result, finish), name, fun)
        self._take(result)
        return drive_sync(finish(self))

    async def _later(
        self, start: Callable[[], Awaitable[Any]], finish: Callable[[Run], Passes[Any]]
    ) -> Any:
        self.is_async = True
        try:
            with enable_grad():
                result = await start()
        finally:
            self._level.close()
        self._take(result)
        return await drive(finish(self))

    def _take(self, result: Any) -> None:
        self._aux = None
        if self._has_aux:
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise TypeError(
                    "with has_aux=True the function must return a pair, (output, aux), but it "
                    f"returned {trees.describe(result)}."
                )
            result, aux = result
            self._aux = self._released_aux(aux)
        if result is None:
            raise TypeError("the function returned None. Return the value to differentiate.")
        self.outputs = [snapshot(value, path) for path, value in trees.items(result, "output")]
        self.output_tree = trees.filled(result, self.outputs)

    def _released_aux(self, aux: Any) -> Any:
        tensors = [x for _, x in trees.items(aux) if isinstance(x, Tensor)]
        if not tensors:
            return aux
        recorded = must_record(tensors)
        return trees.mapped(
            lambda x: release(x, recorded, self.given_tensors) if isinstance(x, Tensor) else x, aux
        )

    def like_inputs(self, values: Sequence[Tensor], recorded: bool, as_tensors: bool) -> Any:
        """Results for the caller, one for each input, in the inputs' containers."""
        results = [release(value, recorded, as_tensors) for value in values]
        for index, was_array in enumerate(self._given_arrays):
            if was_array and isinstance(results[index], np.generic):
                results[index] = np.array(results[index])
        return trees.filled(self.input_tree, results)

    def like_outputs(self, values: Sequence[Tensor], recorded: bool, as_tensors: bool) -> Any:
        """Results for the caller, one for each output, in the outputs' containers."""
        return trees.filled(self.output_tree, [release(x, recorded, as_tensors) for x in values])

    def with_aux(self, *results: Any) -> Any:
        """`results`, and after them the function's aux if it has one. One value needs no tuple."""
        if self._has_aux:
            return (*results, self._aux)
        return results[0] if len(results) == 1 else results


def transform_of(
    transform: Callable[..., Any],
    fun: Callable[..., Any],
    argnums: Argnums,
    has_aux: bool,
    finish: Callable[[Run], Passes[Any]],
    runs: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """What `transform(fun, argnums, has_aux)` returns. It calls `runs`, if given, for `fun`."""
    name = transform.__name__
    check_function(name, fun)
    numbers = checked_argnums(name, argnums)

    def call(*args: Any, **kwargs: Any) -> Any:
        return Run(args, kwargs, numbers, has_aux).through(name, runs or fun, finish)

    return transformed(transform, fun, (numbers, has_aux), call)


def checked_argnums(name: str, argnums: Any) -> Argnums:
    several = isinstance(argnums, tuple | list | range)
    if not all(
        isinstance(number, int | np.integer) and not isinstance(number, bool)
        for number in (argnums if several else [argnums])
    ):
        example = "(x, v)" if name == "hvp" else "(x)"
        raise TypeError(
            f"argnums must be an integer or a tuple of integers, not {argnums!r:.60}. "
            f"{name}(f) returns a function: call it as {name}(f){example}."
        )
    return tuple(map(operator.index, argnums)) if several else operator.index(argnums)


def _positions(argnums: Argnums, count: int) -> list[int]:
    numbers = [argnums] if isinstance(argnums, int) else argnums
    if not all(-count <= number < count for number in numbers):
        raise TypeError(
            f"argnums={argnums} is out of range for a call with {count} positional arguments. "
            "Pass the arguments to differentiate by position, not by keyword."
        )
    positions = [number % count for number in numbers]
    if len(set(positions)) < len(positions):
        raise ValueError(f"argnums={argnums} names an argument twice. Name each once.")
    return positions
