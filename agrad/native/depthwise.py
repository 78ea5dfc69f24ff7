"""Convolution with one filter for each channel. See Note [Native kernels] and Note [Phases].

As a matrix product it would spend nearly all its time on copying patches.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from agrad.engine.drivers.pieces import in_pieces
from agrad.native.compiling import INTEGER, helper, kernel, packed, reads, summing, writes
from agrad.native.elementary import LARGEST, ZERO
from agrad.native.planes import PHASES, fill, fold, from_run, phases, to_run, unfold

_TERM = 0.1  # nanoseconds


def output(x: Any, weight: Any, bias: Any, windows: Any) -> Any:
    y = np.empty((*x.shape[:2], *windows.steps), np.float32)
    _by_channel(
        _output, [_planes(x), packed(weight, len(weight), -1), packed(bias), _planes(y)], windows
    )
    return y


def input_gradient(y: Any, weight: Any, windows: Any) -> Any:
    x = np.empty((*y.shape[:2], *windows.image), np.float32)
    _by_channel(_input_gradient, [_planes(y), packed(weight, len(weight), -1), _planes(x)], windows)
    return x


def weight_gradient(y: Any, x: Any, windows: Any) -> Any:
    weight = np.zeros((y.shape[1], windows.area), np.float32)
    _by_channel(_weight_gradient, [_planes(y), _planes(x), weight], windows)
    return weight.reshape(-1, 1, *windows.kernel)


def _planes(images: Any) -> Any:
    return packed(images, *images.shape[:2], -1)


def _by_channel(loop: Callable[..., None], arrays: list[Any], windows: Any) -> None:
    (images, channels, _), layout = arrays[0].shape, phases(windows)

    def piece(cut: slice) -> None:
        scratch = np.zeros(layout.total, np.float32), np.zeros(layout.run, np.float32)
        loop(*arrays, *scratch, layout, cut.start, cut.stop)

    in_pieces(piece, channels, images * channels * layout.run * windows.area * _TERM)


_PIECE = writes(1), writes(1), PHASES, INTEGER, INTEGER


@helper
def _add_taps(run: Any, padded: Any, weights: Any, starts: Any) -> None:
    """Three taps in a pass, which saves two thirds of the loads and stores of the sums."""
    whole = len(starts) // 3 * 3
    for tap in range(0, whole, 3):
        a, b, c = padded[starts[tap] :], padded[starts[tap + 1] :], padded[starts[tap + 2] :]
        u, v, w = weights[tap], weights[tap + 1], weights[tap + 2]
        for i in range(len(run)):
            run[i] = run[i] + u * a[i] + v * b[i] + w * c[i]
    for tap in range(whole, len(starts)):
        a, u = padded[starts[tap] :], weights[tap]
        for i in range(len(run)):
            run[i] += u * a[i]


@kernel(reads(3), reads(2), reads(1), writes(3), *_PIECE)
def _output(
    x: Any,
    weight: Any,
    bias: Any,
    y: Any,
    padded: Any,
    run: Any,
    layout: Any,
    start: int,
    stop: int,
) -> None:
    for n in range(len(x)):
        for channel in range(start, stop):
            unfold(x[n, channel], padded, 0, layout.size, layout.copies)
            fill(run, bias[channel])
            _add_taps(run, padded, weight[channel], layout.starts)
            from_run(run, y[n, channel], layout)


@kernel(reads(3), reads(2), writes(3), *_PIECE)
def _input_gradient(
    y: Any, weight: Any, x: Any, padded: Any, run: Any, layout: Any, start: int, stop: int
) -> None:
    for n in range(len(y)):
        for channel in range(start, stop):
            to_run(y[n, channel], run, layout)
            fill(padded, ZERO)
            for tap in range(len(layout.starts)):
                seen, w = padded[layout.starts[tap] :], weight[channel, tap]
                if abs(w) <= LARGEST:
                    for i in range(len(run)):
                        seen[i] += w * run[i]
                    continue
                for i in range(len(run)):  # the zeros of the spare columns would give NaN
                    if i % layout.copies[1] < layout.width:
                        seen[i] += w * run[i]
            fold(x[n, channel], padded, 0, layout.size, layout.copies)


@summing
def _gated_dot(gs: Any, xs: Any) -> Any:
    total = ZERO
    for i in range(len(gs)):
        total += ZERO if (xs[i] == ZERO) | (gs[i] == ZERO) else xs[i] * gs[i]
    return total


@kernel(reads(3), reads(3), writes(2), *_PIECE)
def _weight_gradient(
    y: Any, x: Any, weight: Any, padded: Any, run: Any, layout: Any, start: int, stop: int
) -> None:
    for n in range(len(y)):
        for channel in range(start, stop):
            to_run(y[n, channel], run, layout)
            unfold(x[n, channel], padded, 0, layout.size, layout.copies)
            for tap in range(len(layout.starts)):
                weight[channel, tap] += _gated_dot(run, padded[layout.starts[tap] :])
