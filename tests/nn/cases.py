"""Calls of each functional. `F` is agrad's module, its composed forms, or PyTorch's."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from agrad.nn import functional
from agrad.nn.functional import recurrent

rng = np.random.default_rng(0)


class Case(NamedTuple):
    name: str
    call: Callable  # call(F, *floats, *constants)
    floats: list
    constants: tuple = ()

    def __str__(self):
        return self.name

    def bound(self, F):
        return lambda *floats: self.call(F, *floats, *self.constants)


def functionals(case):
    """The module of agrad that has this case's function."""
    return recurrent if "_layer" in case.name else functional


def case(function, label, shapes, *constants, **options):
    """`F.function(*floats, *constants, **options)`, with random floats of these shapes."""
    return Case(
        f"{function}-{label}",
        lambda F, *args: getattr(F, function)(*args, **options),
        [rng.standard_normal(shape) for shape in shapes],
        constants,
    )


def custom(name, call, shapes, *constants):
    return Case(name, call, [rng.standard_normal(shape) for shape in shapes], constants)


ATTENTION, BCE = "scaled_dot_product_attention", "binary_cross_entropy_with_logits"
QKV = [(2, 3, 2), (2, 4, 2), (2, 4, 3)]
LABELS, WEIGHTS = np.array([2, 0, -100, 2]), np.array([0.5, 1.0, 2.0])
SEEN = np.array([[1, 0, 1, 0], [0, 0, 0, 1], [1, 1, 1, 1]], bool)


def evaluated_batch_norm(F, x, weight, bias, mean, variance):
    return F.batch_norm(x, mean, variance, weight, bias)


CASES = [
    *(case(name, "matrix", [(2, 3)]) for name in ("relu", "gelu", "silu", "sigmoid", "tanh")),
    *(case(name, "scalar", [()]) for name in ("relu", "gelu", "silu", "sigmoid")),
    case("gelu", "tanh", [(2, 3)], approximate="tanh"),
    case("gelu", "tanh-scalar", [()], approximate="tanh"),
    *(case(f, dim, [(2, 3)], dim=dim) for f in ("softmax", "log_softmax") for dim in (0, -1)),
    case("linear", "bias", [(2, 3), (4, 3), (4,)]),
    case("linear", "vector", [(3,), (2, 3), (2,)]),
    case("linear", "stack", [(2, 2, 3), (1, 3)]),
    custom("linear-transposed", lambda F, x, w: F.linear(x, w.T), [(2, 3), (3, 2)]),
    custom("embedding-repeats", lambda F, w, i: F.embedding(i, w), [(3, 2)], LABELS[None] % 3),
    custom("embedding-padding", lambda F, w, i: F.embedding(i, w, -1), [(3, 2)], LABELS % 3),
    case("layer_norm", "plain", [(2, 4)], normalized_shape=(4,), eps=0.1),
    custom(
        "layer_norm-two-axes",
        lambda F, x, w, b: F.layer_norm(x, (2, 3), w, b),
        [(2, 2, 3), (2, 3), (2, 3)],
    ),
    case("dropout", "off", [(2, 3)], training=False),
    case(ATTENTION, "plain", QKV),
    case(ATTENTION, "causal", QKV, is_causal=True, scale=0.3),
    case(ATTENTION, "mask", QKV, SEEN),
    case(ATTENTION, "bias", [*QKV, (3, 4)]),
    case(ATTENTION, "shared-keys", [(2, 3, 2), (1, 4, 2), (1, 4, 3)]),
    custom(f"{ATTENTION}-self", lambda F, x: getattr(F, ATTENTION)(x, x, x), [(1, 3, 2)]),
    *(
        case("cross_entropy", f"{how}-{label}", [(4, 3)], LABELS, *rest, reduction=how, **options)
        for how in ("mean", "sum", "none")
        for label, rest, options in [
            ("plain", (), {}),
            ("weighted", (WEIGHTS,), {}),
            ("smoothed", (WEIGHTS,), {"label_smoothing": 0.2}),
        ]
    ),
    case("cross_entropy", "one", [(3,)], np.array(1)),
    case("cross_entropy", "pixels", [(2, 3, 2)], LABELS.reshape(2, 2), reduction="none"),
    case("cross_entropy", "ignoring", [(4, 3)], LABELS % 3, ignore_index=0),
    case("cross_entropy", "probabilities", [(2, 3), (2, 3)], WEIGHTS, label_smoothing=0.1),
    case(BCE, "plain", [(2, 3), (2, 3)]),
    case(BCE, "weighted", [(2, 3), (2, 3)], WEIGHTS, reduction="none"),
    custom(
        f"{BCE}-positives",
        lambda F, x, y, w: getattr(F, BCE)(x, y, pos_weight=w, reduction="sum"),
        [(2, 3), (2, 3)],
        WEIGHTS,
    ),
    *(case("mse_loss", how, [(2, 3), (2, 3)], reduction=how) for how in ("mean", "sum", "none")),
    case("conv2d", "bias", [(2, 2, 3, 3), (2, 2, 2, 2), (2,)]),
    case("conv2d", "strided", [(1, 1, 5, 4), (2, 1, 2, 3)], stride=(2, 3), padding=(1, 2)),
    case("conv2d", "grouped", [(1, 2, 4, 3), (4, 1, 2, 2)], groups=2, dilation=2),
    case("conv2d", "same", [(1, 3, 4), (1, 1, 3, 3)], padding="same"),
    case("max_pool2d", "plain", [(1, 2, 4, 5)], kernel_size=2),
    case("max_pool2d", "overlapping", [(1, 4, 5)], kernel_size=3, stride=2, padding=1),
    case("max_pool2d", "ceil", [(1, 1, 6, 4)], kernel_size=2, dilation=(2, 1), ceil_mode=True),
    case("avg_pool2d", "padded", [(1, 2, 4, 3)], kernel_size=(3, 2), stride=2, padding=1),
    case("max_pool2d", "three-channels", [(2, 3, 2, 2)], kernel_size=2, padding=1),
    case("adaptive_avg_pool2d", "global", [(2, 2, 3, 2)], output_size=1),
    case("adaptive_avg_pool2d", "uneven", [(1, 5, 4)], output_size=(3, 2)),
    case("adaptive_avg_pool2d", "larger", [(1, 1, 2, 3)], output_size=(None, 4)),
    case("conv1d", "bias", [(2, 2, 5), (3, 2, 2), (3,)], stride=2, padding=1),
    case("conv1d", "same", [(2, 5), (2, 1, 3)], padding="same", dilation=2, groups=2),
    case("conv2d", "pointwise", [(2, 3, 2, 2), (2, 3, 1, 1)]),
    case("conv_transpose2d", "bias", [(2, 2, 2, 2), (2, 1, 2, 3), (1,)]),
    case(
        "conv_transpose2d",
        "strided",
        [(2, 2, 3), (2, 2, 3, 2)],
        stride=2,
        padding=(1, 0),
        output_padding=(1, 0),
        groups=2,
        dilation=(1, 2),
    ),
    case("leaky_relu", "matrix", [(2, 3)]),
    case("leaky_relu", "steep", [(2, 3)], negative_slope=2.5),
    case("softplus", "matrix", [(2, 3)]),
    case("softplus", "threshold", [(3, 3)], beta=2, threshold=0.5),
    case("rms_norm", "plain", [(2, 2, 3)], normalized_shape=(2, 3)),
    custom("rms_norm-weight", lambda F, x, w: F.rms_norm(x, (3,), w, 0.1), [(2, 3), (3,)]),
    case("group_norm", "plain", [(2, 6)], num_groups=2),
    custom(
        "group_norm-affine",
        lambda F, x, w, b: F.group_norm(x, 2, w, b),
        [(2, 4, 3), (4,), (4,)],
    ),
    case("batch_norm", "plain", [(4, 2)], running_mean=None, running_var=None, training=True),
    custom(
        "batch_norm-training",
        lambda F, x, w, b: F.batch_norm(x, None, None, w, b, True),
        [(2, 3, 2, 2), (3,), (3,)],
    ),
    custom("batch_norm-eval", evaluated_batch_norm, [(2, 3, 2), (3,), (3,)], WEIGHTS - 1, WEIGHTS),
    case(ATTENTION, "grouped", [(1, 4, 2, 2), (1, 2, 3, 2), (1, 2, 3, 1)], enable_gqa=True),
]


def recurrence(name, label, used, biases=True, reverse=False):
    """A call of a function in agrad.nn.functional.recurrent, of whose results some are used."""
    gates, states = (8, 2) if name == "lstm_layer" else (6, 1)
    shapes = [(3, 2, 1), *[(2, 2)] * states, (gates, 1), (gates, 2), *[(gates,)] * 2 * biases]

    def call(F, *floats):
        results = getattr(F, name)(*floats, *[None] * 2 * (not biases), reverse)
        return sum(x * (i + 1) for i, x in enumerate(results[used]))

    return custom(f"{name}-{label}", call, shapes)


RECURRENT = [
    recurrence(name, *options)
    for name in ("lstm_layer", "gru_layer")
    for options in [
        ("all", slice(None)),
        ("last", slice(-1, None), False),
        ("reversed", slice(0, 2), True, True),
    ]
]
