"""`matmul`, the hottest op: one node for operands of any rank, which other products build on."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from agrad.forks import fence
from agrad.graph import costs
from agrad.graph.node import Shape
from agrad.graph.value import Tensor, Value, record, wrap
from agrad.modes import MODE
from agrad.ops.linalg.sparse_product import is_sparse, sparse_matmul
from agrad.ops.linalg.tiles import GIL_OUTPUTS, of_stacks, product_cost, tiled, whole
from agrad.primitives import batching
from agrad.primitives.op import Op
from agrad.primitives.operands import Array, Operand, operand
from agrad.primitives.publishing import DISPATCH, dispatched, needs_dispatch
from agrad.primitives.subclasses import refuse_own_arithmetic

_LONG = 20_000  # multiplications in one matrix of a batch, from which a Python loop costs little
_SMALL = 4_096  # elements in each operand, up to which overhead matters and memory order does not
_PER_MATRIX = 60  # nanoseconds for each matrix of a batch
_SMALL_TERM, _SMALL_OUTPUT = 4 * costs.FLOP, costs.ELEMENT / 4  # nanoseconds, as for float64


def _multiply(x: Any, y: Any, kernel: Callable[[Any, Any], Any]) -> Any:
    """`x @ y` for plain arrays of any rank."""
    if not (x.ndim and y.ndim) or x.shape[-1] != y.shape[-2 if y.ndim > 1 else 0]:
        raise ValueError(
            f"matmul cannot multiply shapes {x.shape} and {y.shape}: the last axis of the first "
            "must be as long as the second has rows. To multiply elementwise, use `*`."
        )
    if y.ndim == 1:
        return kernel(as_rows(x), y[:, None]).reshape(x.shape[:-1])
    if y.ndim == 2:
        if x.ndim == 2:
            return kernel(x, y)
        return kernel(as_rows(x), y).reshape(*x.shape[:-1], y.shape[1])
    if x.ndim == 1:
        return _multiply(x[None], y, kernel)[..., 0, :]
    (m, k), n = x.shape[-2:], y.shape[-1]
    if m * n <= GIL_OUTPUTS and m * n * k >= _LONG:
        batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
        if 0 < prod(batch) * m * n <= GIL_OUTPUTS:
            x, y = np.broadcast_to(x, (*batch, m, k)), np.broadcast_to(y, (*batch, k, n))
            return np.reshape([kernel(x[i], y[i]) for i in np.ndindex(batch)], (*batch, m, n))
    return of_stacks(x, y)


def as_rows(x: Array) -> Array:
    """All leading axes as one: one large product is faster than a stack of small ones."""
    return x if x.ndim == 2 else x.reshape(prod(x.shape[:-1]), x.shape[-1])


def _by_columns(x: Any) -> bool:
    return bool(x.ndim > 1 and x.strides[-2] < x.strides[-1])


def _forward(x: Any, y: Any) -> Any:
    return _multiply(x, y, whole), (_by_columns(x), _by_columns(y))


def _laid_out(a: Array, b: Array, by_columns: bool) -> Array:
    """`a @ b` in its operand's memory order, so that the gradient of `w` in `x @ w.T` has w's."""
    if by_columns:
        return product(b.swapaxes(-1, -2), a.swapaxes(-1, -2)).swapaxes(-1, -2)
    return product(a, b)


def _rule_x(g: Array, y: Array, x_shape: Shape, stash: Any) -> Array:
    if y.ndim == 1:
        return g[..., None] * y
    if len(x_shape) == 1:
        return product(y, g) if y.ndim == 2 else product(y, g[..., None])[..., 0]
    y = y.swapaxes(-1, -2)
    if len(x_shape) == 2 < y.ndim and prod(x_shape) > g.shape[-1] * sum(x_shape):
        # A gradient for each matrix of the batch would be larger than these two copies.
        g, y = as_rows(g.swapaxes(-1, -2)).T, as_rows(y)
    return _laid_out(g, y, stash and stash[0] and y.ndim == g.ndim)


def _rule_y(g: Array, x: Array, y_shape: Shape, stash: Any) -> Array:
    if len(y_shape) == 1:
        return product(g.reshape(g.size), as_rows(x))
    if len(y_shape) == 2:
        if x.ndim == 1 and stash is None:  # on tensors, where each op has its price
            return _outer(x, g)
        x, g = as_rows(x), as_rows(g)
    elif x.ndim == 1:
        return x[:, None] * g[..., None, :]
    return _laid_out(x.swapaxes(-1, -2), g, stash and stash[1])


def _cost(x: Any, y: Any, out: Any) -> float:
    matrices = (y.ndim > 2 and prod(out.shape[:-2])) or 1
    memory = (x.size + y.size + out.size) * costs.ELEMENT / 4
    arithmetic = product_cost(out.size * x.shape[-1] / matrices, out.dtype, matrices)
    return float(arithmetic + memory + matrices * _PER_MATRIX)


def _forward_cost(x: Any, y: Any) -> float:
    if not (x.size and y.size and x.ndim and y.ndim):
        return 0
    # Exact unless both operands broadcast along their leading axes.
    matrices = max(prod(x.shape[:-2]), prod(y.shape[:-2]))
    outputs = matrices * prod(x.shape[-2:-1]) * (y.shape[-1] if y.ndim > 1 else 1)
    memory = (x.size + y.size + outputs) * costs.ELEMENT / 4
    calls = matrices if y.ndim > 2 else 1  # with one `y`, all the rows go into one product
    return float(product_cost(outputs * x.shape[-1] / calls, np.result_type(x, y), calls) + memory)


def _product_of_each(op: Op, size: int, x: Any, y: Any) -> Array:
    if not (x.ndim and y.ndim) or x.shape[-1] != y.shape[-2 if y.ndim > 1 else 0]:
        return NotImplemented
    # With a shared matrix, one large product is faster than a stack of small ones.
    if type(y) is not batching.Batched and y.ndim <= 2:
        return _general(x.stack, y)
    if type(x) is not batching.Batched and x.ndim <= 2 and y.ndim == 1:
        return _general(y.stack, x.T)
    if y.ndim == 1:
        return _product_of_each(op, size, x, _with_axis(y, -1))[..., 0]
    if x.ndim == 1:
        return _product_of_each(op, size, _with_axis(x, -2), y)[..., 0, :]
    ndim = max(x.ndim, y.ndim)
    a, b = batching.aligned(x, ndim), batching.aligned(y, ndim)
    return a * b if x.shape[-1] == 1 else _general(a, b)  # BLAS is slow at many outer products


def _with_axis(vector: Any, axis: int) -> Any:
    """A vector, batched or shared, as a column for -1 and a row for -2."""
    key = (..., None) if axis == -1 else (..., None, slice(None))
    if type(vector) is batching.Batched:
        return batching.Batched(vector.stack[key], vector.level)
    return vector[key]


_general = Op(
    "matmul",
    _forward,
    [_rule_x, _rule_y],
    cost=_cost,
    forward_cost=_forward_cost,
    stash=True,
    multiplies=True,
    batch=_product_of_each,
)


# The outer product of the last axes. Under `vmap` it is each example's gradient of a weight, and
# einsum fills many small matrices sooner than a broadcast product does.
_outer = Op(
    "outer",
    lambda x, y: np.einsum("...i,...j->...ij", x, y),
    [
        lambda g, y: product(g, y[..., None])[..., 0],
        lambda g, x: product(x[..., None, :], g)[..., 0, :],
    ],
    forward_cost=lambda x, y: max(x.size * y.shape[-1], y.size * x.shape[-1]) * costs.ELEMENT,
    batch=batching.over_leading_axes(1, 1),
)


def product(x: Array, y: Array) -> Array:
    """`x @ y` for rules and composed ops: plain arrays give a plain array."""
    if isinstance(x, Value) or isinstance(y, Value):
        return matmul(x, y)
    return _multiply(x, y, tiled)


def _small_product(a: Array, b: Array) -> Array:
    if type(a) is not np.ndarray or type(b) is not np.ndarray:
        return matmul(a, b)
    if a.size == 1 or b.size == 1:
        return a * b  # np.dot takes these for scalars, and then gives 0 for 0 * nan
    return a.dot(b)  # the engine holds the fence around rules


# The same op for two small real matrices, recorded by `matmul` itself.
_small = Op(
    "matmul",
    lambda x, y: x.dot(y),
    [lambda g, y: _small_product(g, y.T), lambda g, x: _small_product(x.T, g)],
    cost=lambda y, out: out.size * (len(y) * _SMALL_TERM + _SMALL_OUTPUT),
    forward_cost=_forward_cost,
    batch=_product_of_each,  # a column times a row is large, however small they are
)
_LEFT, _RIGHT, _BOTH = (_small.bind_rules(recorded, False) for recorded in [(0,), (1,), (0, 1)])


def matmul(x: Operand, y: Operand, /, *, dtype: DTypeLike | None = None, **options: Any) -> Tensor:
    """The matrix product, `x @ y`.

    >>> w = ag.tensor([[1.0], [2.0]], requires_grad=True)
    >>> (np.array([[3.0, 4.0]]) @ w).sum().backward_sync()
    >>> w.grad.numpy().tolist()
    [[3.0], [4.0]]
    """
    a: Any = x
    b: Any = y
    left: Any = None
    right: Any = None
    if isinstance(x, Value):
        left, a = x._node, x._array  # the node before the array: see Note [Writes]
    if isinstance(y, Value):
        right, b = y._node, y._array
    mode = MODE.get()
    if not (
        type(a) is type(b) is np.ndarray
        and a.ndim == 2 == b.ndim
        and 1 < a.size <= _SMALL
        and 1 < b.size <= _SMALL
        and a.dtype.kind == "f" == b.dtype.kind
        and a.shape[1] == len(b)
        and dtype is None
        and not options
    ):
        if options and needs_dispatch("matmul", options):
            result: Tensor = dispatched(np.matmul, (x, y), {"dtype": dtype, **options})
            return result
        return _any_rank(x, y, dtype)
    if not mode.unwatched:
        return _any_rank(x, y, None, _small)

    with fence():
        out = a.dot(b)
    if not mode.enabled or (left is None and right is None):
        return wrap(out)
    work = costs.NODE + out.size * (len(b) * _SMALL_TERM + _SMALL_OUTPUT)
    if left is None:
        return record(out, _RIGHT, right, None, a.copy("K") if a is x else a, work)
    if right is None:
        return record(out, _LEFT, left, None, b.copy("K") if b is y else b, work)
    return record(out, _BOTH, left, right, (b, a), 2 * work)


def _any_rank(x: Any, y: Any, dtype: DTypeLike | None, op: Op = _general) -> Tensor:
    refuse_own_arithmetic((type(x), type(y)))
    if is_sparse(x) or is_sparse(y):
        out = sparse_matmul(x, y, dtype)
    else:
        out = op(x, y) if dtype is None else op(*computing_in(dtype, x, y))
    return out if isinstance(out, Value) else wrap(out)  # type: ignore[return-value]


def computing_in(dtype: DTypeLike | None, *operands: Operand) -> list[Array]:
    """The operands of a ufunc that was given `dtype`, cast as NumPy would cast them."""
    arrays = [operand(x) for x in operands]
    if dtype is None:
        return arrays
    for x in arrays:
        if not np.can_cast(x.dtype, dtype, "same_kind"):
            raise TypeError(
                f"a product cannot be computed in {np.dtype(dtype)} from {x.dtype}. Use astype() "
                "first."
            )
    return [x.astype(dtype) for x in arrays]


DISPATCH[np.matmul] = matmul
