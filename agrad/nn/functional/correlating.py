"""The three products of a convolution: for its output, its input's gradient and its weight's.

Each is linear in both operands, and has the other two as its rules. So all three are computed on
plain arrays, to any order. Each lays out the patches of a few images at a time as the columns of a
matrix, because all the patches together are many times the size of the images.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from agrad.graph import costs
from agrad.nn.functional.gating import gated_product
from agrad.nn.functional.windows import Windows
from agrad.ops.linalg.tiles import flop_cost
from agrad.primitives.batching import into_first_axis, stacked
from agrad.primitives.op import Op, primitive

_COLUMNS = 1024  # in one product, at least: BLAS packs the filters anew for each


def _batches(count: int, windows: Windows) -> Iterator[slice]:
    step = math.ceil(_COLUMNS / math.prod(windows.steps))
    return (slice(start, start + step) for start in range(0, count, step))


def _columns(x: Any, windows: Windows, groups: int) -> Any:
    """From images to a matrix for each group, with a column for each image and window."""
    count, channels = x.shape[:2]
    columns = np.zeros((channels, windows.area, count, *windows.steps), x.dtype)
    patches = columns.transpose(2, 0, 1, 3, 4)
    for patch, pixels in windows.taps():
        patches[patch] = x[pixels]
    return columns.reshape(groups, -1, count * math.prod(windows.steps))


def _add_columns(x: Any, columns: Any, windows: Windows) -> None:
    """The other way: add each entry to the pixel that it stands for."""
    count, channels = x.shape[:2]
    patches = columns.reshape(channels, windows.area, count, *windows.steps)
    for patch, pixels in windows.taps():
        x[pixels] += patches.transpose(2, 0, 1, 3, 4)[patch]


def _by_channel(y: Any, groups: int) -> Any:
    """From outputs to a matrix for each group, with a row for each channel."""
    return y.swapaxes(0, 1).reshape(groups, y.shape[1] // groups, -1)


def _filters(weight: Any, groups: int) -> Any:
    return weight.reshape(groups, len(weight) // groups, -1)


@np.errstate(invalid="ignore")
def _output(x: Any, weight: Any, bias: Any, windows: Windows, groups: int) -> Any:
    y = np.empty((len(x), len(weight), *windows.steps), np.result_type(x, weight))
    for batch in _batches(len(x), windows):
        rows = _filters(weight, groups) @ _columns(x[batch], windows, groups)
        rows = rows.reshape(len(weight), -1, *windows.steps)
        np.add(rows.swapaxes(0, 1), bias[:, None, None], out=y[batch])
    return y


@np.errstate(invalid="ignore")
def _input_gradient(y: Any, weight: Any, windows: Windows, groups: int) -> Any:
    x = np.zeros((len(y), weight.shape[1] * groups, *windows.image), np.result_type(y, weight))
    for batch in _batches(len(y), windows):
        columns = _filters(weight, groups).mT @ _by_channel(y[batch], groups)
        _add_columns(x[batch], columns, windows)
    return x


@np.errstate(invalid="ignore")
def _weight_gradient(y: Any, x: Any, windows: Windows, groups: int) -> Any:
    weight = np.zeros((y.shape[1], x.shape[1] // groups, *windows.kernel), np.result_type(y, x))
    for batch in _batches(len(y), windows):
        columns = _columns(x[batch], windows, groups)
        weight += gated_product(_by_channel(y[batch], groups), columns.mT).reshape(weight.shape)
    return weight


def _cost(images: Any, channels: int, filters: int, windows: Windows, groups: int) -> float:
    entries = len(images) * channels * windows.area * math.prod(windows.steps)
    return entries * (costs.ELEMENT + 2 * filters / groups * flop_cost(images.dtype))


def _unbiased(x: Any, weight: Any, windows: Windows, groups: int) -> Any:
    return correlate(x, weight, np.zeros(len(weight), weight.dtype), windows, groups)


def _examples_as_groups(op: Op, size: int, y: Any, x: Any, windows: Windows, groups: int) -> Any:
    """Each example has a weight's gradient of its own, as each group has."""
    y, x = [
        stacked(z, size).swapaxes(0, 1).reshape((z.shape[0], size * z.shape[1], *z.shape[2:]))
        for z in (y, x)
    ]
    weights = op(y, x, windows, size * groups)
    return weights.reshape((size, -1, *weights.shape[1:]))


correlate: Op = primitive(
    "conv2d",
    _output,
    lambda g, weight, windows, groups: scatter(g, weight, windows, groups),
    lambda g, x, windows, groups: _match(g, x, windows, groups),
    lambda g: g.sum((0, 2, 3)),
    cost=lambda x, weight, windows, groups: _cost(x, x.shape[1], len(weight), windows, groups),
    batch=into_first_axis,
)
scatter: Op = primitive(
    "conv_transpose2d",
    _input_gradient,
    lambda g, weight, windows, groups: _unbiased(g, weight, windows, groups),
    lambda g, y, windows, groups: _match(y, g, windows, groups),
    cost=lambda y, weight, windows, groups: _cost(
        y, weight.shape[1] * groups, len(weight), windows, groups
    ),
    batch=into_first_axis,
)
_match: Op = primitive(
    "conv2d_weight_gradient",
    _weight_gradient,
    lambda g, x, windows, groups: _unbiased(x, g, windows, groups),
    lambda g, y, windows, groups: scatter(y, g, windows, groups),
    cost=lambda y, x, windows, groups: _cost(x, x.shape[1], y.shape[1], windows, groups),
    batch=_examples_as_groups,
)
