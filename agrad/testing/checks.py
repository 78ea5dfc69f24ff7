"""`gradcheck` and `gradgradcheck`: from the user's function and inputs to comparisons."""

from __future__ import annotations

import asyncio
import inspect
import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any

import numpy as np

import agrad as ag
from agrad.testing.differences import Array, Comparison, Driver, Tolerance


async def gradcheck(
    f: Callable[..., Any], *inputs: Any, eps: float = 1e-6, atol: float = 1e-5, rtol: float = 1e-3
) -> bool:
    """Compare every first derivative of `f(*inputs)` with central finite differences.

    `f` gets copies, in double precision, so the inputs and every `.grad` stay as they are.

    Args:
        f: Plain or async. It returns a tensor, or a tuple, list or dict of them.
        inputs: The tensors that require grad are checked, and the rest are constants. If none
            does, every input that is a float or complex array, tensor or number is checked.
        eps: The step of the differences.
        atol: A derivative passes within `atol + rtol * abs(difference)`.
        rtol: See `atol`.

    Returns:
        True, so that it can stand in an `assert`.

    Raises:
        AssertionError: It names the input, the element and both values.
    """
    return await _check(_AWAITED, 1, f, inputs, Tolerance(eps, atol, rtol))


async def gradgradcheck(
    f: Callable[..., Any], *inputs: Any, eps: float = 1e-6, atol: float = 1e-5, rtol: float = 1e-3
) -> bool:
    """`gradcheck`, and then the same for the backward pass of `f`: its second derivatives."""
    return await _check(_AWAITED, 2, f, inputs, Tolerance(eps, atol, rtol))


def gradcheck_sync(
    f: Callable[..., Any], *inputs: Any, eps: float = 1e-6, atol: float = 1e-5, rtol: float = 1e-3
) -> bool:
    """The blocking twin of `gradcheck`. An async `f` gets an event loop of its own.

    >>> ag.testing.gradcheck_sync(lambda x: x * x, np.array([1.0, 2.0]))
    True
    """
    return _check_sync(1, f, inputs, Tolerance(eps, atol, rtol))


def gradgradcheck_sync(
    f: Callable[..., Any], *inputs: Any, eps: float = 1e-6, atol: float = 1e-5, rtol: float = 1e-3
) -> bool:
    """The blocking twin of `gradgradcheck`."""
    return _check_sync(2, f, inputs, Tolerance(eps, atol, rtol))


class _NeedsLoop(Exception):
    """A blocking check found that the function is async."""


async def _await(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


async def _refuse(awaitable: Awaitable[Any]) -> Any:
    if inspect.iscoroutine(awaitable):
        awaitable.close()
    raise _NeedsLoop


async def _grad_sync(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
    return ag.grad_sync(*args, **kwargs)


async def _go_on() -> None:
    pass


_AWAITED = Driver(ag.grad, _await, lambda: asyncio.sleep(0))
_BLOCKING = Driver(_grad_sync, _refuse, _go_on)


def _check_sync(
    order: int, f: Callable[..., Any], inputs: Sequence[Any], tolerance: Tolerance
) -> bool:
    try:
        _check(_BLOCKING, order, f, inputs, tolerance).send(None)
    except StopIteration:
        return True
    except _NeedsLoop:
        pass
    if asyncio._get_running_loop() is not None:
        raise RuntimeError(
            "the function is async, and a blocking check cannot wait for it while this thread's "
            f"event loop is running. Use `await {'grad' * order}check(...)` instead."
        )
    # With a factory, the runner leaves the thread's current loop as it is.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(_check(_AWAITED, order, f, inputs, tolerance))


async def _check(
    driver: Driver, order: int, f: Callable[..., Any], inputs: Sequence[Any], tolerance: Tolerance
) -> bool:
    name = "grad" * order + "check"
    if isinstance(f, type) and issubclass(f, ag.Function):
        raise TypeError(f"a Function is called through `apply`: pass {f.__name__}.apply.")
    if not callable(f):
        raise TypeError(
            f"{name} takes a function and then its inputs, as in {name}(np.sin, x), but got "
            f"{type(f).__name__} first."
        )
    if not (0 < tolerance.eps < math.inf and tolerance.atol >= 0 and tolerance.rtol >= 0):
        raise ValueError("eps must be a positive number, and atol and rtol must not be negative.")
    checked = _checked_positions(inputs)
    point = {f"input {position}": _in_double_precision(inputs[position]) for position in checked}

    async def forward(leaves: list[ag.Tensor]) -> dict[str, ag.Tensor]:
        args = list(inputs)
        for position, leaf in zip(checked, leaves, strict=True):
            args[position] = leaf
        # Copies, so that `f` may assign into its arguments.
        args = [x.copy() if isinstance(x, ag.Tensor | np.ndarray) else x for x in args]
        return dict(_outputs(await driver.result(f(*args)), "output"))

    async def backward(leaves: list[ag.Tensor]) -> dict[str, ag.Tensor]:
        variables, seeds = leaves[: len(point)], leaves[len(point) :]
        results = list((await forward(variables)).values())
        grads = await driver.pull(results, variables, seeds, create_graph=True)
        return {f"the gradient of {x}": grad for x, grad in zip(point, grads, strict=True)}

    with ag.enable_grad():
        varies = await Comparison(name, forward, point, tolerance, driver).run()
        if order == 1 and varies:
            return True
        leaves = [ag.tensor(value, requires_grad=True) for value in point.values()]
        outputs = await forward(leaves)
        if not varies:
            await _refuse_unconnected(driver, list(outputs.values()), leaves)
        if order == 2:
            random = np.random.default_rng(0)
            seeds = {f"the incoming gradient of {y}": _like(outputs[y], random) for y in outputs}
            await Comparison(name, backward, point | seeds, tolerance, driver).run()
    return True


async def _refuse_unconnected(
    driver: Driver, outputs: list[ag.Tensor], leaves: list[ag.Tensor]
) -> None:
    """A function that ignores its arguments would pass, having shown nothing."""
    if roots := [y for y in outputs if y.requires_grad]:
        seeds = [np.ones(y.shape) for y in roots]
        grads = await driver.grad(roots, leaves, seeds, retain_graph=True, allow_unused=True)
        if any(grad is not None for grad in grads):
            return
    raise ValueError(
        "no float or complex output depends on the function's arguments, so there is nothing to "
        "check. It gets copies of the inputs: compute from those, not from the tensors outside it."
    )


def _checked_positions(inputs: Sequence[Any]) -> list[int]:
    for position, x in enumerate(inputs):
        if not isinstance(x, ag.Tensor) and _holds_variable(x):
            raise TypeError(
                f"input {position} is a {type(x).__name__} with a tensor that requires grad, which "
                "would go unchecked. Pass each tensor as an input of its own."
            )
    positions = [i for i, x in enumerate(inputs) if _holds_variable(x)] or [
        i for i, x in enumerate(inputs) if _is_inexact(x)
    ]
    if not positions:
        raise ValueError(
            "there is no input to check. Pass float arrays or tensors that require grad, each as "
            "an argument of its own: gradcheck(f, x, y), not gradcheck(f, (x, y))."
        )
    return positions


def _holds_variable(x: Any) -> bool:
    if isinstance(x, dict | list | tuple):
        return any(map(_holds_variable, x.values() if isinstance(x, dict) else x))
    return isinstance(x, ag.Tensor) and x.requires_grad


def _is_inexact(x: Any) -> bool:
    if isinstance(x, ag.Tensor | np.ndarray | np.generic):
        return x.dtype.kind in "fc"
    return isinstance(x, float | complex)


def _in_double_precision(x: Any) -> Array:
    array = (x if isinstance(x, ag.Tensor) else ag.tensor(x)).numpy()
    return array.astype(complex if array.dtype.kind == "c" else float)


def _outputs(result: Any, name: str) -> Iterator[tuple[str, ag.Tensor]]:
    """The float and complex outputs. A plain array counts: its gradient may have been dropped."""
    if isinstance(result, dict | list | tuple):
        for key, item in result.items() if isinstance(result, dict) else enumerate(result):
            yield from _outputs(item, f"{name} {key!r}")
    elif _is_inexact(result):
        yield name, ag.tensor(result)


def _like(tensor: ag.Tensor, random: np.random.Generator) -> Array:
    real, imaginary = random.uniform(0.5, 1.5, (2, *tensor.shape))
    return np.asarray(real + 1j * imaginary if tensor.dtype.kind == "c" else real)
