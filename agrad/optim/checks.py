"""Checking options, and making them Python numbers, which widen no float32."""

import math
from typing import Any


def number(name: str, value: Any, below: float = math.inf) -> float:
    if isinstance(value, str) or not 0 <= float(value) < below:
        limit = "finite" if below == math.inf else f"below {below}"
        raise ValueError(f"{name} must be a number, at least 0 and {limit}, not {value!r}.")
    return float(value)


def count(name: str, value: Any, least: int) -> int:
    if isinstance(value, str) or not (float(value).is_integer() and value >= least):
        raise ValueError(f"{name} must be a whole number, at least {least}, not {value!r}.")
    return int(value)
