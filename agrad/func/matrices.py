"""Whole Jacobians, by rows or by columns, many in each backward pass."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from agrad.errors import NotDifferentiableError
from agrad.func.batching.interpreter import Batching
from agrad.func.batching.mapping import enter, leave
from agrad.func.forward import ROUNDINGS, Transposed, transposed
from agrad.func.levels import Passes, pull, under
from agrad.func.spans import Span
from agrad.graph.value import wrap
from agrad.modes import MODE
from agrad.primitives.constant_op import ConstantOp
from agrad.tensors.core import Tensor

# For each output, its derivative by each input, of shape `output.shape + input.shape`.
Blocks: TypeAlias = list[list[Tensor]]
Method: TypeAlias = Callable[[Sequence[Tensor], Sequence[Tensor], bool], Passes[Blocks]]


def by_the_cheaper(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], record: bool
) -> Passes[Blocks]:
    rows, columns = _real_numbers(outputs), _real_numbers(inputs)
    forward = rows > columns and Span(outputs, inputs).favours_forward(rows, columns)
    return (by_columns if forward else by_rows)(outputs, inputs, record)


def by_rows(outputs: Sequence[Tensor], inputs: Sequence[Tensor], record: bool) -> Passes[Blocks]:
    """Reverse mode: a pass for each element of the outputs."""
    blocks = []
    for y in outputs:
        if not (y.requires_grad and y.size):
            blocks.append([_zeros(y, x) for x in inputs])
            continue
        size = Span([y], inputs).batch_size(y.size) if y.size > 1 else 1
        one_pass = functools.partial(_pull_one, y, inputs, record)
        row = yield from _along_each_element(one_pass, y, 1, size)
        if y.dtype.kind == "c":
            of_imaginary_part = yield from _along_each_element(one_pass, y, 1j, size)
            row = list(map(_of_complex_output, row, of_imaginary_part))
        blocks.append(
            [part.reshape(y.shape + x.shape) for part, x in zip(row, inputs, strict=True)]
        )
    return blocks


def by_columns(outputs: Sequence[Tensor], inputs: Sequence[Tensor], record: bool) -> Passes[Blocks]:
    """Forward mode: a pass for each element of the inputs."""
    blocks: Blocks = [[] for _ in outputs]
    backward = yield from transposed(outputs, inputs)
    for x, grad in zip(inputs, backward.grads, strict=True):
        if not x.size:
            for y, row in zip(outputs, blocks, strict=True):
                row.append(_zeros(y, x))
            continue
        size = backward.span.batch_size(x.size)
        one_pass = functools.partial(_push_one, backward._replace(grads=[grad]), record)
        column = yield from _along_each_element(one_pass, x, 1, size)
        if x.dtype.kind == "c":
            along_imaginary_axis = yield from _along_each_element(one_pass, x, 1j, size)
            column = list(map(_by_complex_input, column, along_imaginary_axis))
        for y, row, part in zip(outputs, blocks, column, strict=True):
            block = np.moveaxis(part, 0, -1).reshape(y.shape + x.shape)
            row.append(block.astype(_dtype(y, x), "C", copy=False))
    return blocks


def _pull_one(
    output: Tensor, inputs: Sequence[Tensor], record: bool, seed: Tensor
) -> Passes[list[Tensor]]:
    return pull([output], [seed], inputs, record)


def _push_one(backward: Transposed, record: bool, tangent: Tensor) -> Passes[list[Tensor]]:
    return backward.push([tangent], record)


def _along_each_element(
    one_pass: Callable[[Tensor], Passes[list[Tensor]]], like: Tensor, unit: complex, size: int
) -> Passes[list[Any]]:
    """The stacked results of a pass from each seed that is 0 but for one `unit`, `size` at once."""
    batches: list[list[Any]] = []
    for start in range(0, like.size, size):
        count = min(size, like.size - start)
        seeds = np.zeros((count, like.size), like.dtype)
        np.fill_diagonal(seeds[:, start:], unit)
        if count == 1:
            results = yield from one_pass(wrap(seeds.reshape(like.shape)))
            batches.append([result[None] for result in results])
            continue
        level = Batching(MODE.get().interpreter, count)
        seed = enter(wrap(seeds.reshape(count, *like.shape)), level)
        results = yield from under(level, one_pass(seed))
        batches.append([leave(result, level) for result in results])
    if len(batches) == 1:
        return batches[0]
    return [np.concatenate(parts) for parts in zip(*batches, strict=True)]


def _real_numbers(tensors: Sequence[Tensor]) -> int:
    return sum(x.size * (1 + (x.dtype.kind == "c")) for x in tensors if x.requires_grad)


def _zeros(output: Tensor, x: Tensor) -> Tensor:
    return wrap(np.zeros(output.shape + x.shape, _dtype(output, x)))


def _dtype(output: Tensor, x: Tensor) -> np.dtype[Any]:
    return np.result_type(x.dtype, 1j) if output.dtype.kind == "c" else x.dtype


def _of_complex_output(of_real_part: Any, of_imaginary_part: Any) -> Any:
    if of_real_part.dtype.kind != "c":
        return of_real_part + 1j * of_imaginary_part
    _check_holomorphic(of_real_part, of_imaginary_part)
    return np.conjugate(of_real_part)


def _by_complex_input(along_real_axis: Any, along_imaginary_axis: Any) -> Any:
    if along_real_axis.dtype.kind != "c":
        return along_real_axis + 1j * along_imaginary_axis  # see Note [Complex gradients]
    _check_holomorphic(along_real_axis, along_imaginary_axis)
    return along_real_axis


def _require_holomorphic(first: Any, second: Any) -> bool:
    finite = np.isfinite(first) & np.isfinite(second)
    first, second = first[finite], second[finite]
    eps, size = np.finfo(first.dtype).eps, np.abs(first)
    tolerance = np.sqrt(eps) * size + ROUNDINGS * eps * size.max(initial=0)
    if (np.abs(1j * first - second) > tolerance).any():  # the Cauchy-Riemann equations
        raise NotDifferentiableError(
            "this function from complex to complex numbers is not holomorphic, so no one matrix is "
            "its derivative. Use jvp, vjp or hvp, or pass the real and imaginary parts as two real "
            "arguments."
        )
    return True


_check_holomorphic = ConstantOp("check_holomorphic", _require_holomorphic)
