"""What is masked, dropped or padded contributes nothing, limits are taken, and half sums add up."""

import itertools

import numpy as np
import pytest

import agrad as ag
from agrad.nn import functional as F
from tests.nn.cases import CASES, RECURRENT
from tests.nn.layouts import LAYOUTS, assert_layout_is_ignored
from tests.nn.test_functional import value_and_gradient

INF, NAN = np.inf, np.nan
attend, binary = F.scaled_dot_product_attention, F.binary_cross_entropy_with_logits
each_junk = pytest.mark.parametrize("junk", [NAN, INF, -INF])


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    ("function", "values", "slopes"),
    [
        *((f, [0, INF], [0, 1]) for f in (F.relu, F.gelu, F.silu, F.softplus)),
        (lambda x: F.gelu(x, "tanh"), [0, INF], [0, 1]),
        (lambda x: F.softplus(x, 2, INF), [0, INF], [0, 1]),
        (lambda x: F.leaky_relu(x, 0.5), [-INF, INF], [0.5, 1]),
        (lambda x: F.leaky_relu(x, 0), [0, INF], [0, 1]),
        (F.sigmoid, [0, 1], [0, 0]),
        (F.tanh, [-1, 1], [0, 0]),
        (lambda x: F.softmax(x, 0), [0, 1], [0, 0]),
        (lambda x: F.log_softmax(x, 0), [-INF, 0], [1, -1]),
        (lambda x: binary(x, [0, 1], reduction="none"), [0, 0], [0, 0]),
        (lambda x: binary(x, [1, 0], reduction="none"), [INF, INF], [-1, 1]),
        (lambda x: binary(x, [0, 1], pos_weight=2, reduction="none"), [0, 0], [0, 0]),
        (lambda x: F.cross_entropy(x, 1), 0, [0, 0]),
        (lambda x: F.cross_entropy(x, 0), INF, [-1, 1]),
        (lambda x: F.cross_entropy(x, [0.0, 1.0]), 0, [0, 0]),
        (lambda x: F.cross_entropy(x, 0, label_smoothing=1), INF, [-0.5, 0.5]),
    ],
)
def test_the_limits_at_infinity_are_taken(function, values, slopes, dtype):
    x = ag.tensor([-INF, INF], dtype, requires_grad=True)
    out = function(x)
    assert out.tolist() == values
    for create_graph in (False, True):
        options = {"retain_graph": True, "create_graph": create_graph}
        assert ag.grad_sync(out, [x], np.ones(out.shape), **options)[0].tolist() == slopes


@pytest.mark.parametrize("function", [F.gelu, F.silu, F.softplus, F.leaky_relu, F.relu])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nan_goes_through_an_activation(function, dtype):
    assert np.isnan(function(np.array(NAN, dtype)).item())


def dropping_the_last_row(x, w):
    ag.nn.manual_seed(1)
    return F.dropout(x * 1, 1)[-1] * w[0] + x[0]


REAL = np.array([True, True, False])  # the last row is padding
PADDED = {
    "attention-mask": lambda x, w: attend(w, x, x, REAL),
    "attention-bias": lambda x, w: attend(w, x, x, np.where(REAL, 0.5, -INF)),
    "attention-causal": lambda x, w: attend(x, x, x, is_causal=True)[:2] * w[0],
    "attention-self": lambda x, w: attend(*[F.linear(x, w)] * 3, REAL)[:2],
    "attention-blind": lambda x, w: attend(x, w, w, REAL[:, None]),
    "dropout": dropping_the_last_row,
    "linear": lambda x, w: F.linear(x, w, w[0])[:2],
    "activations": lambda x, w: F.softplus(F.silu(F.gelu(F.leaky_relu(x * w[0]))))[:2],
    "layer_norm": lambda x, w: F.layer_norm(x, 4, w[0], w[1])[:2],
    "rms_norm": lambda x, w: F.rms_norm(x, 4, w[0])[:2],
    "group_norm": lambda x, w: F.group_norm(x, 1, w[0], w[1])[:2],
    "batch_norm": lambda x, w: F.batch_norm(x, np.zeros(4), np.ones(4), w[0], w[1])[:2],
    "softmax": lambda x, w: (F.softmax(x, 1) + F.log_softmax(x, 1))[:2] * w[0],
    "conv2d": lambda x, w: F.conv2d(x[None], w[None, None, :2, :3], padding=1)[0, :2],
    "conv1d": lambda x, w: F.conv1d(x.T, w[:, :, None])[:, :2],
    "conv_transpose2d": lambda x, w: F.conv_transpose2d(x[None], w[None, None])[0, :2],
    "max_pool2d": lambda x, w: F.max_pool2d(x[None], (1, 2))[0, :2] * w[0, :2],
    "avg_pool2d": lambda x, w: F.avg_pool2d(x[None], 2, 1)[0, 0] * w[0, :3],
    "adaptive_avg_pool2d": lambda x, w: F.adaptive_avg_pool2d(x[None], (2, 3))[0, 0] * w[0, :3],
    "embedding": lambda x, w: F.embedding([0, 1, 0], x) * w[0],
    "cross_entropy": lambda x, w: F.cross_entropy(F.linear(x, w), [0, 3, -100]),
    "cross_entropy-smoothed": lambda x, w: F.cross_entropy(
        F.linear(x, w), [0, 3, -100], label_smoothing=0.1
    ),
    "cross_entropy-weight": lambda x, w: F.cross_entropy(x * w[0], [0, 3, 1], [1, 0, 1, 2]),
    "binary-weight": lambda x, w: binary(x * w[0], F.sigmoid(x), REAL[:, None]),
    "binary-positives": lambda x, w: binary(x, F.sigmoid(x), REAL[:, None], pos_weight=w[0]),
    "mse_loss": lambda x, w: F.mse_loss(x, w[:3], reduction="none")[:2],
}


@each_junk
@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("name", PADDED)
@np.errstate(invalid="ignore")
def test_what_padding_holds_changes_no_value_and_no_gradient(name, junk, create_graph):
    def results(padding):
        x = ag.tensor(np.where(REAL[:, None], random(3, 4), padding), requires_grad=True)
        w = ag.tensor(random(4, 4), requires_grad=True)
        out = PADDED[name](x, w)
        return out, *ag.grad_sync(np.sin(out).sum(), [x, w], create_graph=create_graph)

    for ours, expected in zip(results(junk), results(0.5), strict=True):
        np.testing.assert_allclose(ours.numpy(), expected.numpy(), 1e-12, 1e-12, equal_nan=False)


def test_a_value_that_is_seen_does_show_in_attention():
    values = np.array([[1, 1, 1, 1], [INF, INF, -INF, NAN], [2, -INF, 2, 2]])
    out = attend(np.zeros((3, 1)), np.zeros((3, 1)), values, is_causal=True)
    np.testing.assert_equal(out.numpy(), [[1] * 4, [INF, INF, -INF, NAN], [INF, NAN, -INF, NAN]])


def test_the_entropy_of_a_softmax_with_a_masked_class_has_a_finite_gradient():
    x = ag.tensor([0.0, 0.0, -INF], requires_grad=True)
    (grad,) = ag.grad_sync(F.softmax(x, 0), [x], np.array([1.0, 0.0, INF]))
    assert grad.tolist() == [0.25, -0.25, 0]


@pytest.mark.parametrize("ties", ["shared", "first"])
def test_padding_takes_no_share_of_a_pool_of_minus_infinity(ties):
    pooled = value_and_gradient(lambda x: F.max_pool2d(x, 3, 1, 1, ties=ties), [[[-INF]]])
    assert pooled == ([[[-INF]]], [[[1]]])


@pytest.mark.parametrize("case", CASES + RECURRENT, ids=str)
def test_byte_order_strides_and_alignment_change_nothing(case):
    for dtype, layout in itertools.product([np.float16, np.float32, np.float64], LAYOUTS):
        floats = [np.asarray(x, dtype) for x in case.floats]
        assert_layout_is_ignored(case._replace(floats=floats), layout)


def half(*shape):
    return np.ones(shape, np.float16)


N = 6000
HALF_SUMS = {  # each has N ones meet in the gradient of `w`, of shape (1, 1, 1, 1)
    "conv2d-bias": lambda w: F.conv2d(half(N, 1, 1, 1), half(2, 1, 1, 1), w.reshape(1)[[0, 0]])[
        :, 0
    ],
    "conv2d-weight": lambda w: F.conv2d(half(N, 1, 1, 1), w),
    "conv2d-input": lambda w: F.conv2d(w, half(1, 1, 60, 100), padding=(59, 99)),
    "conv1d": lambda w: F.conv1d(half(N, 1, 1), w[0]),
    "conv_transpose2d": lambda w: F.conv_transpose2d(half(N, 1, 1, 1), w),
    "linear-weight": lambda w: F.linear(half(N, 1), w[0, 0]),
    "linear-bias": lambda w: F.linear(half(N, 1), half(2, 1), w.reshape(1)[[0, 0]])[:, 0],
    "embedding": lambda w: F.embedding(np.zeros(N, int), w[0, 0]),
    "layer_norm": lambda w: F.layer_norm(half(N, 1), 1, None, w.reshape(1)),
    "batch_norm": lambda w: F.batch_norm(half(N, 1), None, None, None, w.reshape(1), True),
    "attention": lambda w: attend(half(N, 1), half(1, 1), w[0, 0]),
}


@pytest.mark.parametrize("name", HALF_SUMS)
def test_a_sum_of_float16_goes_past_2048(name):
    w = ag.tensor(half(1, 1, 1, 1), requires_grad=True)
    out = HALF_SUMS[name](w)
    assert out.dtype == np.float16
    assert ag.grad_sync(out, [w], np.ones(out.shape))[0].item() == N


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.conv2d(x, np.ones((3, 2, 3, 3))),
        lambda x: F.conv_transpose2d(x, np.ones((2, 2, 3, 3))),
        lambda x: F.max_pool2d(x, 2) + F.avg_pool2d(x, 2) + F.adaptive_avg_pool2d(x, 2),
        lambda x: (
            F.layer_norm(x, 4) + F.group_norm(x, 2) + F.batch_norm(x, None, None, training=True)
        ),
        lambda x: attend(x, x, x) + F.softmax(x, -1) + F.linear(x, np.ones((4, 4))),
        lambda x: F.cross_entropy(x, np.zeros((0, 4, 4), int), reduction="none"),
    ],
)
def test_an_empty_batch_gives_an_empty_result_and_gradient(function):
    x = ag.tensor(np.ones((0, 2, 4, 4)), requires_grad=True)
    out = function(x)
    assert len(out) == 0
    assert ag.grad_sync(out.sum(), [x])[0].shape == x.shape
