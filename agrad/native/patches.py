"""The copies around a convolution's matrix products. See Note [Native kernels].

They are not cut into pieces. BLAS's threads spin on all cores between two products, and on two
cores a second worker made a copy take 1.2 to 1.7 times as long.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from agrad.native.compiling import INTEGER, helper, kernel, packed, reads, writes
from agrad.native.elementary import ZERO
from agrad.native.planes import COPIES, copies, fold, unfold


def fill_columns(columns: Any, x: Any, windows: Any) -> None:
    """Copy images into columns of shape (channels, taps, images, windows), whose padding is 0."""
    flat = columns.reshape(len(columns), -1, copy=False)
    _fill(flat, packed(x, *x.shape[:2], -1), columns.shape[-1], *_joined(windows))


def sum_columns(x: Any, columns: Any, windows: Any) -> None:
    """The other way: set each pixel of `x` to the sum of its entries. It spoils the columns."""
    planes = x.reshape(*x.shape[:2], -1, copy=False)
    _sum(packed(columns, len(columns), -1), planes, columns.shape[-1], *_joined(windows))


@functools.lru_cache(256)
def _joined(windows: Any) -> tuple[Any, Any]:
    """The `COPIES` with each rectangle as one long row if possible, and the rectangles so joined.

    Rows of small images are too short for vector loops. If a patch is as wide as the plane, one
    copy can run through all its rows, and over the padding between them, which is then cleared.
    """
    table, patch_pitch, plane_pitch, stride = plan = copies(windows)
    if stride != 1 or patch_pitch != plane_pitch:
        return plan, table[:0]
    runs = table.copy()
    runs[:, 3], runs[:, 4] = 1, (table[:, 3] - 1) * patch_pitch + table[:, 4]
    runs.flags.writeable = False
    return (runs, *plan[1:]), table


@helper
def _clear_between_rows(patches: Any, first: int, tap_pitch: int, pitch: int, table: Any) -> None:
    for r in range(len(table)):
        start = first + table[r, 0] * tap_pitch + table[r, 1]
        for column in range(table[r, 4], pitch):
            for row in range(table[r, 3] - 1):
                patches[np.uintp(start + row * pitch + column)] = ZERO


@kernel(writes(2), reads(3), INTEGER, COPIES, reads(2, INTEGER))
def _fill(columns: Any, planes: Any, steps: int, plan: Any, joined: Any) -> None:
    for channel in range(len(columns)):
        for n in range(len(planes)):
            unfold(planes[n, channel], columns[channel], n * steps, len(planes) * steps, plan)
            _clear_between_rows(columns[channel], n * steps, len(planes) * steps, plan[1], joined)


@kernel(writes(2), writes(3), INTEGER, COPIES, reads(2, INTEGER))
def _sum(columns: Any, planes: Any, steps: int, plan: Any, joined: Any) -> None:
    for channel in range(len(columns)):
        for n in range(len(planes)):
            _clear_between_rows(columns[channel], n * steps, len(planes) * steps, plan[1], joined)
            fold(planes[n, channel], columns[channel], n * steps, len(planes) * steps, plan)
