"""Forward-mode derivatives. Backward is linear in its seed, so its own backward gives them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from agrad.errors import NotDifferentiableError
from agrad.func.levels import Level, Passes, pull
from agrad.func.spans import Span
from agrad.graph.value import wrap
from agrad.primitives.constant_op import ConstantOp
from agrad.tensors.core import Tensor

Arrays: TypeAlias = Sequence[NDArray[Any]]

_AGREEMENT = 1e-4  # relative: a Function on float64 may well compute in float32
ROUNDINGS = 100  # how many roundings of its largest term a result that should be zero may hold


class Transposed(NamedTuple):
    """A recorded backward pass, from the outputs' `seeds` to the inputs' `grads`."""

    seeds: list[Tensor]
    grads: list[Tensor]
    span: Span

    def push(self, tangents: Sequence[Tensor], record: bool) -> Passes[list[Tensor]]:
        """The tangent of each output."""
        pushed = yield from pull(self.grads, tangents, self.seeds, record)
        if self.span.has_user_code:  # nothing else can break it
            dtypes = {node.dtype for node in self.span.nodes if node.dtype is not None}
            eps = max(float(np.finfo(dtype).eps) for dtype in dtypes)
            off_graph = [grad for grad in self.grads if not grad.requires_grad]
            _check_transpose(self.seeds, self.grads, list(tangents), pushed, off_graph, eps)
        return pushed


def transposed(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> Passes[Transposed]:
    # Any seed gives the same result, unless a gradient on the way is exactly zero: that would hide
    # an infinite derivative (Note [Zero gradients]). Zeros would, and ones can cancel.
    random = np.random.default_rng(0)
    with closing(
        Level(wrap(random.uniform(1, 2, y.shape).astype(y.dtype)) for y in outputs)
    ) as seeds:
        grads = yield from pull(outputs, seeds.variables, inputs, record=True)
    return Transposed(seeds.variables, grads, Span(outputs, inputs))


def _require_transpose(
    seeds: Arrays, grads: Arrays, tangents: Arrays, pushed: Arrays, off_graph: Arrays, eps: float
) -> bool:
    """Raise unless `(seed @ J) @ tangent` equals `seed @ (J @ tangent)`."""
    with np.errstate(all="ignore"):
        seed, tangent = _flat(seeds), _flat(tangents)
        terms = np.concatenate([_flat(grads).conj() * tangent, -seed.conj() * _flat(pushed)]).real
        # A derivative that cancels to zero leaves only rounding, which the second part allows for.
        allowed = max(eps**0.5, _AGREEMENT) * np.linalg.norm(terms)
        allowed += ROUNDINGS * eps * np.linalg.norm(seed) * np.abs(tangent).max(initial=0)
        differs = abs(terms.sum()) > allowed  # infinities and NaNs prove nothing
    if differs or _flat(off_graph).any():
        raise NotDifferentiableError(
            "jvp and jacfwd differentiate the backward pass, and a hook or a Function.backward "
            "cut that from its graph, or is not linear in `grad`. Compute its result from `grad` "
            "with np.* functions, without .numpy(), .detach() or clipping. Or use vjp or jacobian."
        )
    return True


_check_transpose = ConstantOp("check_transpose", _require_transpose)


def _flat(arrays: Arrays) -> Any:
    return np.concatenate([np.empty(0), *(array.ravel() for array in arrays)])
