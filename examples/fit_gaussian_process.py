"""Fit Gaussian processes with four kernels at once, and plot the fits.

    pip install ".[demo,plot]"
    python examples/fit_gaussian_process.py

Each fit is an ordinary call of `scipy.optimize.minimize`. Under `ag.compute` they take turns on
one event loop, and their factorizations run on workers. scikit-learn then checks each optimum.
The data is scikit-learn's copy of the UCI wine data, by M. Forina and others.
"""

from __future__ import annotations

import argparse
import asyncio
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.optimize import minimize
from sklearn.datasets import load_wine
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import agrad as ag
from agrad.scipy.linalg import cho_factor, cho_solve
from agrad.scipy.stats import multivariate_normal

Array = NDArray[np.float64]

INPUT, OUTPUT = "flavanoids", "color_intensity"
BOUNDS = (1e-3, 1e3)  # of the signal's variance, its length scale and the noise's variance


class Kernel(NamedTuple):
    name: str
    correlation: Callable[[Any], Any]  # at a distance, in length scales
    smoothness: float  # scikit-learn's `nu`


KERNELS = [
    Kernel("Exponential", lambda r: np.exp(-r), 0.5),
    Kernel("Matérn 3/2", lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r), 1.5),
    Kernel("Matérn 5/2", lambda r: (1 + 5**0.5 * r + 5 / 3 * r**2) * np.exp(-(5**0.5) * r), 2.5),
    Kernel("Squared exponential", lambda r: np.exp(-(r**2) / 2), np.inf),
]


class Fit(NamedTuple):
    kernel: Kernel
    scales: Array  # the signal's variance, its length scale and the noise's variance
    log_likelihood: float


def load() -> tuple[Array, Array]:
    wine = load_wine()
    x, y = (wine.data[:, wine.feature_names.index(name)] for name in (INPUT, OUTPUT))
    return x, y


def covariance(kernel: Kernel, scales: Any, a: Array, b: Array) -> Any:
    """Of the signal, between the inputs `a` and `b`."""
    return scales[0] * kernel.correlation(np.abs(a[:, None] - b) / scales[1])


def surprise(log_scales: Any, kernel: Kernel, x: Array, y: Array) -> Any:
    """The negative log likelihood. Fitting logarithms keeps the scales positive."""
    scales = np.exp(log_scales)
    cov = covariance(kernel, scales, x, x) + scales[2] * np.eye(len(x))
    return -multivariate_normal.logpdf(y - y.mean(), cov=cov)


def fit(kernel: Kernel, x: Array, y: Array) -> Fit:
    """Plain, blocking code."""
    result = minimize(
        ag.func.value_and_grad(surprise),
        np.zeros(3),
        args=(kernel, x, y),
        jac=True,
        method="L-BFGS-B",
        bounds=[np.log(BOUNDS)] * 3,
    )
    if not result.success:
        raise RuntimeError(f"the fit of {kernel.name} did not converge: {result.message}")
    return Fit(kernel, np.exp(result.x), -result.fun)


async def fit_all(x: Array, y: Array) -> list[Fit]:
    return await asyncio.gather(*(ag.compute(fit, kernel, x, y) for kernel in KERNELS))


def fit_with_scikit_learn(kernel: Kernel, x: Array, y: Array) -> GaussianProcessRegressor:
    signal = kernels.ConstantKernel(1, BOUNDS) * kernels.Matern(1, BOUNDS, kernel.smoothness)
    model = GaussianProcessRegressor(signal + kernels.WhiteKernel(1, BOUNDS), alpha=0)
    return model.fit(x[:, None], y - y.mean())


def predict(found: Fit, x: Array, y: Array, grid: Array) -> tuple[Array, Array]:
    """The signal's mean and standard deviation at each point of the grid."""
    kernel, scales, _ = found
    across = covariance(kernel, scales, x, grid)
    factor = cho_factor(covariance(kernel, scales, x, x) + scales[2] * np.eye(len(x)))
    weights = cho_solve(factor, across).numpy()
    return y.mean() + (y - y.mean()) @ weights, np.sqrt(scales[0] - np.sum(across * weights, 0))


def plot(fits: list[Fit], x: Array, y: Array, path: Path) -> None:
    figure = Figure(figsize=(10, 7), layout="constrained")
    grid = np.linspace(x.min(), x.max(), 300)
    for axes, found in zip(figure.subplots(2, 2, sharex=True, sharey=True).flat, fits, strict=True):
        mean, deviation = predict(found, x, y, grid)
        axes.scatter(x, y, 10, "0.45", label="A wine")
        axes.plot(grid, mean, label="Mean")
        band = mean - 1.96 * deviation, mean + 1.96 * deviation
        axes.fill_between(
            grid, *band, color="C0", alpha=0.2, lw=0, label="95% interval of the mean"
        )
        axes.set_title(f"{found.kernel.name}: log likelihood {found.log_likelihood:.1f}")
    figure.axes[1].legend()
    figure.supxlabel("Flavanoids")
    figure.supylabel("Colour intensity")
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--plot", type=Path, default=Path("gaussian_process.png"), metavar="PNG")
    path = parser.parse_args().plot
    if not path.parent.is_dir():
        parser.error(f"there is no folder {path.parent} to hold the plot.")

    x, y = load()
    fits = asyncio.run(fit_all(x, y))
    print("kernel                signal  length   noise  log likelihood  scikit-learn")
    for kernel, scales, log_likelihood in fits:
        theirs = fit_with_scikit_learn(kernel, x, y).log_marginal_likelihood()
        columns = "".join(f"{scale:>8.3f}" for scale in scales)
        print(f"{kernel.name:<20}{columns}{log_likelihood:>16.5f}{theirs:>14.5f}")
    plot(fits, x, y, path)
    print(f"The fits are plotted in {path}.")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("Stopped.")
