"""SciPy, differentiable: its names, arguments and values. Each part is loaded on first use."""

import typing as _typing

from agrad.graph.kernels import load_module as _load_module

__all__ = ["integrate", "linalg", "optimize", "signal", "sparse", "special", "stats"]

if _typing.TYPE_CHECKING:
    from agrad.scipy import integrate, linalg, optimize, signal, sparse, special, stats
else:

    def __getattr__(name: str) -> object:
        if name in __all__:
            return _load_module(f"agrad.scipy.{name}")
        raise AttributeError(
            f"module 'agrad.scipy' has no attribute {name!r}. It has {', '.join(__all__)}."
        )

    def __dir__() -> list[str]:
        return __all__
