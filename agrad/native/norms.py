"""Layer, RMS, group and batch normalisation. See Note [Native kernels].

Arrays have the five axes of `nn/functional/standardizing.py`. A *set* is the elements that share a
mean. Each is finished while it is still in the cache. If a set is one row with a weight for each
element, the loops run along that row. Otherwise they run along each channel's positions.
"""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from agrad.engine.drivers.pieces import in_pieces
from agrad.native.compiling import (
    FLAG,
    FLOAT,
    INTEGER,
    kernel,
    packed,
    reads,
    summing,
    writes,
)
from agrad.native.elementary import ONE, ZERO, gated

_ELEMENT = 0.2  # nanoseconds


def normalize(x: Any, weight: Any, bias: Any, eps: float, centered: bool) -> tuple[Any, Any, Any]:
    """The output, and each set's mean and variance."""
    pooled, separate, groups, channels, positions = x.shape
    out, moments = np.empty(x.shape, np.float32), np.empty((2, separate * groups), np.float32)
    shape = (pooled, separate * groups, channels * positions)
    arrays = [packed(x, *shape), *[packed(a, groups, channels) for a in (weight, bias)]]
    arrays += [out.reshape(shape), *moments]
    in_pieces(
        lambda cut: _normalize(*arrays, eps, centered, cut.start, cut.stop),
        separate * groups,
        x.size * _ELEMENT,
    )
    mean, variance = moments.reshape(2, 1, separate, groups, 1, 1)
    return out, mean, variance


def gradients(
    g: Any, x: Any, weight: Any, mean: Any, variance: Any, eps: float, centered: bool
) -> tuple[Any, Any, Any]:
    """Those of the input, the weight and the bias."""
    pooled, separate, groups, channels, positions = x.shape
    shape, part = (pooled, separate * groups, channels * positions), np.empty(x.shape, np.float32)
    arrays = [packed(g, *shape), packed(x, *shape), packed(weight, groups, channels)]
    arrays += [packed(mean, -1), packed(variance, -1), part.reshape(shape)]

    def piece(cut: slice) -> Any:
        sums = np.zeros((2, groups, channels), np.float32)
        _gradients(*arrays, *sums, eps, centered, cut.start, cut.stop)
        return sums

    of_weight, of_bias = reduce(np.add, in_pieces(piece, separate * groups, x.size * 2 * _ELEMENT))
    return part, of_weight, of_bias


@summing
def _moments(xs: Any) -> tuple[float, float]:
    """In float64, whose spare digits let the variance come from one pass."""
    total = squares = 0.0
    for i in range(len(xs)):
        x = np.float64(xs[i])
        total += x
        squares += x * x
    return total, squares


@kernel(
    reads(3), reads(2), reads(2), writes(3), writes(1), writes(1), FLOAT, FLAG, INTEGER, INTEGER
)
def _normalize(
    x: Any,
    weight: Any,
    bias: Any,
    out: Any,
    means: Any,
    variances: Any,
    eps: Any,
    centered: bool,
    start: int,
    stop: int,
) -> None:
    (pooled, _, length), (groups, channels) = x.shape, weight.shape
    positions = length // channels
    for s in range(start, stop):
        total = squares = 0.0
        for p in range(pooled):
            sums = _moments(x[p, s])
            total, squares = total + sums[0], squares + sums[1]
        exact_mean = total / (pooled * length) if centered else 0.0
        spread = squares / (pooled * length) - exact_mean * exact_mean
        means[s], variances[s] = exact_mean, 0.0 if spread < 0 else spread
        mean, factor, group = means[s], ONE / np.sqrt(variances[s] + eps), s % groups
        for p in range(pooled):
            if positions == 1:
                for i in range(length):
                    out[p, s, i] = (x[p, s, i] - mean) * factor * weight[group, i] + bias[group, i]
                continue
            for c in range(channels):
                scale, shift = factor * weight[group, c], bias[group, c]
                for position in range(positions):
                    at = np.uintp(c * positions + position)
                    out[p, s, at] = (x[p, s, at] - mean) * scale + shift


@summing
def _channel_sums(gs: Any, xs: Any, mean: Any) -> tuple[Any, Any, Any]:
    """Of `g`, of `g * (x - mean)`, and of `abs(g)`."""
    total = moment = size = ZERO
    for i in range(len(gs)):
        total += gs[i]
        moment += gated(xs[i] - mean, gs[i])
        size += abs(gs[i])
    return total, moment, size


@summing
def _row_sums(
    gs: Any, xs: Any, weights: Any, mean: Any, factor: Any, of_weight: Any, of_bias: Any, part: Any
) -> tuple[Any, Any, Any]:
    """The same, with `g * weight` in the first two. It adds the row to the two gradients too."""
    total = moment = size = ZERO
    for i in range(len(gs)):
        g, centered = gs[i], xs[i] - mean
        total += g * weights[i]
        moment += g * weights[i] * centered
        size += abs(g)
        of_weight[i] += gated(centered * factor, g)
        of_bias[i] += g
        part[i] = g * weights[i]  # here, so that memory serves the reads and the writes at once
    return total, moment, size


@kernel(
    *[reads(3), reads(3), reads(2), reads(1), reads(1), writes(3), writes(2), writes(2)],
    *[FLOAT, FLAG, INTEGER, INTEGER],
)
def _gradients(
    g: Any,
    x: Any,
    weight: Any,
    means: Any,
    variances: Any,
    part: Any,
    of_weight: Any,
    of_bias: Any,
    eps: Any,
    centered: bool,
    start: int,
    stop: int,
) -> None:
    (pooled, _, length), (groups, channels) = x.shape, weight.shape
    positions = length // channels
    for s in range(start, stop):
        mean, factor, group = means[s], ONE / np.sqrt(variances[s] + eps), s % groups
        total = moment = size = 0.0
        for p in range(pooled):
            if positions == 1:
                sums = _row_sums(
                    g[p, s],
                    x[p, s],
                    weight[group],
                    mean,
                    factor,
                    of_weight[group],
                    of_bias[group],
                    part[p, s],
                )
                total, moment, size = total + sums[0], moment + sums[1], size + sums[2]
                continue
            for c in range(channels):
                run, w = slice(c * positions, (c + 1) * positions), weight[group, c]
                w += ZERO * w  # an infinite weight makes terms of both signs, whose sum is NaN
                sums = _channel_sums(g[p, s][run], x[p, s][run], mean)
                total, moment, size = total + sums[0] * w, moment + sums[1] * w, size + sums[2]
                of_weight[group, c] += gated(factor, sums[1])
                of_bias[group, c] += sums[0]
        if size == 0:  # a set without gradient may hold NaN: see Note [Zero gradients]
            part[:, s] = 0
            continue
        offset = np.float32(total / (pooled * length) * factor) if centered else ZERO
        tilt = np.float32(moment / (pooled * length) * factor * factor)
        for p in range(pooled):
            if positions == 1:
                for i in range(length):
                    tilted = part[p, s, i] - (x[p, s, i] - mean) * tilt
                    part[p, s, i] = tilted * factor - offset
                continue
            for c in range(channels):
                w = weight[group, c]
                for position in range(positions):
                    at = np.uintp(c * positions + position)
                    tilted = g[p, s, at] * w - (x[p, s, at] - mean) * tilt
                    part[p, s, at] = tilted * factor - offset
