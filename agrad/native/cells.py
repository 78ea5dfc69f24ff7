"""The loops of LSTM and GRU, with one kernel and one product a step. See Note [Native kernels].

Each function stands in for the one of its name in `nn/functional/recurrent.py`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from agrad.native.compiling import helper, kernel, packed, reads, writes
from agrad.native.elementary import ONE, gated, logistic, tanh
from agrad.ops.linalg.tiles import whole
from agrad.ops.linalg.weight_product import times_weight


def _history(first: Any, steps: int) -> Any:
    states = np.empty((steps + 1, *first.shape), np.float32)
    states[0] = first
    return states


def lstm_steps(inputs: Any, h: Any, c: Any, weight: Any) -> tuple[Any, Any, Any]:
    states, cells = _history(h, len(inputs)), _history(c, len(inputs))
    gates, turned = np.empty(inputs.shape, np.float32), weight.T
    for t, step in enumerate(inputs):
        gates[t] = times_weight(states[t], turned)
        _lstm_step(packed(step), gates[t], cells[t], cells[t + 1], states[t + 1])
    return states, cells, gates


def lstm_steps_back(g: tuple[Any, ...], weight: Any, kept: tuple[Any, ...]) -> list[Any]:
    (_, cells, gates), g_h, g_c = kept, packed(g[1]), np.array(g[2], order="C")
    parts = np.empty(gates.shape, np.float32)
    for t in reversed(range(len(gates))):
        _lstm_step_back(packed(g[0][t]), g_h, g_c, gates[t], cells[t], cells[t + 1], parts[t])
        g_h = whole(parts[t], weight)
    return [parts, g_h, g_c]


def gru_steps(inputs: Any, h: Any, weight: Any, bias: Any) -> tuple[Any, Any]:
    states = _history(h, len(inputs))
    gates = np.empty((*inputs.shape[:2], 4 * h.shape[1]), np.float32)
    for t, step in enumerate(inputs):
        products = times_weight(states[t], weight.T)
        products += bias
        _gru_step(packed(step), packed(products), gates[t], states[t], states[t + 1])
    return states, gates


def gru_steps_back(g: tuple[Any, ...], weight: Any, kept: tuple[Any, ...]) -> list[Any]:
    (states, gates), g_h = kept, np.array(g[1], order="C")
    of_inputs = np.empty((*gates.shape[:2], len(weight)), np.float32)
    of_products = np.empty_like(of_inputs)
    for t in reversed(range(len(gates))):
        _gru_step_back(packed(g[0][t]), g_h, gates[t], states[t], of_inputs[t], of_products[t])
        g_h += whole(of_products[t], weight)
    return [of_inputs, g_h, of_products]


@helper
def _quarters(row: Any) -> tuple[Any, Any, Any, Any]:
    width = len(row) // 4
    return row[:width], row[width : 2 * width], row[2 * width : 3 * width], row[3 * width :]


@helper
def _thirds(row: Any) -> tuple[Any, Any, Any]:
    width = len(row) // 3
    return row[:width], row[width : 2 * width], row[2 * width :]


@kernel(reads(2), writes(2), reads(2), writes(2), writes(2))
def _lstm_step(inputs: Any, gates: Any, before: Any, after: Any, h: Any) -> None:
    """`gates` comes with the hidden state's product in it."""
    for b in range(len(h)):
        admit, retain, news, emit = _quarters(gates[b])
        to_admit, to_retain, to_news, to_emit = _quarters(inputs[b])
        for i in range(len(admit)):
            admit[i] = logistic(admit[i] + to_admit[i])
            retain[i] = logistic(retain[i] + to_retain[i])
        for i in range(len(admit)):
            news[i] = tanh(news[i] + to_news[i])
            emit[i] = logistic(emit[i] + to_emit[i])
        for i in range(len(admit)):
            c = after[b, i] = retain[i] * before[b, i] + admit[i] * news[i]
            h[b, i] = emit[i] * tanh(c)


@kernel(reads(2), reads(2), writes(2), reads(2), reads(2), reads(2), writes(2))
def _lstm_step_back(
    g_output: Any, g_h: Any, g_c: Any, gates: Any, before: Any, after: Any, parts: Any
) -> None:
    # Each loop writes few arrays: the compiler gives up on one with many that might overlap.
    for b in range(len(g_h)):
        admit, retain, news, emit = _quarters(gates[b])
        g_admit, g_retain, g_news, g_emit = _quarters(parts[b])
        for i in range(len(admit)):
            g, shown = g_h[b, i] + g_output[b, i], tanh(after[b, i])
            g_emit[i] = gated(shown * emit[i] * (ONE - emit[i]), g)
            g_c[b, i] += gated(emit[i] * (ONE - shown * shown), g)
        for i in range(len(admit)):
            g = g_c[b, i]
            g_admit[i] = gated(news[i] * admit[i] * (ONE - admit[i]), g)
            g_news[i] = gated(admit[i] * (ONE - news[i] * news[i]), g)
        for i in range(len(admit)):
            g = g_c[b, i]
            g_retain[i] = gated(before[b, i] * retain[i] * (ONE - retain[i]), g)
            g_c[b, i] = gated(retain[i], g)


@kernel(reads(2), reads(2), writes(2), reads(2), writes(2))
def _gru_step(inputs: Any, products: Any, gates: Any, before: Any, after: Any) -> None:
    for b in range(len(after)):
        reset, retain, news, recalled = _quarters(gates[b])
        new, old = _thirds(inputs[b]), _thirds(products[b])
        for i in range(len(reset)):
            reset[i] = logistic(new[0][i] + old[0][i])
            retain[i] = logistic(new[1][i] + old[1][i])
        for i in range(len(reset)):
            recalled[i] = old[2][i]
            news[i] = tanh(new[2][i] + reset[i] * old[2][i])
        for i in range(len(reset)):
            after[b, i] = news[i] + retain[i] * (before[b, i] - news[i])


@kernel(reads(2), writes(2), reads(2), reads(2), writes(2), writes(2))
def _gru_step_back(
    g_output: Any, g_h: Any, gates: Any, before: Any, of_inputs: Any, of_products: Any
) -> None:
    for b in range(len(g_h)):
        reset, retain, news, recalled = _quarters(gates[b])
        new, old = _thirds(of_inputs[b]), _thirds(of_products[b])
        for i in range(len(reset)):
            g = g_h[b, i] = g_h[b, i] + g_output[b, i]
            new[2][i] = gated((ONE - retain[i]) * (ONE - news[i] * news[i]), g)
        for i in range(len(reset)):
            g = new[2][i]
            old[2][i] = gated(reset[i], g)
            new[0][i] = old[0][i] = gated(recalled[i] * reset[i] * (ONE - reset[i]), g)
        for i in range(len(reset)):
            g, slope = g_h[b, i], (before[b, i] - news[i]) * retain[i] * (ONE - retain[i])
            new[1][i] = old[1][i] = gated(slope, g)
            g_h[b, i] = gated(retain[i], g)
