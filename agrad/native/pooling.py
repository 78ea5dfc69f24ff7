"""Max pooling. See Note [Native kernels] and Note [Phases]."""

from __future__ import annotations

from typing import Any

import numpy as np

from agrad.engine.drivers.pieces import in_pieces
from agrad.native.compiling import FLAG, helper, kernel, packed, reads, writes
from agrad.native.elementary import ONE, ZERO
from agrad.native.planes import PHASES, fill, fold, from_run, phases, to_run, unfold

_TAP = 0.3  # nanoseconds
_LOWEST = np.float32(-np.inf)


def max_pool(x: Any, windows: Any) -> Any:
    out, layout = np.empty((*x.shape[:-2], *windows.steps), np.float32), phases(windows)
    planes, outs = _planes(x), _planes(out)

    def piece(cut: slice) -> None:
        padded, run = np.full(layout.total, _LOWEST), np.empty(layout.run, np.float32)
        _max_pool(planes[cut], outs[cut], padded, run, layout)

    in_pieces(piece, len(planes), out.size * windows.area * _TAP)
    return out


def gradient(g: Any, x: Any, out: Any, windows: Any, first: bool) -> Any:
    part, layout = np.empty(x.shape, np.float32), phases(windows)
    arrays = [_planes(array) for array in (g, x, out, part)]
    inside = np.zeros(layout.total, np.float32)  # 0 on padding, which never wins
    unfold(np.ones(arrays[1].shape[1], np.float32), inside, 0, layout.size, layout.copies)

    def piece(cut: slice) -> None:
        scratch = np.zeros((2, layout.total), np.float32), np.zeros((3, layout.run), np.float32)
        _gradient(*[array[cut] for array in arrays], inside, *scratch, layout, first)

    in_pieces(piece, len(arrays[0]), out.size * windows.area * 2 * _TAP)
    return part


def _planes(images: Any) -> Any:
    return packed(images, -1, images.shape[-2] * images.shape[-1])


@kernel(reads(2), writes(2), writes(1), writes(1), PHASES)
def _max_pool(x: Any, out: Any, padded: Any, run: Any, layout: Any) -> None:
    for plane in range(len(x)):
        unfold(x[plane], padded, 0, layout.size, layout.copies)
        fill(run, _LOWEST)
        for start in layout.starts:
            seen = padded[start:]
            for i in range(len(run)):
                value, best = seen[i], run[i]
                # As one choice, this compiles to masked stores, which are slow on AMD's processors.
                larger = value if value > best else best
                run[i] = larger if value == value else np.float32(np.nan)
        from_run(run, out[plane], layout)


@helper
def _wins(value: Any, best: Any, inside: Any) -> Any:
    return ((value == best) | (value != value)) & (inside != ZERO)


@kernel(reads(2), reads(2), reads(2), writes(2), reads(1), writes(2), writes(2), PHASES, FLAG)
def _gradient(
    g: Any,
    x: Any,
    out: Any,
    part: Any,
    inside: Any,
    padded_scratch: Any,
    run_scratch: Any,
    layout: Any,
    first: bool,
) -> None:
    padded, sums = padded_scratch[0], padded_scratch[1]
    best, shares, winners = run_scratch[0], run_scratch[1], run_scratch[2]
    for plane in range(len(x)):
        unfold(x[plane], padded, 0, layout.size, layout.copies)
        to_run(out[plane], best, layout)
        to_run(g[plane], shares, layout)
        if not first:
            fill(winners, ZERO)
            for start in layout.starts:
                seen, real = padded[start:], inside[start:]
                for i in range(len(best)):
                    winners[i] += ONE if _wins(seen[i], best[i], real[i]) else ZERO
            for i in range(len(best)):
                shares[i] /= max(winners[i], ONE)
        fill(sums, ZERO)
        for start in layout.starts:
            seen, real, into = padded[start:], inside[start:], sums[start:]
            for i in range(len(best)):
                won, share = _wins(seen[i], best[i], real[i]), shares[i]
                into[i] += share if won else ZERO
                shares[i] = ZERO if won & first else share
        fold(part[plane], sums, 0, layout.size, layout.copies)
