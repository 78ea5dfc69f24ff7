"""`einsum`, composed of diagonals, sums and matrix products, so that it runs at BLAS speed."""

from __future__ import annotations

import functools
import operator
import string
from collections import Counter
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike

from agrad.graph.node import Shape
from agrad.ops.linalg.matrix_product import product
from agrad.ops.linalg.products import arranged
from agrad.primitives.following import in_c_order, metadata
from agrad.primitives.operands import Array, operand
from agrad.primitives.publishing import implements
from agrad.primitives.strides import memory_order

__all__ = ["einsum"]

_LETTERS = string.ascii_uppercase + string.ascii_lowercase  # what a sublist's numbers stand for


class _Term(NamedTuple):
    """An array with a label for each axis."""

    array: Array
    labels: str


class _Plan(NamedTuple):
    inputs: list[str]  # each operand's labels, the ellipsis spelled out
    output: str
    lengths: dict[str, int]  # after broadcasting
    steps: list[tuple[int, ...]]  # which terms to merge, as in `np.einsum_path`


@implements(np.einsum)
def einsum(
    *operands: Any, optimize: Any = False, dtype: DTypeLike | None = None, casting: Any = "safe"
) -> Array:
    """Einstein summation, by subscripts or by sublists.

    Operands are always multiplied in pairs, through BLAS. Unless `optimize` names another order,
    the greedy one is used.

    >>> x = ag.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
    >>> np.einsum("ii", x).backward_sync()
    >>> x.grad.numpy().tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    subscripts, given = _spelled(operands)
    arrays = [operand(x) for x in given]
    if isinstance(optimize, list):  # a path, which the cache must be able to hash
        optimize = tuple(tuple(step) if isinstance(step, list) else step for step in optimize)
    plan = _plan(subscripts, tuple(x.shape for x in arrays), optimize)
    common = np.result_type(*[x.dtype for x in arrays]) if dtype is None else np.dtype(dtype)

    terms = []
    for x, labels in zip(arrays, plan.inputs, strict=True):
        if not np.can_cast(x.dtype, common, casting):
            raise TypeError(
                f"einsum cannot cast {x.dtype} to {common} with casting={casting!r}. Use astype() "
                "first."
            )
        terms.append(_distinct(x if x.dtype == common else x.astype(common), labels, plan.lengths))
    for step in plan.steps:
        term, *others = [terms[position] for position in step]
        terms = [term for position, term in enumerate(terms) if position not in step]
        while others:
            other = others.pop(0)
            needed = plan.output + "".join(later.labels for later in (*terms, *others))
            term = _merged(term, other, needed, plan.lengths)
        terms.append(term)

    x, labels = _summed(terms[0], plan.output)
    if not plan.output:
        return x[()]  # a scalar, though the last step may have been a view
    if len(plan.output) > 1 and (len(arrays) > 1 or set(plan.inputs[0]) != set(labels)):
        # Laid out as NumPy's result is, so that a reshape of it is a view where NumPy's is.
        layouts = tuple((x.shape, metadata(x).strides) for x in arrays)
        order = _memory_order(tuple(plan.inputs), plan.output, layouts)
        x, labels = in_c_order(_transposed(x, labels, order)), order
    x = _transposed(x, labels, plan.output)
    return x[...] if x is arrays[0] else x


def _transposed(x: Array, labels: str, wanted: str) -> Array:
    return x if labels == wanted else x.transpose([labels.index(label) for label in wanted])


@functools.lru_cache(maxsize=512)
def _memory_order(
    inputs: tuple[str, ...], output: str, layouts: tuple[tuple[Shape, Shape], ...]
) -> str:
    """The output's labels from the longest stride to the shortest, as NumPy's iterator picks."""
    labels = output + "".join(sorted(set("".join(inputs)) - set(output)))
    blanks = []  # they have the operands' strides, and are never read
    for own, (shape, strides) in zip(inputs, layouts, strict=True):
        lengths, steps = dict.fromkeys(labels, 1), dict.fromkeys(labels, 0)
        for label, length, stride in zip(own, shape, strides, strict=True):
            lengths[label] = 2 if length > 1 else 1
            steps[label] += stride
        blanks.append(as_strided(np.empty(1, bool), [*lengths.values()], [*steps.values()]))
    axes = list(range(len(labels)))
    nditer: Any = np.nditer  # its stubs know neither None as an operand nor lists of lists
    iterator = nditer(
        [*blanks, None],
        ["reduce_ok"],
        [["readonly"]] * len(blanks) + [["readwrite", "allocate"]],
        op_axes=[axes] * len(blanks) + [[axis if axis < len(output) else -1 for axis in axes]],
    )
    return "".join(output[axis] for axis in memory_order(iterator.operands[-1]))


def _spelled(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts and the operands, however they were given."""
    if isinstance(arguments[0], str | bytes):
        first = arguments[0]
        return first.decode() if isinstance(first, bytes) else first, arguments[1:]

    def letter(item: Any) -> str:
        if item is Ellipsis:
            return "..."
        if not 0 <= operator.index(item) < len(_LETTERS):
            raise ValueError(f"an einsum sublist takes numbers from 0 to 51, not {item}.")
        return _LETTERS[item]

    subscripts = ",".join("".join(map(letter, sublist)) for sublist in arguments[1::2])
    if len(arguments) % 2:
        return f"{subscripts}->{''.join(map(letter, arguments[-1]))}", arguments[:-1:2]
    return subscripts, arguments[::2]


@functools.lru_cache(maxsize=512)
def _plan(subscripts: str, shapes: tuple[Shape, ...], optimize: Any) -> _Plan:
    np.einsum(subscripts, *[np.zeros((1,) * len(shape)) for shape in shapes])  # checks the syntax
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    if not arrow:
        counts = Counter(filter(str.isalpha, left))
        output = "..." + "".join(sorted(label for label in counts if counts[label] == 1))

    spare = "".join(letter for letter in _LETTERS if letter not in left)
    inputs, widest = [], 0
    for labels, shape in zip(left.split(","), shapes, strict=True):
        width = len(shape) - len(labels.replace("...", ""))
        inputs.append(labels.replace("...", spare[:width][::-1]))
        widest = max(widest, width)
    output = output.replace("...", spare[:widest][::-1])

    lengths: dict[str, int] = {}
    for labels, shape in zip(inputs, shapes, strict=True):
        for label, length in zip(labels, shape, strict=True):
            known = lengths.get(label, 1)
            if length != shape[labels.index(label)] or (
                length != known and 1 not in (length, known)
            ):
                raise ValueError(
                    f"einsum cannot apply {subscripts!r} to shapes {list(shapes)}: the axes "
                    f"labelled {'...' if label in spare else label!r} differ in length."
                )
            lengths[label] = known if length == 1 else length

    if isinstance(optimize, bool | None):
        if len(shapes) <= 2:
            return _Plan(inputs, output, lengths, [tuple(range(len(shapes)))])
        optimize = ("greedy", np.iinfo(np.int64).max)  # with a memory limit, it may not pair all
    if optimize[0] == "einsum_path":
        optimize = list(optimize)
    blanks = [np.broadcast_to(0.0, shape) for shape in shapes]
    path, _ = np.einsum_path(f"{','.join(inputs)}->{output}", *blanks, optimize=optimize)
    return _Plan(inputs, output, lengths, path[1:])


def _distinct(x: Array, labels: str, lengths: dict[str, int]) -> _Term:
    """An operand with no label twice, and without the axes along which it is broadcast."""
    while len(set(labels)) < len(labels):
        label = max(labels, key=labels.count)
        first, last = labels.index(label), labels.rindex(label)
        x = np.diagonal(x, 0, first, last)
        labels = labels[:first] + labels[first + 1 : last] + labels[last + 1 :] + label
    full = [
        label for label, length in zip(labels, x.shape, strict=True) if length == lengths[label]
    ]
    if len(full) < len(labels):
        x = x.reshape([lengths[label] for label in full])
    return _Term(x, "".join(full))


def _summed(term: _Term, needed: str) -> _Term:
    """The term summed over the labels that are not needed."""
    x, labels = term
    axes = tuple(axis for axis, label in enumerate(labels) if label not in needed)
    if not axes:
        return term
    return _Term(x.sum(axes, x.dtype), "".join(label for label in labels if label in needed))


def _merged(a: _Term, b: _Term, needed: str, lengths: dict[str, int]) -> _Term:
    """The product of two terms, as one batch of matrix products."""
    a, b = _summed(a, needed + b.labels), _summed(b, needed + a.labels)
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label in b.labels and label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]

    def grouped(term: _Term, *groups: list[str]) -> Array:
        axes = [term.labels.index(label) for group in groups for label in group]
        shape = tuple(prod(lengths[label] for label in group) for group in groups)
        return arranged(term.array, axes, shape)

    if inner:
        leading = [[label] for label in batch]
        labels = "".join(batch + rows + columns)
        out = product(grouped(a, *leading, rows, inner), grouped(b, *leading, inner, columns))
        return _Term(arranged(out, [], tuple(lengths[label] for label in labels)), labels)
    labels = a.labels + "".join(columns)
    x, y = (grouped(t, *[[c] if c in t.labels else [] for c in labels]) for t in (a, b))
    return _Term(x * y, labels)
