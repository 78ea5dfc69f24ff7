"""`Parameter`, and the tensors that stand in for a module's own in its twins."""

from __future__ import annotations

from typing import Any, NoReturn, Self, TypeVar

from agrad import Tensor
from agrad.graph.leaf import Version
from agrad.graph.scalars import as_buffer
from agrad.graph.value import array_of
from agrad.graph.views import ReadOnly
from agrad.graph.watched import usual_type

T = TypeVar("T", bound=Tensor)


class Parameter(Tensor):
    """A tensor that a `Module` counts among its parameters. It starts a graph of its own.

    Made from another tensor, it acts as a copy: to tie two weights, assign the same `Parameter`.
    It takes attributes of your own, as in `weight.no_decay = True`.
    """

    def __init__(self, data: Any, requires_grad: bool = True) -> None:
        super().__init__(data.detach() if isinstance(data, Tensor) else data, None, requires_grad)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Unfreeze or freeze this parameter, and return it."""
        was_fixed = is_fixed(self)
        super().requires_grad_(requires_grad)
        return _FIXED.guard(self) if was_fixed else self

    # Without this, PyTorch's `weight.data = values` would add an attribute and change no weight.
    @property
    def data(self) -> NoReturn:
        raise AttributeError(
            "a Parameter has no `data`. Read its values with .detach() or .numpy(), and change "
            "them with `with ag.no_grad(): parameter.assign(values)`."
        )

    @data.setter
    def data(self, values: Any) -> None:
        self.data  # noqa: B018


class _FixedBuffer(Tensor):
    """A buffer of a snapshot. It knows the live one, which is where running statistics go."""

    __slots__ = ("original",)
    original: Tensor

    def __reduce__(self) -> tuple[Any, ...]:
        return self.detach().__reduce__()  # a copy is a buffer of its own

    def __copy__(self) -> Any:
        return self.detach()


_FIXED = ReadOnly(
    "this tensor belongs to a snapshot, which never changes. Write to the module that the snapshot "
    "was taken from, and give the optimiser that module's parameters."
)
_GIVEN = ReadOnly(
    "this parameter stands in for a value that was given to functional_call, which a write to it "
    "would not reach. Change that value before the call."
)
_GIVEN_ARRAY = ReadOnly(
    "this buffer stands in for an array that was given to functional_call, which a write to it "
    "would not reach. Give it as a tensor, or leave it out. To update no statistics, call eval()."
)


def fixed(tensor: Tensor, is_buffer: bool) -> Tensor:
    """A snapshot's stand-in for a tensor: it keeps today's value, and shares the gradient."""
    if isinstance(tensor, Parameter):
        twin: Tensor = _alias_as(usual_type(tensor), tensor, tensor._attributes())
        if isinstance(twin._node, Version):  # so that freezing and unfreezing it cuts no gradient
            twin._leaf = twin._node.leaf
        return _FIXED.guard(twin)
    if is_buffer:
        return _FIXED.guard(_alias_as(_FixedBuffer, tensor, {"original": original(tensor)}))
    scratch: Tensor = as_buffer(_alias_as(usual_type(tensor), tensor, tensor._attributes()))
    return _FIXED.guard(scratch) if tensor.requires_grad and tensor.is_leaf else scratch


def as_parameter(value: Tensor, like: Parameter) -> Tensor:
    """`value`, graph and all, as a parameter, so that `parameters()` still finds it in a twin."""
    if isinstance(value, Parameter):
        return value
    stand_in: Tensor = _alias_as(usual_type(like), value, like._attributes())
    return _GIVEN.guard(stand_in)


def given_array(copy: Tensor) -> Tensor:
    """The stand-in for a buffer whose value was given as a plain array."""
    return _GIVEN_ARRAY.guard(copy)


def original(tensor: Any) -> Any:
    """For a buffer of a snapshot, the live buffer. Anything else is returned as it is."""
    return tensor.original if isinstance(tensor, _FixedBuffer) else tensor


def is_fixed(tensor: object) -> bool:
    """Whether this tensor belongs to a snapshot."""
    return getattr(tensor, "_view", None) is _FIXED


def _alias_as(kind: type[T], tensor: Tensor, attributes: dict[str, Any]) -> T:
    result = object.__new__(kind)
    result._node = tensor._node  # the node before the array: see Note [Writes]
    result._array = array_of(tensor)
    for name, value in attributes.items():
        object.__setattr__(result, name, value)
    return result
