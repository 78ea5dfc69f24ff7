"""A call of each layer with each of its options, in terms that PyTorch understands too."""

import numpy as np

from agrad.func import trees


class Case:
    """`nn.<name>(*args, **options)`, and what to call it on."""

    def __init__(self, name, *args, **options):
        self.name, self.args, self.options = name, args, options
        self.on((2, 4, 7, 6))

    def on(self, *inputs, **keywords):
        """A shape stands for random floats, which require grad. A list stands for a tuple."""
        self.inputs, self.keywords = inputs, keywords
        return self

    def layer(self, library):
        return getattr(library.nn, self.name)(*self.args, **self._converted(library, self.options))

    def call(self, library, layer, seed=0):
        """The float inputs, and every output."""
        rng, leaves = np.random.default_rng(seed), []

        def made(x):
            if isinstance(x, list):
                return tuple(map(made, x))
            if not isinstance(x, tuple):
                return library.tensor(x)
            leaves.append(library.tensor(rng.normal(size=x), requires_grad=True))
            return leaves[-1]

        result = layer(*map(made, self.inputs), **self._converted(library, self.keywords))
        return leaves, [output for _, output in trees.items(result)]

    @staticmethod
    def _converted(library, options):
        return {
            name: library.tensor(x) if isinstance(x, np.ndarray) else x
            for name, x in options.items()
        }

    def __repr__(self):
        return "-".join(map(str, [self.name, *self.args, *self.options, *self.keywords]))


_rng = np.random.default_rng(0)
CAUSAL, SCORES = ~np.tri(5, dtype=bool), _rng.normal(size=(6, 5, 4))
PADDING = np.arange(4) >= np.array([[4], [2], [3]])
QKV, QKV_BATCH_FIRST = [(5, 3, 6), (4, 3, 6), (4, 3, 6)], [(3, 5, 6), (3, 4, 6), (3, 4, 6)]
CHANCES, WEIGHTS = _rng.random((3, 4)), _rng.random(4)

CASES = [
    Case("Linear", 6, 3),
    Case("Linear", 6, 3, False),
    Case("Embedding", 4, 3, 1).on(_rng.integers(4, size=(2, 9))),
    Case("Dropout", 0.0),
    Case("Flatten"),
    Case("Flatten", 0, -2),
    *map(Case, ("GELU", "Identity", "LeakyReLU", "ReLU", "Sigmoid", "SiLU", "Softplus", "Tanh")),
    Case("GELU", "tanh"),
    Case("LeakyReLU", 0.2),
    Case("Softplus", 2, 1.5),
    Case("Softmax", 1),
    Case("LogSoftmax", -1),
    Case("LayerNorm", 6),
    Case("LayerNorm", (7, 6), 0.1, True, False),
    Case("RMSNorm", 6),
    Case("RMSNorm", (7, 6), 0.1, False),
    Case("GroupNorm", 2, 4),
    Case("GroupNorm", 1, 4, 0.1, False).on((3, 4)),
    Case("GroupNorm", 4, 4, bias=False),
    Case("BatchNorm1d", 4).on((5, 4)),
    Case("BatchNorm1d", 4, 0.1, None).on((5, 4, 3)),
    Case("BatchNorm2d", 4),
    Case("BatchNorm2d", 4, 0.1, 0.5, False),
    Case("BatchNorm2d", 4, track_running_stats=False, bias=False),
    Case("Conv1d", 4, 2, 3).on((2, 4, 9)),
    Case("Conv1d", 4, 6, (3,), 2, 1, 2, 2, False).on((4, 9)),
    Case("Conv1d", 4, 2, 4, padding="same", padding_mode="circular").on((2, 4, 9)),
    Case("Conv2d", 4, 2, 3),
    Case("Conv2d", 4, 6, (3, 2), 2, 1, (1, 2), 2, False),
    Case("Conv2d", 4, 2, (2, 4), 1, "same"),
    Case("Conv2d", 4, 2, 3, 2, (2, 1), 1, 1, True, "reflect"),
    Case("Conv2d", 4, 2, 2, 1, "same", 3, 1, True, "replicate"),
    Case("ConvTranspose2d", 4, 2, 3),
    Case("ConvTranspose2d", 4, 6, (3, 2), (2, 3), 1, (1, 2), 2, False, 2),
    Case("ConvTranspose2d", 4, 2, 3, 2, 1).on((4, 7, 6), output_size=(14, 11)),
    Case("MaxPool2d", 3, 2, 1),
    Case("AvgPool2d", 3, 2, 1),
    Case("AdaptiveAvgPool2d", 1),
    Case("AdaptiveAvgPool2d", (3, None)),
    Case("LSTM", 3, 4).on((5, 2, 3)),
    Case("LSTM", 3, 4, 2, True, True, 0.0, True).on((2, 5, 3), [(4, 2, 4), (4, 2, 4)]),
    Case("LSTM", 3, 4, 2, False, True).on((5, 3), [(2, 4), (2, 4)]),
    Case("LSTM", 3, 4, 2, bidirectional=True, proj_size=2).on((5, 2, 3), [(4, 2, 2), (4, 2, 4)]),
    Case("GRU", 3, 4).on((5, 2, 3)),
    Case("GRU", 3, 4, 2, True, True, 0.0, True).on((2, 5, 3), (4, 2, 4)),
    Case("GRU", 3, 4, 1, False).on((5, 3), (1, 4)),
    Case("MultiheadAttention", 6, 2).on(*QKV),
    Case("MultiheadAttention", 6, 2, bias=False).on(*QKV, attn_mask=SCORES, need_weights=False),
    Case("MultiheadAttention", 6, 2, batch_first=True).on(
        *QKV_BATCH_FIRST, key_padding_mask=PADDING, attn_mask=CAUSAL[:, :4], is_causal=True
    ),
    Case("MultiheadAttention", 6, 2).on(
        *QKV, key_padding_mask=PADDING, attn_mask=SCORES, average_attn_weights=False
    ),
    Case("MultiheadAttention", 6, 2).on(*QKV, key_padding_mask=CHANCES, attn_mask=SCORES),
    Case("MultiheadAttention", 6, 3, 0.0, True, True, True, 2, 7).on(
        (5, 3, 6), (4, 3, 2), (4, 3, 7), key_padding_mask=PADDING
    ),
    Case("MultiheadAttention", 6, 2, add_bias_kv=True).on(*QKV, attn_mask=SCORES),
    Case("MultiheadAttention", 6, 2, batch_first=True).on(
        (5, 6), (4, 6), (4, 6), key_padding_mask=PADDING[1], attn_mask=SCORES[:2]
    ),
    Case("TransformerEncoderLayer", 6, 2, 8, 0.0).on((5, 3, 6), src_mask=CAUSAL, is_causal=True),
    Case("TransformerEncoderLayer", 6, 2, 8, 0.0, "gelu", 0.1, True, True, False).on(
        (3, 4, 6), src_key_padding_mask=PADDING
    ),
    Case("TransformerEncoderLayer", 6, 3, 8, 0.0).on((5, 6)),
    Case("MSELoss").on((3, 4), (3, 4)),
    Case("MSELoss", reduction="none").on((3, 4), (3, 4)),
    Case("CrossEntropyLoss").on((3, 4), np.array([0, 3, 1])),
    Case("CrossEntropyLoss", weight=WEIGHTS, ignore_index=3, label_smoothing=0.1).on(
        (3, 4), np.array([0, 3, 1])
    ),
    Case("BCEWithLogitsLoss").on((3, 4), CHANCES),
    Case("BCEWithLogitsLoss", weight=CHANCES, reduction="sum", pos_weight=WEIGHTS).on(
        (3, 4), CHANCES
    ),
]
