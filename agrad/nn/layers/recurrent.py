"""`LSTM` and `GRU`: stacks of recurrences, in one direction or in both."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from agrad import Tensor
from agrad.engine.settings import check_count
from agrad.nn import functional
from agrad.nn.functional.dropouts import check_probability
from agrad.nn.functional.recurrent import gru_layer, lstm_layer
from agrad.nn.layers.base import Layer, uniform
from agrad.nn.parameter import Parameter
from agrad.primitives.operands import Array, Operand, operand


class _Recurrent(Layer):
    """Its weights are attributes such as `weight_ih_l0` and `bias_hh_l1_reverse`."""

    _gates: ClassVar[int]
    proj_size: int = 0

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        self._check_positive(input_size=input_size, hidden_size=hidden_size, num_layers=num_layers)
        check_probability(dropout)
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.bias, self.batch_first = bool(bias), batch_first
        self.dropout, self.bidirectional = dropout, bidirectional
        rows, width = self._gates * hidden_size, self.proj_size or hidden_size
        for layer in range(num_layers):
            inputs = width * len(self._suffixes(layer)) if layer else input_size
            shapes: dict[str, tuple[int, ...]]
            shapes = {"weight_ih": (rows, inputs), "weight_hh": (rows, width)}
            if bias:
                shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
            if self.proj_size:
                shapes["weight_hr"] = (self.proj_size, hidden_size)
            for suffix in self._suffixes(layer):
                for name, shape in shapes.items():
                    setattr(self, name + suffix, uniform(shape, hidden_size, dtype))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Parameter: ...

    def flatten_parameters(self) -> None:
        """Does nothing, as on PyTorch's CPU."""

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 2 if self.bidirectional else 1]

    def _weights(self, suffix: str) -> list[Any]:
        names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        return [getattr(self, name + suffix, None) for name in names]

    def _recur(self, x: Array, states: list[Array], suffix: str, reverse: bool) -> Sequence[Tensor]:
        """One layer in one direction, over (time, batch, features): its outputs and last states."""
        raise NotImplementedError

    def _run(
        self, input: Operand, given: Sequence[Operand] | None, widths: dict[str, int]
    ) -> tuple[Tensor, list[Tensor]]:
        """The top layer's outputs, and the last value of each of the states named in `widths`."""
        x = self._time_first(source := operand(input))
        first = self._first_states(x, given, widths, batched=source.ndim == 3)
        last: list[list[Tensor]] = []
        for layer in range(self.num_layers):
            if layer:
                x = functional.dropout(x, self.dropout, self.training)
            outputs = []
            for direction, suffix in enumerate(self._suffixes(layer)):
                states = [state[len(last)] for state in first]
                output, *states = self._recur(x, states, suffix, reverse=direction == 1)
                outputs.append(output)
                last.append(states)
            x = np.concatenate(outputs, -1) if self.bidirectional else outputs[0]
        stacked: list[Any] = [np.stack(states) for states in zip(*last, strict=True)]
        if source.ndim == 2:
            return x[:, 0], [state[:, 0] for state in stacked]
        return (x.swapaxes(0, 1) if self.batch_first else x), stacked

    def _time_first(self, x: Array) -> Array:
        order = "batch, time" if self.batch_first else "time, batch"
        needed = f"({order}, {self.input_size}) or (time, {self.input_size})"
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size:
            raise self._wrong_shape("an input", needed, x)
        result = x[:, None] if x.ndim == 2 else x.swapaxes(0, 1) if self.batch_first else x
        if not len(result):
            raise self._wrong_shape("an input", needed, x, "It takes at least one step in time.")
        return result

    def _first_states(
        self, x: Array, given: Sequence[Operand] | None, widths: dict[str, int], batched: bool
    ) -> list[Array]:
        count, batch = self.num_layers * len(self._suffixes(0)), x.shape[1]
        if given is None:
            dtype = self._weights("_l0")[0].dtype
            return [np.zeros((count, batch, width), dtype) for width in widths.values()]
        states = list(map(operand, given))
        for state, (name, width) in zip(states, widths.items(), strict=True):
            if state.shape != (needed := (count, batch, width) if batched else (count, width)):
                hint = "Its first axis counts layers times directions, even with batch_first."
                raise self._wrong_shape(name, needed, state, hint)
        return states if batched else [state[:, None] for state in states]


class LSTM(_Recurrent):
    """A long short-term memory. A call gives `output, (h_n, c_n)`.

    The input is (time, batch, input_size), or (batch, time, input_size) with `batch_first`, or has
    no batch. The states are (num_layers * directions, batch, hidden_size), and start at zero unless
    you pass `(h_0, c_0)`. `dropout` applies between layers, and `proj_size` narrows `h`.

    >>> output, (h, c) = ag.nn.LSTM(3, 8, num_layers=2)(np.ones((5, 4, 3)))
    >>> output.shape, h.shape
    ((5, 4, 8), (2, 4, 8))
    """

    _gates = 4

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        check_count("proj_size", proj_size)
        if proj_size and proj_size >= hidden_size:
            raise ValueError(f"LSTM needs proj_size={proj_size} below hidden_size={hidden_size}.")
        self.proj_size = proj_size
        sizes = (input_size, hidden_size, num_layers)
        super().__init__(*sizes, bias, batch_first, dropout, bidirectional, dtype=dtype)

    def forward(
        self, input: Operand, hx: Sequence[Operand] | None = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        if hx is not None and not (isinstance(hx, tuple | list) and len(hx) == 2):
            raise TypeError("LSTM needs its first states as a pair, as in lstm(x, (h_0, c_0)).")
        widths = {"h_0": self.proj_size or self.hidden_size, "c_0": self.hidden_size}
        output, (h, c) = self._run(input, hx, widths)
        return output, (h, c)

    def _recur(self, x: Array, states: list[Array], suffix: str, reverse: bool) -> Sequence[Tensor]:
        (h, c), (w_ih, w_hh, b_ih, b_hh) = states, self._weights(suffix)
        if not self.proj_size:
            return lstm_layer(x, h, c, w_ih, w_hh, b_ih, b_hh, reverse)
        # With h = w_hr @ m, this is a plain LSTM on m whose recurrent weight is w_hh @ w_hr. The
        # first h comes from no m, so it enters as more features of the first step's input.
        w_hr = getattr(self, "weight_hr" + suffix)
        is_first = np.arange(len(x)) == (len(x) - 1 if reverse else 0)
        x = np.concatenate([x, np.where(is_first[:, None, None], h, 0)], -1)
        w_ih, zeros = np.concatenate([w_ih, w_hh], 1), np.zeros(c.shape, c.dtype)
        outputs, m, c = lstm_layer(x, zeros, c, w_ih, w_hh @ w_hr, b_ih, b_hh, reverse)
        return functional.linear(outputs, w_hr), functional.linear(m, w_hr), c


class GRU(_Recurrent):
    """A gated recurrent unit. A call gives `output, h_n`, with the shapes of `LSTM`'s."""

    _gates = 3

    def forward(self, input: Operand, hx: Operand | None = None) -> tuple[Tensor, Tensor]:
        output, (h,) = self._run(input, None if hx is None else [hx], {"h_0": self.hidden_size})
        return output, h

    def _recur(self, x: Array, states: list[Array], suffix: str, reverse: bool) -> Sequence[Tensor]:
        w_ih, w_hh, b_ih, b_hh = self._weights(suffix)
        return gru_layer(x, states[0], w_ih, w_hh, b_ih, b_hh, reverse)
