"""The linear recurrence `y[i] = links[i - 1] * y[i - 1] + terms[i]`, along the last axis.

The gradient of a scan is such a recurrence, run backwards, and so is the gradient of a
recurrence. That gives every order of derivative with no division, so zeros need no special case.
"""

from typing import Any

import numpy as np

from agrad.primitives import batching
from agrad.primitives.bound_rules import repair_zeros
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array


def times(x: Array, y: Array) -> Array:
    """`x * y`, where a zero wins over a factor that has overflowed."""
    product = x * y
    return repair_zeros(x, repair_zeros(y, product))


def _solve(links: Any, terms: Any) -> Any:
    """Join neighbours into a recurrence of half the length: linear work, in log(n) steps."""
    out = terms.astype(np.result_type(links, terms))
    if out.shape[-1] > 1:
        into_odd, into_even = links[..., ::2], links[..., 1::2]
        pairs = into_odd.shape[-1]
        odd = _solve(
            times(into_even[..., : pairs - 1], into_odd[..., 1:]),
            times(into_odd, out[..., : 2 * pairs : 2]) + out[..., 1::2],
        )
        out[..., 1::2] = odd
        out[..., 2::2] += times(into_even, odd[..., : into_even.shape[-1]])
    return out


recur = primitive(
    "recurrence",
    _solve,
    lambda g, links, out: times(recur_backwards(links, g)[..., 1:], out[..., :-1]),
    lambda g, links: recur_backwards(links, g),
    cost=25,
    batch=batching.over_leading_axes(1, 1, broadcasts=False),
)


def recur_backwards(links: Array, terms: Array) -> Array:
    """Solve `y[i] = links[i] * y[i + 1] + terms[i]`."""
    return recur(links[..., ::-1], terms[..., ::-1])[..., ::-1]
