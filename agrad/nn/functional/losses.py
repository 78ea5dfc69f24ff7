"""Losses. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from agrad.graph.value import plain
from agrad.nn.functional.activations import logistic
from agrad.nn.functional.kernels import BLOCK, cast, indices, real
from agrad.nn.functional.normalizing import log_softmax, normalized_exp
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Operand, constant, operand
from agrad.primitives.publishing import implements


def _reduced(losses: Array, reduction: str) -> Array:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}.")
    return losses if reduction == "none" else getattr(losses, reduction)()


def _check_same_shape(name: str, x: Array, target: Array) -> None:
    if x.shape != target.shape:
        raise ValueError(
            f"{name} needs a target of the input's shape {x.shape}, not {target.shape}: "
            "broadcasting would pair the wrong elements. Reshape one of them."
        )


@np.errstate(over="ignore", invalid="ignore")  # an ignored row may hold anything
def _cross_entropy_forward(x: Any, labels: Any, shares: Any, total: bool) -> Any:
    """The loss of each row times its share. Logits can be huge, so no temporary is their size."""
    top, sums = x.max(1, keepdims=True), np.empty((len(x), 1), x.dtype)
    step = max(1, BLOCK // x.shape[1])
    for start in range(0, len(x), step):
        rows = slice(start, start + step)
        block = x[rows] - top[rows]
        sums[rows] = np.exp(block, out=block).sum(1, keepdims=True)
    losses = np.log(sums[:, 0]) + (top[:, 0] - x[np.arange(len(x)), labels])
    losses = np.where(shares != 0, losses * shares, 0)
    return (losses.sum() if total else losses), (top, sums)


def _cross_entropy_rule(g: Array, x: Array, labels: Any, shares: Any, stash: Any) -> Array:
    factors = (g * shares)[:, None]
    if stash is None:
        x = np.where(shares[:, None] != 0, x, 0)
        return (normalized_exp(x, 1) - (labels[:, None] == np.arange(x.shape[1]))) * factors
    top, sums = stash
    part, scales = np.empty(x.shape, x.dtype), factors / sums
    step = max(1, BLOCK // x.shape[1])
    for start in range(0, len(x), step):
        rows = slice(start, start + step)
        block = np.subtract(x[rows], top[rows], out=part[rows])
        np.exp(block, out=block)
        block *= scales[rows]
    part[np.arange(len(x)), labels] -= factors[:, 0]
    part[(factors[:, 0] == 0) | (shares == 0)] = 0
    return part


_cross_entropy = primitive(
    "cross_entropy", _cross_entropy_forward, _cross_entropy_rule, cost=3, stash=True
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
    _reduced(np.zeros(1), reduction)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be between 0 and 1, not {label_smoothing}.")
    (x, dtype), given = real(input, "cross_entropy"), operand(target)
    axis = min(1, x.ndim - 1)
    if x.ndim == 0 or x.shape[axis] == 0:
        raise ValueError(f"cross_entropy needs logits of shape (batch, classes), not {x.shape}.")
    classes, shape = x.shape[axis], x.shape[:axis] + x.shape[axis + 1 :]
    weights = None
    if weight is not None:
        weights = np.array(constant(weight, "the weights of the classes"), x.dtype)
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


def _against(x: Array, mass: Array, weights: Any) -> Array:
    logs: Array = log_softmax(x, 1)
    mass = mass if weights is None else mass * weights
    if (masked := np.isneginf(plain(logs))).any():  # a class without mass costs 0, and not NaN
        logs = np.where(masked & (plain(mass) == 0), 0, logs)
    return -(logs * mass).sum(1)


def _labelled(
    x: Array, labels: Any, weights: Any, ignore_index: int, reduction: str, smoothing: float
) -> Array:
    classes, counted = x.shape[1], labels != ignore_index
    labels = np.where(counted, labels, 0)
    outside = (labels < 0) | (labels >= classes)
    if outside.any():
        raise IndexError(
            f"target {labels[outside][0]} is not one of the {classes} classes, 0 to {classes - 1}. "
            "To skip such targets, pass it as ignore_index."
        )
    shares = counted.astype(x.dtype) if weights is None else counted * weights[labels]
    divisor = float(shares.sum(dtype=np.float64)) if reduction == "mean" else 1.0
    scale, total = 1 / divisor if divisor else 0.0, reduction != "none"
    loss = _cross_entropy(x, labels, shares * (scale * (1 - smoothing)), total)
    if smoothing:
        mass = np.array(scale * smoothing / classes, x.dtype)
        spread = _against(np.where(counted[:, None], x, 0), mass, weights) * counted
        loss = loss + (spread.sum() if total else spread)
    return loss if divisor else loss + math.nan


def _softplus_forward(x: Any) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


_softplus = primitive(
    "softplus", _softplus_forward, lambda g, x: g * logistic(x), cost=4, elementwise=True
)
_binary_cross_entropy = primitive(
    "binary_cross_entropy_with_logits",
    lambda x, y: np.maximum(x, 0) - x * y + np.log1p(np.exp(-np.abs(x))),
    lambda g, x, y: g * (logistic(x) - y),
    lambda g, x: -g * x,
    cost=5,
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
        losses = boost * y * _softplus(-x) + (1 - y) * _softplus(x)
    if weight is not None:
        losses = losses * cast(real(weight, name)[0], x.dtype)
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
