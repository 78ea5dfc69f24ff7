"""Running an op that has no batching rule, once for each example."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from agrad.func.batching.refusals import refuse
from agrad.func.batching.stacks import unstacked
from agrad.func.trees import like
from agrad.graph.batched import Batched
from agrad.graph.value import Value
from agrad.primitives.batching import holds_batched
from agrad.primitives.constant_op import ConstantOp
from agrad.primitives.op import Op
from agrad.primitives.operands import NUMBERS
from agrad.tensors.conversion import read_only

_WRITE_TO_TENSOR = (
    "Write `a = a + t` instead of `a += t`, or make the array a tensor, with ag.zeros(shape)."
)


def loop(op: Op, size: int, *args: Any) -> Any:
    """The batching rule that every op has. See Note [Batching rules]."""
    count = max(size, 1)
    if isinstance(op, ConstantOp):  # it may be any of NumPy's functions, and write to an argument
        args = _protected(args)
    try:
        results = [op(*example) for example in examples_of(args, count)]
    except ValueError as error:
        if "read-only" not in str(error):
            raise
        refuse("writes a value into a plain array", _WRITE_TO_TENSOR)
    if results[0] is None:
        refuse("writes a value into a plain array or a file", _WRITE_TO_TENSOR)
    return joined(f"`{op.name}`", results, size)


def examples_of(x: Any, count: int) -> Sequence[Any]:
    """What an argument is for each example."""
    if type(x) is Batched:
        return unstacked(x.stack)
    if not holds_batched(x):
        return [x] * count
    columns = [examples_of(item, count) for item in x]
    return [list(row) if isinstance(x, list) else row for row in zip(*columns, strict=True)]


def joined(name: str, results: Sequence[Any], size: int) -> Any:
    """The stack of one result for each example, or a tuple of stacks for tuples."""
    first = results[0]
    if isinstance(first, (list, tuple)):
        if all(len(result) == len(first) for result in results):
            return like(first, [joined(name, part, size) for part in zip(*results, strict=True)])
    elif not (isinstance(first, Value | np.ndarray | np.generic) or type(first) in NUMBERS):
        refuse(f"passes {name} a value", "Return the value, and use it outside.")
    elif len({np.shape(result) for result in results}) == 1:
        stack = np.stack(results)
        return stack if size else stack[:0]
    refuse(
        f"gets from {name} a shape",
        "Keep every element and mask the others, as in np.where(x > 0, x, 0) for x[x > 0].",
    )


def _protected(x: Any) -> Any:
    """Read-only copies of the arrays in `x`. Not views: `ufunc.at` would write to those."""
    if type(x) is Batched:
        return Batched(_protected(x.stack), x.level)
    if type(x) in (list, tuple):
        return type(x)(map(_protected, x))
    return read_only(x.copy("K")) if type(x) is np.ndarray else x
