"""`ag.trace`, a name that NumPy and the engine both have a claim to."""

from __future__ import annotations

from typing import Any, overload

import numpy as np
from numpy.typing import DTypeLike

from agrad.diagnostics.profiling import Profile
from agrad.primitives.operands import Operand
from agrad.primitives.publishing import DISPATCH
from agrad.tensors.core import Tensor


@overload
def trace() -> Profile: ...
@overload
def trace(
    a: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None
) -> Tensor: ...
def trace(*args: Any, **kwargs: Any) -> Any:
    """The sum along a diagonal, as `np.trace`. With no argument, it is `ag.profile`."""
    return DISPATCH[np.trace](*args, **kwargs) if args or kwargs else Profile()
