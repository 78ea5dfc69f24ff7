"""The `Tensor` class, put together from its families of methods, and the way to make one."""

from __future__ import annotations

from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

from agrad.graph.value import Value, array_of, is_recorded
from agrad.modes import MODE
from agrad.ops.indexing.subscripts import assignable
from agrad.primitives.operands import numeric_array, operand
from agrad.primitives.strides import is_dense
from agrad.tensors.conversion import Conversion
from agrad.tensors.dispatch import Dispatch
from agrad.tensors.gradients import Gradients
from agrad.tensors.methods import Methods
from agrad.tensors.operators import Operators


class Tensor(Gradients, Operators, Methods, Conversion, Dispatch):
    """An array whose operations are recorded. Pass it to NumPy's functions as you would an array.

    The arguments are those of `ag.tensor`.
    """

    __slots__ = ()
    __module__ = "agrad"

    def __init__(
        self,
        data: Any,
        dtype: DTypeLike | None = None,
        requires_grad: bool = False,
        copy: bool = True,
    ) -> None:
        source = operand(data)
        if is_recorded(source):
            if requires_grad:
                raise RuntimeError(
                    "the data is being recorded, and a new leaf would cut it from its graph. Drop "
                    "requires_grad=True to stay connected, or pass data.detach() for a new leaf."
                )
            source = source.copy() if dtype is None else source.astype(dtype)
            self._array, self._node = source._array, source._node
            if (interpreter := MODE.get().interpreter) is not None:
                interpreter.wrote(self)
            return
        if dtype is None and requires_grad and source.dtype.kind in "biu":
            dtype = np.float64
        if isinstance(source, Value):  # nobody writes a shared array, so it need not be copied
            given = cast(Tensor, source)
            # One with gaps is, as by np.array: a reshape of it would be no view.
            if (dtype is not None and given.dtype != dtype) or not is_dense(given._array):
                given = given.astype(given.dtype if dtype is None else dtype)
            self._array = array_of(given)
        else:
            if dtype is not None and np.dtype(dtype).kind in "iu":
                source = assignable(data, np.dtype(dtype))  # a cast would wrap, or round
            self._array = numeric_array(np.array(source, dtype, copy=copy or None))
        self._node = None
        if requires_grad:
            self.requires_grad_()


Value.result_type = Tensor


def tensor(
    data: Any, dtype: DTypeLike | None = None, requires_grad: bool = False, copy: bool = True
) -> Tensor:
    """Make a tensor from numbers, an array, or lists that may contain tensors.

    Args:
        data: If it contains tensors that are being recorded, the result stays connected to them.
        dtype: By default as `np.array` picks it. Integers that require grad become float64.
        requires_grad: Make it a leaf, whose `.grad` a `backward()` fills.
        copy: With False, an array is handed over, and must never be written again.

    >>> w = ag.tensor([1, 2], requires_grad=True)
    >>> np.sum(w * w).backward_sync()
    >>> w.grad.tolist()
    [2.0, 4.0]
    """
    return Tensor(data, dtype, requires_grad, copy)
