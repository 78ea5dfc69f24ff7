"""Leaving the world of tensors: on purpose, or with an error if a gradient would be lost."""

from __future__ import annotations

import math
import operator
from typing import Any, Literal, Self, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from agrad.errors import NotDifferentiableError
from agrad.graph.scalars import as_buffer, is_scalar, of_same_kind
from agrad.graph.value import Tensor, Value, array_of, concrete, is_recorded, wrap
from agrad.graph.watched import usual_type
from agrad.primitives.strides import is_dense
from agrad.tensors.scipy_advice import advice

_USUAL_DTYPES = frozenset(map(np.dtype, (bool, int, float, complex)))  # which repr leaves out
_OWN_SLOTS = frozenset({"_array", "_leaf", "_node", "_view"})
_TO_NUMBER = "turns a tensor into a Python number"
_TO_TEXT = "turns a tensor into text"


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    view = array.view()
    view.setflags(write=False)
    return view


class Conversion(Value):
    """To arrays, numbers, text and pickles."""

    __slots__ = ()

    def numpy(self) -> NDArray[Any]:
        """The values, as a read-only array. Nothing is copied, and they never change."""
        return read_only(concrete(self, "turns a tensor into an array"))

    def item(self, *index: Any) -> Any:
        """The value of a tensor of one element, as a Python number."""
        return concrete(self, _TO_NUMBER).item(*index)

    def tolist(self) -> Any:
        """The values, as nested lists."""
        return concrete(self, "turns a tensor into a list").tolist()

    def tobytes(self, order: Literal["C", "F", "A"] = "C") -> bytes:
        """The values, as raw bytes."""
        return self.numpy().tobytes(order)

    def detach(self) -> Tensor:
        """A tensor with the same values and no graph. Writing to either leaves the other alone."""
        return of_same_kind(wrap(array_of(self)), self)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        self._refuse_if_recorded("a plain array")
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    def __float__(self) -> float:
        self._refuse_if_recorded("a float")
        return float(concrete(self, _TO_NUMBER))

    def __complex__(self) -> complex:
        self._refuse_if_recorded("a complex number")
        return complex(concrete(self, _TO_NUMBER))

    def __int__(self) -> int:
        return int(concrete(self, _TO_NUMBER))

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(concrete(self, _TO_NUMBER).item(), ndigits)

    def __floor__(self) -> int:
        return cast(int, math.floor(concrete(self, _TO_NUMBER).item()))

    def __ceil__(self) -> int:
        return cast(int, math.ceil(concrete(self, _TO_NUMBER).item()))

    def __trunc__(self) -> int:
        return int(concrete(self, _TO_NUMBER))

    def __index__(self) -> int:
        return operator.index(concrete(self, _TO_NUMBER))

    def __bool__(self) -> bool:
        return bool(concrete(self, "branches on a value"))

    def __format__(self, spec: str) -> str:
        return format(concrete(self, _TO_TEXT), spec)

    def __str__(self) -> str:
        return str(concrete(self, _TO_TEXT))

    def __repr__(self) -> str:
        data = concrete(self, _TO_TEXT)
        kind = usual_type(self)
        prefix = "tensor(" if kind is Value.result_type else f"{kind.__name__}("
        parts = [np.array2string(data, separator=", ", prefix=prefix, suffix=")")]
        if data.size > np.get_printoptions()["threshold"] or (not data.size and data.ndim > 1):
            parts.append(f"shape={data.shape}")
        if data.dtype not in _USUAL_DTYPES or not data.size:
            parts.append(f"dtype={data.dtype}")
        if self._node is not None:
            parts.append("requires_grad=True")
        return f"{prefix}{', '.join(parts)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (usual_type(self),), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        """The values, a leaf's `requires_grad` and `.grad`, and attributes. Hooks stay behind."""
        tensor = cast(Tensor, self)
        if is_recorded(tensor) and not tensor.is_leaf:
            raise NotDifferentiableError(
                "a pickle or a deep copy would lose the graph of a computed tensor (or of a .grad "
                "after create_graph=True). Use t.detach() for its values alone, or t.copy() for a "
                "copy that stays connected."
            )
        return {
            "data": concrete(self, "copies or pickles a tensor"),
            "requires_grad": tensor.requires_grad and tensor.is_leaf,
            "grad": tensor.grad if tensor.is_leaf else None,
            "attributes": self._attributes(),
            "scalar": is_scalar(self),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        array = state["data"]
        self._array, self._node = array if is_dense(array) else np.array(array), None
        tensor = cast(Tensor, self)
        if not state.get("scalar"):  # see Note [Scalars]. Older pickles do not say
            as_buffer(tensor)
        tensor.requires_grad_(state["requires_grad"])
        tensor.grad = state["grad"]
        for name, value in state["attributes"].items():
            object.__setattr__(self, name, value)

    def __copy__(self) -> Self:
        """A leaf's copy is a new leaf. A computed tensor's copy stays connected to its graph."""
        twin: Self = of_same_kind(object.__new__(usual_type(self)), self)
        if not is_recorded(self) or cast(Tensor, self).is_leaf:
            twin.__setstate__(self.__getstate__())
            return twin
        Value.result_type.__init__(cast(Tensor, twin), self)
        for name, value in self._attributes().items():
            object.__setattr__(twin, name, value)
        return twin

    def _attributes(self) -> dict[str, Any]:
        """What a subclass keeps, in its `__dict__` or in slots of its own."""
        attributes, slots = cast("tuple[Any, Any]", object.__getstate__(self))
        return (attributes or {}) | {name: slots[name] for name in slots if name not in _OWN_SLOTS}

    def _refuse_if_recorded(self, target: str) -> None:
        if not is_recorded(self):
            return
        on_purpose = "To drop it on purpose, use .item(), .numpy() or .detach()."
        if found := advice():
            raise NotDifferentiableError(
                f"{found[0]} turns this tensor into {target}, which would drop its gradient. "
                f"{found[1]} {on_purpose}"
            )
        raise NotDifferentiableError(
            f"turning this tensor into {target} would drop its gradient. To keep it, use np.* "
            "functions, ag.array([a, b]) for a list of tensors, ag.r_ and ag.c_ for NumPy's, and "
            f"ag.zeros(shape) as a buffer to write into. {on_purpose}"
        )
