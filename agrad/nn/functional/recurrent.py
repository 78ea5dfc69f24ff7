"""The recurrence of an LSTM or a GRU over one layer and direction, as one node.

The inputs of all steps go through their weights first, in one large product. Only the product with
the hidden state is left for the loop. The loops are written for arrays and tensors alike: under
`create_graph` the steps are taken again, recorded. See Note [One formula].
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from agrad import native
from agrad.graph import costs
from agrad.graph.value import Tensor
from agrad.nn.functional.activations import logistic
from agrad.nn.functional.dense import linear
from agrad.nn.functional.formulas import Stash, cast, real, widened
from agrad.nn.functional.gating import gated, gated_product
from agrad.ops.linalg.matrix_product import as_rows, product
from agrad.ops.linalg.tiles import flop_cost
from agrad.primitives.batching import BatchRule, holds_batched, stacked
from agrad.primitives.op import Op, primitive
from agrad.primitives.operands import Array, Operand

_STEP = 20 * costs.NODE  # nanoseconds of NumPy's overhead in one step


def _split(gates: Array, count: int) -> list[Array]:
    width = gates.shape[-1] // count
    return [gates[..., i * width : (i + 1) * width] for i in range(count)]


def _lstm_steps(inputs: Array, h: Array, c: Array, weight: Array) -> tuple[Array, Array, Array]:
    """Every hidden state and cell state from the given ones on, and every step's four gates."""
    states, cells, gates = [h], [c], []
    for step in np.unstack(inputs):
        admit, retain, news, emit = _split(step + product(h, weight.T), 4)
        admit, retain, news, emit = logistic(admit), logistic(retain), np.tanh(news), logistic(emit)
        c = retain * c + admit * news
        h = emit * np.tanh(c)
        states.append(h)
        cells.append(c)
        gates.append(np.concatenate([admit, retain, news, emit], -1))
    return np.stack(states), np.stack(cells), np.stack(gates)


def _lstm_steps_back(g: tuple[Array, ...], weight: Array, kept: tuple[Array, ...]) -> list[Array]:
    """The gradients of the inputs, the first hidden state and the first cell state."""
    g_outputs, g_h, g_c = g
    cells, parts = np.unstack(kept[1]), []
    steps = zip(np.unstack(g_outputs), np.unstack(kept[2]), cells[:-1], cells[1:], strict=True)
    for g_output, gates, before, after in reversed(list(steps)):
        admit, retain, news, emit = _split(gates, 4)
        g_h, shown = g_h + g_output, np.tanh(after)
        g_c = g_c + gated(emit * (1 - shown * shown), g_h)
        g_gates = [
            gated(news * admit * (1 - admit), g_c),
            gated(before * retain * (1 - retain), g_c),
            gated(admit * (1 - news * news), g_c),
            gated(shown * emit * (1 - emit), g_h),
        ]
        parts.append(np.concatenate(g_gates, -1))
        g_h, g_c = product(parts[-1], weight), gated(retain, g_c)
    return [np.stack(parts[::-1]), g_h, g_c]


def _lstm_forward(inputs: Any, h: Any, c: Any, weight: Any) -> tuple[Any, Stash]:
    fused = native.kernels("cells", _cost(inputs, h), inputs, h, c, weight)
    states, cells, _ = kept = (fused.lstm_steps if fused else _lstm_steps)(inputs, h, c, weight)
    return (states[1:], states[-1].copy(), cells[-1].copy()), Stash(kept)


def _lstm_rule(position: int) -> Callable[..., Array]:
    def rule(g: Any, inputs: Array, h: Array, c: Array, weight: Array, stash: Any) -> Array:
        kept = stash.kept if stash else _lstm_steps(inputs, h, c, weight)
        fused = stash and native.kernels("cells", _cost(inputs, h), *kept)
        steps_back = fused.lstm_steps_back if fused else _lstm_steps_back
        parts = _shared(stash, g, lambda: steps_back(_filled(g, kept[0]), weight, kept))
        return parts[position] if position < 3 else _weight_gradient(parts[0], kept[0])

    return rule


def _gru_steps(inputs: Array, h: Array, weight: Array, bias: Array) -> tuple[Array, Array]:
    """Every hidden state from the given one on, and each step's gates and what it recalled."""
    states, gates = [h], []
    for step in np.unstack(inputs):
        reset, retain, news = _split(step, 3)
        to_reset, to_retain, recalled = _split(product(h, weight.T) + bias, 3)
        reset, retain = logistic(reset + to_reset), logistic(retain + to_retain)
        news = np.tanh(news + reset * recalled)
        h = news + retain * (h - news)
        states.append(h)
        gates.append(np.concatenate([reset, retain, news, recalled], -1))
    return np.stack(states), np.stack(gates)


def _gru_steps_back(g: tuple[Array, ...], weight: Array, kept: tuple[Array, ...]) -> list[Array]:
    """The gradients of the inputs, the first hidden state and each step's product with it."""
    g_outputs, g_h = g
    of_inputs, of_products = [], []
    steps = zip(np.unstack(g_outputs), np.unstack(kept[1]), np.unstack(kept[0])[:-1], strict=True)
    for g_output, gates, before in reversed(list(steps)):
        reset, retain, news, recalled = _split(gates, 4)
        g_h = g_h + g_output
        g_news = gated((1 - retain) * (1 - news * news), g_h)
        g_reset = gated(recalled * reset * (1 - reset), g_news)
        g_retain = gated((before - news) * retain * (1 - retain), g_h)
        of_inputs.append(np.concatenate([g_reset, g_retain, g_news], -1))
        of_products.append(np.concatenate([g_reset, g_retain, gated(reset, g_news)], -1))
        g_h = gated(retain, g_h) + product(of_products[-1], weight)
    return [np.stack(of_inputs[::-1]), g_h, np.stack(of_products[::-1])]


def _gru_forward(inputs: Any, h: Any, weight: Any, bias: Any) -> tuple[Any, Stash]:
    fused = native.kernels("cells", _cost(inputs, h), inputs, h, weight, bias)
    states, _ = kept = (fused.gru_steps if fused else _gru_steps)(inputs, h, weight, bias)
    return (states[1:], states[-1].copy()), Stash(kept)


def _gru_rule(position: int) -> Callable[..., Array]:
    def rule(g: Any, inputs: Array, h: Array, weight: Array, bias: Array, stash: Any) -> Array:
        kept = stash.kept if stash else _gru_steps(inputs, h, weight, bias)
        fused = stash and native.kernels("cells", _cost(inputs, h), *kept)
        steps_back = fused.gru_steps_back if fused else _gru_steps_back
        parts = _shared(stash, g, lambda: steps_back(_filled(g, kept[0]), weight, kept))
        return _weight_gradient(parts[2], kept[0]) if position == 2 else parts[min(position, 2)]

    return rule


def _shared(stash: Stash | None, g: Any, compute: Callable[[], list[Array]]) -> list[Array]:
    return compute() if stash is None else stash.once(g, compute)


def _filled(g: tuple[Array | None, ...], states: Array) -> tuple[Array, ...]:
    """The outputs' gradients, with zeros for those that were not used."""
    shapes = [(len(states) - 1, *states.shape[1:]), *[states.shape[1:]] * (len(g) - 1)]
    return tuple(
        np.zeros(shape, states.dtype) if part is None else part
        for part, shape in zip(g, shapes, strict=True)
    )


def _weight_gradient(g_products: Array, states: Array) -> Array:
    return gated_product(as_rows(g_products).T, as_rows(states[:-1]))


def _cost(inputs: Any, h: Any) -> float:
    per_gate = 4 * costs.ELEMENT + 2 * h.shape[-1] * flop_cost(inputs.dtype)
    return float(len(inputs) * _STEP + inputs.size * per_gate)


def _batching(states: int) -> BatchRule:
    """With shared weights, the examples join the batch. So many states follow the inputs."""

    def rule(op: Op, size: int, inputs: Any, *others: Any) -> Any:
        if holds_batched(others[states:]):
            return NotImplemented
        (steps, batch, gates), hidden = inputs.shape, others[0].shape[-1]
        outputs, *last = op(
            stacked(inputs, size).swapaxes(0, 1).reshape((steps, size * batch, gates)),
            *[stacked(x, size).reshape((size * batch, hidden)) for x in others[:states]],
            *others[states:],
        )
        outputs = outputs.reshape((steps, size, batch, hidden)).swapaxes(0, 1)
        return outputs, *[x.reshape((size, batch, hidden)) for x in last]

    return rule


_lstm = primitive(
    "lstm", _lstm_forward, *map(_lstm_rule, range(4)), cost=_cost, stash=True, batch=_batching(2)
)
_gru = primitive(
    "gru", _gru_forward, *map(_gru_rule, range(4)), cost=_cost, stash=True, batch=_batching(1)
)


def _operands(name: str, *given: Operand | None) -> tuple[list[Array], np.dtype[Any]]:
    """The sequence and the rest in one dtype to compute in, and the dtype for the results."""
    pairs = [None if x is None else real(x, name) for x in given]
    dtype = np.result_type(*[pair[1] for pair in pairs if pair])
    arrays: list[Array] = [pair and cast(pair[0], widened(dtype)) for pair in pairs]
    if not len(arrays[0]):
        raise ValueError(f"{name} needs at least one step, not a sequence of {arrays[0].shape}.")
    return arrays, dtype


def _check_shapes(name: str, inputs: Array, rest: list[Array]) -> None:
    """The kernels check no index, and a layer's weights can be replaced."""
    hidden = rest[0].shape[-1]
    state, gates = (inputs.shape[1], hidden), (4 if name == "LSTM" else 3) * hidden
    weight = (gates, hidden)
    needed = [state, state, weight] if name == "LSTM" else [state, weight, (gates,)]
    if inputs.shape[2:] != (gates,) or [x.shape for x in rest] != needed:
        raise ValueError(
            f"this {name}'s weights and states do not fit each other. For {hidden} hidden features "
            f"it needs a weight_ih of {gates} rows, not {inputs.shape[-1]}, and the others in "
            f"shapes {needed}, not {[x.shape for x in rest]}."
        )


def _run(op: Op, inputs: Array, rest: list[Array], reverse: bool, dtype: np.dtype[Any]) -> Any:
    _check_shapes(op.name.upper(), inputs, rest)
    outputs, *last = op(inputs[::-1] if reverse else inputs, *rest)
    return tuple(cast(x, dtype) for x in (outputs[::-1] if reverse else outputs, *last))


def lstm_layer(
    x: Operand,
    h: Operand,
    c: Operand,
    weight_ih: Operand,
    weight_hh: Operand,
    bias_ih: Operand | None,
    bias_hh: Operand | None,
    reverse: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """All hidden states for `x` of shape (time, batch, features), then the last `h` and `c`."""
    arrays, dtype = _operands("LSTM", x, h, c, weight_ih, weight_hh, bias_ih, bias_hh)
    sequence, state, cell, w_ih, w_hh, b_ih, b_hh = arrays
    bias = b_hh if b_ih is None else b_ih if b_hh is None else b_ih + b_hh
    outputs, state, cell = _run(
        _lstm, linear(sequence, w_ih, bias), [state, cell, w_hh], reverse, dtype
    )
    return outputs, state, cell


def gru_layer(
    x: Operand,
    h: Operand,
    weight_ih: Operand,
    weight_hh: Operand,
    bias_ih: Operand | None,
    bias_hh: Operand | None,
    reverse: bool = False,
) -> tuple[Tensor, Tensor]:
    """All hidden states for `x` of shape (time, batch, features), then the last of them."""
    arrays, dtype = _operands("GRU", x, h, weight_ih, weight_hh, bias_ih, bias_hh)
    sequence, state, w_ih, w_hh, b_ih, b_hh = arrays
    bias = np.zeros(len(w_hh), w_hh.dtype) if b_hh is None else b_hh
    outputs, state = _run(_gru, linear(sequence, w_ih, b_ih), [state, w_hh, bias], reverse, dtype)
    return outputs, state
