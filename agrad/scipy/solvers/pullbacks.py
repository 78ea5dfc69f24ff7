"""Differentiating the user's function from inside a solver's backward, many times over."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, TypeVar

import numpy as np

from agrad.autograd.computing import compute
from agrad.engine.backward.contexts import RUNNING
from agrad.engine.drivers.scheduler import Scheduler
from agrad.func.levels import Level, drive_sync, pull
from agrad.graph import costs
from agrad.graph.node import Node
from agrad.graph.value import alias, wrap
from agrad.modes import MODE, Block, enable_grad, is_grad_enabled
from agrad.scipy.solvers.closures import Explicit, nodes_below
from agrad.tensors.core import Tensor

T = TypeVar("T")

_PER_CALL = 100_000  # nanoseconds for an inner call and the solver's own work around it


def giving_way(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Make a `Function`'s plain backward run under `compute`, if its call is on the loop."""

    @functools.wraps(backward)
    def wrapper(*args: Any) -> Any:
        return compute(backward, *args) if _is_scheduled() else backward(*args)

    return wrapper


def _is_scheduled() -> bool:
    """Whether the call that runs this code can await. A blocking one on a loop cannot."""
    loop, visit = asyncio._get_running_loop(), RUNNING.get()
    if loop is None or visit is None:
        return False
    return getattr(Scheduler.of(loop).advancing, "transaction", None) is visit.call.transaction


def pulled_back(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], wanted: Sequence[bool], seed: Any
) -> list[Tensor | None]:
    """The gradients of `function(*inputs)`, for a backward that is itself recorded if need be."""
    record = is_grad_enabled()
    with closing(Level(x for x, want in zip(inputs, wanted, strict=True) if want)) as level:
        with enable_grad():
            out = function(*_merged(inputs, wanted, level.variables))
        grads = drive_sync(pull([out], [seed], level.variables, record))
    return _merged([None] * len(inputs), wanted, grads)


class Linearization:
    """A function's values and vector-Jacobian products, on plain arrays.

    Under `compute`, a cheap function runs in one piece, on the ops' fast paths. Handing each of
    its small calls to the scheduler would take several times as long as they do.

    Args:
        wanted: For each parameter, whether `pull` gives its gradient.
    """

    def __init__(
        self, function: Explicit, params: Sequence[Tensor], wanted: Sequence[bool], state: Any
    ) -> None:
        constants = [param.detach() for param in params]
        chosen = [param for param, want in zip(constants, wanted, strict=True) if want]
        self.variables = Level([wrap(state), *chosen]).variables
        self._function = function
        self._params = _merged(constants, wanted, self.variables[1:])
        self._cost: float | None = None  # of going back through the function, once that is known

    def value(self, state: Any, *time: float) -> Any:
        with self._in_one_piece(enabled=False):
            return self._function(self._params, wrap(np.array(state)), *time).numpy()

    def record(self, state: Any, *time: float) -> Tensor:
        """The function's value with its graph, for `pull`."""
        point = wrap(np.array(state), self.variables[0]._node)
        with self._in_one_piece(enabled=True):
            out = self._function(self._params, point, *time)
        if self._cost is None:
            self._cost = _cost_of(out._node)
        return out

    def pull(self, out: Tensor, seed: Any) -> list[Any]:
        """The gradient of the state, and then of each parameter that is wanted."""
        seed = seed if out.dtype.kind == "c" else seed.real
        with self._in_one_piece(enabled=False):
            grads = drive_sync(pull([out], [seed.reshape(out.shape)], self.variables, False))
        return [grad.numpy() for grad in grads]

    def _in_one_piece(self, enabled: bool) -> Block:
        mode = MODE.get()
        # A profile or debug mode should see that the loop is not blocked.
        if mode.runner is None or mode.instruments or (self._cost or np.inf) >= costs.HEAVY:
            return Block(enabled=enabled)
        mode.runner.spend((self._cost or 0) + _PER_CALL)
        return Block(enabled=enabled, runner=None)


def _cost_of(root: Node | None) -> float:
    """Of a graph's backward. It is infinite if that runs user code, which may be async."""
    return costs.NODE + sum(np.inf if node.extras else node.cost for node in nodes_below(root))


def as_reals(arrays: Sequence[Any]) -> Any:
    """One vector of float64 that holds these arrays. A complex number takes two places."""
    return np.concatenate([np.ravel(x).astype(_double(x), copy=False).view(float) for x in arrays])


def from_reals(vector: Any, like: Sequence[Any]) -> list[Any]:
    """Arrays with the shapes of `like`, from the start of what `as_reals` made of such arrays."""
    arrays: list[Any] = []
    start = 0
    for x in like:
        end = start + x.size * (2 if x.dtype.kind == "c" else 1)
        arrays.append(np.array(vector[start:end], float).view(_double(x)).reshape(x.shape))
        start = end
    return arrays


def _double(x: Any) -> type:
    return complex if x.dtype.kind == "c" else float


def _merged(items: Sequence[Any], wanted: Sequence[bool], others: Sequence[Tensor]) -> list[Any]:
    remaining = iter(others)
    return [alias(next(remaining)) if want else x for x, want in zip(items, wanted, strict=True)]
