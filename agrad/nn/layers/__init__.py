"""Layers, with PyTorch's arguments, weight layouts and initial distributions."""

from agrad.nn.layers.activations import (
    GELU,
    LeakyReLU,
    LogSoftmax,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)
from agrad.nn.layers.attention import MultiheadAttention
from agrad.nn.layers.basic import Dropout, Embedding, Flatten, Identity, Linear
from agrad.nn.layers.convolution import Conv1d, Conv2d, ConvTranspose2d
from agrad.nn.layers.losses import BCEWithLogitsLoss, CrossEntropyLoss, MSELoss
from agrad.nn.layers.normalization import BatchNorm1d, BatchNorm2d, GroupNorm, LayerNorm, RMSNorm
from agrad.nn.layers.pooling import AdaptiveAvgPool2d, AvgPool2d, MaxPool2d
from agrad.nn.layers.recurrent import GRU, LSTM
from agrad.nn.layers.transformer import TransformerEncoderLayer

__all__ = [
    "GELU",
    "GRU",
    "LSTM",
    "AdaptiveAvgPool2d",
    "AvgPool2d",
    "BCEWithLogitsLoss",
    "BatchNorm1d",
    "BatchNorm2d",
    "Conv1d",
    "Conv2d",
    "ConvTranspose2d",
    "CrossEntropyLoss",
    "Dropout",
    "Embedding",
    "Flatten",
    "GroupNorm",
    "Identity",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LogSoftmax",
    "MSELoss",
    "MaxPool2d",
    "MultiheadAttention",
    "RMSNorm",
    "ReLU",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Tanh",
    "TransformerEncoderLayer",
]
