"""`ag.trace`, a name that NumPy and the engine both have a claim to."""

from __future__ import annotations

from typing import Any, overload

import numpy as np
from numpy.typing import DTypeLike

from agrad.diagnostics.tracing import Trace
from agrad.ops.declare import DISPATCH
from agrad.ops.operands import Operand
from agrad.tensor.core import Tensor


@overload
def trace() -> Trace: ...
@overload
def trace(
    a: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None
) -> Tensor: ...
def trace(*args: Any, **kwargs: Any) -> Any:
    """With no argument, record what the engine runs. With a matrix, `np.trace` of it.

    >>> w = ag.tensor(1.0, requires_grad=True)
    >>> with ag.trace() as t:
    ...     np.exp(w * 2).backward_sync()
    >>> [event.name for event in t.events]
    ['exp', 'multiply']
    """
    return DISPATCH[np.trace](*args, **kwargs) if args or kwargs else Trace()
