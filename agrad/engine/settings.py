"""The engine's process-wide limits."""

import os
from dataclasses import dataclass


@dataclass
class Settings:
    workers: int = max(2, min(8, os.cpu_count() or 2))
    max_depth: int = 100_000
    max_held_bytes: int = 256 * 2**20


SETTINGS = Settings()


def check_count(name: str, value: object) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, such as {name}=2, not {value!r}.")
    if value.__index__() < 0:
        raise ValueError(f"{name} must be 0 or more, not {value!r}.")
