"""Checkpoints: regions whose values are computed again in backward, instead of being stored."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from agrad.autograd.tape import Slot, Tape
from agrad.engine.backward.call import Call, Options
from agrad.engine.backward.visit import Procedure, Steps, Visit
from agrad.engine.drivers.requests import Kernel, Nested, UserCode
from agrad.graph import costs
from agrad.graph.interpreter import interpreting, is_tracing
from agrad.graph.node import Extras, MultiOutputNode, Node, Rules
from agrad.graph.value import wrap
from agrad.graph.views import held_array
from agrad.modes import MODE, Block

P = ParamSpec("P")
T = TypeVar("T")

_EDGE = Rules("checkpoint edge", (lambda grad, saved: grad,))


def checkpoint(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Return `function(*args, **kwargs)`, and keep none of the values computed on the way.

    Backward computes them again from a tape of the operations. `function` itself runs once, so it
    may draw random numbers, read weights that later change, and return anything.

    >>> w = ag.tensor(2.0, requires_grad=True)
    >>> ag.checkpoint(lambda x: x * w * w, 5.0).backward_sync()
    >>> w.grad.item()
    20.0
    """
    if inspect.iscoroutinefunction(function):
        raise TypeError(
            "checkpoint() takes a plain function, since backward cannot replay what an async one "
            "awaits. Checkpoint the parts between its awaits."
        )
    if not MODE.get().enabled or is_tracing():
        return function(*args, **kwargs)
    tape = Tape()
    try:
        with interpreting(tape):
            result = function(*args, **kwargs)
    finally:
        outputs = tape.seal()
    if outputs:
        op = _Checkpoint(tape, [slot for _, slot in outputs])
        inputs = [wrap(array, node) for _, array, node in tape.inputs]
        tape.inputs = [(slot, None, None) for slot, _, _ in tape.inputs]
        op.record(inputs, [tensor for tensor, _ in outputs])
    return result


class _Checkpoint:
    """A sealed region as one op: from the outside tensors that it read to those that it left."""

    def __init__(self, tape: Tape, slots: list[Slot]) -> None:
        self.tape, self.slots = tape, slots

    def record(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """Make the outputs those of one node, which lets go of the graph that computed them."""
        saved = (self, [x._array for x in inputs])
        node = MultiOutputNode(_REPLAY, tuple(x._node for x in inputs), saved, self.tape.cost)
        node.extras = Extras()
        for position, tensor in enumerate(outputs):
            tensor._node = node.output(position, held_array(tensor))
        mode = MODE.get()
        for instrument in mode.instruments:
            instrument.recorded(node)
        if isinstance(outer := mode.interpreter, Tape):
            outer.user_code = outer.user_code or self.tape.user_code
            outer.log(self.again, tuple(inputs), tuple(outputs))

    def again(self, *inputs: Any) -> tuple[Any, ...]:
        """Run as one op on an outer region's tape."""
        outputs = tuple(output.detach() for output in self.replay(inputs))
        self.record(inputs, outputs)
        return outputs

    def replay(self, inputs: Sequence[Any]) -> list[Any]:
        with Block(enabled=True, interpreter=None):
            return self.tape.replay(inputs, self.slots)


class _Replay(Procedure):
    __slots__ = ()

    def backward(
        self, visit: Visit, node: Node, grad: Any, saved: Any, receivers: Sequence[Node | None]
    ) -> Steps:
        region, arrays = saved
        # The inner call stops at these. Higher derivatives go on through them, to the real graph.
        edges = [
            Node(_EDGE, (parent,), (), parent.shape, parent.dtype, costs.NODE)
            for parent in node.parents
        ]
        inputs = list(map(wrap, arrays, edges))
        if forward := region.tape.user_code:
            # Debug mode looks through the wrapper, and so names the user's line.
            replay = functools.update_wrapper(functools.partial(_quietly), forward)
            outputs = yield UserCode(
                "the replay of a checkpoint's Function", replay, (region, inputs)
            )
        else:
            outputs = yield Kernel(region.tape.cost, region.replay, inputs)

        create_graph, used = visit.call.options.create_graph, sorted(grad.parts)
        inner = Call(
            [outputs[position]._node for position in used],
            [grad.parts[position] for position in used],
            {edge for edge, receiver in zip(edges, receivers, strict=True) if receiver},
            Options(create_graph, create_graph),
            host=visit,
        )
        del outputs, inputs
        yield Nested(inner)
        return [inner.results.pop(edge, None) for edge in edges]


def _quietly(region: _Checkpoint, inputs: Sequence[Any]) -> list[Any]:
    with np.errstate(all="ignore"):  # the forward pass has already warned
        return region.replay(inputs)


_REPLAY = _Replay("checkpoint", frees=True)
