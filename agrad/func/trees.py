"""Trees: dicts, lists and tuples, nested in any way. None is an empty tree; all else is an item."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any


def items(tree: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each item in order, with the way to it, as in `path['w'][0]`."""
    if isinstance(tree, dict):
        for key, branch in tree.items():
            yield from items(branch, f"{path}[{key!r}]")
    elif isinstance(tree, list | tuple):
        for index, branch in enumerate(tree):
            yield from items(branch, f"{path}[{index}]")
    elif tree is not None:
        yield path, tree


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """A new tree of the same containers, with `function` applied to each item in order."""
    if isinstance(tree, dict):
        result = copy.copy(tree)  # a subclass may take other arguments, as defaultdict does
        for key, branch in tree.items():
            result[key] = mapped(function, branch)
        return result
    if isinstance(tree, list | tuple):
        branches = [mapped(function, branch) for branch in tree]
        return type(tree)(*branches) if hasattr(tree, "_fields") else type(tree)(branches)
    return None if tree is None else function(tree)


def filled(tree: Any, values: Iterable[Any]) -> Any:
    """A tree like `tree` that holds `values`."""
    remaining = iter(values)
    return mapped(lambda _: next(remaining), tree)


def aligned(like: Any, tree: Any, path: str) -> Iterator[tuple[str, Any]]:
    """What `tree` has at the place of each item of `like`. Dicts match by key, not by order."""
    keys: Iterable[Any]
    if isinstance(like, dict):
        if not isinstance(tree, dict) or tree.keys() != like.keys():
            raise _mismatch(like, tree, path)
        keys = like
    elif isinstance(like, list | tuple):
        if not isinstance(tree, list | tuple) or len(tree) != len(like):
            raise _mismatch(like, tree, path)
        keys = range(len(like))
    else:
        if (like is None) != (tree is None) or isinstance(tree, dict):
            raise _mismatch(like, tree, path)
        if like is not None:
            yield path, tree
        return
    for key in keys:
        yield from aligned(like[key], tree[key], f"{path}[{key!r}]")


def describe(tree: Any) -> str:
    if isinstance(tree, dict):
        return f"a dict with keys {list(tree)}"
    if isinstance(tree, list | tuple):
        return f"a {type(tree).__name__} of length {len(tree)}"
    return "None" if tree is None else "an array"


def _mismatch(like: Any, tree: Any, path: str) -> ValueError:
    return ValueError(
        f"{path} must be {describe(like)}, like the value that it belongs to, "
        f"but is {describe(tree)}."
    )
