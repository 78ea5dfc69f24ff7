"""The copies around a convolution's matrix products. See Note [Native kernels]."""

from __future__ import annotations

from typing import Any

from agrad.engine.drivers.pieces import in_pieces
from agrad.native.compiling import INTEGER, kernel, packed, reads, writes
from agrad.native.planes import COPIES, copies, fold, unfold

_ENTRY = 0.3  # nanoseconds


def fill_columns(columns: Any, x: Any, windows: Any) -> None:
    """Copy images into columns of shape (channels, taps, images, windows), except for padding."""
    planes, plan = packed(x, *x.shape[:2], -1), copies(windows)
    flat, steps = columns.reshape(len(columns), -1, copy=False), columns.shape[-1]
    in_pieces(
        lambda cut: _fill(flat, planes, steps, plan, cut.start, cut.stop),
        len(columns),
        columns.size * _ENTRY,
    )


def sum_columns(x: Any, columns: Any, windows: Any) -> None:
    """The other way: set each pixel of `x` to the sum of its entries."""
    planes, plan = x.reshape(*x.shape[:2], -1, copy=False), copies(windows)
    flat, steps = packed(columns, len(columns), -1), columns.shape[-1]
    in_pieces(
        lambda cut: _sum(flat, planes, steps, plan, cut.start, cut.stop),
        len(columns),
        columns.size * _ENTRY,
    )


@kernel(writes(2), reads(3), INTEGER, COPIES, INTEGER, INTEGER)
def _fill(columns: Any, planes: Any, steps: int, plan: Any, start: int, stop: int) -> None:
    for channel in range(start, stop):
        for n in range(len(planes)):
            unfold(planes[n, channel], columns[channel], n * steps, len(planes) * steps, plan)


@kernel(reads(2), writes(3), INTEGER, COPIES, INTEGER, INTEGER)
def _sum(columns: Any, planes: Any, steps: int, plan: Any, start: int, stop: int) -> None:
    for channel in range(start, stop):
        for n in range(len(planes)):
            fold(planes[n, channel], columns[channel], n * steps, len(planes) * steps, plan)
