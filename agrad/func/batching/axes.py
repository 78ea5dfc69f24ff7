"""Reading `in_axes` and `out_axes`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from agrad.func import trees

# An axis, None for a value that is shared, or containers of those like the value's own.
Axes: TypeAlias = int | Sequence["Axes"] | Mapping[Any, "Axes"] | None


def check_axes(name: str, axes: Any) -> None:
    for _, axis in trees.items(axes):
        if not isinstance(axis, int | np.integer) or isinstance(axis, bool):
            raise TypeError(
                f"{name} must be an integer, None, or a tuple, list or dict of those, not "
                f"{axes!r:.60}. vmap(f) returns a function: call it as vmap(f)(x)."
            )


def with_axes(
    tree: Any, path: str, axes: Any, axes_path: str
) -> Iterator[tuple[str, Any, int | None]]:
    """Each item of `tree`, with its path and its axis. One axis serves a whole container."""
    keys: Any
    if isinstance(axes, dict):
        keys = tree if isinstance(tree, dict) and tree.keys() == axes.keys() else None
    elif isinstance(axes, (list, tuple)):
        fits = isinstance(tree, (list, tuple)) and len(tree) == len(axes)
        keys = range(len(axes)) if fits else None
    else:
        for where, item in trees.items(tree, path):
            yield where, item, axes
        return
    if keys is None:
        raise ValueError(
            f"{axes_path} is {trees.describe(axes)}, but {path} is {trees.describe(tree)}. Give "
            "one axis for all of it, or one for each of its items."
        )
    for key in keys:
        yield from with_axes(tree[key], f"{path}[{key!r}]", axes[key], f"{axes_path}[{key!r}]")
