"""Trigonometric and hyperbolic functions."""

import numpy as np

from agrad.ops.ufuncs import unary

__all__ = ["tanh"]

tanh = unary(np.tanh, lambda g, out: g * (1 - out * out))
