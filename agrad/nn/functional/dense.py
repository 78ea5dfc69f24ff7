"""Linear maps and tables of vectors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from agrad.graph import costs
from agrad.graph.value import plain
from agrad.nn.functional.formulas import add_into, indices
from agrad.nn.functional.gating import gated_product, pairings
from agrad.ops.indexing.subscripts import getitem
from agrad.ops.linalg.matrix_product import as_rows
from agrad.ops.linalg.tiles import product_cost
from agrad.ops.linalg.weight_product import times_weight
from agrad.primitives.batching import aligned, holds_batched, stacked
from agrad.primitives.constant_op import ConstantOp
from agrad.primitives.op import Op, primitive
from agrad.primitives.operands import Array, Operand, operand
from agrad.primitives.publishing import implements


def _product(x: Any, weight: Any) -> Any:
    return times_weight(as_rows(x), weight.T).reshape((*x.shape[:-1], len(weight)))


def _input_rule(g: Array, weight: Array, x_shape: tuple[int, ...]) -> Array:
    return times_weight(as_rows(g), weight).reshape(x_shape)


def _weight_rule(g: Array, x: Array) -> Array:
    return gated_product(as_rows(g).T, as_rows(x))


def _cost(x: Any, weight: Any) -> float:
    arithmetic = product_cost(x.size * len(weight), np.result_type(x.dtype, weight.dtype))
    return float(arithmetic + weight.size * costs.ELEMENT / 4)  # few rows: memory-bound


def _batched(op: Op, size: int, x: Any, weight: Any, *bias: Any) -> Array:
    if not holds_batched([weight, *bias]):
        return op(x.stack, weight, *bias)
    rows = stacked(x, size).reshape((size, math.prod(x.shape[:-1]), x.shape[-1]))
    out = pairings(rows, aligned(weight, 2))
    out = out + aligned(bias[0], 2) if bias else out
    return out.reshape((size, *x.shape[:-1], weight.shape[0]))


_linear = primitive(
    "linear", _product, _input_rule, _weight_rule, cost=_cost, batch=_batched, multiplies=True
)
_affine = primitive(
    "linear",
    lambda x, weight, bias: add_into(_product(x, weight), bias),
    _input_rule,
    _weight_rule,
    lambda g: g,
    cost=_cost,
    batch=_batched,
    multiplies=True,
)


@implements()
def linear(input: Operand, weight: Operand, bias: Operand | None = None) -> Array:
    """`input @ weight.T + bias`, for a weight of shape (out, in).

    For a weight stored as (in, out), pass `weight.T`, which copies nothing.
    """
    x, w = operand(input), operand(weight)
    if w.ndim != 2 or x.shape[-1:] != w.shape[1:]:
        raise ValueError(
            "linear needs an input of shape (..., in) and a weight of shape (out, in), not "
            f"{x.shape} and {w.shape}."
        )
    if bias is None:
        return _linear(x, w)
    b = operand(bias)
    if b.shape not in (w.shape[:1], (1,), ()):
        raise ValueError(f"linear needs a bias of shape {w.shape[:1]}, not {b.shape}.")
    return _affine(x, w, b)


def _row_numbers_forward(ids: Any, size: int) -> Any:
    outside = (ids < 0) | (ids >= size)
    if outside.any():
        raise IndexError(f"index {ids[outside][0]} is outside an embedding of {size} rows.")
    return ids.astype(np.intp)


_row_numbers = ConstantOp("embedding_rows", _row_numbers_forward, cost=3, elementwise=True)


@implements()
def embedding(input: Operand, weight: Operand, padding_idx: int | None = None) -> Array:
    """The rows of `weight` at the indices `input`. The row `padding_idx` gets no gradient."""
    ids, table = indices(input, "an embedding's indices"), operand(weight)
    if table.ndim != 2:
        raise ValueError(f"embedding takes the indices, then a 2-D weight, not {table.shape}.")
    size = len(table)
    ids = _row_numbers(ids, size)
    rows = getitem(table, ids)
    if padding_idx is None:
        return rows
    if not -size <= padding_idx < size:
        raise IndexError(f"padding_idx={padding_idx} is outside an embedding of {size} rows.")
    return np.where((ids == padding_idx % size)[..., None], plain(rows), rows)
