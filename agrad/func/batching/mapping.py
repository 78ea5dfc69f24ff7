"""`vmap`, and the way values enter and leave it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, overload

import numpy as np

from agrad.func import trees
from agrad.func.batching.axes import Axes, check_axes, with_axes
from agrad.func.batching.interpreter import Batching
from agrad.func.batching.nodes import example_node
from agrad.func.batching.stacks import batched_array, is_batched, stack_of
from agrad.func.batching.user_code import carry_hooks
from agrad.func.levels import release, snapshot
from agrad.func.signatures import AnyFunction, AsyncFunction, AsyncOnArrays, OnArrays, PlainFunction
from agrad.func.wrappers import check_function, is_async, named, transformed
from agrad.graph.interpreter import interpreting
from agrad.graph.value import is_recorded, wrap
from agrad.modes import MODE
from agrad.primitives.following import metadata
from agrad.tensors.core import Tensor


@overload
def vmap(fun: PlainFunction, in_axes: Axes = 0, out_axes: Axes = 0) -> OnArrays: ...
@overload
def vmap(fun: AsyncFunction, in_axes: Axes = 0, out_axes: Axes = 0) -> AsyncOnArrays: ...
@overload
def vmap(fun: AnyFunction, in_axes: Axes = 0, out_axes: Axes = 0) -> AnyFunction: ...
def vmap(fun: AnyFunction, in_axes: Axes = 0, out_axes: Axes = 0) -> AnyFunction:
    """Make a function that applies `fun` to every example along an axis, and stacks the results.

    `fun` runs once, on tensors with one example's shape, so it cannot branch on their values.

    Args:
        fun: Takes and returns arrays, in any containers. If it is async, so is the result.
        in_axes: The axis that holds the examples, or None for an argument that they all share. A
            tuple gives one for each positional argument. Keyword arguments are mapped along axis 0.
        out_axes: Where the examples go in the results, or None for a result that they all share.

    >>> ag.func.vmap(np.dot, in_axes=(0, None))(np.array([[1.0, 2.0], [3.0, 4.0]]), np.ones(2))
    array([3., 7.])
    """
    check_function("vmap", fun)
    check_axes("in_axes", in_axes)
    check_axes("out_axes", out_axes)

    def call(*args: Any, **kwargs: Any) -> Any:
        return _Mapping(args, kwargs, in_axes, out_axes).through(fun)

    return transformed(vmap, fun, (in_axes, out_axes), call)


class _Mapping:
    """One call of a mapped function."""

    def __init__(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], in_axes: Axes, out_axes: Axes
    ) -> None:
        if isinstance(in_axes, (list, tuple)) and len(in_axes) != len(args):
            raise ValueError(
                f"in_axes has {len(in_axes)} entries, but the call has {len(args)} positional "
                "arguments. Give an axis for each, or None for one that all the examples share."
            )
        given = [*with_axes(args, "args", in_axes, "in_axes"), *with_axes(kwargs, "kwargs", 0, "")]
        stacks = {
            place: _stack(path, value, axis)
            for place, (path, value, axis) in enumerate(given)
            if axis is not None
        }
        sizes = [(given[place][0], given[place][2], len(stack)) for place, stack in stacks.items()]
        self._level = Batching(MODE.get().interpreter, _common_size(sizes))
        self._given_tensors = any(isinstance(value, Tensor) for _, value, _ in given)
        self._out_axes = out_axes
        values = [
            enter(stacks[place], self._level) if place in stacks else value
            for place, (_, value, _) in enumerate(given)
        ]
        self._args, self._kwargs = trees.filled((args, kwargs), values)

    def through(self, fun: Callable[..., Any]) -> Any:
        start = functools.partial(fun, *self._args, **self._kwargs)
        if is_async(fun):
            return named(self._later(start), "vmap", fun)
        with interpreting(self._level):
            result = start()
        if inspect.isawaitable(result):
            return named(self._later(lambda: result), "vmap", fun)
        return self._finish(result)

    async def _later(self, start: Callable[[], Awaitable[Any]]) -> Any:
        with interpreting(self._level):
            result = await start()
        return self._finish(result)

    def _finish(self, result: Any) -> Any:
        if result is None:
            raise TypeError("the function returned None. Return what vmap should stack.")
        outputs = list(with_axes(result, "output", self._out_axes, "out_axes"))
        carry_hooks([x for _, x, _ in outputs if is_batched(x, self._level)])
        return trees.filled(result, [self._result(*output) for output in outputs])

    def _result(self, path: str, value: Any, axis: int | None) -> Any:
        if axis is None:
            if is_batched(value, self._level):
                raise ValueError(
                    f"out_axes is None for {path}, but that differs from one example to the next. "
                    "Give it an axis."
                )
            return value
        tensor = value if isinstance(value, Tensor) else snapshot(value, path)
        stack: Any = leave(tensor, self._level)
        if not -stack.ndim <= axis < stack.ndim:
            raise ValueError(
                f"out_axes asks for axis {axis} of {path}, which with the examples has shape "
                f"{stack.shape}. Give an axis from {-stack.ndim} to {stack.ndim - 1}."
            )
        stack = np.moveaxis(stack, 0, axis) if axis else stack
        return release(stack, is_recorded(stack), self._given_tensors)


def enter(stack: Tensor, level: Batching) -> Tensor:
    """The batched tensor whose examples lie along the first axis of `stack`."""
    batched = batched_array(stack, level)
    return wrap(batched, stack._node and example_node(stack._node, batched))


def leave(tensor: Tensor, level: Batching) -> Tensor:
    """The stack of a tensor's examples, which are all the same unless it is batched."""
    if is_batched(tensor, level):
        return stack_of(tensor)
    return np.broadcast_to(tensor, (level.size, *tensor.shape))  # type: ignore[return-value]


def _stack(path: str, value: Any, axis: int) -> Tensor:
    try:
        tensor: Any = snapshot(value, path)
    except TypeError as error:
        raise TypeError(f"{error} To pass it as it is, give it None in in_axes.") from None
    if not -tensor.ndim <= axis < tensor.ndim:
        raise ValueError(
            f"vmap was asked to map axis {axis} of {path}, which has shape {tensor.shape}. Give "
            "an axis that it has, or None in in_axes if all the examples share it. A list is a "
            "container: to map over its items, make it an array."
        )
    stack: Tensor = np.moveaxis(tensor, axis, 0) if axis else tensor
    strides = [abs(stride) for stride in metadata(stack).strides]
    if strides[0] < max(strides):  # interleaved examples: see Note [Batching rules]
        return stack.copy()
    # With a node of its own, so that a hook on the argument sees only this use of the tensor.
    return stack[...] if stack.requires_grad else stack


def _common_size(sizes: Sequence[tuple[str, int | None, int]]) -> int:
    if not sizes:
        raise ValueError(
            "vmap has nothing to map over. Pass at least one array whose in_axes is not None."
        )
    if len({size for _, _, size in sizes}) > 1:
        listed = ", ".join(f"{path} has {size} along axis {axis}" for path, axis, size in sizes)
        raise ValueError(
            f"vmap needs the same number of examples in every argument, but {listed}. Give None "
            "in in_axes for an argument that all the examples share."
        )
    return sizes[0][2]
