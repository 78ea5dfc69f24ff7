"""Fit the rates of a predator-prey model to noisy counts, with SciPy's optimiser.

    python examples/fit_ode.py

The model and its solver are plain NumPy, item assignment included. `value_and_grad` is the only
line that mentions agrad.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

import agrad as ag

Array = NDArray[np.float64]

NAMES = ("prey birth", "predation", "predator death", "predator growth")
TRUE_RATES = np.array([1.1, 0.4, 0.7, 0.2])
FIRST_GUESS = np.array([0.8, 0.5, 1.0, 0.3])
START = np.array([6.0, 2.0])  # prey, predators
STEP, STEPS = 0.2, 50
NOISE = 0.01  # relative, on each count


def growth(counts: Array, rates: Array) -> Array:
    """The Lotka-Volterra equations."""
    prey, predators = counts
    change = np.zeros_like(counts)
    change[0] = prey * (rates[0] - rates[1] * predators)
    change[1] = predators * (rates[3] * prey - rates[2])
    return change


def simulate(rates: Array) -> Array:
    """The counts after each step of the classic Runge-Kutta method."""
    # A buffer made from an argument is a tensor when that is one, and so can take a gradient.
    path = np.zeros_like(rates, shape=(STEPS + 1, 2))
    path[0] = START
    for i in range(STEPS):
        k1 = growth(path[i], rates)
        k2 = growth(path[i] + STEP / 2 * k1, rates)
        k3 = growth(path[i] + STEP / 2 * k2, rates)
        k4 = growth(path[i] + STEP * k3, rates)
        path[i + 1] = path[i] + STEP / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return path


def misfit(log_rates: Array, observed: Array) -> np.float64:
    """The mean squared error of the log counts. Fitting logarithms keeps the rates positive."""
    return np.mean((np.log(simulate(np.exp(log_rates))) - np.log(observed)) ** 2)


def fit(observed: Array) -> Array:
    """The rates that explain the counts best."""
    result = minimize(
        ag.func.value_and_grad(misfit),
        np.log(FIRST_GUESS),
        args=(observed,),
        jac=True,
        method="L-BFGS-B",
        bounds=[(np.log(0.1), np.log(1.5))] * 4,  # where steps of this size are stable
    )
    if not result.success:
        raise RuntimeError(f"the fit did not converge: {result.message}")
    return np.exp(result.x)


def main() -> None:
    noise = np.random.default_rng(0).normal(0, NOISE, (STEPS + 1, 2))
    rates = fit(simulate(TRUE_RATES) * np.exp(noise))
    print(f"{'rate':<16}{'true':>8}{'fitted':>8}{'error':>8}")
    for name, true, fitted in zip(NAMES, TRUE_RATES, rates, strict=True):
        print(f"{name:<16}{true:>8.4f}{fitted:>8.4f}{fitted / true - 1:>8.2%}")


if __name__ == "__main__":
    main()
