"""Importing this registers every function of `scipy.special` that agrad differentiates.

It imports SciPy, so it is loaded on first use and not with `agrad`.
"""

from agrad.ops import (
    special_bessel,
    special_gamma,
    special_gaussian,
    special_logistic,
    special_softmax,
)

FAMILIES = (special_bessel, special_gamma, special_gaussian, special_logistic, special_softmax)
