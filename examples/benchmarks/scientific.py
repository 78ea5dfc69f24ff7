"""A Gaussian process's log likelihood and an ODE's misfit, each with its gradient."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from examples.benchmarks.harness import Case, Entry, Sample, Target
from examples.benchmarks.measures import on_uvloop

TORCH, HIPS = "PyTorch", "HIPS autograd"

POINTS = 1000
LOG_SCALES = np.log(
    [1.2, 0.7, 0.1]
)  # the signal's variance, its length scale, the noise's variance

RATES = np.array([1.1, 0.4, 0.7])
START, TIMES = np.array([6.0, 2.0]), np.linspace(0, 10, 21)


def observations() -> tuple[Any, Any, Any]:
    rng = np.random.default_rng(0)
    x = rng.uniform(-5, 5, POINTS)
    return np.subtract.outer(x, x) ** 2, np.eye(POINTS), np.sin(x) + rng.normal(0, 0.3, POINTS)


def log_likelihood(xp: Any, whiten: Callable[..., Any], log_scales: Any, *data: Any) -> Any:
    """As a textbook has it, with a Cholesky factor and one triangular solve."""
    (squared_distances, identity, y), scales = data, xp.exp(log_scales)
    signal = scales[0] * xp.exp(squared_distances * (-0.5 / scales[1] ** 2))
    factor = xp.linalg.cholesky(signal + scales[2] * identity)
    misfit = xp.sum(whiten(factor, y) ** 2) + POINTS * math.log(math.tau)
    return -misfit / 2 - xp.sum(xp.log(xp.diag(factor)))


def misfit(xp: Any, odeint: Callable[..., Any], rates: Any) -> Any:
    """Of the Lotka-Volterra equations, at `odeint`'s default tolerances."""

    def growth(y: Any, t: float, rates: Any) -> Any:
        meetings = rates[1] * y[0] * y[1]
        return xp.array([rates[0] * y[0] - meetings, meetings - rates[2] * y[1]])

    return xp.sum((odeint(growth, START, TIMES, (rates,)) - 3.0) ** 2)


def timed(gradient: Callable[[], Any], dtype: type = np.float64) -> Callable[[], Sample]:
    def sample() -> Sample:
        start = time.perf_counter()
        found = gradient()
        return Sample({"ms": (time.perf_counter() - start) * 1e3}, np.asarray(found, dtype))

    return sample


def awaited(loss_of: Callable[[Any], Any], point: Any, dtype: type) -> Callable[[], Sample]:
    import agrad as ag

    async def sample() -> Sample:
        start = time.perf_counter()
        variable = ag.tensor(point, requires_grad=True)
        (found,) = await ag.grad(loss_of(variable), variable)
        return Sample({"ms": (time.perf_counter() - start) * 1e3}, np.asarray(found, dtype))

    return on_uvloop(sample)


def agrad_process() -> Callable[[], Sample]:
    import agrad as ag

    data = [ag.tensor(array) for array in observations()]

    def whiten(factor: Any, y: Any) -> Any:
        return ag.scipy.linalg.solve_triangular(factor, y, lower=True)

    return awaited(lambda at: log_likelihood(np, whiten, at, *data), LOG_SCALES, np.float64)


def torch_process() -> Callable[[], Sample]:
    import torch

    data, at = list(map(torch.tensor, observations())), torch.tensor(LOG_SCALES, requires_grad=True)

    def whiten(factor: Any, y: Any) -> Any:
        return torch.linalg.solve_triangular(factor, y[:, None], upper=False)

    return timed(lambda: torch.autograd.grad(log_likelihood(torch, whiten, at, *data), at)[0])


def hips_process() -> Callable[[], Sample]:
    import autograd
    import autograd.numpy
    from autograd.scipy.linalg import solve_triangular

    def whiten(factor: Any, y: Any) -> Any:
        return solve_triangular(factor, y, lower=True)

    data, gradient = observations(), autograd.grad(log_likelihood, 2)
    return timed(lambda: gradient(autograd.numpy, whiten, LOG_SCALES, *data))


# The ODE's gradients agree to the solvers' tolerance, so they are compared in single precision.
def agrad_ode() -> Callable[[], Sample]:
    import agrad as ag

    return awaited(lambda rates: misfit(ag, ag.scipy.integrate.odeint, rates), RATES, np.float32)


def hips_ode() -> Callable[[], Sample]:
    import autograd
    import autograd.builtins
    import autograd.numpy
    from autograd.scipy import integrate

    def odeint(growth: Any, start: Any, times: Any, args: Any) -> Any:
        return integrate.odeint(growth, start, times, autograd.builtins.tuple(args))

    return timed(lambda: autograd.grad(misfit, 2)(autograd.numpy, odeint, RATES), np.float32)


CASES = [
    Case(
        f"Gaussian process, {POINTS} points",
        {
            "agrad": Entry(agrad_process, ()),
            TORCH: Entry(torch_process, ()),
            HIPS: Entry(hips_process, ()),
        },
        (Target("ms", (TORCH, HIPS), 1.0),),
        rounds=11,
    ),
    Case(
        "Adjoint of an ODE with 3 parameters",
        {"agrad": Entry(agrad_ode, ()), HIPS: Entry(hips_ode, ())},
        (Target("ms", (HIPS,), 1.0),),
        rounds=11,
    ),
]
