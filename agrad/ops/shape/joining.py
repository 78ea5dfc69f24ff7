"""Joining and splitting."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from agrad.graph import costs
from agrad.graph.node import Shape
from agrad.graph.scalars import as_element
from agrad.graph.value import Tensor, plain
from agrad.ops.indexing.keys import along
from agrad.ops.indexing.subscripts import getitem, mark_slice
from agrad.primitives import batching
from agrad.primitives.following import metadata
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Operand, constant, operand
from agrad.primitives.publishing import implements, implements_many

__all__ = [
    "append",
    "apply_along_axis",
    "array_split",
    "block",
    "column_stack",
    "concat",
    "concatenate",
    "dsplit",
    "dstack",
    "hsplit",
    "hstack",
    "split",
    "stack",
    "unstack",
    "vsplit",
    "vstack",
]

Casting = Literal["no", "equiv", "safe", "same_kind", "unsafe"]
Sections = int | Sequence[int] | Operand


def _filled(g: tuple[Array, ...], shapes: Iterable[Shape]) -> list[Array]:
    """The gradients of several outputs, with zeros for those that were not used."""
    zero = np.zeros((), next(part for part in g if part is not None).dtype)
    pairs = zip(g, shapes, strict=True)
    return [np.broadcast_to(zero, shape) if part is None else part for part, shape in pairs]


_concatenate = primitive(
    "concatenate",
    lambda arrays, axis, edges, dtype, casting: np.concatenate(
        arrays, axis, dtype=dtype, casting=casting
    ),
    lambda g, position, axis, edges: g[along(axis, slice(edges[position], edges[position + 1]))],
    variadic=True,
    cost=0,
    holomorphic=False,
    batch=batching.along("axis"),
)
_stack = primitive(
    "stack",
    lambda arrays, axis, dtype, casting: np.stack(arrays, axis, dtype=dtype, casting=casting),
    lambda g, position, axis: g[along(axis % g.ndim, position)],
    variadic=True,
    cost=0,
    holomorphic=False,
    batch=batching.along("axis", new_axes=1),
)
# One node for all the pieces: a slice each would cost the whole array per piece in backward.
_split = primitive(
    "split",
    lambda x, axis, edges: tuple(x[along(axis, slice(*e))] for e in itertools.pairwise(edges)),
    lambda g, out_shape, axis: np.concatenate(_filled(g, out_shape), axis),
    cost=lambda x, out: x.size * costs.ELEMENT + len(out) * costs.NODE,
    forward_cost=lambda *_: 0,  # it gives views
    holomorphic=False,
    batch=batching.along("axis"),
)
_unstack = primitive(
    "unstack",
    lambda x, axis: tuple(np.moveaxis(x, axis, 0)),
    lambda g, out_shape, axis: np.stack(_filled(g, out_shape), axis),
    cost=lambda x, out: x.size * costs.ELEMENT + len(out) * costs.NODE,
    forward_cost=lambda *_: 0,  # it gives views
    holomorphic=False,
    batch=batching.along("axis"),
)


def _join(
    parts: list[Array], axis: int, dtype: DTypeLike | None = None, casting: Casting = "same_kind"
) -> Array:
    shapes = [x.shape for x in parts]
    if not (shapes and shapes[0] and len(set(map(len, shapes))) == 1):
        np.concatenate([metadata(x) for x in parts], axis)  # raises, in NumPy's words
    axis = normalize_axis_index(axis, len(shapes[0]))
    edges = tuple(itertools.accumulate([shape[axis] for shape in shapes], initial=0))
    return _concatenate(parts, axis, edges, dtype, casting)


@implements(np.concatenate)
def concatenate(
    arrays: Iterable[Operand],
    /,
    axis: int | None = 0,
    *,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> Array:
    """Join along an existing axis."""
    if axis is not None:
        return _join([operand(x) for x in arrays], axis, dtype, casting)
    given: list[Any] = [x if type(x) in (int, float, complex) else operand(x) for x in arrays]
    if dtype is None and given:
        dtype = np.result_type(*map(plain, given))  # Python numbers adapt to the arrays
    return _join([operand(x).reshape(-1) for x in given], 0, dtype, casting)


concat = concatenate


@implements(np.stack)
def stack(
    arrays: Iterable[Operand],
    axis: int = 0,
    *,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> Array:
    """Join along a new axis."""
    return _stack(list(arrays), operator.index(axis), dtype, casting)


@implements(np.hstack)
def hstack(
    tup: Iterable[Operand], *, dtype: DTypeLike | None = None, casting: Casting = "same_kind"
) -> Array:
    """Join along the second axis, or the only one."""
    parts = [np.atleast_1d(operand(x)) for x in tup]
    return _join(parts, 1 if parts and parts[0].ndim > 1 else 0, dtype, casting)


@implements(np.vstack)
def vstack(
    tup: Iterable[Operand], *, dtype: DTypeLike | None = None, casting: Casting = "same_kind"
) -> Array:
    """Join along the first axis, with vectors as rows."""
    return _join([np.atleast_2d(operand(x)) for x in tup], 0, dtype, casting)


@implements(np.dstack)
def dstack(tup: Iterable[Operand]) -> Array:
    """Join along the third axis."""
    return _join([np.atleast_3d(operand(x)) for x in tup], 2)


@implements(np.column_stack)
def column_stack(tup: Iterable[Operand]) -> Array:
    """Join along the second axis, with vectors as columns."""
    return _join([x.reshape(-1, 1) if x.ndim < 2 else x for x in map(operand, tup)], 1)


@implements(np.append)
def append(arr: Operand, values: Operand, axis: int | None = None) -> Array:
    """Add values at the end."""
    parts = [operand(arr), operand(values)]
    return _join([x.reshape(-1) for x in parts], 0) if axis is None else _join(parts, axis)


@implements(np.block)
def block(arrays: Operand) -> Array:
    """Assemble an array from nested lists of blocks."""
    depth, ndim = _nesting(arrays)

    def assemble(blocks: Any, levels: int) -> Array:
        if levels:
            return _join([assemble(item, levels - 1) for item in blocks], -levels)
        x = operand(blocks)
        missing = max(ndim, depth) - x.ndim
        return x.reshape((1,) * missing + x.shape) if missing else x

    return assemble(arrays, depth) if depth else np.copy(operand(arrays))


def _nesting(blocks: Any) -> tuple[int, int]:
    """How deep the lists go, and the most axes that a block has."""
    if isinstance(blocks, tuple):
        raise TypeError("np.block arranges blocks by lists only. Replace the tuple with a list.")
    if not isinstance(blocks, list):
        return 0, operand(blocks).ndim
    found = [_nesting(item) for item in blocks]
    if len({depth for depth, _ in found}) != 1:
        raise ValueError("the lists given to np.block must be equally deep, and none empty.")
    return found[0][0] + 1, max(ndim for _, ndim in found)


@implements_many(np.array_split)
def array_split(ary: Operand, indices_or_sections: Sections, axis: int = 0) -> list[Tensor]:
    """Split at given indices, or into pieces of nearly equal length."""
    x = operand(ary)
    axis = normalize_axis_index(axis, x.ndim)
    length, cuts = x.shape[axis], constant(indices_or_sections, "where to split")
    if np.ndim(cuts):
        edges = (0, *(slice(cut).indices(length)[1] for cut in cuts), length)
    elif (count := int(cuts)) > 0:
        each, longer = divmod(length, count)
        edges = tuple(i * each + min(i, longer) for i in range(count + 1))
    else:
        raise ValueError(f"the number of sections must be at least 1, not {cuts}.")
    keys = [along(axis, slice(*pair)) for pair in itertools.pairwise(edges)]
    if list(edges) != sorted(edges):  # the pieces overlap
        return [getitem(x, key) for key in keys]
    return [
        mark_slice(part, x, key) for part, key in zip(_split(x, axis, edges), keys, strict=True)
    ]


@implements_many(np.split)
def split(ary: Operand, indices_or_sections: Sections, axis: int = 0) -> list[Tensor]:
    """Split at given indices, or into pieces of equal length."""
    x, cuts = operand(ary), constant(indices_or_sections, "where to split")
    length = x.shape[normalize_axis_index(axis, x.ndim)]
    if not np.ndim(cuts) and cuts and length % cuts:
        raise ValueError(
            f"an axis of length {length} does not split into {cuts} equal pieces. Use "
            "np.array_split for unequal ones."
        )
    return array_split(x, cuts, axis)


def _with_axes(ary: Operand, ndim: int, name: str) -> Array:
    x = operand(ary)
    if x.ndim < ndim:
        raise ValueError(f"`{name}` needs at least {ndim} axes, but the shape is {x.shape}.")
    return x


@implements_many(np.hsplit)
def hsplit(ary: Operand, indices_or_sections: Sections) -> list[Tensor]:
    """Split along the second axis, or the only one."""
    x = _with_axes(ary, 1, "hsplit")
    return split(x, indices_or_sections, min(1, x.ndim - 1))


@implements_many(np.vsplit)
def vsplit(ary: Operand, indices_or_sections: Sections) -> list[Tensor]:
    """Split along the first axis."""
    return split(_with_axes(ary, 2, "vsplit"), indices_or_sections, 0)


@implements_many(np.dsplit)
def dsplit(ary: Operand, indices_or_sections: Sections) -> list[Tensor]:
    """Split along the third axis."""
    return split(_with_axes(ary, 3, "dsplit"), indices_or_sections, 2)


@implements_many(np.unstack)
def unstack(x: Operand, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices along an axis. For many slices, its backward is far cheaper than indexing each."""
    a = _with_axes(x, 1, "unstack")
    axis = normalize_axis_index(axis, a.ndim)
    parts: tuple[Array, ...] = _unstack(a, axis) if a.shape[axis] else ()
    if a.ndim == 1:  # NumPy gives scalars, which are no views
        return tuple(map(as_element, parts))
    return tuple(mark_slice(part, a, along(axis, i)) for i, part in enumerate(parts))


@implements(np.apply_along_axis)
def apply_along_axis(
    func1d: Callable[..., Operand], axis: int, arr: Operand, *args: Any, **kwargs: Any
) -> Array:
    """Call a function on each line along an axis. The results are promoted to one dtype."""
    x = operand(arr)
    axis = normalize_axis_index(axis, x.ndim)
    others = x.shape[:axis] + x.shape[axis + 1 :]
    if 0 in others:
        raise ValueError(f"shape {x.shape} has no lines along axis {axis} to apply a function to.")
    lines = unstack(np.moveaxis(x, axis, -1).reshape(math.prod(others), x.shape[axis]))
    results: Array = stack([func1d(line, *args, **kwargs) for line in lines])
    added = results.shape[1:]
    moved = range(-len(added), 0), range(axis, axis + len(added))
    return np.moveaxis(results.reshape(others + added), *moved)
