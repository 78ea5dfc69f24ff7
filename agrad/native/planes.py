"""Copying between a plane (one channel of one image) and the patches of its windows.

Note [Phases]. Rows of small images are too short for vector loops. So a plane is first copied,
padding included, into one *phase* for each remainder of row and column by the stride. What a tap of
the kernel sees in all the windows is then one unbroken run in one phase. The run passes over a few
spare columns at the end of each row, whose results are dropped and whose gradients are zero.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
from numba import types

from agrad.native.compiling import INTEGER, helper, kernel, reads, writes
from agrad.native.elementary import ZERO

# The rectangles to copy, each as (tap, start in the patch, start in the plane, rows, columns). Then
# the distances: between rows in a patch, between rows in the plane, between columns in the plane.
COPIES = types.Tuple([reads(2, INTEGER), INTEGER, INTEGER, INTEGER])


def _table(integers: Any) -> Any:
    table = np.array(integers, np.intp)
    table.flags.writeable = False
    return table


@functools.lru_cache(256)
def copies(windows: Any) -> tuple[Any, int, int, int]:
    """The `COPIES` that make the patches of some `nn.functional.windows.Windows`."""
    rows, columns = windows
    rectangles = [
        (
            tap,
            down.start * columns.steps + across.start,
            from_down.start * columns.length + from_across.start,
            down.stop - down.start,
            across.stop - across.start,
        )
        for (_, tap, down, across), (_, from_down, from_across) in windows.taps()
    ]
    table = _table(np.reshape(rectangles, (-1, 5)))
    return table, columns.steps, rows.stride * columns.length, columns.stride


class Phases(NamedTuple):
    """See Note [Phases]."""

    copies: tuple[Any, int, int, int]  # from a plane to its phases
    starts: Any  # of each tap's run, in all the phases together
    size: int  # of one phase
    total: int  # the size of all
    run: int  # the length of a run
    width: int  # windows in a row


PHASES = types.NamedTuple([COPIES, reads(1, INTEGER), *[INTEGER] * 4], Phases)


@functools.lru_cache(256)
def phases(windows: Any) -> Phases:
    # Phases are themselves patches, of a kernel as large as the stride, or as a window if less.
    down, across = split = windows._make(
        axis._replace(
            kernel=min(axis.stride, (axis.kernel - 1) * axis.dilation + 1),
            dilation=1,
            steps=axis.steps + (axis.kernel - 1) * axis.dilation // axis.stride,
        )
        for axis in windows
    )
    (rows_on, row_phase), (columns_on, column_phase) = (
        np.divmod(np.arange(axis.kernel) * axis.dilation, axis.stride) for axis in windows
    )
    size = down.steps * across.steps
    starts = np.add.outer(
        row_phase * across.kernel * size + rows_on * across.steps, column_phase * size + columns_on
    )
    run = (windows.rows.steps - 1) * across.steps + windows.columns.steps
    return Phases(
        copies(split), _table(starts.ravel()), size, size * split.area, run, windows.columns.steps
    )


@helper
def fill(xs: Any, value: Any) -> None:
    for i in range(len(xs)):
        xs[i] = value


@helper
def _pick(plane: Any, pixel: int, stride: int, patches: Any, entry: int, count: int) -> None:
    # Unsigned indices spare Numba the check for negative ones, which would not vectorise.
    for i in range(count):
        patches[np.uintp(entry + i)] = plane[np.uintp(pixel + i * stride)]


@helper
def _add_back(plane: Any, pixel: int, stride: int, patches: Any, entry: int, count: int) -> None:
    for i in range(count):
        plane[np.uintp(pixel + i * stride)] += patches[np.uintp(entry + i)]


@kernel(reads(1), writes(1), INTEGER, INTEGER, COPIES)
def unfold(plane: Any, patches: Any, first: int, tap_pitch: int, plan: Any) -> None:
    """Copy a plane to patches that lie `tap_pitch` apart from `first` on. Padding is left alone."""
    table, patch_pitch, plane_pitch, stride = plan
    for r in range(len(table)):
        start, count = first + table[r, 0] * tap_pitch + table[r, 1], table[r, 4]
        for row in range(table[r, 3]):
            entry, pixel = start + row * patch_pitch, table[r, 2] + row * plane_pitch
            if stride == 1:  # a loop vectorises only for a stride that the compiler knows
                _pick(plane, pixel, 1, patches, entry, count)
            elif stride == 2:
                _pick(plane, pixel, 2, patches, entry, count)
            else:
                _pick(plane, pixel, stride, patches, entry, count)


@kernel(writes(1), reads(1), INTEGER, INTEGER, COPIES)
def fold(plane: Any, patches: Any, first: int, tap_pitch: int, plan: Any) -> None:
    """The other way: set each pixel to the sum of its entries."""
    table, patch_pitch, plane_pitch, stride = plan
    fill(plane, ZERO)
    for r in range(len(table)):
        start, count = first + table[r, 0] * tap_pitch + table[r, 1], table[r, 4]
        for row in range(table[r, 3]):
            entry, pixel = start + row * patch_pitch, table[r, 2] + row * plane_pitch
            if stride == 1:
                _add_back(plane, pixel, 1, patches, entry, count)
            else:
                _add_back(plane, pixel, stride, patches, entry, count)


@helper
def to_run(outputs: Any, run: Any, layout: Any) -> None:
    """Copy one number for each window into a run. Its spare columns are left alone."""
    pitch, width = layout.copies[1], layout.width
    for row in range(len(outputs) // width):
        _pick(outputs, row * width, 1, run, row * pitch, width)


@helper
def from_run(run: Any, outputs: Any, layout: Any) -> None:
    pitch, width = layout.copies[1], layout.width
    for row in range(len(outputs) // width):
        _pick(run, row * pitch, 1, outputs, row * width, width)
