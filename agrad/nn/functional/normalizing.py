"""Layer, RMS, group and batch normalisation: their arguments, and the running statistics."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from agrad import Tensor, no_grad
from agrad.forks import GRAPH_LOCK
from agrad.graph.interpreter import side_effect
from agrad.graph.value import Value, alias, plain
from agrad.nn.functional import standardizing
from agrad.nn.functional.formulas import cast, real, widened
from agrad.nn.functional.standardizing import Grouping
from agrad.nn.parameter import original
from agrad.primitives.op import Op, primitive
from agrad.primitives.operands import Array, Operand, constant, operand
from agrad.primitives.publishing import implements
from agrad.tensors.roots import writable_root


def _operands(
    name: str, input: Operand, shape: tuple[int, ...], weight: Operand | None, bias: Operand | None
) -> tuple[list[Array], np.dtype[Any]]:
    """The input, the weight and the bias in one dtype to compute in, and the result's dtype."""
    x, dtype = real(input, name)
    arrays = [x]
    for role, given, neutral in (("weight", weight, 1), ("bias", bias, 0)):
        if given is None:
            arrays.append(np.full(shape, neutral, x.dtype))
            continue
        array, own_dtype = real(given, name)
        if array.shape != shape:
            raise ValueError(
                f"{name} needs a {role} of shape {shape} for an input of shape {x.shape}, not "
                f"{array.shape}."
            )
        arrays.append(array)
        dtype = np.promote_types(dtype, own_dtype)
    return [cast(array, widened(dtype)) for array in arrays], dtype


def _apply(op: Op, arrays: list[Array], grouping: Grouping, dtype: np.dtype[Any]) -> Array:
    x, weight, bias = arrays
    if not x.size:  # there is no mean to take, and every gradient is zero
        return cast(x + (weight + bias).sum(), dtype)
    return cast(op(x, weight, bias, grouping), dtype)


def _last_axes(name: str, x: Array, normalized_shape: int | Sequence[int]) -> tuple[int, ...]:
    shape = tuple(np.atleast_1d(normalized_shape).tolist())
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(f"{name} needs an input whose shape ends in {shape}, not {x.shape}.")
    return tuple(x.shape[-len(shape) :])


def _channels(name: str, x: Array) -> int:
    if x.ndim < 2:
        raise ValueError(f"{name} needs an input of shape (batch, channels, ...), not {x.shape}.")
    return int(x.shape[1])


@implements()
def layer_norm(
    input: Operand,
    normalized_shape: int | Sequence[int],
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
) -> Array:
    """Give the last axes, of shape `normalized_shape`, mean 0 and variance 1; scale and shift."""
    x = operand(input)
    shape = _last_axes("layer_norm", x, normalized_shape)
    arrays, dtype = _operands("layer_norm", x, shape, weight, bias)
    grouping = Grouping(1, 1, math.prod(shape), 1, float(eps))
    return _apply(standardizing.layer_norm, arrays, grouping, dtype)


@implements()
def rms_norm(
    input: Operand,
    normalized_shape: int | Sequence[int],
    weight: Operand | None = None,
    eps: float | None = None,
) -> Array:
    """Divide the last axes, of shape `normalized_shape`, by their root mean square; scale.

    By default `eps` is the spacing of float32 numbers at 1, or of float64 for such an input.
    """
    x = operand(input)
    shape = _last_axes("rms_norm", x, normalized_shape)
    arrays, dtype = _operands("rms_norm", x, shape, weight, None)
    floor = np.finfo(arrays[0].dtype).eps if eps is None else eps
    grouping = Grouping(1, 1, math.prod(shape), 1, float(floor), centered=False)
    return _apply(standardizing.rms_norm, arrays, grouping, dtype)


@implements()
def group_norm(
    input: Operand,
    num_groups: int,
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
) -> Array:
    """Give each example's groups of channels mean 0 and variance 1; scale and shift by channel."""
    x, groups = operand(input), operator.index(num_groups)
    channels = _channels("group_norm", x)
    if groups < 1 or channels % groups:
        raise ValueError(
            f"group_norm needs a number of groups that divides the {channels} channels of an "
            f"input of shape {x.shape}, not {groups}."
        )
    arrays, dtype = _operands("group_norm", x, (channels,), weight, bias)
    grouping = Grouping(1, groups, channels // groups, math.prod(x.shape[2:]), float(eps))
    return _apply(standardizing.group_norm, arrays, grouping, dtype)


@implements()
def batch_norm(
    input: Operand,
    running_mean: Operand | None,
    running_var: Operand | None,
    weight: Operand | None = None,
    bias: Operand | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Array:
    """Give each channel mean 0 and variance 1 over the batch; scale and shift.

    Args:
        input: Of shape (batch, channels, ...).
        running_mean: One number per channel. It may be None in training.
        running_var: Likewise. It tracks the unbiased variance.
        weight: One number per channel.
        bias: One number per channel.
        training: Use the batch's own statistics, and move the running ones toward them in place.
            Concurrent tasks and threads lose no update. Otherwise, use the running statistics.
        momentum: How far the running statistics move, from 0 to 1.
        eps: Added to the variance.
    """
    return counted_batch_norm(
        input, running_mean, running_var, None, weight, bias, training, momentum, eps
    )


def counted_batch_norm(
    input: Operand,
    running_mean: Any,
    running_var: Any,
    count: Tensor | None,
    weight: Operand | None,
    bias: Operand | None,
    training: bool,
    momentum: float | None,
    eps: float,
) -> Array:
    """`batch_norm` that also counts the batches. With no `momentum`, all weigh the same."""
    x = operand(input)
    channels = _channels("batch_norm", x)
    arrays, dtype = _operands("batch_norm", x, (channels,), weight, bias)
    tracking = running_mean is not None or running_var is not None
    if tracking or not training:
        _check_running("running_mean", running_mean, x.shape, training)
        _check_running("running_var", running_var, x.shape, training)
    if not training:
        return cast(_with_running(arrays, running_mean, running_var, float(eps)), dtype)
    if tracking and momentum is None and count is None:
        raise TypeError("batch_norm needs a number as its momentum, such as 0.1, not None.")

    grouping = Grouping(len(x), channels, 1, math.prod(x.shape[2:]), float(eps))
    samples = grouping.pooled * grouping.positions
    if samples == 1:
        raise ValueError(
            "batch_norm needs more than one value per channel in training, but the input has "
            f"shape {x.shape}. Use a larger batch, or call model.eval()."
        )
    if not x.size:
        return _apply(standardizing.batch_norm, arrays, grouping, dtype)
    out, mean, variance = standardizing.batch_norm(*arrays, grouping)

    # A snapshot's statistics never change: the update goes to those that it was taken from.
    running, count = [original(running_mean), original(running_var)], original(count)

    def track(mean: Array, variance: Array) -> None:
        unbiased = plain(variance) * (samples / (samples - 1))
        _move(running, [plain(mean), unbiased], count, momentum)

    if tracking:
        side_effect(track, plain(mean), plain(variance))
    return cast(out, dtype)


def _check_running(role: str, running: Any, shape: tuple[int, ...], training: bool) -> None:
    if running is None:
        raise ValueError(
            f"batch_norm got no {role}. Pass both running statistics, or neither and training=True."
        )
    array = operand(running)
    if array.shape != shape[1:2]:
        raise ValueError(
            f"batch_norm needs a {role} of shape {shape[1:2]} for an input of shape {shape}, not "
            f"{array.shape}. Channels are on axis 1."
        )
    if training:
        constant(running, f"the {role} that batch_norm updates")
        writable = isinstance(running, Value) or (array is running and array.flags.writeable)
        if not writable or array.dtype.kind != "f":
            raise TypeError(
                f"batch_norm updates {role} in place, so it must be a tensor or a writable array "
                f"of floats, such as ag.zeros({shape[1]}), not {running!r:.60}."
            )


def _move(
    running: list[Any], targets: list[Any], count: Tensor | None, momentum: float | None
) -> None:
    """Read and write in one step, so that no other update gets in between."""
    for buffer in (*running, count):
        if isinstance(buffer, Tensor):
            writable_root(buffer)  # if one is read-only, raise before any has changed
    with no_grad(), GRAPH_LOCK:
        batches = 1 if count is None else plain(count) + 1
        share = 1 / int(batches) if momentum is None else momentum
        for statistic, target in zip(running, targets, strict=True):
            moved = (plain(statistic) * (1 - share) + target * share).astype(statistic.dtype)
            if isinstance(statistic, Tensor):
                statistic.assign(moved, copy=False)
            else:
                statistic[...] = moved
        if count is not None:
            count.assign(batches)


_scale_and_shift = primitive(
    "batch_norm",
    lambda x, scale, shift: x * scale + shift,
    lambda g, scale: g * scale,
    lambda g, x: g * x,
    lambda g: g,
    cost=2,
    elementwise=True,
)


def _with_running(arrays: list[Array], running_mean: Any, running_var: Any, eps: float) -> Array:
    x, weight, bias = arrays
    with GRAPH_LOCK:  # both from the same update
        held = [
            alias(s) if isinstance(s, Value) else np.array(s) for s in (running_mean, running_var)
        ]
    mean, variance = [cast(real(statistic, "batch_norm")[0], x.dtype) for statistic in held]
    scale, shape = weight / np.sqrt(variance + eps), (x.shape[1],) + (1,) * (x.ndim - 2)
    return _scale_and_shift(x, scale.reshape(shape), (bias - mean * scale).reshape(shape))
