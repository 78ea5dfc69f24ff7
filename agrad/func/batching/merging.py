"""`batched`: calls that wait at the same time are merged into one `vmap`."""

from __future__ import annotations

import asyncio
import contextvars
import functools
import inspect
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from agrad.autograd.computing import compute
from agrad.engine.settings import check_count
from agrad.errors import NotDifferentiableError
from agrad.func import trees
from agrad.func.batching.mapping import vmap
from agrad.func.levels import must_record
from agrad.func.signatures import AnyFunction, AsyncFunction, AsyncOnArrays, Later, PlainFunction
from agrad.func.wrappers import check_function, is_async, transformed
from agrad.graph import costs
from agrad.graph.interpreter import is_tracing
from agrad.graph.kernels import run_kernel
from agrad.graph.value import array_of, wrap
from agrad.modes import CALLS, Block
from agrad.primitives.operands import numeric_array
from agrad.primitives.subclasses import refuse_own_arithmetic
from agrad.tensors.core import Tensor

_VALUES = (np.ndarray, Tensor, np.number, np.bool_)


@overload
def batched(fun: PlainFunction | AsyncFunction, max_size: int = 64) -> AsyncOnArrays: ...
@overload
def batched(fun: AnyFunction, max_size: int = 64) -> Callable[..., Later[Any]]: ...
def batched(fun: Callable[..., Any], max_size: int = 64) -> Callable[..., Later[Any]]:
    """Make an async function of one example, whose concurrent calls run together as one `vmap`.

    Calls are merged if their arrays, tensors and numbers have the same shapes and dtypes, and their
    other arguments are equal. There is no timer: a lone call starts at once, and those that arrive
    meanwhile form the next batch. Each caller gets its own result or its own error.

    Args:
        fun: Runs under `compute`, unless it is async, and under `no_grad`, so that its results
            carry no graph. Transforms inside it work as usual.
        max_size: The most calls in one batch.

    >>> import asyncio
    >>> slope = ag.func.batched(ag.func.grad(np.square))
    >>> async def main():
    ...     return await asyncio.gather(slope(1.0), slope(2.0))
    >>> asyncio.run(main())
    [np.float64(2.0), np.float64(4.0)]
    """
    check_function("batched", fun)
    check_count("max_size", max_size)
    if not max_size:
        raise ValueError("max_size must be 1 or more, not 0.")
    queues: dict[Hashable, _Queue] = {}  # only those with calls under way

    async def call(*args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            raise TypeError(
                "a function from ag.func.batched cannot be called under vmap, jit or another "
                "batched. Call the function that it was made from."
            )
        loop = asyncio.get_running_loop()
        arrays: list[Any] = []
        signature = _signature(args, arrays), _signature(kwargs, arrays) if kwargs else None
        # The weights that one caller gave to `functional_call` must not serve another.
        key = (loop, signature, CALLS.get() and id(CALLS.get()))
        queue = queues.get(key)
        if queue is None:
            # With containers of our own, since this caller's may change before a batch runs.
            run = functools.partial(_together, fun, trees.mapped(lambda x: x, (args, kwargs)))
            close = functools.partial(queues.pop, key)
            queue = queues[key] = _Queue(run, is_async(fun), max_size, close)
        caller = _Caller(loop.create_future(), arrays, contextvars.copy_context())
        queue.add(caller)
        try:
            return await caller.result
        except asyncio.CancelledError:
            queue.stop_if_abandoned()
            raise

    return transformed(batched, fun, (max_size,), call)


class _Caller(NamedTuple):
    result: asyncio.Future[Any]
    arrays: list[Any]  # the values among the arguments, as they were at the call
    context: contextvars.Context


class _Queue:
    """The calls of one signature on one loop. One batch of them runs at a time, in its own task."""

    def __init__(
        self, run: Callable[..., Any], is_async: bool, max_size: int, close: Callable[[], Any]
    ) -> None:
        self._run, self._is_async, self._max_size, self._close = run, is_async, max_size, close
        self._waiting: deque[_Caller] = deque()
        self._running: list[_Caller] = []
        self._task: asyncio.Task[None] | None = None

    def add(self, caller: _Caller) -> None:
        self._waiting.append(caller)
        if len(self._waiting) == 1 and self._task is None:
            # On the loop's next turn, by which tasks that started together have all arrived.
            caller.result.get_loop().call_soon(self._start)

    def stop_if_abandoned(self) -> None:
        if self._task is not None and all(caller.result.done() for caller in self._running):
            self._task.cancel()

    def _start(self) -> None:
        while self._waiting and len(self._running) < self._max_size:
            if not (caller := self._waiting.popleft()).result.done():
                self._running.append(caller)
        if not self._running:
            self._close()
            return
        first = self._running[0]
        work = self._serve(self._running)
        self._task = first.result.get_loop().create_task(work, context=first.context)
        self._task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        for caller in self._running:
            caller.result.cancel()  # it has a result by now, unless the task was cancelled
        self._running, self._task = [], None
        self._start()

    async def _serve(self, callers: Sequence[_Caller]) -> None:
        """Answer these callers. After an error, halve them until it is clear whose it is."""
        callers = [caller for caller in callers if not caller.result.done()]
        if not callers:
            return
        try:
            with Block(enabled=False, interpreter=None):
                results = await self._results(callers)
        except Exception as error:
            if len(callers) == 1:
                if not callers[0].result.done():
                    callers[0].result.set_exception(error)
                return
        else:
            for caller, result in zip(callers, results, strict=True):
                if not caller.result.done():
                    caller.result.set_result(result)
            return
        half = len(callers) // 2
        for part in (callers[:half], callers[half:]):
            # In a context of its own, since the error may be due to the first caller's.
            await asyncio.create_task(self._serve(part), context=part[0].context.copy())

    async def _results(self, callers: Sequence[_Caller]) -> list[Any]:
        stacks = self._run(callers) if self._is_async else await compute(self._run, callers)
        return _apart(await stacks if inspect.isawaitable(stacks) else stacks, len(callers))


def _is_value(x: Any) -> bool:
    return isinstance(x, _VALUES) or type(x) in (int, float, complex)


def _signature(x: Any, arrays: list[Any]) -> object:
    """What calls must share to be merged. The values, which they need not, go into `arrays`."""
    if isinstance(x, trees.SEQUENCES):
        return type(x), *[_signature(item, arrays) for item in x]
    if isinstance(x, dict):
        return type(x), *[(key, _signature(item, arrays)) for key, item in x.items()]
    if isinstance(x, Tensor):
        if x.requires_grad and must_record([x], for_leaves=False):
            raise NotDifferentiableError(
                "the results of ag.func.batched carry no graph, so the transform around this call "
                "would lose its gradient. Put the transform inside, as in batched(grad(f)), or "
                "call the plain function. To drop the gradient on purpose, pass t.detach()."
            )
        arrays.append(array_of(x))
        return Tensor, x.shape, x.dtype
    if _is_value(x):
        refuse_own_arithmetic([type(x)])
        arrays.append(array := numeric_array(x).copy())
        return array.shape, array.dtype
    try:
        hash(x)
    except TypeError:
        return id(x)  # no other object can have it while the call waits
    return type(x), x


def _together(fun: Callable[..., Any], arguments: Any, callers: Sequence[_Caller]) -> Any:
    """The stacked results of the callers' examples, each in the form of `arguments`."""
    given = [x for _, x in trees.items(arguments) if _is_value(x)]
    if not given:
        raise TypeError("a batched function needs an example: pass it an array or a number.")
    stacks = []
    for x, *column in zip(given, *[caller.arrays for caller in callers], strict=True):
        stack = run_kernel("stack", len(column) * column[0].size * costs.ELEMENT, np.array, column)
        stacks.append(wrap(stack) if isinstance(x, Tensor) else stack)

    def example(*values: Tensor) -> Any:
        remaining = iter(values)
        args, kwargs = trees.mapped(lambda x: next(remaining) if _is_value(x) else x, arguments)
        return fun(*args, **kwargs)

    return vmap(example)(*stacks)


def _apart(stacks: Any, size: int) -> list[Any]:
    """Each caller's result. Its arrays are copies, so that none keeps the whole batch in memory."""
    if isinstance(stacks, Tensor):
        return [wrap(row.copy()) for row in array_of(stacks)]
    if isinstance(stacks, np.ndarray):
        return [row.copy() for row in stacks]
    parts = list(stacks.values()) if isinstance(stacks, dict) else stacks or ()
    rows = zip(*[_apart(part, size) for part in parts], strict=True) if parts else [()] * size
    return [trees.like(stacks, row) for row in rows]
