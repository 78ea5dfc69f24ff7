"""Whose code may be suspended in the middle, while another task runs on the same thread.

Compiled code that calls back into Python may keep its state per thread. Interleaved calls of
SciPy's `odeint`, `quad` or `fsolve` give a wrong number, or crash the process. So `compute` does
not give way below any of SciPy's files, apart from those that are known to be safe.
"""

import functools
import os
from types import FrameType

# Files under scipy/, or functions in them. These are plain Python, or keep all their state in
# arrays that they own.
_SAFE = (
    "_lib/_util.py",
    "integrate/_ivp/base.py",
    "integrate/_ivp/bdf.py",
    "integrate/_ivp/common.py",
    "integrate/_ivp/ivp.py",
    "integrate/_ivp/radau.py",
    "integrate/_ivp/rk.py",
    "optimize/_dcsrch.py",
    "optimize/_differentiable_functions.py",
    "optimize/_lbfgsb_py.py",
    "optimize/_linesearch.py",
    "optimize/_minimize.py",
    "optimize/_minpack_py.py:_fixed_point_helper",
    "optimize/_minpack_py.py:fixed_point",
    "optimize/_numdiff.py",
    "optimize/_optimize.py",
    "optimize/_trustregion",
    "sparse/linalg/_interface.py",
    "sparse/linalg/_isolve/iterative.py",
)


def can_suspend(frame: FrameType | None) -> bool:
    """Whether this frame and all its callers may be suspended."""
    while frame is not None:
        code = frame.f_code
        if _is_unsafe(frame.f_globals.get("__name__"), code.co_filename, code.co_name):
            return False
        frame = frame.f_back
    return True


@functools.lru_cache(maxsize=4096)
def _is_unsafe(module: str | None, filename: str, function: str) -> bool:
    if module is not None and module.startswith("scipy."):
        path = filename.replace(os.sep, "/").rpartition("/scipy/")[2]
        return not f"{path}:{function}".startswith(_SAFE)
    # A module's import lock is per thread, so another task would be shown half of the module.
    return filename.startswith("<frozen importlib")
