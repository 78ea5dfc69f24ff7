"""Pickling that lifts out tensors, arrays and Dask's handles, wherever in an object they are.

This is how a tensor in a closure or a model becomes an input of the remote node, like an argument.
"""

from __future__ import annotations

import dataclasses
import io
import marshal
import pickle
from collections.abc import Sequence
from types import CodeType, MethodType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import numpy as np
from dask.base import DaskMethodsMixin
from distributed import Future
from numpy.typing import NDArray

import agrad as ag
from agrad.distributed.global_tensors import unimportable_copy, uses_global_tensors

_TENSOR, _ARRAY, _HANDLE = range(3)


@dataclasses.dataclass(frozen=True)
class Parcel:
    """A pickle with numbered gaps, and the plain arrays that fill some. Dask does not look in."""

    pickled: bytes
    arrays: list[NDArray[Any]]

    def __sizeof__(self) -> int:
        return len(self.pickled) + sum(array.nbytes for array in self.arrays)

    def copy(self) -> Parcel:
        return Parcel(self.pickled, [array.copy("K") for array in self.arrays])

    def open(self, tensors: Sequence[ag.Tensor], data: Sequence[Any] = ()) -> Any:
        """Rebuild the object with these for its tensors, and this data for its Dask handles."""
        return _Unpickler(self.pickled, (tensors, self.arrays, data)).load()


@dataclasses.dataclass(frozen=True)
class Values:
    """Tensors as they travel: without their graphs."""

    arrays: list[NDArray[Any]]
    requires_grad: list[bool]

    @classmethod
    def of(cls, tensors: Sequence[ag.Tensor]) -> Values:
        return cls([t.numpy() for t in tensors], [t.requires_grad for t in tensors])

    def __sizeof__(self) -> int:
        return sum(array.nbytes for array in self.arrays)

    def leaves(self) -> list[ag.Tensor]:
        return [
            ag.tensor(settled(array), requires_grad=requires_grad, copy=False)
            for array, requires_grad in zip(self.arrays, self.requires_grad, strict=True)
        ]


def pack(thing: Any) -> tuple[Parcel, list[ag.Tensor], list[Any]]:
    """Split an object into a parcel, its tensors, and its futures and Dask collections.

    No array is copied, so the time does not depend on their size.
    """
    file = io.BytesIO()
    pickler = _Pickler(file)
    try:
        pickler.dump(thing)
    except (pickle.PicklingError, TypeError) as error:
        error.add_note(
            "A function, what it refers to, its arguments and its result are pickled to cross the "
            "cluster. Create what cannot be pickled (a lock, a file, a client) inside the "
            "function. Make a list of a generator such as model.parameters(), and await a "
            "coroutine before you pass it."
        )
        raise
    tensors, arrays, handles = pickler.lifted
    return Parcel(file.getvalue(), arrays), tensors, handles


def settled(array: NDArray[Any]) -> NDArray[Any]:
    """A read-only array with the same layout whether or not it has crossed the network.

    NumPy's order of summation, and so the last bits, depend on strides and alignment.
    """
    if not array.flags.forc:
        array = array.copy("C")
    elif not array.flags.aligned:
        array = array.copy("K")
    view = array.view()
    view.setflags(write=False)
    return view


@dataclasses.dataclass(frozen=True)
class _AsTensor:
    tensor: ag.Tensor


def _of_subclass(cls: type[ag.Tensor], tensor: ag.Tensor, attributes: dict[str, Any]) -> ag.Tensor:
    twin = object.__new__(cls)
    with ag.enable_grad():
        ag.Tensor.__init__(twin, tensor)  # stays connected to it
    for name, value in attributes.items():
        object.__setattr__(twin, name, value)
    return twin


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.lifted: tuple[list[Any], list[Any], list[Any]] = ([], [], [])
        self._gaps: dict[int, tuple[int, int]] = {}  # by id, so that tied weights stay tied

    def persistent_id(self, thing: Any) -> tuple[int, int] | None:
        if type(thing) is ag.Tensor:
            kind = _TENSOR
        elif type(thing) is _AsTensor:
            kind, thing = _TENSOR, thing.tensor
        elif type(thing) is np.ndarray and not thing.dtype.hasobject:
            kind = _ARRAY
        elif isinstance(thing, Future | DaskMethodsMixin):
            kind = _HANDLE
        else:
            return None
        if id(thing) not in self._gaps:
            self._gaps[id(thing)] = kind, len(self.lifted[kind])
            self.lifted[kind].append(thing)
        return self._gaps[id(thing)]

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, ag.Tensor):  # of a subclass, such as Parameter
            with ag.no_grad():
                attributes = thing.__getstate__()["attributes"]
            return _of_subclass, (type(thing), _AsTensor(thing), attributes)
        if type(thing) is CodeType:  # cloudpickle drops the file name, which tracebacks need
            return marshal.loads, (marshal.dumps(thing),)
        if type(thing) is MethodType and thing.__func__ is vars(ag.Function)["apply"].__func__:
            return getattr, (thing.__self__, "apply")  # cloudpickle would copy agrad's own code
        if uses_global_tensors(thing):
            thing = unimportable_copy(thing)
        return super().reducer_override(thing)


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, fillings: tuple[Sequence[Any], ...]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._fillings = fillings

    def persistent_load(self, gap: tuple[int, int]) -> Any:
        kind, number = gap
        return self._fillings[kind][number]
