"""The test table of ops: each file in `rows/` has a list `ROWS`, and `test_table` checks them."""

import importlib
import pkgutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Arg:
    """A differentiable argument, uniform in [low, high]. `then` makes it, say, symmetric."""

    shape: tuple
    low: float = -2.0
    high: float = 2.0
    then: object = None

    def draw(self, rng, dtype, shape=None):
        shape = self.shape if shape is None else shape
        values = rng.uniform(self.low, self.high, shape)
        if np.dtype(dtype).kind == "c":
            values = values + 1j * rng.uniform(0.1, 0.6, shape)
        return np.asarray(values if self.then is None else self.then(values), dtype)


class Row:
    """One way to call one function.

    name: its importable name, such as "numpy.linalg.det", and after a space any label.
    call: `call(f, *args)` with `f` NumPy's function or ours. The default is `f(*args)`.
    args: an `Arg` or a shape for each differentiable argument.
    complex: check complex arguments too.
    broadcasts: the arguments may have any shapes that broadcast, which Hypothesis tries.
    any_shape: the one argument may have any shape with elements, which Hypothesis tries.
    dispatches: NumPy's own function reaches ours; if not, only ours is called on tensors.
    """

    def __init__(
        self,
        name,
        *args,
        call=None,
        complex=False,
        broadcasts=False,
        any_shape=False,
        dispatches=True,
    ):
        self.label, self.name = name, name.split()[0]
        self.args = [arg if isinstance(arg, Arg) else Arg(arg) for arg in args]
        self.call = call or (lambda f, *args: f(*args))
        self.complex, self.dispatches = complex, dispatches
        self.broadcasts, self.any_shape = broadcasts, any_shape

    @property
    def reference(self):
        return pkgutil.resolve_name(self.name)

    @property
    def ours(self):
        module, _, name = self.name.rpartition(".")
        family = module.rpartition(".")[2]
        if module.startswith("scipy."):
            return pkgutil.resolve_name(f"agrad.{self.name}")
        home = f"agrad.{family}" if family in ("linalg", "fft") else "agrad"
        return getattr(importlib.import_module(home), name)


def all_rows():
    files = sorted((Path(__file__).parent / "rows").glob("*.py"))
    return [
        row for file in files for row in importlib.import_module(f"tests.ops.rows.{file.stem}").ROWS
    ]
