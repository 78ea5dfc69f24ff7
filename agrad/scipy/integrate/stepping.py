"""The numerical half of the adjoint method, on plain arrays.

For `y' = f(t, y, p)`, the gradient `a(t)` of the loss in `y(t)` obeys `a' = -a df/dy`, and the
gradient in `p` is the integral of `a df/dp`. Both are solved backward in time, and need `y(t)`.

Solving for `y` backward as well would be simpler, but wherever solutions contract, as in diffusion,
rounding errors would then grow without limit. So each stretch is solved forward again, in segments
of a few steps, from a bounded number of checkpoints.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate, sparse

from agrad.scipy.solvers.pullbacks import Linearization, as_reals, from_reals

_SEGMENT = 32  # steps whose interpolants are held at once
_CHECKPOINTS = 64  # at each depth; n steps take a depth of about log(n) / log(32)
_SHARP = 8  # a forward step that is so many times shorter than earlier ones marks a sudden change
_SMALLEST_ATOL = 1e-30  # gradients start at 0, where a relative tolerance alone means nothing


class Method(NamedTuple):
    """One of SciPy's stepping classes, with its options."""

    solver: Any
    rtol: Any
    atol: Any
    max_step: float
    jacobian: Mapping[str, Any] = {}  # options that tell an implicit solver about `df/dy`

    @property
    def is_implicit(self) -> bool:
        return issubclass(self.solver, integrate.Radau | integrate.BDF)

    def for_derivatives(self) -> Method:
        """The same, for an equation of gradients, which do not have the units of the state."""
        rtol = np.min(self.rtol)
        return Method(
            self.solver, rtol, np.clip(np.min(self.atol), _SMALLEST_ATOL, rtol), self.max_step
        )

    def steps(
        self, rate: Callable[..., Any], start: float, state: Any, end: float
    ) -> Iterator[Any]:
        """The solver, after each of its steps."""
        options = {"rtol": self.rtol, "atol": self.atol, "max_step": self.max_step, **self.jacobian}
        solver = self.solver(rate, start, state, end, **options)
        try:
            while solver.status == "running":
                # With a step of NaN, the solver would never return.
                failure = (
                    solver.step() if np.isfinite(getattr(solver, "h_abs", 0)) else "inf or NaN"
                )
                if failure:
                    raise RuntimeError(
                        f"the ODE's gradient could not be computed at t = {solver.t:g}: {failure} "
                        "Check that the function and its derivatives are finite there."
                    )
                yield solver
        finally:
            vars(solver).clear()  # it refers to itself, and would hold its arrays until collected


def gradients(f: Linearization, method: Method, times: Any, states: Any, grads: Any) -> list[Any]:
    """The gradients of the first state and of `f`'s wanted parameters, from those of `states`."""
    like = [variable.numpy() for variable in f.variables]
    total = np.zeros_like(as_reals(like))
    scale = np.max(np.abs(grads), initial=0)
    if not 0 < scale < np.inf:
        return from_reals(total + (np.nan if scale else 0), like)
    for index in reversed(range(len(times))):
        jump = as_reals([grads[index] / scale])
        total[: len(jump)] += jump
        if index and times[index] != times[index - 1] and total.any():
            end = times[index]
            for path in _segments(f, method, times[index - 1], states[index - 1], end):
                if path.ts[-1] == end:
                    _require_arrival(path(end), states[index], states, method, end)
                total = _back_along(path, f, method, total)
    return from_reals(total * scale, like)


def _segments(
    f: Linearization, method: Method, start: float, state: Any, end: float, short: bool = False
) -> Iterator[Any]:
    """The solution from `start` to `end`, as interpolants of a few steps each, from last to first.

    A `short` stretch is known to take about one segment, and is not cut again.
    """
    checkpoints, stride = [(start, state)], _SEGMENT
    ends, pieces = [start], []
    for count, solver in enumerate(method.steps(lambda t, y: f.value(y, t), start, state, end), 1):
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
        yield from _segments(f, method, start, state, end, short=stride == _SEGMENT)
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


def _back_along(path: Any, f: Linearization, method: Method, total: Any) -> Any:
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

    backward = method.for_derivatives()
    if method.is_implicit:
        backward = backward._replace(jacobian={"jac": jacobian})
    for end, start in itertools.pairwise(reversed(_stops(path.ts))):
        for solver in backward.steps(
            lambda t, v: pulled(f.record(path(t), t), v), end, total, start
        ):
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
