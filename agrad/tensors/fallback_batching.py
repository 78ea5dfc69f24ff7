"""Batching rules for those of NumPy's functions that have no derivative, such as `argmax`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from agrad.primitives.batching import Batched, BatchRule, elementwise, holds_batched, shifted


def _along_an_axis(place: int, default: int | None) -> BatchRule:
    """For a function of one array, whose argument number `place` is `axis`."""

    def rule(op: Any, size: int, x: Any, *given: Any) -> Any:
        count = len(given) - len(op.keywords)
        settings, keywords = given[:count], dict(zip(op.keywords, given[count:], strict=True))
        if type(x) is not Batched or holds_batched(given) or "where" in keywords or count > place:
            return NotImplemented
        axis = settings[-1] if count == place else keywords.pop("axis", default)
        settings = settings[: place - 1]
        if axis is None:
            out = op.function(x.stack.reshape(size, x.size), *settings, axis=1, **keywords)
            return out.reshape(size, *(1,) * x.ndim) if keywords.get("keepdims") else out
        if (axis := shifted(axis, x.ndim)) is None:
            return NotImplemented
        return op.function(x.stack, *settings, axis=axis, **keywords)

    return rule


def _looking_up(place: int) -> BatchRule:
    """For a function that looks each element of one argument up in the others."""

    def rule(op: Any, size: int, *given: Any) -> Any:
        before, after = given[:place], given[place + 1 :]
        if holds_batched([before, after]) or type(given[place]) is not Batched:
            return NotImplemented
        if place >= len(given) - len(op.keywords):  # by keyword, it may be any of them
            return NotImplemented
        return op(*before, given[place].stack, *after)

    return rule


RULES: dict[Callable[..., Any], BatchRule] = {
    **dict.fromkeys((np.isclose, np.round, np.around, np.fix), elementwise),
    **dict.fromkeys((np.isneginf, np.isposinf, np.isreal, np.iscomplex), elementwise),
    **dict.fromkeys((np.all, np.any, np.count_nonzero), _along_an_axis(1, None)),
    **dict.fromkeys((np.argmax, np.argmin, np.nanargmax, np.nanargmin), _along_an_axis(1, None)),
    np.argsort: _along_an_axis(1, -1),
    np.argpartition: _along_an_axis(2, -1),
    np.digitize: _looking_up(0),
    np.isin: _looking_up(0),
    np.searchsorted: _looking_up(1),
}
