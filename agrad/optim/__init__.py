"""Optimisers that tasks and threads can share."""

from agrad.optim.algorithms import SGD, Adam, AdamW
from agrad.optim.clipping import clip_grad_norm_
from agrad.optim.optimizer import Optimizer
from agrad.released import forward_released_modules

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "clip_grad_norm_"]

forward_released_modules()
