"""Softmax along the last axis, for `softmax` and attention. See Note [Native kernels]."""

from __future__ import annotations

from typing import Any

from agrad.engine.drivers.pieces import in_pieces
from agrad.native.compiling import FLOAT, helper, kernel, packed, reads, summing, writes
from agrad.native.elementary import LARGEST, ONE, ZERO, exp, from_order, gated, order

_ELEMENT = 0.8  # nanoseconds


def softmax_in_place(x: Any, blind: float) -> None:
    """`x` must be contiguous. A row that is all minus infinity is filled with `blind`."""
    rows = x.reshape(-1, x.shape[-1], copy=False)
    in_pieces(lambda cut: _softmax(rows[cut], blind), len(rows), x.size * _ELEMENT)


def gradient_in_place(g: Any, out: Any) -> None:
    """Turn the output's gradient, which must be contiguous, into the input's."""
    rows = g.reshape(-1, g.shape[-1], copy=False)
    outs = packed(out, *rows.shape)
    in_pieces(lambda cut: _gradient(rows[cut], outs[cut]), len(rows), g.size * _ELEMENT / 2)


@helper
def _largest(row: Any) -> Any:
    """By comparing integers: a maximum of floats vectorises only where NaN is ruled out."""
    top = order(-LARGEST)
    for i in range(len(row)):
        top = max(top, order(row[i]))
    return from_order(top)


@summing
def _total(row: Any) -> Any:
    total = ZERO
    for i in range(len(row)):
        total += row[i]
    return total


@kernel(writes(2), FLOAT)
def _softmax(rows: Any, blind: Any) -> None:
    for r in range(len(rows)):
        row = rows[r]
        top = _largest(row)
        for i in range(len(row)):
            row[i] = exp(ZERO if row[i] == top else row[i] - top)  # equal infinities differ by 0
        total = _total(row)
        if total == ZERO:
            row[:] = blind
            continue
        scale = ONE / total
        for i in range(len(row)):
            row[i] *= scale


@summing
def _mean_and_size(gs: Any, outs: Any) -> tuple[Any, Any]:
    mean = size = ZERO
    for i in range(len(gs)):
        mean += gated(gs[i], outs[i])
        size += abs(gs[i])
    return mean, size


@kernel(writes(2), reads(2))
def _gradient(g: Any, out: Any) -> None:
    for r in range(len(g)):
        mean, size = _mean_and_size(g[r], out[r])
        if size != ZERO:  # a row without gradient may hold NaN: see Note [Zero gradients]
            for i in range(g.shape[1]):
                g[r, i] = gated(g[r, i] - mean, out[r, i])
