"""Noting which results NumPy would have made views, so that no write to one is lost."""

import weakref
from typing import Any

from agrad.graph.value import Value, View, base_of


def mark_if_view(result: Any, source: Any) -> None:
    if isinstance(source, Value):
        out, array = result._array, source._array
        if out is array or out.base is array or (out.base is not None and out.base is array.base):
            base = base_of(source)
            result._view = View(weakref.ref(source if base is None else base))
