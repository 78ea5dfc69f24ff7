"""What is differentiated. Each model is written once, for any library that `xp` stands for."""

import importlib
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Arrays = list[NDArray[Any]]


class Model(Protocol):
    def arrays(self) -> tuple[Arrays, Arrays]:
        """The parameters and the data."""

    def loss(self, xp: Any, params: list[Any], data: list[Any]) -> Any: ...


@dataclass(frozen=True)
class Chain:
    """Multiply, add and tanh in turn, on 8 elements.

    The factor and the term are numbers or, with `learned`, leaves that get a gradient at each use.
    """

    ops: int
    learned: bool = False

    def arrays(self) -> tuple[Arrays, Arrays]:
        leaves = np.random.default_rng(0).uniform(0.5, 1.0, (3 if self.learned else 1, 8))
        return list(leaves), []

    def loss(self, xp: Any, params: list[Any], data: list[Any]) -> Any:
        x, w, b = params if self.learned else (params[0], 1.00001, 1e-9)  # its gradient survives
        for _ in range(self.ops // 3):
            x = xp.tanh(x * w + b)
        return xp.sum(x)


@dataclass(frozen=True)
class Solver:
    """Runge-Kutta steps of the Lotka-Volterra equations for 8 populations, by the four rates."""

    steps: int

    def arrays(self) -> tuple[Arrays, Arrays]:
        rates = [np.array([rate]) for rate in (1.1, 0.4, 0.1, 0.4)]
        return rates, list(np.random.default_rng(0).uniform(2, 8, (2, 8)))

    def loss(self, xp: Any, params: list[Any], data: list[Any]) -> Any:
        (a, b, c, d), (x, y), h = params, data, 0.05

        def slopes(x: Any, y: Any) -> tuple[Any, Any]:
            return x * (a - b * y), y * (c * x - d)

        def step(_: int, state: tuple[Any, Any]) -> tuple[Any, Any]:
            x, y = state
            x1, y1 = slopes(x, y)
            x2, y2 = slopes(x + h / 2 * x1, y + h / 2 * y1)
            x3, y3 = slopes(x + h / 2 * x2, y + h / 2 * y2)
            x4, y4 = slopes(x + h * x3, y + h * y3)
            return x + h / 6 * (x1 + 2 * (x2 + x3) + x4), y + h / 6 * (y1 + 2 * (y2 + y3) + y4)

        if xp.__name__ == "jax.numpy":  # it takes minutes to compile the loop unrolled
            x, y = importlib.import_module("jax.lax").fori_loop(0, self.steps, step, (x, y))
        else:
            for index in range(self.steps):
                x, y = step(index, (x, y))
        return xp.sum(x * y)


@dataclass(frozen=True)
class Network:
    """Dense float32 layers with biases, tanh between them, and a mean squared error."""

    batch: int
    width: int
    layers: int

    def arrays(self) -> tuple[Arrays, Arrays]:
        normal = np.random.default_rng(0).standard_normal
        params = []
        for _ in range(self.layers):
            weight = normal((self.width, self.width), np.float32) / self.width**0.5
            params += [weight, normal(self.width, np.float32) / 10]
        return params, list(normal((2, self.batch, self.width), np.float32))

    def loss(self, xp: Any, params: list[Any], data: list[Any]) -> Any:
        x, y = data
        for layer in range(self.layers):
            x = (xp.tanh(x) if layer else x) @ params[2 * layer] + params[2 * layer + 1]
        return xp.mean((x - y) ** 2)
