"""Autodiff for NumPy whose backward pass is awaited."""

import typing as _typing
from inspect import ismodule as _is_module

from agrad.autograd.calls import backward as backward
from agrad.autograd.calls import backward_sync as backward_sync
from agrad.autograd.calls import grad as grad
from agrad.autograd.calls import grad_sync as grad_sync
from agrad.autograd.calls import queue_callback as queue_callback
from agrad.autograd.calls import take_grads as take_grads
from agrad.autograd.checkpointing import checkpoint as checkpoint
from agrad.autograd.computing import compute as compute
from agrad.autograd.function import Function as Function
from agrad.autograd.function import FunctionContext as FunctionContext
from agrad.autograd.threads import to_thread as to_thread
from agrad.autograd.warming import warm_up as warm_up
from agrad.diagnostics.debugging import debug as debug
from agrad.diagnostics.drawing import draw as draw
from agrad.diagnostics.profiling import profile as profile
from agrad.diagnostics.trace_alias import trace as trace
from agrad.diagnostics.waits import open_calls as open_calls
from agrad.engine.settings import configure as configure
from agrad.errors import DebugWarning as DebugWarning
from agrad.errors import GradientOrderWarning as GradientOrderWarning
from agrad.errors import GradientShapeError as GradientShapeError
from agrad.errors import GraphFreedError as GraphFreedError
from agrad.errors import JitWarning as JitWarning
from agrad.errors import NotDifferentiableError as NotDifferentiableError
from agrad.errors import StaleGradientWarning as StaleGradientWarning
from agrad.errors import StaleGraphError as StaleGraphError
from agrad.errors import StaleViewWarning as StaleViewWarning
from agrad.graph.kernels import load_module as _load_module
from agrad.modes import enable_grad as enable_grad
from agrad.modes import is_grad_enabled as is_grad_enabled
from agrad.modes import no_grad as no_grad
from agrad.ops.elementwise.arithmetic import *
from agrad.ops.elementwise.complex_numbers import *
from agrad.ops.elementwise.exponential import *
from agrad.ops.elementwise.selecting import *
from agrad.ops.elementwise.trigonometry import *
from agrad.ops.indexing.picking import *
from agrad.ops.indexing.sorting import *
from agrad.ops.linalg.einsum import *
from agrad.ops.linalg.products import *
from agrad.ops.reductions.basic import *
from agrad.ops.reductions.differences import *
from agrad.ops.reductions.quantiles import *
from agrad.ops.reductions.scans import *
from agrad.ops.reductions.skipping_nan import *
from agrad.ops.reductions.statistics import *
from agrad.ops.reductions.variances import *
from agrad.ops.shape.creating import *
from agrad.ops.shape.diagonals import *
from agrad.ops.shape.index_tricks import *
from agrad.ops.shape.joining import *
from agrad.ops.shape.padding import *
from agrad.ops.shape.rearranging import *
from agrad.ops.shape.reshaping import *
from agrad.ops.shape.windows import *
from agrad.ops.signal.convolution import *
from agrad.ops.signal.interpolation import *
from agrad.ops.signal.polynomials import *
from agrad.released import forward_released_modules as _forward_released_modules
from agrad.serialization import load as load
from agrad.serialization import save as save
from agrad.tensors.core import Tensor as Tensor
from agrad.tensors.core import tensor as tensor

from agrad import fft as fft  # isort: skip
from agrad import linalg as linalg  # isort: skip

__version__ = "0.1.0"

_forward_released_modules()

if _typing.TYPE_CHECKING:
    from agrad import distributed as distributed
    from agrad import func as func
    from agrad import nn as nn
    from agrad import optim as optim
    from agrad import scipy as scipy
    from agrad import special as special
    from agrad import testing as testing
else:
    # Loaded on first use, so that `import agrad` brings in neither SciPy nor Dask.
    _MODULES = ("distributed", "func", "nn", "optim", "scipy", "special", "testing")

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return _load_module(f"agrad.{name}")
        raise AttributeError(f"module 'agrad' has no attribute {name!r}")

    # Whatever is imported or listed above is public. help() and `import *` load all of it, so
    # `distributed` is left out: it raises without its extra. `scipy` would hide SciPy itself.
    __all__ = sorted(
        {name for name, value in globals().items() if name[0] != "_" and not _is_module(value)}
        | {"fft", "linalg", *_MODULES} - {"distributed", "scipy"}
    )

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__, "scipy"})
