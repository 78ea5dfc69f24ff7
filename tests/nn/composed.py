"""Each functional as a textbook writes it, in NumPy's ops."""

import math

import numpy as np
from scipy.special import erf

tanh = np.tanh


def relu(x):
    return np.where(x > 0, x, 0)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def silu(x):
    return x * sigmoid(x)


def gelu(x, approximate="none"):
    if approximate == "tanh":
        return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    return x * (1 + erf(x / math.sqrt(2))) / 2


def softmax(x, dim):
    return np.exp(x) / np.exp(x).sum(dim, keepdims=True)


def log_softmax(x, dim):
    return np.log(softmax(x, dim))


def linear(x, weight, bias=0):
    return x @ weight.T + bias


def embedding(ids, weight, padding_idx=None):
    if padding_idx is not None:
        frozen = np.eye(len(weight))[padding_idx, :, None]
        weight = weight * (1 - frozen) + weight.detach() * frozen
    return np.eye(len(weight))[ids] @ weight


def layer_norm(x, normalized_shape, weight=1, bias=0, eps=1e-5):
    axes = tuple(range(-len(normalized_shape), 0))
    unit = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)
    return unit * weight + bias


def dropout(x, training):
    assert not training
    return x


def scaled_dot_product_attention(q, k, v, mask=None, is_causal=False, scale=None):
    weights = np.exp(q @ k.swapaxes(-1, -2) * (scale or q.shape[-1] ** -0.5))
    if is_causal:
        mask = np.tri(*weights.shape[-2:], dtype=bool)
    if mask is not None:
        weights = weights * (mask if mask.dtype == bool else np.exp(mask))
    return weights / weights.sum(-1, keepdims=True) @ v


def reduced(losses, reduction, count=None):
    if reduction == "none":
        return losses
    return losses.sum() / (1 if reduction == "sum" else count or losses.size)


def cross_entropy(x, target, weight=1, ignore_index=-100, reduction="mean", label_smoothing=0):
    axis = min(1, x.ndim - 1)
    logs, classes = np.moveaxis(log_softmax(x, axis), axis, -1), x.shape[axis]
    if target.dtype.kind == "f":
        mass, counted, count = np.moveaxis(target, axis, -1), 1, None
    else:
        counted = target[..., None] != ignore_index
        mass = (target[..., None] == np.arange(classes)) & counted
        count = (mass * weight).sum()
    mass = mass * (1 - label_smoothing) + label_smoothing / classes * counted
    return reduced(-(logs * mass * weight).sum(-1), reduction, count)


def binary_cross_entropy_with_logits(x, y, weight=1, reduction="mean", pos_weight=1):
    losses = pos_weight * y * np.log(sigmoid(x)) + (1 - y) * np.log(sigmoid(-x))
    return reduced(-weight * losses, reduction)


def mse_loss(x, y, reduction="mean"):
    return reduced((x - y) ** 2, reduction)


def windows(x, kernel, stride, padding, dilation, fill=0.0, ceil=False):
    """Of shape (..., window's row, window's column, kernel's row, kernel's column)."""
    kernel, stride, padding, dilation = (
        np.broadcast_to(setting, 2) for setting in (kernel, stride, padding, dilation)
    )
    widths = [(pad, pad + ceil * (step - 1)) for pad, step in zip(padding, stride, strict=True)]
    x = np.pad(x, [(0, 0)] * (x.ndim - 2) + widths, constant_values=fill)
    rows, columns = (
        np.arange(0, length - gap * (size - 1), step)[:, None] + gap * np.arange(size)
        for length, size, step, gap in zip(x.shape[-2:], kernel, stride, dilation, strict=True)
    )
    return x[..., rows[:, None, :, None], columns[None, :, None, :]]


def conv2d(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    padding = np.array(weight.shape[2:]) // 2 if padding == "same" else padding
    patches = np.split(windows(x, weight.shape[2:], stride, padding, dilation), groups, -5)
    pairs = zip(patches, np.split(weight, groups), strict=True)
    out = np.concatenate([np.einsum("...chwij,ocij->...ohw", *pair) for pair in pairs], -3)
    return out if bias is None else out + bias[:, None, None]


def max_pool2d(x, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False):
    stride = stride or kernel_size
    return windows(x, kernel_size, stride, padding, dilation, -np.inf, ceil_mode).max((-2, -1))


def avg_pool2d(x, kernel_size, stride=None, padding=0):
    return windows(x, kernel_size, stride or kernel_size, padding, 1).mean((-2, -1))
