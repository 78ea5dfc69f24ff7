"""Exponentials and logarithms."""

import numpy as np

from agrad.ops.ufuncs import unary

__all__ = ["exp", "log"]

exp = unary(np.exp, lambda g, out: g * out, cost=1)
log = unary(np.log, lambda g, x: g / x)
