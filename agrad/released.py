"""Keeps pickles loading after the code that they name has moved.

A pickle names a function or a class by the module that defined it: `ag.tanh` was stored as
`agrad.ops.trigonometry.tanh`. So a module of a release looks up any name that it no longer has in
the public namespace that exported it. A module that is gone comes back empty, for that alone.
"""

from __future__ import annotations

import functools
import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

# By public namespace and then by package: the modules that defined its names in a release.
_RELEASED = {
    "agrad": {
        "agrad": "modes serialization",
        "agrad.autograd": "calls checkpointing function threads",
        "agrad.diagnostics": "debugging drawing either_trace waits",
        "agrad.engine": "configuration",
        "agrad.ops": """
            arithmetic complex_numbers contractions creating diagonals differences exponential
            indexing interpolation joining matrix_product nan_reductions padding polynomials
            products quantiles rearranging reductions scans selecting shapes signals sorting
            statistics trigonometry variances windows
        """,
        "agrad.tensor": """
            conversion core element_methods gradients math_methods shape_methods writes
        """,
    },
    "agrad.distributed": {"agrad.distributed": "remote_call shard_sum"},
    "agrad.fft": {"agrad.ops": "fourier"},
    "agrad.func": {"agrad.func": "transforms"},
    "agrad.linalg": {
        "agrad.ops": """
            determinants factorizations least_squares linalg_products norms solving spectra
        """
    },
    "agrad.nn": {"agrad.nn": "containers layers module random"},
    "agrad.nn.functional": {
        "agrad.nn.functional": "activations attention dense dropping losses normalizing windows"
    },
    "agrad.optim": {"agrad.optim": "algorithms clipping optimizer"},
    "agrad.special": {
        "agrad.ops": """
            special_bessel special_gamma special_gaussian special_logistic special_softmax
        """
    },
    "agrad.testing": {"agrad.diagnostics": "scopes", "agrad.testing": "checks"},
}
_NAMESPACES = {
    f"{package}.{module}": namespace
    for namespace, packages in _RELEASED.items()
    for package, modules in packages.items()
    for module in modules.split()
}
# A method such as `Tensor.sum` is stored under the base class that defined it.
_TENSOR_BASES = {
    "Conversion",
    "ElementMethods",
    "Gradients",
    "MathMethods",
    "ShapeMethods",
    "Writes",
}


def forward_released_modules() -> None:
    """Make the released modules forward their names. A package calls it after its own imports."""
    for name in _NAMESPACES:
        if name in sys.modules:
            _forward(sys.modules[name])


def _forward(module: ModuleType) -> None:
    vars(module).setdefault("__getattr__", functools.partial(_look_up, module.__name__))


def _look_up(module: str, name: str) -> object:
    public = "Tensor" if name in _TENSOR_BASES else name
    # No private name: with the namespace's `__path__`, the module would pass for a package.
    if not name.startswith("_"):
        namespace = importlib.import_module(_NAMESPACES[module])
        if hasattr(namespace, public):
            return getattr(namespace, public)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


class _GoneModules:
    """Their finder and loader. It is last in `sys.meta_path`, so it sees only imports that fail."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _NAMESPACES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        _forward(module)


sys.meta_path.append(_GoneModules())

# Importing a package binds it in its parent, where this one would replace the function `ag.tensor`.
# A package that is in `sys.modules` already is not imported.
sys.modules["agrad.tensor"] = ModuleType("agrad.tensor")
sys.modules["agrad.tensor"].__path__ = []
