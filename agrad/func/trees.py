"""Trees: dicts, lists and tuples, nested in any way. None is an empty tree; all else is an item."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any

SEQUENCES = (list, tuple)


def items(tree: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each item in order, with the way to it, as in `path['w'][0]`."""
    if isinstance(tree, dict):
        for key, branch in tree.items():
            yield from items(branch, f"{path}[{key!r}]")
    elif isinstance(tree, SEQUENCES):
        for index, branch in enumerate(tree):
            yield from items(branch, f"{path}[{index}]")
    elif tree is not None:
        yield path, tree


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """A new tree of the same containers, with `function` applied to each item in order."""
    if isinstance(tree, dict):
        return like(tree, [mapped(function, branch) for branch in tree.values()])
    if isinstance(tree, SEQUENCES):
        return like(tree, [mapped(function, branch) for branch in tree])
    return None if tree is None else function(tree)


def like(container: Any, branches: Iterable[Any]) -> Any:
    """A new container of the same kind, and with the same keys, that holds `branches`."""
    if isinstance(container, dict):
        result = copy.copy(container)  # a subclass may take other arguments, as defaultdict does
        for key, branch in zip(container, branches, strict=True):
            result[key] = branch
        return result
    if container is None:
        return None
    kind = type(container)
    return kind(*branches) if hasattr(container, "_fields") else kind(branches)


def filled(tree: Any, values: Iterable[Any]) -> Any:
    """A tree like `tree` that holds `values`."""
    remaining = iter(values)
    return mapped(lambda _: next(remaining), tree)


def aligned(model: Any, tree: Any, path: str) -> Iterator[tuple[str, Any]]:
    """What `tree` has at the place of each item of `model`. Dicts match by key, not by order."""
    keys: Iterable[Any]
    if isinstance(model, dict):
        if not isinstance(tree, dict) or tree.keys() != model.keys():
            raise _mismatch(model, tree, path)
        keys = model
    elif isinstance(model, SEQUENCES):
        if not isinstance(tree, SEQUENCES) or len(tree) != len(model):
            raise _mismatch(model, tree, path)
        keys = range(len(model))
    else:
        if (model is None) != (tree is None) or isinstance(tree, dict):
            raise _mismatch(model, tree, path)
        if model is not None:
            yield path, tree
        return
    for key in keys:
        yield from aligned(model[key], tree[key], f"{path}[{key!r}]")


def describe(tree: Any) -> str:
    if isinstance(tree, dict):
        return f"a dict with keys {list(tree)}"
    if isinstance(tree, SEQUENCES):
        return f"a {type(tree).__name__} of length {len(tree)}"
    return "None" if tree is None else "an array"


def _mismatch(model: Any, tree: Any, path: str) -> ValueError:
    return ValueError(
        f"{path} must be {describe(model)}, like the value that it belongs to, "
        f"but is {describe(tree)}."
    )
