"""Transforms that turn a function on arrays, plain or async, into its derivative or its batch."""

from agrad.func.batching.mapping import vmap
from agrad.func.batching.merging import batched
from agrad.func.jacobians import hessian, jacfwd, jacobian, jacrev
from agrad.func.jitting.jit import jit
from agrad.func.modules import functional_call
from agrad.func.transforms import grad, hvp, jvp, value_and_grad, vjp
from agrad.released import forward_released_modules

__all__ = [
    "batched",
    "functional_call",
    "grad",
    "hessian",
    "hvp",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
    "value_and_grad",
    "vjp",
    "vmap",
]

forward_released_modules()
