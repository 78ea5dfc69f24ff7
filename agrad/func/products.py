"""Derivatives made of several calls: forward-mode products and whole Jacobians."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from agrad.errors import NotDifferentiableError
from agrad.func.levels import Level, Steps, pull
from agrad.graph.node import Node
from agrad.graph.value import wrap
from agrad.primitives.constant_op import ConstantOp
from agrad.tensors.core import Tensor

Arrays: TypeAlias = Sequence[NDArray[Any]]

_AGREEMENT = 1e-4  # relative: a Function on float64 may well compute in float32
_ROUNDINGS = 100  # how many roundings of its largest term a result that should be zero may hold


def push(
    inputs: Sequence[Tensor], tangents: Sequence[Tensor], outputs: Sequence[Tensor], record: bool
) -> Steps[list[Tensor]]:
    """The tangent of each output. Backward is linear in its seed, so its own backward is this."""
    # Any seed gives the same result, unless a gradient on the way is exactly zero: that would hide
    # an infinite derivative (Note [Zero gradients]). Zeros would, and ones can cancel.
    random = np.random.default_rng(0)
    with closing(
        Level(wrap(random.uniform(1, 2, y.shape).astype(y.dtype)) for y in outputs)
    ) as seeds:
        grads = yield from pull(outputs, seeds.variables, inputs, record=True)
    pushed = yield from pull(grads, tangents, seeds.variables, record)
    nodes = _between(outputs, inputs)
    if any(node.extras is not None for node in nodes):  # only user code can break it
        eps = max(float(np.finfo(node.dtype).eps) for node in nodes if node.dtype is not None)
        off_graph = [grad for grad in grads if not grad.requires_grad]
        _check_transpose(seeds.variables, grads, list(tangents), pushed, off_graph, eps)
    return pushed


def _between(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> set[Node]:
    """The nodes that lead to the outputs, as far back as the inputs."""
    found = {x._node for x in inputs if x._node is not None}
    todo = [y._node for y in outputs if y._node is not None]
    while todo:
        if (node := todo.pop()) not in found:
            found.add(node)
            todo += node.parents
    return found


def _require_transpose(
    seeds: Arrays, grads: Arrays, tangents: Arrays, pushed: Arrays, off_graph: Arrays, eps: float
) -> bool:
    """Raise unless `(seed @ J) @ tangent` equals `seed @ (J @ tangent)`."""
    with np.errstate(all="ignore"):
        seed, tangent = _flat(seeds), _flat(tangents)
        terms = np.concatenate([_flat(grads).conj() * tangent, -seed.conj() * _flat(pushed)]).real
        # A derivative that cancels to zero leaves only rounding, which the second part allows for.
        allowed = max(eps**0.5, _AGREEMENT) * np.linalg.norm(terms)
        allowed += _ROUNDINGS * eps * np.linalg.norm(seed) * np.abs(tangent).max(initial=0)
        differs = abs(terms.sum()) > allowed  # infinities and NaNs prove nothing
    if differs or _flat(off_graph).any():
        raise NotDifferentiableError(
            "jvp differentiates the backward pass, and a hook or a Function.backward cut that from "
            "its graph, or is not linear in `grad`. Compute its result from `grad` with np.* "
            "functions, without .numpy(), .detach() or clipping. Or use vjp or jacobian."
        )
    return True


_check_transpose = ConstantOp("check_transpose", _require_transpose)


def _flat(arrays: Arrays) -> Any:
    return np.concatenate([np.empty(0), *(array.ravel() for array in arrays)])


def jacobians(output: Tensor, inputs: Sequence[Tensor], record: bool) -> Steps[list[Tensor]]:
    """The derivative of one output by each input, of shape `output.shape + input.shape`."""
    of_real_part = yield from _rows(output, 1, inputs, record)
    if output.dtype.kind != "c":
        return of_real_part
    of_imaginary_part = yield from _rows(output, 1j, inputs, record)
    return list(map(_complex_jacobian, of_real_part, of_imaginary_part))


def _rows(
    output: Tensor, unit: complex, inputs: Sequence[Tensor], record: bool
) -> Steps[list[Tensor]]:
    if not (output.requires_grad and output.size):
        return [wrap(np.zeros(output.shape + x.shape, x.dtype)) for x in inputs]
    rows: list[list[Any]] = []
    for index in np.ndindex(output.shape):
        seed = np.zeros(output.shape, output.dtype)
        seed[index] = unit
        rows.append((yield from pull([output], [wrap(seed)], inputs, record)))
    stacks: list[Any] = [np.stack(column) for column in zip(*rows, strict=True)]
    return [stack.reshape(output.shape + x.shape) for stack, x in zip(stacks, inputs, strict=True)]


def _complex_jacobian(of_real_part: Any, of_imaginary_part: Any) -> Any:
    if of_real_part.dtype.kind != "c":
        return of_real_part + 1j * of_imaginary_part
    _check_holomorphic(of_real_part, of_imaginary_part)
    return np.conjugate(of_real_part)


def _require_holomorphic(first: Any, second: Any) -> bool:
    finite = np.isfinite(first) & np.isfinite(second)
    first, second = first[finite], second[finite]
    eps, size = np.finfo(first.dtype).eps, np.abs(first)
    tolerance = np.sqrt(eps) * size + _ROUNDINGS * eps * size.max(initial=0)
    if (np.abs(1j * first - second) > tolerance).any():  # the Cauchy-Riemann equations
        raise NotDifferentiableError(
            "this function from complex to complex numbers is not holomorphic, so no one matrix is "
            "its derivative. Use jvp, vjp or hvp, or pass the real and imaginary parts as two real "
            "arguments."
        )
    return True


_check_holomorphic = ConstantOp("check_holomorphic", _require_holomorphic)
