"""Losses. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from agrad.nn.functional.activations import logistic, smooth_relu
from agrad.nn.functional.formulas import BLOCK, cast, indices, real
from agrad.nn.functional.gating import gated
from agrad.nn.functional.softmaxes import log_softmax, normalized_exp, shifted
from agrad.ops.linalg.matrix_product import as_rows
from agrad.primitives.batching import over_leading_axes
from agrad.primitives.constant_op import ConstantOp
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Operand, constant, operand
from agrad.primitives.publishing import implements


def _check_reduction(reduction: str) -> None:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}.")


def _reduced(losses: Array, reduction: str) -> Array:
    _check_reduction(reduction)
    return losses if reduction == "none" else getattr(losses, reduction)()


def _check_same_shape(name: str, x: Array, target: Array) -> None:
    if x.shape != target.shape:
        raise ValueError(
            f"{name} needs a target of the input's shape {x.shape}, not {target.shape}: "
            "broadcasting would pair the wrong elements. Reshape one of them."
        )


def _targets_forward(
    target: Any, weights: Any, classes: int, ignore_index: int, mean: bool, dtype: np.dtype[Any]
) -> tuple[Any, Any, Any]:
    """For each row: its class, its share of the loss, and that share without the class's weight."""
    counted = target != ignore_index
    labels = np.where(counted, target, 0).astype(np.intp, copy=False)
    if labels.view(np.uintp).max(initial=0) >= classes:  # a negative one reads as huge
        raise IndexError(
            f"target {target[(labels < 0) | (labels >= classes)][0]} is not one of the {classes} "
            f"classes, 0 to {classes - 1}. To skip such targets, pass it as ignore_index."
        )
    even = counted.astype(dtype)
    shares = even if weights is None else gated(weights[labels], counted)
    if not mean:
        return labels, shares, even
    divisor = shares.sum(-1, np.float64, keepdims=True)
    scale = (1 / np.where(divisor, divisor, np.inf)).astype(dtype)
    return labels, shares * scale, even * scale


_targets = ConstantOp("class_targets", _targets_forward, cost=8, batch=over_leading_axes(1))


def _blocks(rows: Any) -> Iterator[slice]:
    """Logits can be huge, so no temporary is their size."""
    step = max(1, BLOCK // rows.shape[1])
    return (slice(start, start + step) for start in range(0, len(rows), step))


@np.errstate(over="ignore", invalid="ignore")  # an ignored row may hold anything
def _cross_entropy_forward(x: Any, labels: Any, shares: Any, reduction: str) -> Any:
    """The loss of each row of logits times its share. The last axis of rows is reduced."""
    rows = as_rows(x)
    top = rows.max(1, keepdims=True)
    sums, picked = np.empty_like(top), np.empty(len(rows), x.dtype)
    for cut in _blocks(rows):
        block = shifted(rows[cut], top[cut])
        picked[cut] = block[np.arange(len(block)), labels.reshape(-1)[cut]]
        sums[cut] = np.exp(block, out=block).sum(1, keepdims=True)
    losses = np.where(shares != 0, (np.log(sums[:, 0]) - picked).reshape(shares.shape) * shares, 0)
    if reduction == "mean":
        return np.where(shares.any(-1), losses.sum(-1), np.nan), (top, sums)
    return (losses.sum(-1) if reduction == "sum" else losses), (top, sums)


def _cross_entropy_rule(
    g: Array, x: Array, labels: Array, shares: Array, reduction: str, stash: Any
) -> Array:
    factors = gated(g if reduction == "none" else g[..., None], shares)[..., None]
    if stash is None:
        one_hot = labels[..., None] == np.arange(x.shape[-1])
        return gated(normalized_exp(x, -1) - one_hot, factors)
    (top, sums), rows, factors = stash, as_rows(x), as_rows(factors)
    part, scales = np.empty(rows.shape, x.dtype), factors / sums
    for cut in _blocks(rows):
        block = np.exp(shifted(rows[cut], top[cut]), out=part[cut])
        block *= scales[cut]
    part[np.arange(len(rows)), labels.reshape(-1)] -= factors[:, 0]
    part[factors[:, 0] == 0] = 0
    return part.reshape(x.shape)


_cross_entropy = primitive(
    "cross_entropy",
    _cross_entropy_forward,
    _cross_entropy_rule,
    cost=3,
    stash=True,
    batch=over_leading_axes(2, 1, 1, broadcasts=False),
)


@implements()
def cross_entropy(
    input: Operand,
    target: Operand,
    weight: Operand | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Array:
    """The cross entropy between the softmax of logits and a target.

    Args:
        input: Logits of shape (classes,), (batch, classes) or (batch, classes, ...).
        target: Class indices, shaped like `input` without its classes; or probabilities, shaped
            like `input`.
        weight: One per class. With indices, the mean divides by the sum of the targets' weights.
        ignore_index: A target that counts for nothing. The mean of no targets is NaN.
        reduction: "mean", "sum" or "none".
        label_smoothing: How much of the target to spread evenly over all classes.

    >>> round(ag.nn.functional.cross_entropy([[0.0, 0.0]], [1]).item(), 4)
    0.6931
    """
    _check_reduction(reduction)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be between 0 and 1, not {label_smoothing}.")
    (x, dtype), given = real(input, "cross_entropy"), operand(target)
    axis = min(1, x.ndim - 1)
    if x.ndim == 0 or x.shape[axis] == 0:
        raise ValueError(f"cross_entropy needs logits of shape (batch, classes), not {x.shape}.")
    classes, shape = x.shape[axis], x.shape[:axis] + x.shape[axis + 1 :]
    weights = None
    if weight is not None:
        weights = cast(operand(constant(weight, "the weights of the classes")), x.dtype)
        if weights.shape != (classes,):
            raise ValueError(f"weight must have shape ({classes},), not {weights.shape}.")

    smoothing = float(label_smoothing)
    if given.shape == x.shape and given.dtype.kind == "f":
        mass = cast(given, x.dtype) * (1 - smoothing) + smoothing / classes
        losses = _against(_by_row(x), _by_row(mass), weights).reshape(shape)
        return cast(_reduced(losses, reduction), dtype)
    if given.shape != shape:
        raise ValueError(
            f"logits of shape {x.shape} need class indices of shape {shape}, or float "
            f"probabilities of their own shape, not {given.dtype} of shape {given.shape}. Classes "
            "are on axis 1: for sequences, pass logits.reshape(-1, classes) and target.reshape(-1)."
        )
    labels = indices(given, "class indices").reshape(-1)
    loss = _labelled(_by_row(x), labels, weights, ignore_index, reduction, smoothing)
    return cast(loss.reshape(shape) if reduction == "none" else loss, dtype)


def _by_row(x: Array) -> Array:
    if x.ndim > 2:
        x = x.transpose((0, *range(2, x.ndim), 1))
    return x if x.ndim == 2 else x.reshape((math.prod(x.shape[:-1]), x.shape[-1]))


def _against(x: Array, mass: Array, weights: Array | None) -> Array:
    """The loss of each row against probabilities. A class without mass costs nothing."""
    return -gated(log_softmax(x, 1), mass if weights is None else gated(mass, weights)).sum(1)


def _labelled(
    x: Array, target: Array, weights: Any, ignore_index: int, reduction: str, smoothing: float
) -> Array:
    classes, mean = x.shape[1], reduction == "mean"
    labels, shares, even = _targets(target, weights, classes, ignore_index, mean, x.dtype)
    loss = _cross_entropy(x, labels, shares, reduction)
    if not smoothing:
        return loss
    spread = gated(_against(x, np.array(smoothing / classes, x.dtype), weights), even)
    if smoothing == 1:  # the label's own loss counts for nothing, even if it is infinite
        loss = np.where(np.isinf(loss), 0, loss)
    loss = loss * (1 - smoothing)
    return loss + (spread if reduction == "none" else spread.sum())


@np.errstate(under="ignore")
def _binary_cross_entropy_forward(x: Any, y: Any) -> Any:
    wrong_side = gated(np.maximum(x, 0), 1 - y) + gated(np.maximum(-x, 0), y)
    return wrong_side + np.log1p(np.exp(-np.abs(x)))


_binary_cross_entropy = primitive(
    "binary_cross_entropy_with_logits",
    _binary_cross_entropy_forward,
    lambda g, x, y: g * (logistic(x) - y),
    lambda g, x: -g * x,
    cost=8,
    elementwise=True,
)


@implements()
def binary_cross_entropy_with_logits(
    input: Operand,
    target: Operand,
    weight: Operand | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Operand | None = None,
) -> Array:
    """The cross entropy between `sigmoid(input)` and probabilities of the same shape.

    `weight` scales each loss, and `pos_weight` its positive part. Both broadcast to the input.
    """
    name = "binary_cross_entropy_with_logits"
    x, dtype = real(input, name)
    y = cast(real(target, name)[0], x.dtype)
    _check_same_shape(name, x, y)
    if pos_weight is None:
        losses = _binary_cross_entropy(x, y)
    else:
        boost = cast(real(pos_weight, name)[0], x.dtype)
        positive, negative = smooth_relu(-x, 1.0, math.inf), smooth_relu(x, 1.0, math.inf)
        losses = gated(positive, boost * y) + gated(negative, 1 - y)
    if weight is not None:
        losses = gated(losses, cast(real(weight, name)[0], x.dtype))
    if losses.shape != x.shape:
        raise ValueError(f"weight and pos_weight must broadcast to the input's shape {x.shape}.")
    return cast(_reduced(losses, reduction), dtype)


_squared_error = primitive(
    "mse_loss",
    lambda x, y: np.square(x - y),
    lambda g, x, y: (x - y) * (g * 2),
    lambda g, x, y: (y - x) * (g * 2),
    cost=3,
    elementwise=True,
)


@implements()
def mse_loss(input: Operand, target: Operand, *, reduction: str = "mean") -> Array:
    """The squared difference from a target of the same shape."""
    (x, dtype), y = real(input, "mse_loss"), operand(target)
    _check_same_shape("mse_loss", x, y)
    dtype = np.promote_types(dtype, y.dtype) if y.dtype.kind == "f" else dtype
    y = cast(real(y, "mse_loss")[0], np.promote_types(x.dtype, dtype))
    return cast(_reduced(_squared_error(x, y), reduction), dtype)
