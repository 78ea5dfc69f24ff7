"""The layers' mathematics as functions, with PyTorch's arguments. All are twice differentiable.

They go further than PyTorch at the edges:

- What is masked, dropped, ignored or given a weight of zero contributes nothing to a value or a
  gradient, even if it is NaN or infinite. Nor does a row of padding whose outputs go unused.
- Activations, softmax and the cross entropies take their limits at infinity. Several logits of
  plus infinity share the probability evenly, and a softmax of nothing but minus infinity is NaN.
- Sums of float16 are taken in float32.
"""

from agrad.nn.functional.activations import gelu, leaky_relu, relu, sigmoid, silu, softplus, tanh
from agrad.nn.functional.attention import scaled_dot_product_attention
from agrad.nn.functional.convolution import conv1d, conv2d, conv_transpose2d
from agrad.nn.functional.dense import embedding, linear
from agrad.nn.functional.dropouts import dropout
from agrad.nn.functional.losses import binary_cross_entropy_with_logits, cross_entropy, mse_loss
from agrad.nn.functional.normalizing import batch_norm, group_norm, layer_norm, rms_norm
from agrad.nn.functional.pooling import adaptive_avg_pool2d, avg_pool2d, max_pool2d
from agrad.nn.functional.softmaxes import log_softmax, softmax

__all__ = [
    "adaptive_avg_pool2d",
    "avg_pool2d",
    "batch_norm",
    "binary_cross_entropy_with_logits",
    "conv1d",
    "conv2d",
    "conv_transpose2d",
    "cross_entropy",
    "dropout",
    "embedding",
    "gelu",
    "group_norm",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "max_pool2d",
    "mse_loss",
    "relu",
    "rms_norm",
    "scaled_dot_product_attention",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "tanh",
]
