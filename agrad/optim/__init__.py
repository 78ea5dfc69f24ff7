"""Optimisers that tasks and threads can share."""

from agrad.optim.algorithms import SGD, Adam, AdamW
from agrad.optim.clipping import clip_grad_norm_
from agrad.optim.optimizer import Optimizer

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "clip_grad_norm_"]
