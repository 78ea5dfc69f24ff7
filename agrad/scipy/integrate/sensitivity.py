"""The numerical half of the adjoint method, on plain arrays.

For `y' = f(t, y, p)`, the gradient `a(t)` of the loss in `y(t)` obeys `a' = -a df/dy`, and the
gradient in `p` is the integral of `a df/dp`. Both are solved backward in time, and need `y(t)`.

Solving for `y` backward as well would be simpler, but wherever solutions contract, as in diffusion,
rounding errors would then grow without limit. So each stretch is solved forward again, in segments
of a few steps, from a bounded number of checkpoints.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import integrate, sparse

from agrad.scipy.integrate.stepping import Method, Stepper
from agrad.scipy.solvers.pullbacks import Linearization, as_reals, from_reals

_SEGMENT = 32  # steps whose interpolants are held at once
_CHECKPOINTS = 64  # at each depth; n steps take a depth of about log(n) / log(32)
_SHARP = 8  # a forward step that is so many times shorter than earlier ones marks a sudden change


def gradients(f: Linearization, method: Method, times: Any, states: Any, grads: Any) -> list[Any]:
    """The gradients of the first state and of `f`'s wanted parameters, from those of `states`."""
    like = [variable.numpy() for variable in f.variables]
    total = np.zeros_like(as_reals(like))
    scale = np.max(np.abs(grads), initial=0)
    if not 0 < scale < np.inf:
        return from_reals(total + (np.nan if scale else 0), like)
    forward, backward = Stepper(method), Stepper(_for_gradients(method, like))
    for index in reversed(range(len(times))):
        jump = as_reals([grads[index] / scale])
        total[: len(jump)] += jump
        if index and times[index] != times[index - 1] and total.any():
            end = times[index]
            for path in _segments(f, forward, times[index - 1], states[index - 1], end):
                if path.ts[-1] == end:
                    _require_arrival(path(end), states[index], states, method, end)
                total = _back_along(path, f, backward, total)
    return from_reals(total * scale, like)


def _for_gradients(method: Method, variables: Sequence[Any]) -> Method:
    """The larger a parameter is, the smaller its gradient, and so its absolute tolerance too."""
    state, *params = variables
    sizes = np.abs(as_reals([np.zeros_like(state), *params]))
    method = method.for_derivatives()
    return method._replace(atol=method.atol / np.where(np.isfinite(sizes), sizes, 1).clip(min=1))


def _segments(
    f: Linearization, stepper: Stepper, start: float, state: Any, end: float, short: bool = False
) -> Iterator[Any]:
    """The solution from `start` to `end`, as interpolants of a few steps each, from last to first.

    A `short` stretch is known to take about one segment, and is not cut again.
    """
    checkpoints, stride = [(start, state)], _SEGMENT
    ends, pieces = [start], []
    for count, solver in enumerate(stepper.steps(lambda t, y: f.value(y, t), start, state, end), 1):
        if short or count <= _SEGMENT:
            ends.append(solver.t)
            pieces.append(solver.dense_output())
        if count % stride == 0 and solver.t != end and not short:
            checkpoints.append((solver.t, solver.y.copy()))
            if len(checkpoints) > _CHECKPOINTS:
                checkpoints, stride = checkpoints[::2], 2 * stride
    if len(checkpoints) == 1:
        yield integrate.OdeSolution(ends, pieces)
        return
    del ends, pieces
    while checkpoints:
        start, state = checkpoints.pop()
        yield from _segments(f, stepper, start, state, end, short=stride == _SEGMENT)
        end = start


def _require_arrival(found: Any, saved: Any, states: Any, method: Method, time: float) -> None:
    error = np.abs(found - saved)
    share = np.maximum(1e-2, 100 * np.asarray(method.rtol))
    if (error <= share * np.abs(saved) + 100 * np.asarray(method.atol)).all():
        return
    if error.max() > np.max(share) * np.abs(states).max() + 100 * np.max(method.atol):
        raise RuntimeError(
            f"solving the ODE again for its gradient gave another state at t = {time:g}, so the "
            "gradient would be wrong. Tighten `rtol` and `atol`, limit the step if the function "
            "has short pulses, and do not change what it reads before backward."
        )


def _back_along(path: Any, f: Linearization, stepper: Stepper, total: Any) -> Any:
    """Take the gradients, as the real numbers `total`, from a segment's end to its start."""
    state = [f.variables[0].numpy()]

    def pulled(out: Any, vector: Any) -> Any:
        return -as_reals(f.pull(out, *from_reals(vector, state)))

    def jacobian(t: float, vector: Any) -> Any:
        # The equation is linear, and the parameters' gradients do not enter it.
        out, count = f.record(path(t), t), len(as_reals(state))
        columns = [
            sparse.csc_array(pulled(out, np.eye(1, count, i)[0])[:, None]) for i in range(count)
        ]
        return sparse.hstack([*columns, sparse.csc_array((len(total), len(total) - count))], "csc")

    def rate(t: float, vector: Any) -> Any:
        return pulled(f.record(path(t), t), vector)

    options = {"jac": jacobian} if stepper.method.is_implicit else {}
    for end, start in itertools.pairwise(reversed(_stops(path.ts))):
        for solver in stepper.steps(rate, end, total, start, **options):
            total = solver.y
    return total


def _stops(ends: Sequence[float]) -> list[float]:
    """A segment's ends, and its sudden changes, such as a dose, which no step may pass over."""
    sizes, stops, longest = np.abs(np.diff(ends)), [ends[0]], 0.0
    for index, (size, following) in enumerate(itertools.pairwise(sizes)):
        if _SHARP * size < longest and size <= following:
            stops.append(ends[index])
            longest = 0.0
        longest = max(longest, size)
    return [*stops, ends[-1]]
