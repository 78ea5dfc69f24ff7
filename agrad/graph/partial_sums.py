"""Summing a leaf's parts in order, without starting from the first each time.

Behind a stuck call, a leaf's parts pile up, and every read of `.grad` needs their sum. Calls also
commit out of order, so a part may go in before the last few, which spoils each sum that includes
those. So a few earlier sums are kept too, further apart the further back they lie. A part that
goes in `d` places from the end then costs about `d` additions, however many lie before it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from agrad.modes import QUIET

# Pairs of a count and the sum of the base and so many parts, by rising count.
PartialSums = tuple[tuple[int, Any], ...]

_CLOSEST = 8  # parts between two sums that are kept, so that those add little memory to the parts


def add_in_order(terms: Sequence[Any]) -> Any:
    """Sum gradients left to right, without writing to any of them."""
    total, owned = terms[0], False
    for term in terms[1:]:
        # Only where `+` would give the same memory order, since that decides how later sums round.
        if owned and type(term) is np.ndarray and term.strides == total.strides:
            total += term
        else:
            total = total + term
            owned = type(total) is np.ndarray
    return total


def total_of(terms: Sequence[Any]) -> Any:
    """`add_in_order` whatever the caller's modes, and None for no terms."""
    if len(terms) < 2:
        return terms[0] if terms else None
    # A fresh context also records, so create_graph parts stay differentiable whoever reads them.
    return QUIET.copy().run(add_in_order, terms)


def up_to(sums: PartialSums, count: int) -> PartialSums:
    """The sums that include no more than the first `count` parts."""
    if not sums or sums[-1][0] <= count:
        return sums
    return tuple(entry for entry in sums if entry[0] <= count)


def extended(sums: PartialSums, terms: Sequence[Any], count: int) -> PartialSums:
    """The sums to keep for `count` parts.

    `terms` are the last of `sums` (or else the base, if there is one), and the parts after it.
    """
    start = sums[-1][0] if sums else 0
    found = [entry for entry in sums if _is_kept(entry[0], count)]
    head, offset = list(terms[: len(terms) - count + start]), len(terms) - count
    for end in range(start - start % _CLOSEST + _CLOSEST, count + _CLOSEST, _CLOSEST):
        end = min(end, count)
        if end > start and _is_kept(end, count):
            head = [total_of([*head, *terms[offset + start : offset + end]])]
            found.append((end, head[0]))
            start = end
    return tuple(found)


def _is_kept(end: int, count: int) -> bool:
    """Keeps the last two multiples of each power of two."""
    return end == count or (end % _CLOSEST == 0 and count - end < 2 * (end & -end))
