"""Transforms that turn a function on arrays, plain or async, into its derivative."""

from agrad.func.batching.mapping import vmap
from agrad.func.modules import functional_call
from agrad.func.transforms import grad, hessian, hvp, jacobian, jvp, value_and_grad, vjp
from agrad.released import forward_released_modules

__all__ = [
    "functional_call",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jvp",
    "value_and_grad",
    "vjp",
    "vmap",
]

forward_released_modules()
