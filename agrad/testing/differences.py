"""Comparing a function's backward with its finite differences, element by element."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import agrad as ag

Array = NDArray[Any]
_ROUNDING = 1e-10  # of a float64 backward pass, relative to the largest term, with a wide margin


class Driver(NamedTuple):
    """How a check waits. A blocking check has one whose coroutines never suspend."""

    grad: Callable[..., Awaitable[tuple[Any, ...]]]
    wait: Callable[[Awaitable[Any]], Awaitable[Any]]
    pause: Callable[[], Awaitable[None]]

    async def result(self, value: Any) -> Any:
        return await self.wait(value) if inspect.isawaitable(value) else value

    async def pull(
        self,
        outputs: Sequence[ag.Tensor],
        inputs: Sequence[ag.Tensor],
        seeds: Sequence[Any],
        create_graph: bool = False,
    ) -> list[ag.Tensor]:
        """The gradient of each input, which is zero if the outputs do not depend on it."""
        roots = [pair for pair in zip(outputs, seeds, strict=True) if pair[0].requires_grad]
        grads: Sequence[ag.Tensor | None] = [None] * len(inputs)
        if roots:
            grads = await self.grad(
                [output for output, _ in roots],
                inputs,
                [seed for _, seed in roots],
                retain_graph=True,
                create_graph=create_graph,
                allow_unused=True,
            )
        return [
            ag.tensor(np.zeros(x.shape, x.dtype)) if grad is None else grad
            for x, grad in zip(inputs, grads, strict=True)
        ]


class Tolerance(NamedTuple):
    eps: float
    atol: float
    rtol: float


@dataclass
class Comparison:
    """One function at one point. A complex number counts as two real ones throughout."""

    name: str  # of the check, for its messages
    function: Callable[[list[ag.Tensor]], Awaitable[dict[str, ag.Tensor]]]  # names its outputs
    point: dict[str, Array]  # by the name of each input
    tolerance: Tolerance
    driver: Driver

    async def run(self) -> bool:
        """Raise if the two disagree. Returns whether any derivative is other than zero."""
        values = list(self.point.values())
        inputs = _leaves(values)
        outputs = await self.function(inputs)
        rows = _flatten([y.numpy() for y in outputs.values()])
        if not np.array_equal(await self._evaluate(values), rows, equal_nan=True):
            raise AssertionError(
                f"{self.name}: the function gave other values when it ran again on the same "
                "inputs, so it has no finite differences. Seed its random draws inside it."
            )

        computed = np.zeros((rows.size, _flatten(values).size))
        for row in range(rows.size):
            computed[row] = await self._backward(outputs, inputs, np.eye(1, rows.size, row)[0])
        expected = await self._differences(values, rows.size)
        self._compare(computed, expected, outputs)
        await self._check_linearity(computed, outputs, inputs)
        return bool(computed.any())

    async def _evaluate(self, values: Sequence[Array]) -> Array:
        await self.driver.pause()
        outputs = await self.function(_leaves(values))
        return _flatten([y.numpy() for y in outputs.values()])

    async def _backward(
        self, outputs: dict[str, ag.Tensor], inputs: list[ag.Tensor], weights: Array
    ) -> Array:
        tensors = list(outputs.values())
        seeds = _unflatten(weights, tensors)
        used = [index for index, seed in enumerate(seeds) if seed.any()]
        grads = await self.driver.pull([tensors[i] for i in used], inputs, [seeds[i] for i in used])
        return _flatten([grad.numpy() for grad in grads])

    async def _differences(self, values: Sequence[Array], rows: int) -> Array:
        center = _flatten(values)
        slopes = np.zeros((rows, center.size))
        for column in range(center.size):
            high, low = center.copy(), center.copy()
            high[column] += self.tolerance.eps
            low[column] -= self.tolerance.eps
            above = await self._evaluate(_unflatten(high, values))
            below = await self._evaluate(_unflatten(low, values))
            if not above.size == below.size == rows:
                raise AssertionError(
                    f"{self.name}: the output changes shape when {_names(self.point)[column]} "
                    "moves by eps, so it has no derivative there. Check at another point."
                )
            with np.errstate(all="ignore"):
                # An output that stays at infinity, as a masked logit does, has slope 0.
                rise = np.where(above == below, 0, above - below)
                slopes[:, column] = rise / (high[column] - low[column])
        return slopes

    def _compare(self, computed: Array, expected: Array, outputs: dict[str, ag.Tensor]) -> None:
        eps, atol, rtol = self.tolerance
        with np.errstate(all="ignore"):
            error = np.abs(computed - expected)
            wrong = ~(np.isfinite(error) & (error <= atol + rtol * np.abs(expected)))
        if not wrong.any():
            return
        worst = np.argmax(np.where(wrong, error, -1))  # a NaN comes first
        row, column = divmod(int(worst), wrong.shape[1])
        message = (
            f"{self.name}: {wrong.sum()} of {wrong.size} derivatives differ "
            f"(eps={eps:g}, atol={atol:g}, rtol={rtol:g}). The worst is that\n"
            f"  of {_names(outputs)[row]}\n"
            f"  by {_names(self.point)[column]}, which is {_flatten(self.point.values())[column]}\n"
            f"  backward:           {computed[row, column] + 0.0:.9g}\n"
            f"  finite differences: {expected[row, column]:.9g}"
        )
        if any(np.finfo(y.dtype).bits < 64 for y in outputs.values()):
            message += (
                "\nAn output has less than double precision, which is too coarse for this eps. "
                "Compute in float64, or pass eps=1e-2 and wider tolerances."
            )
        raise AssertionError(message)

    async def _check_linearity(
        self, jacobian: Array, outputs: dict[str, ag.Tensor], inputs: list[ag.Tensor]
    ) -> None:
        """Seeds of 0 and 1 alone would pass a backward that ignores, squares or clips its grad."""
        weights = np.random.default_rng(0).uniform(1.5, 2.5, len(jacobian))
        weights[::2] *= -1
        computed, expected = await self._backward(outputs, inputs, weights), weights @ jacobian
        terms = np.abs(weights) @ np.abs(jacobian)
        allowed = self.tolerance.atol + max(self.tolerance.rtol, _ROUNDING) * terms
        wrong = ~(np.abs(computed - expected) <= allowed)
        if wrong.any():
            column = np.argmax(wrong)
            raise AssertionError(
                f"{self.name}: backward is right for an incoming gradient of 1, but not for "
                "others. Does it multiply by `grad`? With a random one, the gradient\n"
                f"  of {_names(self.point)[column]}\n"
                f"  backward: {computed[column]:.9g}\n"
                f"  expected: {expected[column]:.9g}"
            )


def _leaves(values: Sequence[Array]) -> list[ag.Tensor]:
    return [ag.tensor(value, requires_grad=True) for value in values]


def _flatten(arrays: Any) -> Array:
    parts = [np.array(x, complex if x.dtype.kind == "c" else float).ravel() for x in arrays]
    return np.concatenate([np.empty(0), *(part.view(float) for part in parts)])


def _unflatten(flat: Array, like: Sequence[Any]) -> list[Array]:
    arrays, start = [], 0
    for x in like:
        is_complex = x.dtype.kind == "c"
        end = start + x.size * (1 + is_complex)
        arrays.append(flat[start:end].view(complex if is_complex else float).reshape(x.shape))
        start = end
    return arrays


def _names(arrays: dict[str, Any]) -> list[str]:
    """What to call each number of `_flatten`."""

    def names(name: str, x: Any) -> Iterator[str]:
        for index in np.ndindex(x.shape):
            element = f"{name}, element {list(index)}" if index else name
            if x.dtype.kind == "c":
                yield from (f"{element}, real part", f"{element}, imaginary part")
            else:
                yield element

    return [element for name, x in arrays.items() for element in names(name, x)]
