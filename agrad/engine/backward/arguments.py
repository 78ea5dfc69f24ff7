"""From the arguments of `backward()` and `grad()` to a call, and from a call to its results."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from typing import Any

import numpy as np

from agrad.engine.backward.call import Call, Options
from agrad.engine.backward.gradients import accept
from agrad.engine.settings import check_count
from agrad.graph.interpreter import unrepeatable
from agrad.graph.leaf import Leaf, Version
from agrad.graph.node import Node, refuse_partial
from agrad.graph.scalars import as_buffer
from agrad.graph.value import Tensor, Value, as_value, plain
from agrad.modes import GradMode


def backward_call(
    roots: Any,
    gradients: Any,
    retain_graph: bool | None,
    create_graph: bool,
    inputs: Any,
    max_staleness: int | None,
) -> Call:
    nodes, seeds = _roots_and_seeds(roots, gradients, create_graph, max_staleness)
    destinations: dict[Node, Leaf] | None = None
    if inputs is not None:
        tensors = _tensors(inputs, "inputs")
        destinations = {
            node: tensor._retained_leaf()
            for tensor, node in zip(tensors, _input_nodes(tensors), strict=True)
        }
    unrepeatable("writes .grad")
    retain_graph = create_graph if retain_graph is None else retain_graph
    options = Options(retain_graph, create_graph, max_staleness, True, destinations)
    return Call(nodes, seeds, destinations, options)


def grad_call(
    outputs: Any,
    inputs: Any,
    gradients: Any,
    retain_graph: bool | None,
    create_graph: bool,
    allow_unused: bool,
    max_staleness: int | None,
) -> tuple[Call, list[Node]]:
    nodes, seeds = _roots_and_seeds(outputs, gradients, create_graph, max_staleness)
    wanted = _input_nodes(_tensors(inputs, "inputs"))
    retain_graph = create_graph if retain_graph is None else retain_graph
    required = () if allow_unused else wanted
    options = Options(retain_graph, create_graph, max_staleness, False, None, required)
    return Call(nodes, seeds, set(wanted), options), wanted


def grad_results(call: Call, wanted: list[Node], allow_unused: bool) -> tuple[Any, ...]:
    results = call.take_results()

    def result(node: Node) -> Tensor | None:
        if node not in results and allow_unused:
            return None
        # It is in the graph, or planning would have failed, but a Function may give it None.
        grad = results[node] if node in results else np.zeros(node.shape, node.dtype)
        return as_buffer(as_value(grad))

    return tuple(map(result, wanted))


def _tensors(given: Any, name: str) -> list[Value]:
    several = isinstance(given, Iterable) and not isinstance(given, Value | np.ndarray | str)
    tensors = list(given) if several else [given]
    if not tensors:
        raise RuntimeError(f"{name} is empty. Pass at least one tensor.")
    for tensor in tensors:
        if not isinstance(tensor, Value):
            fix = "Make one with ag.tensor(data, requires_grad=True)."
            if inspect.isroutine(tensor):
                fix = "For the gradient of a function, use ag.func.grad(f)(x)."
            raise TypeError(
                f"{name} must be a tensor or a sequence of tensors, but got "
                f"{type(tensor).__name__}. {fix}"
            )
    return tensors


def _input_nodes(tensors: list[Value]) -> list[Node]:
    nodes: list[Node] = []
    for index, tensor in enumerate(tensors):
        node = tensor._node
        if node is None:
            raise RuntimeError(
                f"input {index} does not require grad. Create it with requires_grad=True, before "
                "the forward pass."
            )
        refuse_partial(node)
        nodes.append(node.leaf if isinstance(node, Version) else node)
    return nodes


def _roots_and_seeds(
    roots: Any, gradients: Any, create_graph: bool, max_staleness: int | None
) -> tuple[list[Node], list[Any]]:
    if max_staleness is not None:
        check_count("max_staleness", max_staleness)
    if isinstance(roots, Value):
        if gradients is None and roots._node is not None:  # nearly every call
            return [roots._node], [_one(roots)]
        tensors: list[Value] = [roots]
        # PyTorch lets one root's gradient come in a list of its own.
        listed = isinstance(gradients, list | tuple) and len(gradients) == 1
        if listed and (
            gradients[0] is None
            or (
                isinstance(gradients[0], Value | np.ndarray)
                and gradients[0].shape == roots._array.shape  # type: ignore[union-attr]
            )
        ):
            gradients = gradients[0]
        gradients = [gradients]
    else:
        tensors = _tensors(roots, "the outputs")
        if gradients is None:
            gradients = [None] * len(tensors)
        elif not isinstance(gradients, list | tuple):
            gradients = [gradients]
        if len(gradients) != len(tensors):
            raise RuntimeError(
                f"got {len(gradients)} gradients for {len(tensors)} outputs. Pass one for each, "
                "with None for a scalar output."
            )
    nodes, seeds = [], []
    for tensor, gradient in zip(tensors, gradients, strict=True):
        node = tensor._node
        if node is None:
            raise RuntimeError(
                "this tensor does not require grad, so there is nothing to differentiate. Compute "
                "it from a tensor made with requires_grad=True, outside ag.no_grad(). In a hook or "
                "a Function, that takes `with ag.enable_grad():`."
            )
        nodes.append(node)
        seeds.append(_one(tensor) if gradient is None else _seed(gradient, node, create_graph))
    return nodes, seeds


def _one(tensor: Value) -> Any:
    data = tensor._array
    if data.size != 1:
        raise RuntimeError(
            f"a gradient can be implied only for a scalar, and this tensor has shape {data.shape}. "
            "Reduce it first, as in t.sum().backward(), or pass a gradient of that shape."
        )
    if data.dtype.kind == "c":
        raise RuntimeError(
            "a gradient can be implied only for a real scalar, and this one is complex. Use "
            "t.real or abs(t), or pass a gradient."
        )
    return np.array(1, data.dtype, ndmin=data.ndim)


def _seed(gradient: Any, node: Node, create_graph: bool) -> Any:
    if node.dtype.kind != "c" and np.iscomplexobj(plain(gradient)):
        raise RuntimeError(
            "the gradient is complex, but its tensor is real. Pass gradient.real if that is meant."
        )
    with GradMode(True):
        return accept(gradient, node, "the gradient that was passed", create_graph)
