"""The one place where a gradient gets the shape and dtype of the tensor that it belongs to."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

from agrad.errors import GradientShapeError, NotDifferentiableError
from agrad.graph import costs
from agrad.graph.node import Node, Rules, Shape
from agrad.graph.value import Value, array_of, plain, wrap
from agrad.graph.views import BLANK
from agrad.graph.watched import usual_type, watched_type
from agrad.primitives.subclasses import MASKED, is_masked


def conform(grad: Any, node: Node) -> Any:
    """Undo broadcasting and type promotion. On a tensor, that is recorded too."""
    shape = node.shape
    if grad.shape != shape:
        axes = _broadcast_axes(shape, grad.shape)
        if type(grad) is np.ndarray and grad.dtype.char in "fd":
            # What `sum` would call, three layers further down.
            grad = np.add.reduce(grad, axes, None, None, 1 in shape)  # type: ignore[call-overload]
            grad = grad if grad.shape == shape else grad.reshape(shape)
        else:
            wide = np.float32 if grad.dtype == np.float16 else None  # which cannot count past 2048
            grad = grad.sum(axis=axes, dtype=wide).reshape(shape)
    if grad.dtype != node.dtype:
        if grad.dtype.kind == "c" and node.dtype.kind != "c":
            grad = grad.real
        grad = grad.astype(node.dtype)
    return grad


@functools.lru_cache(maxsize=1024)
def _broadcast_axes(shape: Shape, wider: Shape) -> tuple[int, ...]:
    """The axes of `wider` that broadcasting has added to `shape`, or may have stretched."""
    if not _stretches(shape, wider):
        raise GradientShapeError(
            f"a rule gave a gradient of shape {wider} for an operand of shape {shape}."
        )
    added = len(wider) - len(shape)
    return (*range(added), *(added + axis for axis, length in enumerate(shape) if length == 1))


def accept(
    grad: Any, node: Node, source: str, keep_graph: bool, also: Collection[Shape] = ()
) -> Any:
    """Check a gradient that comes from the user, and make it ours.

    `also` lists shapes that the tensor was broadcast to, which are summed rather than refused.
    """
    if is_masked(type(grad)):
        raise TypeError(f"{source}: {MASKED}")
    # An array is copied, since its owner may write to it later.
    array = plain(grad) if isinstance(grad, Value) else np.array(grad)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{source} must be a tensor or an array of numbers, not {grad!r:.80}.")
    if array.shape != node.shape and not (
        array.shape in also and _stretches(node.shape, array.shape)
    ):
        raise GradientShapeError(
            f"{source} has shape {array.shape}, but belongs to a tensor of shape {node.shape}. "
            "A gradient must have its tensor's shape."
        )
    if keep_graph and isinstance(grad, Value) and grad._node is not None:
        return conform(np.copy(grad), node)  # type: ignore[call-overload]
    return conform(array, node)


def watch_for_reads(grads: Iterable[Value | None]) -> None:
    """Before the user's code gets these gradients: prepare for `is_independent`."""
    for grad in grads:
        if grad is not None:
            grad.__class__ = watched_type(usual_type(grad), _stop_watching)


def _stop_watching(grad: Value) -> Any:
    grad.__class__ = usual_type(grad)
    return grad._array


def is_independent(returned: Any, grads: Iterable[Value | None]) -> bool:
    """Whether what the user's code returned cannot have been computed from these gradients."""
    return getattr(returned, "_view", None) is BLANK or all(
        grad is None or type(grad) is not usual_type(grad) for grad in grads
    )


def refuse_second_derivative(
    part: Any,
    given: Collection[Any],
    source: str,
    independent: bool,
    depends_on: Sequence[Node] = (),
) -> Any:
    """Make differentiating a gradient that was computed off the graph fail, rather than give 0.

    It stands for the gradients `given`, and is known to depend on the nodes `depends_on`. Zeros
    are a true constant only if they are `independent`: `g - target` may be zero by chance.
    """

    def refuse(grad: Any, saved: Any) -> NoReturn:
        raise NotDifferentiableError(
            f"{source} is a plain array or a detached tensor, so it has no derivative of its own. "
            "For higher derivatives, compute it from the incoming gradient (and a Function's "
            "ctx.saved_tensors) with np.* functions. To block it, return np.zeros_like(grad)."
        )

    sources = [*depends_on, *_nodes_of(given)]
    if not sources or _nodes_of([part]):
        return part
    all_zeros = independent and not depends_on and not plain(part).any()
    if all_zeros and any(plain(grad).any() for grad in given):
        return part  # zeros for a gradient that had values: it was blocked on purpose
    op = Rules("gradient off the graph", (refuse,) * len(sources))
    array = array_of(part) if isinstance(part, Value) else part
    return wrap(array, Node(op, tuple(sources), (), part.shape, part.dtype, costs.NODE))


def _nodes_of(grads: Iterable[Any]) -> list[Node]:
    return [grad._node for grad in grads if isinstance(grad, Value) and grad._node is not None]


def _stretches(shape: Shape, wider: Shape) -> bool:
    """Whether broadcasting can turn `shape` into `wider`."""
    added = len(wider) - len(shape)
    if added < 0:
        return False
    tail = wider[added:]
    return tail == shape or all(a in (1, b) for a, b in zip(shape, tail, strict=True))
