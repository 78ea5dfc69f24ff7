"""Importing this registers every function of `scipy.special` that agrad differentiates.

It imports SciPy, so it is loaded on first use and not with `agrad`.
"""

from agrad.ops.special import bessel, gamma, gaussian, logistic, softmax

FAMILIES = (bessel, gamma, gaussian, logistic, softmax)
