"""Driving SciPy's stepping classes over many short stretches of one equation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate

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


class Stepper:
    """Starts each stretch with the step size that the last one ended with."""

    def __init__(self, method: Method) -> None:
        self.method = method
        self._step: float | None = None

    def steps(
        self, rate: Callable[..., Any], start: float, state: Any, end: float, **jacobian: Any
    ) -> Iterator[Any]:
        """The solver, after each of its steps."""
        if start == end:
            return
        method = self.method
        solver = method.solver(
            *(rate, start, state, end),
            rtol=method.rtol,
            atol=method.atol,
            max_step=method.max_step,
            first_step=self._step and min(self._step, abs(end - start)),
            **(jacobian or method.jacobian),
        )
        try:
            while solver.status == "running":
                # With a step of NaN, the solver would never return.
                step = getattr(solver, "h_abs", None)
                if failure := solver.step() if np.isfinite(step or 0) else "It is inf or NaN.":
                    raise RuntimeError(
                        f"the ODE's gradient could not be computed at t = {solver.t:g}. {failure} "
                        "Check that the function and its derivatives are finite there."
                    )
                yield solver
            # The last step was cut short at the end, and so may say too little.
            self._step = step and max(step, solver.h_abs)
        finally:
            vars(solver).clear()  # it refers to itself, and would hold its arrays until collected
