"""The array API standard for tensors. `Tensor.__array_namespace__()` returns this module.

Libraries that are written against the standard, such as SciPy with `SCIPY_ARRAY_API=1`, compute
with these functions, and so their own code is differentiated. Every array that one returns is a
tensor, since such a library refuses a mix of tensors and NumPy's arrays.
"""

from numpy import (
    __array_namespace_info__,
    bool,
    can_cast,
    complex64,
    complex128,
    e,
    float32,
    float64,
    inf,
    int8,
    int16,
    int32,
    int64,
    isdtype,
    nan,
    newaxis,
    pi,
    result_type,
    uint8,
    uint16,
    uint32,
    uint64,
)

from agrad.array_api import fft, linalg
from agrad.array_api.adapted import *
from agrad.graph.kernels import load_module as _load_module
from agrad.ops.elementwise.arithmetic import (
    abs,
    add,
    copysign,
    divide,
    hypot,
    multiply,
    negative,
    positive,
    pow,
    reciprocal,
    remainder,
    sqrt,
    square,
    subtract,
)
from agrad.ops.elementwise.complex_numbers import conj, imag, real
from agrad.ops.elementwise.exponential import exp, expm1, log, log1p, log2, log10, logaddexp
from agrad.ops.elementwise.selecting import clip, maximum, minimum, where
from agrad.ops.elementwise.trigonometry import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cos,
    cosh,
    sin,
    sinh,
    tan,
    tanh,
)
from agrad.ops.indexing.picking import take, take_along_axis
from agrad.ops.indexing.sorting import sort
from agrad.ops.linalg.products import matmul, tensordot, vecdot
from agrad.ops.reductions.basic import max, mean, min, prod, sum
from agrad.ops.reductions.differences import diff
from agrad.ops.reductions.scans import cumulative_prod, cumulative_sum
from agrad.ops.reductions.variances import std, var
from agrad.ops.shape.creating import (
    asarray,
    astype,
    empty_like,
    full,
    full_like,
    linspace,
    meshgrid,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from agrad.ops.shape.diagonals import tril, triu
from agrad.ops.shape.joining import concat, stack, unstack
from agrad.ops.shape.rearranging import flip, repeat, roll, tile
from agrad.ops.shape.reshaping import (
    broadcast_arrays,
    broadcast_to,
    expand_dims,
    matrix_transpose,
    moveaxis,
    permute_dims,
    reshape,
    squeeze,
)

__array_api_version__ = "2024.12"


def __getattr__(name: str) -> object:
    if name == "special":  # not in the standard, but SciPy looks for its functions here
        return _load_module("agrad.special")
    raise AttributeError(f"module 'agrad.array_api' has no attribute {name!r}")
