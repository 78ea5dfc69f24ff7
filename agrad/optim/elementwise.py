"""What agrad's own optimisers share: a rule that treats each real number by itself."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agrad import Tensor
from agrad.errors import warn
from agrad.optim.optimizer import Optimizer
from agrad.optim.updates import Options, Rule, State, working_dtype


class Elementwise(Optimizer):
    """An optimiser whose state is a count, "step", and arrays of the parameter's shape."""

    _state_names: frozenset[str]  # what a saved state must have

    def __setattr__(self, name: str, value: Any) -> None:
        # A user's subclass may have a `state` of its own.
        if name == "state" and type(self).__module__.startswith("agrad."):
            warn(
                "this optimiser does not read `state`, so setting it resets nothing. Use "
                '`optimizer.load_state_dict(optimizer.state_dict() | {"state": {}})`.',
                RuntimeWarning,
            )
        super().__setattr__(name, value)

    def update(
        self, value: NDArray[Any], grad: NDArray[Any], state: State, options: Options
    ) -> tuple[NDArray[Any], State]:
        """Return one parameter's next value and next state."""
        shape, dtype = value.shape, value.dtype
        if dtype.kind == "c":  # a complex number is two real ones
            pairs = _each(state, lambda x: _as_pairs(x, dtype))
            after, new = Elementwise.update(
                self, _as_pairs(value, dtype), _as_pairs(grad, dtype), pairs, options
            )
            return after.view(dtype)[..., 0], _each(new, lambda x: x.view(dtype)[..., 0])
        old = _each(state, lambda x: x.astype(dtype, copy=False).ravel())
        after, new = self._updated(value.ravel(), grad.ravel(), old, options)
        return after.reshape(shape), _each(new, lambda x: x.reshape(shape))

    def _rule(self) -> Rule:
        return Rule(self.update, self._passes, trusted=type(self).update is Elementwise.update)

    def _updated(self, value: Any, grad: Any, state: State, options: Options) -> tuple[Any, State]:
        """`update`, on flat arrays of real numbers."""
        raise NotImplementedError

    def _loaded_state(self, saved: Options, number: int, param: Tensor) -> State:
        if missing := self._state_names - set(saved):
            raise ValueError(f"parameter {number} lacks {sorted(missing)}.")
        state = {}
        for name, given in saved.items():
            shape = () if name == "step" else param.shape
            dtype = np.dtype(np.int64) if name == "step" else working_dtype(param.dtype)
            state[name] = array = Tensor(given, dtype).numpy()
            if array.shape != shape:
                raise ValueError(
                    f"`{name}` of parameter {number} has shape {array.shape}, not {shape}."
                )
        return state


def _each(state: State, function: Callable[[Any], Any]) -> State:
    return {name: x if name == "step" else function(x) for name, x in state.items()}


def _as_pairs(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.asarray(array, dtype, order="C")[..., None].view(np.finfo(dtype).dtype)
