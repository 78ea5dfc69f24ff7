"""Checking and copying options. They become Python numbers, which widen no float32."""

import math
from typing import Any

import numpy as np

from agrad import Tensor
from agrad.func import trees


def number(name: str, value: Any, below: float = math.inf) -> float:
    if isinstance(value, str) or not 0 <= float(value) < below:
        limit = "finite" if below == math.inf else f"below {below}"
        raise ValueError(f"{name} must be a number, at least 0 and {limit}, not {value!r}.")
    return float(value)


def count(name: str, value: Any, least: int) -> int:
    if isinstance(value, str) or not (float(value).is_integer() and value >= least):
        raise ValueError(f"{name} must be a whole number, at least {least}, not {value!r}.")
    return int(value)


def unshared(options: Any) -> Any:
    """A copy for a state dict or from one, so that an edit of either leaves the other alone."""

    def copied(x: Any) -> Any:
        if isinstance(x, Tensor):
            return x if x.requires_grad else x.detach()
        return x.copy() if isinstance(x, np.ndarray | set) else x

    return trees.mapped(copied, options)
