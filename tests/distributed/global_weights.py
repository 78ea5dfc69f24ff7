"""A module that workers can import, and that then has weights of its own there."""

import types

import numpy as np

import agrad as ag

W = ag.tensor([1.0, 2.0], requires_grad=True)
HIDDEN = types.SimpleNamespace(w=ag.tensor([1.0, 2.0], requires_grad=True))


def weighted(x):
    return x * W


def through_a_neighbour(x):
    return np.sum(weighted(x))


def hidden(x):
    return np.sum(x * HIDDEN.w)
