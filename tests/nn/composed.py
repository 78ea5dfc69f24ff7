"""Each functional as a textbook writes it, in NumPy's ops."""

import math

import numpy as np
from scipy.special import erf

tanh = np.tanh


def relu(x):
    return np.where(x > 0, x, 0)


def leaky_relu(x, negative_slope=0.01):
    return np.where(x > 0, x, x * negative_slope)


def softplus(x, beta=1, threshold=20):
    return np.where(x * beta > threshold, x, np.log(1 + np.exp(x * beta)) / beta)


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


def rms_norm(x, normalized_shape, weight=1, eps=2.0**-52):
    axes = tuple(range(-len(normalized_shape), 0))
    return x / np.sqrt((x * x).mean(axes, keepdims=True) + eps) * weight


def group_norm(x, num_groups, weight=1, bias=0):
    grouped = x.reshape(len(x), num_groups, -1)
    unit = layer_norm(grouped, grouped.shape[2:]).reshape(x.shape)
    return (unit.swapaxes(1, -1) * weight + bias).swapaxes(1, -1)


def batch_norm(x, running_mean, running_var, weight=1, bias=0, training=False):
    x, axes = x.swapaxes(1, -1), tuple(range(x.ndim - 1))
    mean, variance = (x.mean(axes), x.var(axes)) if training else (running_mean, running_var)
    return ((x - mean) / np.sqrt(variance + 1e-5) * weight + bias).swapaxes(1, -1)


def dropout(x, training):
    assert not training
    return x


def scaled_dot_product_attention(q, k, v, mask=None, is_causal=False, scale=None, enable_gqa=False):
    if enable_gqa:
        k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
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


def conv1d(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    padding = (0, dilation * (weight.shape[2] // 2) if padding == "same" else padding)
    x, weight = x[..., None, :], weight[..., None, :]
    return conv2d(x, weight, bias, stride, padding, dilation, groups)[..., 0, :]


def conv_transpose2d(
    x, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1
):
    """Spread the pixels out, and convolve with the filters turned around."""
    stride, padding, extra = (np.broadcast_to(n, 2) for n in (stride, padding, output_padding))
    rows, columns = (
        np.eye((length - 1) * step + 1)[::step]
        for length, step in zip(x.shape[-2:], stride, strict=True)
    )
    margins = (np.array(weight.shape[2:]) - 1) * dilation - padding
    widths = [(0, 0)] * (x.ndim - 2) + list(zip(margins, margins + extra, strict=True))
    turned = np.concatenate([w.swapaxes(0, 1) for w in np.split(weight, groups)])[..., ::-1, ::-1]
    return conv2d(np.pad(rows.T @ x @ columns, widths), turned, bias, 1, 0, dilation, groups)


def adaptive_avg_pool2d(x, output_size):
    def averaging(length, size):
        starts, pixels = np.arange(size)[:, None] * length / size, np.arange(length)
        inside = (pixels + 1 > starts + 1e-9) & (pixels < starts + length / size - 1e-9)
        return inside / inside.sum(1, keepdims=True)

    sizes = zip(x.shape[-2:], np.broadcast_to(output_size, 2), strict=True)
    rows, columns = (averaging(length, size or length) for length, size in sizes)
    return rows @ x @ columns.T


def max_pool2d(x, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False):
    stride = stride or kernel_size
    return windows(x, kernel_size, stride, padding, dilation, -np.inf, ceil_mode).max((-2, -1))


def avg_pool2d(x, kernel_size, stride=None, padding=0):
    return windows(x, kernel_size, stride or kernel_size, padding, 1).mean((-2, -1))


def lstm_layer(x, h, c, weight_ih, weight_hh, bias_ih, bias_hh, reverse):
    outputs, order = [], -1 if reverse else 1
    for step in x[::order]:
        gates = step @ weight_ih.T + h @ weight_hh.T + (0 if bias_ih is None else bias_ih + bias_hh)
        i, f, g, o = np.split(gates, 4, -1)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        h = sigmoid(o) * np.tanh(c)
        outputs.append(h)
    return np.stack(outputs[::order]), h, c


def gru_layer(x, h, weight_ih, weight_hh, bias_ih, bias_hh, reverse):
    outputs, order = [], -1 if reverse else 1
    for step in x[::order]:
        new = np.split(step @ weight_ih.T + (0 if bias_ih is None else bias_ih), 3, -1)
        old = np.split(h @ weight_hh.T + (0 if bias_hh is None else bias_hh), 3, -1)
        r, z = sigmoid(new[0] + old[0]), sigmoid(new[1] + old[1])
        h = (1 - z) * np.tanh(new[2] + r * old[2]) + z * h
        outputs.append(h)
    return np.stack(outputs[::order]), h
