"""What the layers share: their `repr`, their first weights and their errors."""

from __future__ import annotations

import inspect
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from agrad import Tensor
from agrad.engine.settings import check_count
from agrad.nn.module import Module
from agrad.nn.parameter import Parameter
from agrad.nn.random import generator
from agrad.primitives.operands import Array, Operand


def parameter(values: Any, dtype: DTypeLike | None) -> Parameter:
    """A parameter that takes over `values`. It is float32 unless `dtype` says otherwise."""
    return Parameter(Tensor(values, np.float32 if dtype is None else dtype, copy=False))


def uniform(shape: tuple[int, ...], fan_in: int, dtype: DTypeLike | None) -> Parameter:
    """A parameter that is drawn evenly from within 1 / sqrt(fan_in) of zero."""
    bound = 1 / math.sqrt(fan_in) if fan_in else 0
    return parameter(generator().uniform(-bound, bound, shape), dtype)


class Layer(Module):
    """A module whose `repr` shows the arguments that it keeps under their own names.

    An attribute that a layer gains needs a default on the class, since older pickles lack it.
    """

    def extra_repr(self) -> str:
        names = inspect.signature(type(self).__init__).parameters
        settings = {name: vars(self)[name] for name in names if name in vars(self)}
        if "bias" in settings and not isinstance(settings["bias"], bool):
            settings["bias"] = settings["bias"] is not None
        return ", ".join(
            f"{name}={getattr(value, '__name__', None) or repr(value)}"
            for name, value in settings.items()
            if not isinstance(value, Tensor | Module) and not self._is_default(name, value)
        )

    def _is_default(self, name: str, value: object) -> bool:
        return isinstance(value, bool | str) and value == getattr(type(self), name, None)

    def _wrong_shape(self, what: str, needed: object, got: Array, hint: str = "") -> ValueError:
        name = type(self).__name__
        return ValueError(f"{name} needs {what} of shape {needed}, not {got.shape}. {hint}".strip())

    def _check_positive(self, **sizes: int) -> None:
        for name, size in sizes.items():
            check_count(name, size)
            if size == 0:
                raise ValueError(f"{type(self).__name__} needs {name} to be 1 or more, not 0.")


class InPlaceLayer(Layer):
    """A layer that takes PyTorch's `inplace`, with its meaning. It saves no memory here."""

    inplace: bool = False

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace

    def _result(self, input: Operand, output: Tensor) -> Tensor:
        if not self.inplace or output is input:
            return output
        if isinstance(input, Tensor):
            return input.assign(output)
        if isinstance(input, np.ndarray):
            if not (input.flags.writeable and np.can_cast(output.dtype, input.dtype, "same_kind")):
                raise ValueError(
                    f"{type(self).__name__}(inplace=True) cannot write {output.dtype} into an "
                    f"array that is read-only or of a lower kind ({input.dtype}). Pass "
                    "inplace=False."
                )
            input[...] = output.numpy()
        return output
