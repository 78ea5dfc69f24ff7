"""An ODE's solution as one node, and its gradient as another, so that each has a derivative."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from agrad.autograd.function import Function, FunctionContext
from agrad.func.transforms import jvp
from agrad.graph.interpreter import interpreting
from agrad.graph.value import wrap
from agrad.modes import Block
from agrad.scipy.integrate.sensitivity import gradients
from agrad.scipy.integrate.stepping import Method, Stepper
from agrad.scipy.solvers.closures import Explicit, require_same
from agrad.scipy.solvers.pullbacks import Linearization, giving_way, pulled_back
from agrad.tensors.core import Tensor

_PROBES = 8  # points at which backward checks that the function is still the same


@dataclass(frozen=True)
class Problem:
    """What an ODE has besides its tensors.

    Attributes:
        rate: The derivative of the state.
        watched_rate: The same, for forward. See Note [Closures].
        solve: `solve(rate, params, y0, times)` gives the states, whose first is `y0`, then the
            times between the first and the last if it chose them, and whether it needed Jacobians.
        method: `method(params, is_stiff)` is how backward solves it.
    """

    rate: Explicit
    watched_rate: Explicit
    solve: Callable[..., tuple[Any, Any, bool]]
    method: Callable[[Sequence[Tensor], bool], Method]


def solution(problem: Problem, y0: Tensor, times: Tensor, *params: Tensor) -> tuple[Tensor, Tensor]:
    """The states, and their times."""
    states, chosen, _, _ = ODE.apply(y0, times, *params, problem=problem)
    return states, _with_chosen(times, chosen)


def _with_chosen(times: Any, chosen: Any) -> Any:
    return np.concatenate([times[:1], chosen, times[1:]])


def _probe(rate: Callable[[float, Any], Any], times: Any, states: Any) -> Any:
    rows = np.linspace(0, len(states) - 1, _PROBES).astype(int)
    moments = np.linspace(times[0], times[-1], _PROBES).clip(times.min(), times.max())
    with np.errstate(all="ignore"):
        return np.stack([rate(float(t), y) for t, y in zip(moments, states[rows], strict=True)])


def _on_arrays(rate: Explicit, params: Sequence[Tensor]) -> Callable[[float, Any], Any]:
    return lambda t, y: np.array(rate(params, wrap(np.array(y)), t).numpy())


class ODE(Function):
    @staticmethod
    def forward(
        ctx: FunctionContext, y0: Tensor, times: Tensor, *params: Tensor, problem: Problem
    ) -> Any:
        with interpreting(None):
            rate, start, moments = (
                _on_arrays(problem.watched_rate, params),
                y0.numpy(),
                times.numpy(),
            )
            # SciPy may never return from a start like that.
            if not np.isfinite(rate(float(moments[0]), start)).all():
                raise RuntimeError("the ODE's function gives inf or NaN at the start values.")
            found, between, is_stiff = problem.solve(rate, params, start.copy(), moments.copy())
            if not np.isfinite(found).all():
                raise RuntimeError("the ODE's solution has become inf or NaN.")
            probes = wrap(_probe(rate, moments, found))
        states, constants = wrap(found), (wrap(between), probes, wrap(np.array(is_stiff)))
        ctx.mark_non_differentiable(*constants)
        ctx.save_for_backward(states, *constants, y0, times, *params)
        ctx.problem = problem
        return states, *constants

    @staticmethod
    @giving_way
    def backward(ctx: FunctionContext, grad: Tensor, *unused: Tensor) -> Any:
        states, chosen, probes, is_stiff, y0, given, *params = ctx.saved_tensors
        times, wanted = _with_chosen(given, chosen), ctx.needs_input_grad[2:]
        g_y0, *found = Adjoint.apply(
            *(states.detach(), probes, is_stiff, grad, y0, times, *params),
            problem=ctx.problem,
            wanted=wanted,
        )
        g_times = None
        if ctx.needs_input_grad[1]:
            # A later time moves its own state along the solution, and the first moves all others.
            rows = [0, *range(len(chosen) + 1, len(times))]
            weights = [grad[row] if row else grad[0] - g_y0 for row in rows]
            rates = [ctx.problem.rate(params, states[row].copy(), times[row]) for row in rows]
            g_times = np.sum(np.real(np.conjugate(np.stack(weights)) * np.stack(rates)), axis=1)
        remaining = iter(found)
        return g_y0, g_times, *[next(remaining) if want else None for want in wanted]


class Adjoint(Function):
    """From the gradient of the states to those of `y0` and of the parameters that are `wanted`."""

    @staticmethod
    def forward(
        ctx: FunctionContext, *inputs: Tensor, problem: Problem, wanted: Sequence[bool]
    ) -> Any:
        ctx.save_for_backward(*inputs[2:])
        ctx.problem, ctx.wanted = problem, wanted
        with Block(interpreter=None), np.errstate(all="ignore"):
            states, probes, is_stiff, grad, _, times = (x.numpy() for x in inputs[:6])
            params = inputs[6:]
            f = Linearization(problem.rate, params, wanted, states[0])
            f.record(states[0], float(times[0]))
            check = functools.partial(_probe, lambda t, y: f.value(y, t), times, states)
            require_same(probes, check())
            found = gradients(f, problem.method(params, bool(is_stiff)), times, states, grad)
            require_same(probes, check())  # other tasks may have run meanwhile
        return tuple(found)

    @staticmethod
    @giving_way
    def backward(ctx: FunctionContext, *directions: Tensor) -> Any:
        """Forward applied the transposed Jacobian, so this goes through the Jacobian itself."""
        is_stiff, *inputs = ctx.saved_tensors

        def along_directions(grad: Tensor, y0: Tensor, times: Tensor, *params: Tensor) -> Any:
            start: Any = np.concatenate([y0, directions[0]])
            problem = _with_tangents(ctx.problem, ctx.wanted)
            states, _ = solution(problem, start, times, is_stiff, *params, *directions[1:])
            return np.sum(np.real(np.conjugate(grad) * states[:, len(y0) :]))

        return (
            None,
            None,
            None,
            *pulled_back(along_directions, inputs, ctx.needs_input_grad[3:], 1.0),
        )


def _with_tangents(problem: Problem, wanted: Sequence[bool]) -> Problem:
    """The ODE of a state and its tangent.

    Its parameters are whether it is stiff, the original's, and the tangents of the `wanted` ones.
    """
    count = len(wanted)

    def rate(params: Sequence[Tensor], state: Tensor, /, *time: Any) -> Tensor:
        originals, half = params[1 : count + 1], len(state) // 2

        def of_variables(y: Tensor, *variables: Tensor) -> Tensor:
            remaining = iter(variables)
            merged = [
                next(remaining) if want else x for x, want in zip(originals, wanted, strict=True)
            ]
            return problem.rate(merged, y, *time).astype(y.dtype)

        variables = [x for x, want in zip(originals, wanted, strict=True) if want]
        both = jvp(of_variables, (state[:half], *variables), (state[half:], *params[count + 1 :]))
        return np.concatenate(both)  # type: ignore[return-value]

    def method(params: Sequence[Tensor], is_stiff: bool = False) -> Method:
        return problem.method(params[1 : count + 1], bool(params[0])).for_derivatives()

    def solve(rate: Any, params: Sequence[Tensor], y0: Any, times: Any) -> tuple[Any, Any, bool]:
        states, stepper = [y0], Stepper(method(params))
        for start, end in itertools.pairwise(times):
            states.append(states[-1])
            for solver in stepper.steps(rate, start, states[-1], end):
                states[-1] = solver.y
        return np.stack(states), np.empty(0), bool(params[0])

    return Problem(rate, rate, solve, method)
