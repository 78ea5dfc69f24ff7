"""Ways to give a tensor its first values. Each changes it in place, unrecorded, and returns it.

Draws come from `nn.generator()`, unless you pass a NumPy generator. A weight has shape
(outputs, inputs, ...), so its *fan-in* is its size without axis 0, and its *fan-out* its size
without axis 1.

>>> ag.nn.init.constant_(ag.nn.Linear(3, 2).bias, 0.5).tolist()
[0.5, 0.5]
"""

from __future__ import annotations

import math
from typing import Any, TypeVar

import numpy as np
from numpy.random import Generator

from agrad import Tensor, no_grad
from agrad.forks import fence
from agrad.graph.kernels import load_module
from agrad.nn import random

__all__ = [
    "calculate_gain",
    "constant_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

T = TypeVar("T", bound=Tensor)

_LINEAR = ["linear", *(f"{kind}{n}d" for kind in ("conv", "conv_transpose") for n in (1, 2, 3))]
_GAINS = dict.fromkeys(_LINEAR, 1.0) | {
    "sigmoid": 1.0,
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 0.75,
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that makes up for an activation. `param` is the slope of "leaky_relu"."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(
            f"nonlinearity must be one of {[*_GAINS, 'leaky_relu']}, not {nonlinearity!r}."
        )
    return _GAINS[nonlinearity]


def constant_(tensor: T, val: float) -> T:
    """Fill with `val`."""
    return _filled(tensor, np.full(_shape(tensor), val, tensor.dtype))


def zeros_(tensor: T) -> T:
    """Fill with zeros."""
    return constant_(tensor, 0)


def ones_(tensor: T) -> T:
    """Fill with ones."""
    return constant_(tensor, 1)


def eye_(tensor: T) -> T:
    """Make a matrix the identity."""
    if len(shape := _shape(tensor)) != 2:
        raise ValueError(f"eye_ needs a matrix, not a tensor of shape {shape}.")
    return _filled(tensor, np.eye(shape[0], shape[1], dtype=tensor.dtype))


def uniform_(tensor: T, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> T:
    """Draw evenly from between `a` and `b`."""
    return _filled(tensor, (generator or random.generator()).uniform(a, b, _shape(tensor)))


def normal_(
    tensor: T, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> T:
    """Draw from a normal distribution."""
    return _filled(tensor, (generator or random.generator()).normal(mean, std, _shape(tensor)))


def trunc_normal_(
    tensor: T,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> T:
    """Draw from a normal distribution, within the values (not deviations) `a` and `b`."""
    if not (a < b and std > 0):
        raise ValueError(f"trunc_normal_ needs a < b and std > 0, not a={a}, b={b}, std={std}.")
    special = load_module("scipy.special")
    scale = -std if a > mean else std  # probabilities are precise only in the lower tail
    low, high = sorted(special.ndtr([(a - mean) / scale, (b - mean) / scale]))
    shares = (generator or random.generator()).uniform(low, high, _shape(tensor))
    return _filled(tensor, np.clip(mean + scale * special.ndtri(shares), a, b))


def xavier_uniform_(tensor: T, gain: float = 1.0, generator: Generator | None = None) -> T:
    """Draw evenly, with a deviation of `gain * sqrt(2 / (fan_in + fan_out))`."""
    bound = math.sqrt(3) * _xavier_deviation(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: T, gain: float = 1.0, generator: Generator | None = None) -> T:
    """Draw normally, with a deviation of `gain * sqrt(2 / (fan_in + fan_out))`."""
    return normal_(tensor, 0, _xavier_deviation(tensor, gain), generator)


def kaiming_uniform_(
    tensor: T,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> T:
    """Draw evenly, with a deviation of `calculate_gain(nonlinearity, a) / sqrt(fan)`."""
    bound = math.sqrt(3) * calculate_gain(nonlinearity, a) / math.sqrt(_fan(tensor, mode))
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: T,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> T:
    """Draw normally, with a deviation of `calculate_gain(nonlinearity, a) / sqrt(fan)`."""
    deviation = calculate_gain(nonlinearity, a) / math.sqrt(_fan(tensor, mode))
    return normal_(tensor, 0, deviation, generator)


def orthogonal_(tensor: T, gain: float = 1.0, generator: Generator | None = None) -> T:
    """Draw a matrix with orthonormal rows or columns, whichever are fewer, times `gain`.

    Axes after the first count as one.
    """
    shape = _weight_shape(tensor)
    rows, columns = shape[0], math.prod(shape[1:])
    draws = (generator or random.generator()).normal(size=(max(rows, columns), min(rows, columns)))
    with fence():
        q, r = np.linalg.qr(draws)
    q *= gain * np.sign(np.diag(r))  # QR's choice of signs would bias the draw
    return _filled(tensor, (q.T if rows < columns else q).reshape(shape))


def _xavier_deviation(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / (_fan(tensor, "fan_in") + _fan(tensor, "fan_out")))


def _fan(tensor: Tensor, mode: str) -> int:
    if mode not in ("fan_in", "fan_out"):
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', not {mode!r}.")
    outputs, inputs, *window = _weight_shape(tensor)
    return max(1, (inputs if mode == "fan_in" else outputs) * math.prod(window))


def _weight_shape(tensor: Tensor) -> tuple[int, ...]:
    if len(shape := _shape(tensor)) < 2:
        raise ValueError(
            f"this initialiser needs a weight of two axes or more, not one of shape {shape}. For a "
            "bias, use zeros_ or uniform_."
        )
    return shape


def _shape(tensor: Tensor) -> tuple[int, ...]:
    if not isinstance(tensor, Tensor):
        raise TypeError(
            f"nn.init fills a tensor, such as layer.weight, and not {type(tensor).__name__}."
        )
    return tensor.shape


def _filled(tensor: T, values: Any) -> T:
    with no_grad():
        return tensor.assign(values, copy=False)
