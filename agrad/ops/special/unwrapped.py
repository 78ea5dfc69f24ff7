"""SciPy's special functions, as the ufuncs that they are.

Under SCIPY_ARRAY_API=1, `scipy.special` wraps each ufunc in a Python function, which converts its
arguments before NumPy could hand a tensor over.
"""

import inspect
from types import SimpleNamespace

import scipy.special

special = SimpleNamespace(
    **{name: inspect.unwrap(getattr(scipy.special, name)) for name in scipy.special.__all__}
)
