"""Optimisers that tasks and threads can share."""

from agrad.optim import lr_scheduler, swa_utils
from agrad.optim.algorithms import SGD, Adam, AdamW, RMSprop
from agrad.optim.clipping import clip_grad_norm_
from agrad.optim.optimizer import Optimizer

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "Optimizer",
    "RMSprop",
    "clip_grad_norm_",
    "lr_scheduler",
    "swa_utils",
]
