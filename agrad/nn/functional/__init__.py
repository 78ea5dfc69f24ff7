"""The layers' mathematics as functions, with PyTorch's arguments. All are twice differentiable."""

from agrad.nn.functional.activations import gelu, relu, sigmoid, silu, tanh
from agrad.nn.functional.attention import scaled_dot_product_attention
from agrad.nn.functional.dense import embedding, linear
from agrad.nn.functional.dropouts import dropout
from agrad.nn.functional.losses import binary_cross_entropy_with_logits, cross_entropy, mse_loss
from agrad.nn.functional.normalizing import layer_norm, log_softmax, softmax
from agrad.nn.functional.windows import avg_pool2d, conv2d, max_pool2d

__all__ = [
    "avg_pool2d",
    "binary_cross_entropy_with_logits",
    "conv2d",
    "cross_entropy",
    "dropout",
    "embedding",
    "gelu",
    "layer_norm",
    "linear",
    "log_softmax",
    "max_pool2d",
    "mse_loss",
    "relu",
    "scaled_dot_product_attention",
    "sigmoid",
    "silu",
    "softmax",
    "tanh",
]
