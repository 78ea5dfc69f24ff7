"""Layers and models, under the names that PyTorch gives them."""

from agrad.nn import functional
from agrad.nn.containers import ModuleDict, ModuleList, Sequential
from agrad.nn.layers import (
    GELU,
    AvgPool2d,
    Conv2d,
    Dropout,
    Embedding,
    Flatten,
    Identity,
    LayerNorm,
    Linear,
    LogSoftmax,
    MaxPool2d,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Tanh,
)
from agrad.nn.module import Module, Parameter
from agrad.nn.random import generator, get_rng_state, manual_seed, set_rng_state
from agrad.released import forward_released_modules

__all__ = [
    "GELU",
    "AvgPool2d",
    "Conv2d",
    "Dropout",
    "Embedding",
    "Flatten",
    "Identity",
    "LayerNorm",
    "Linear",
    "LogSoftmax",
    "MaxPool2d",
    "Module",
    "ModuleDict",
    "ModuleList",
    "Parameter",
    "ReLU",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Tanh",
    "functional",
    "generator",
    "get_rng_state",
    "manual_seed",
    "set_rng_state",
]

forward_released_modules()
