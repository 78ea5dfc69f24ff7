"""What agrad's own optimisers share: a rule that treats each real number by itself."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from agrad import Tensor
from agrad.optim.optimizer import Optimizer
from agrad.optim.updates import Options, State, working_dtype


class Elementwise(Optimizer):
    """An optimiser whose state is a count, "step", and arrays of the parameter's shape."""

    _state_names: frozenset[str]  # what a saved state must have

    def update(
        self, value: NDArray[Any], grad: NDArray[Any], state: State, options: Options
    ) -> tuple[NDArray[Any], State]:
        """Return one parameter's next value and next state."""
        shape, dtype, real = value.shape, value.dtype, value.real.dtype

        def flat(array: NDArray[Any]) -> NDArray[Any]:  # a complex number is two real ones
            return np.ascontiguousarray(array, dtype).reshape(-1).view(real)

        def shaped(array: NDArray[Any]) -> NDArray[Any]:
            return array.view(dtype).reshape(shape)

        old = {name: x if name == "step" else flat(x) for name, x in state.items()}
        after, new = self._updated(flat(value), flat(grad), old, options)
        return shaped(after), {name: x if name == "step" else shaped(x) for name, x in new.items()}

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
