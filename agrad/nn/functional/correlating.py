"""The three products of a convolution: for its output, its input's gradient and its weight's.

Each is linear in both operands, and has the other two as its rules. So all three are computed on
plain arrays, to any order. Each lays out the patches of a few images at a time as the columns of a
matrix, because all the patches together are many times the size of the images.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

from agrad import native
from agrad.graph import costs
from agrad.nn.functional.gating import gated_product
from agrad.nn.functional.windows import Windows
from agrad.ops.linalg.tiles import of_stacks, product_cost
from agrad.primitives.batching import into_first_axis, stacked
from agrad.primitives.op import Op, primitive

_COLUMNS = 1024  # in one product, at least: BLAS packs the filters anew for each


class _Patches:
    """Turns a few images at a time into a matrix for each group, with a column for each window."""

    def __init__(self, windows: Windows, groups: int, fused: ModuleType | None) -> None:
        self._windows, self._groups, self._fused = windows, groups, fused
        self._steps = math.prod(windows.steps)
        self._columns: Any = None

    def batches(self, count: int) -> Iterator[slice]:
        step = math.ceil(count / max(1, count // math.ceil(_COLUMNS / self._steps))) or 1
        return (slice(start, start + step) for start in range(0, count, step))

    def columns_of(self, x: Any) -> Any:
        """Valid until the next call, which reuses the array and the zeros of its padding."""
        if self._windows.is_pointwise:
            return _by_channel(x, self._groups)
        shape = (x.shape[1], self._windows.area, len(x), self._steps)
        if self._columns is None or self._columns.shape != shape:
            self._columns = np.zeros(shape, x.dtype)
        if self._fused:
            self._fused.fill_columns(self._columns, x, self._windows)
        else:
            patches = self._by_image(self._columns)
            for patch, pixels in self._windows.taps():
                patches[patch] = x[pixels]
        return self._columns.reshape(self._groups, -1, len(x) * self._steps)

    def sum_into(self, x: Any, filters: Any, rows: Any) -> None:
        """The other way, for the columns `filters @ rows`: a pixel gets the sum of its entries."""
        if self._windows.is_pointwise:
            return _multiply_into(x, filters, rows)
        shape = (self._groups, filters.shape[1], rows.shape[2])
        if self._columns is None or self._columns.shape != shape:
            self._columns = np.empty(shape, x.dtype)
        columns = of_stacks(filters, rows, self._columns)
        columns = columns.reshape(x.shape[1], self._windows.area, len(x), self._steps)
        if self._fused:
            self._fused.sum_columns(x, columns, self._windows)
        else:
            x[...], patches = 0, self._by_image(columns)
            for patch, pixels in self._windows.taps():
                x[pixels] += patches[patch]

    def _by_image(self, columns: Any) -> Any:
        return columns.reshape(*columns.shape[:3], *self._windows.steps).transpose(2, 0, 1, 3, 4)


def _by_channel(y: Any, groups: int) -> Any:
    """From images to a matrix for each group, with a row for each channel."""
    return y.swapaxes(0, 1).reshape(groups, y.shape[1] // groups, -1)


def _multiply_into(y: Any, filters: Any, columns: Any) -> None:
    """Fill images with a product that has a row for each of their channels."""
    if len(y) == 1:
        of_stacks(filters, columns, _by_channel(y, len(filters)))
    else:
        y[...] = (
            of_stacks(filters, columns).reshape(y.shape[1], len(y), *y.shape[2:]).swapaxes(0, 1)
        )


def _filters(weight: Any, groups: int) -> Any:
    return weight.reshape(groups, len(weight) // groups, -1)


@np.errstate(invalid="ignore")
def _output(x: Any, weight: Any, bias: Any, windows: Windows, groups: int) -> Any:
    cost = _cost(x, x.shape[1], len(weight), windows, groups)
    if x.shape[1] == len(weight) == groups and (
        fused := native.kernels("depthwise", cost, x, weight, bias)
    ):
        return fused.output(x, weight, bias, windows)
    patches = _Patches(windows, groups, native.kernels("patches", cost, x, weight))
    y = np.empty((len(x), len(weight), *windows.steps), np.result_type(x, weight))
    filters, biased = _filters(weight, groups), bias.any()
    for batch in patches.batches(len(x)):
        _multiply_into(y[batch], filters, patches.columns_of(x[batch]))
        if biased:
            y[batch] += bias[:, None, None]
    return y


@np.errstate(invalid="ignore")
def _input_gradient(y: Any, weight: Any, windows: Windows, groups: int) -> Any:
    channels = weight.shape[1] * groups
    cost = _cost(y, channels, len(weight), windows, groups)
    if channels == len(weight) == groups and (
        fused := native.kernels("depthwise", cost, y, weight)
    ):
        return fused.input_gradient(y, weight, windows)
    patches = _Patches(windows, groups, native.kernels("patches", cost, y, weight))
    x = np.empty((len(y), channels, *windows.image), np.result_type(y, weight))
    filters = _filters(weight, groups).mT
    for batch in patches.batches(len(y)):
        patches.sum_into(x[batch], filters, _by_channel(y[batch], groups))
    return x


def _gated_both_ways(rows: Any, columns: Any) -> Any:
    """`rows @ columns.mT`. Either may be the gradient, and the columns hold the padding too."""
    out = gated_product(rows, columns.mT)
    if np.isfinite(out[..., :1]).all():
        return out
    return np.where(np.isnan(out), gated_product(columns, rows.mT).mT, out)


@np.errstate(invalid="ignore")
def _weight_gradient(y: Any, x: Any, windows: Windows, groups: int) -> Any:
    cost = _cost(x, x.shape[1], y.shape[1], windows, groups)
    if x.shape[1] == y.shape[1] == groups and (fused := native.kernels("depthwise", cost, y, x)):
        return fused.weight_gradient(y, x, windows)
    patches = _Patches(windows, groups, native.kernels("patches", cost, y, x))
    shape, total = (y.shape[1], x.shape[1] // groups, *windows.kernel), None
    for batch in patches.batches(len(y)):
        part = _gated_both_ways(_by_channel(y[batch], groups), patches.columns_of(x[batch]))
        total = part if total is None else np.add(total, part, out=total)
    return np.zeros(shape, np.result_type(y, x)) if total is None else total.reshape(shape)


def _cost(images: Any, channels: int, filters: int, windows: Windows, groups: int) -> float:
    entries = len(images) * channels * windows.area * math.prod(windows.steps)
    arithmetic = product_cost(entries * filters / groups**2, images.dtype, groups)
    return entries * costs.ELEMENT + arithmetic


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
    multiplies=True,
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
    multiplies=True,
)
_match: Op = primitive(
    "conv2d_weight_gradient",
    _weight_gradient,
    lambda g, x, windows, groups: _unbiased(x, g, windows, groups),
    lambda g, y, windows, groups: scatter(y, g, windows, groups),
    cost=lambda y, x, windows, groups: _cost(x, x.shape[1], y.shape[1], windows, groups),
    batch=_examples_as_groups,
    multiplies=True,
)
