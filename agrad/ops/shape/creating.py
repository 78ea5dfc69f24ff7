"""Creating, copying and casting."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import DTypeLike

from agrad.graph import costs
from agrad.graph.kernels import run_kernel
from agrad.graph.scalars import as_buffer
from agrad.graph.value import Tensor, Value, plain, wrap
from agrad.graph.views import BLANK
from agrad.ops.indexing.subscripts import storable
from agrad.ops.shape.reshaping import Order, refuse_subok
from agrad.primitives import batching
from agrad.primitives.following import metadata
from agrad.primitives.op import Op, primitive
from agrad.primitives.operands import NUMBERS, Array, Operand, constant, numeric_array, operand
from agrad.primitives.publishing import DISPATCH, implements, implements_many

__all__ = [
    "array",
    "asarray",
    "astype",
    "copy",
    "empty_like",
    "full",
    "full_like",
    "linspace",
    "logspace",
    "meshgrid",
    "ones",
    "ones_like",
    "zeros",
    "zeros_like",
]

Lengths = int | Sequence[int]
Device = Literal["cpu"] | None


def _full_forward(value: Any, shape: Lengths, dtype: DTypeLike, order: Any) -> Any:
    return np.full(shape, value, dtype, order)


def _filling_cost(shape: Lengths) -> float:
    """Nanoseconds to fill a new array. NumPy takes a number for a shape, too."""
    size: Any = math.prod(shape) if isinstance(shape, (tuple, list)) else shape
    return (size if type(size) is int else float(np.prod(size))) * costs.ELEMENT


def _full_rule(g: Array, value_shape: tuple[int, ...]) -> Array:
    extra = len(value_shape) - g.ndim  # NumPy drops a value's leading axes of length 1
    return g.reshape((1,) * extra + g.shape) if extra > 0 else g


def _ramp_rule(g: Array, endpoint: bool, first: int, last: int) -> Array:
    weights = np.linspace(first, last, len(g), endpoint, dtype=np.finfo(g.dtype).dtype)
    return (g * weights.reshape((-1,) + (1,) * (g.ndim - 1))).sum(axis=0)


def _copy_each(op: Op, size: int, x: batching.Batched, *settings: Any) -> Array:
    order = str(settings[batching.place_of(op, "order") - 1]).upper()
    if order == "F" or (order == "A" and x.flags.fnc):  # each example must lie in one piece
        return np.moveaxis(op(np.moveaxis(x.stack, 0, -1), *settings), -1, 0)
    return op(x.stack, *settings)


def _fill_each(op: Op, size: int, value: Any, shape: Any, dtype: Any, order: Any) -> Array:
    lengths = tuple(shape) if np.iterable(shape) else (shape,)
    if order == "F" or value.ndim > len(lengths):
        return NotImplemented
    return op(batching.aligned(value, len(lengths)), (size, *lengths), dtype, order)


def _space_each(op: Op, size: int, *args: Any) -> Array:
    out = batching.over_leading_axes(0, 0)(op, size, *args)
    return out if out is NotImplemented else out.swapaxes(0, 1).copy()


cast = primitive(
    "astype",
    lambda x, dtype, order, casting: numeric_array(x.astype(dtype, order, casting)),
    lambda g: g,
    holomorphic=False,
    batch=_copy_each,
)
duplicate = primitive(
    "copy", lambda x, order: x.copy(order), lambda g: g, holomorphic=False, cost=0, batch=_copy_each
)
_full = primitive(
    "full",
    _full_forward,
    _full_rule,
    forward_cost=lambda value, shape, dtype, order: _filling_cost(shape),
    holomorphic=False,
    batch=_fill_each,
)
_linspace = primitive(
    "linspace",
    lambda start, stop, num, endpoint: np.linspace(start, stop, num, endpoint),
    lambda g, endpoint: _ramp_rule(g, endpoint, 1, 0),
    lambda g, endpoint: _ramp_rule(g, endpoint, 0, 1),
    cost=3,
    forward_cost=lambda start, stop, num, endpoint: (
        3 * num * _filling_cost(np.broadcast(start, stop).shape)
    ),
    holomorphic=False,
    batch=_space_each,
)


def _new(values: Any) -> Array:
    return as_buffer(wrap(numeric_array(values)))


def _blank(zeros: Any) -> Array:
    tensor = _new(zeros)
    tensor._view = BLANK
    return tensor


def _check_device(device: Device) -> None:
    if device not in (None, "cpu"):
        raise ValueError(f'tensors live on the device "cpu", not {device!r}.')


@implements(np.astype)
def astype(x: Operand, dtype: DTypeLike, /, *, copy: bool = True, device: Device = None) -> Array:
    """Cast to `dtype`. Integers and booleans have no gradient."""
    _check_device(device)
    a = operand(x)
    return a.astype(dtype, copy=copy)


@implements(np.copy)
def copy(a: Operand, order: Order = "K", subok: bool = False) -> Array:
    """The same values, to be changed on their own. The gradient flows back to the original."""
    out = duplicate(a, order)
    return as_buffer(out) if isinstance(out, Value) else _new(out)


@implements(np.array)
def array(
    object: Operand,
    dtype: DTypeLike | None = None,
    *,
    copy: bool | None = True,
    order: Order | None = "K",
    ndmin: int = 0,
) -> Array:
    """A tensor from numbers, arrays and lists, which stays connected to any tensors among them.

    `np.array` cannot be overridden, and raises on a tensor that is being recorded.

    >>> x = ag.tensor(2.0, requires_grad=True)
    >>> ag.array([[x, 1], [0, x * x]])
    tensor([[2., 1.],
            [0., 4.]], requires_grad=True)
    """
    x = operand(object)
    if not isinstance(x, Value):
        if copy is False:
            raise ValueError(
                "a tensor cannot share memory that may be written. To hand an array over for "
                "good, use ag.tensor(array, copy=False)."
            )
        return _new(np.array(object, dtype, order=order, ndmin=ndmin))
    given = metadata(x)
    casts = copy is None and dtype is not None and given.dtype != dtype
    if copy or casts or np.array(given, dtype, copy=copy, order=order) is not given:
        x = as_buffer(cast(x, given.dtype if dtype is None else dtype, order or "K", "unsafe"))
    return x.reshape((1,) * (ndmin - x.ndim) + x.shape) if ndmin > x.ndim else x


@implements(np.asarray, np.asanyarray)
def asarray(
    a: Operand,
    dtype: DTypeLike | None = None,
    order: Order | None = None,
    *,
    device: Device = None,
    copy: bool | None = None,
) -> Array:
    """Like `ag.array`, but a tensor that needs no cast is returned as it is."""
    _check_device(device)
    return array(a, dtype, copy=copy, order=order)


@implements(np.zeros)
def zeros(
    shape: Lengths,
    dtype: DTypeLike | None = None,
    order: Literal["C", "F"] = "C",
    *,
    device: Device = None,
) -> Array:
    """A tensor of zeros, which recorded values can be assigned into."""
    return _blank(np.zeros(shape, dtype, order, device=device))


@implements(np.ones)
def ones(
    shape: Lengths,
    dtype: DTypeLike | None = None,
    order: Literal["C", "F"] = "C",
    *,
    device: Device = None,
) -> Array:
    """A tensor of ones, which recorded values can be assigned into."""
    _check_device(device)
    return _new(run_kernel("ones", _filling_cost(shape), np.ones, shape, dtype, order))


@implements(np.full)
def full(
    shape: Lengths,
    fill_value: Operand,
    dtype: DTypeLike | None = None,
    order: Literal["C", "F"] = "C",
    *,
    device: Device = None,
) -> Array:
    """A tensor filled with a value, which may be a tensor."""
    _check_device(device)
    value = operand(fill_value) if dtype is None else storable(fill_value, np.dtype(dtype))
    if isinstance(value, Value):
        out = _full(value, shape, dtype, order)
    else:
        out = run_kernel("full", _filling_cost(shape), _full_forward, value, shape, dtype, order)
    numeric_array(metadata(out))
    return as_buffer(out if isinstance(out, Value) else wrap(out))


@implements(np.zeros_like)
def zeros_like(
    a: Operand,
    dtype: DTypeLike | None = None,
    order: Order = "K",
    subok: bool = True,
    shape: Lengths | None = None,
    *,
    device: Device = None,
) -> Array:
    """A tensor of zeros shaped like `a`, which recorded values can be assigned into."""
    _check_device(device)
    refuse_subok(subok)
    model = metadata(operand(a))
    cost = _filling_cost(model.shape if shape is None else shape)
    return _blank(run_kernel("zeros", cost, np.zeros_like, model, dtype, order, True, shape))


@implements(np.ones_like)
def ones_like(
    a: Operand,
    dtype: DTypeLike | None = None,
    order: Order = "K",
    subok: bool = True,
    shape: Lengths | None = None,
    *,
    device: Device = None,
) -> Array:
    """A tensor of ones shaped like `a`, which recorded values can be assigned into."""
    return full_like(a, 1, dtype, order, subok, shape, device=device)


@implements(np.empty_like)
def empty_like(
    prototype: Operand,
    /,
    dtype: DTypeLike | None = None,
    order: Order = "K",
    subok: bool = True,
    shape: Lengths | None = None,
    *,
    device: Device = None,
) -> Array:
    """A tensor shaped like `prototype`, to assign into. It starts as zeros."""
    return zeros_like(prototype, dtype, order, subok, shape, device=device)


@implements(np.full_like)
def full_like(
    a: Operand,
    fill_value: Operand,
    dtype: DTypeLike | None = None,
    order: Order = "K",
    subok: bool = True,
    shape: Lengths | None = None,
    *,
    device: Device = None,
) -> Array:
    """A tensor shaped like `a`, filled with a value, which may be a tensor."""
    refuse_subok(subok)
    model = np.empty_like(metadata(operand(a)), dtype, order, shape=shape)
    layout: Any = "F" if np.isfortran(model) else "C"
    return full(model.shape, fill_value, model.dtype, layout, device=device)


@overload
def linspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    retstep: Literal[False] = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: Device = None,
) -> Tensor: ...
@overload
def linspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: Device = None,
) -> Any: ...
@implements_many(np.linspace)
def linspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: Device = None,
) -> Array:
    """Evenly spaced values from `start` to `stop`."""
    _check_device(device)
    ends: list[Any] = [x if type(x) in NUMBERS else operand(x) for x in (start, stop)]
    common = np.result_type(*map(plain, ends), 1.0)
    first, last = (np.asarray(x, common) if type(x) in NUMBERS else x for x in ends)
    num = operator.index(num)
    samples = _linspace(first, last, num, bool(endpoint))
    if axis:
        samples = np.moveaxis(samples, 0, axis)
    if dtype is not None:
        whole = np.issubdtype(dtype, np.integer)
        samples = (np.floor(plain(samples)) if whole else samples).astype(dtype)
    if not retstep:
        return samples
    gaps = num - bool(endpoint)
    return samples, (last.astype(common) - first.astype(common)) / gaps if gaps > 0 else np.nan


@implements(np.logspace)
def logspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    base: Operand = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Array:
    """Powers of `base` with evenly spaced exponents."""
    root: Any = base
    if type(base) not in NUMBERS:  # NumPy then takes numbers for arrays, which sets the dtype
        start, stop, root = operand(start), operand(stop), operand(base)
    exponents: Array = linspace(start, stop, num, endpoint)
    missing = max(np.ndim(root) + 1 - exponents.ndim, 0)
    exponents = np.expand_dims(exponents, tuple(range(1, 1 + missing)))
    samples = np.moveaxis(np.power(root, exponents), 0, axis)
    return samples.astype(samples.dtype if dtype is None else dtype)


@implements_many(np.meshgrid)
def meshgrid(
    *xi: Operand, copy: bool = True, sparse: bool = False, indexing: Literal["xy", "ij"] = "xy"
) -> tuple[Tensor, ...]:
    """Coordinate grids from coordinate vectors."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"`indexing` must be 'xy' or 'ij', not {indexing!r}.")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    grids = tuple(
        operand(x).reshape([-1 if other == axis else 1 for other in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    )
    if not sparse:
        grids = np.broadcast_arrays(*grids)
    return tuple(grid.copy() for grid in grids) if copy else grids


def _as_tensor(make: Callable[..., Any]) -> Callable[..., Any]:
    def made(*args: Any, **kwargs: Any) -> Array:
        what = f"an argument of `{make.__name__}`"
        settings = {name: constant(value, what) for name, value in kwargs.items()}
        return array(make(*constant(args, what), **settings))

    return made


# NumPy sends these here when they are given `like=t`.
DISPATCH[np.empty] = zeros
DISPATCH[np.ascontiguousarray] = lambda a, dtype=None: np.atleast_1d(asarray(a, dtype, "C"))
DISPATCH[np.asfortranarray] = lambda a, dtype=None: np.atleast_1d(asarray(a, dtype, "F"))
for _make in (
    *(np.arange, np.eye, np.identity, np.tri, np.require, np.loadtxt, np.genfromtxt),
    *(np.frombuffer, np.fromfile, np.fromfunction, np.fromiter, np.fromstring),
):
    DISPATCH[_make] = _as_tensor(_make)
