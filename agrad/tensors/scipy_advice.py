"""What to do instead, when SciPy or scikit-learn has tried to convert a recorded tensor."""

from __future__ import annotations

import inspect
import itertools
import os
import sys
from collections.abc import Iterator
from types import FrameType

import numpy as np

from agrad.errors import is_library_file
from agrad.graph.kernels import load_module

# Those whose own code is known to differentiate through `agrad.array_api`. The tests try each.
THROUGH_ARRAY_API = {
    "scipy.cluster.vq": "whiten",
    "scipy.fft": """fft fft2 fftn fftshift hfft ifft ifft2 ifftn ifftshift ihfft irfft irfft2
        irfftn rfft rfft2 rfftn""",
    "scipy.integrate": "cumulative_simpson cumulative_trapezoid romb trapezoid",
    "scipy.linalg": "block_diag",
    "scipy.optimize": "rosen rosen_der rosen_hess",
    "scipy.signal": "fftconvolve hilbert oaconvolve resample",
    "scipy.spatial.transform": "RigidTransform Rotation",
    "scipy.special": "log_softmax logsumexp softmax",
    "scipy.stats": """bartlett chisquare circmean circstd circvar describe differential_entropy
        entropy gmean gzscore hmean iqr jarque_bera kstat kstatvar kurtosis lmoment
        median_abs_deviation moment pmean power_divergence quantile sem skew skewtest tmax tmin
        trim_mean ttest_1samp ttest_ind ttest_rel zmap zscore""",
    "sklearn.decomposition": "PCA",
    "sklearn.linear_model": "Ridge",
    "sklearn.metrics.pairwise": """cosine_similarity euclidean_distances laplacian_kernel
        linear_kernel manhattan_distances polynomial_kernel rbf_kernel sigmoid_kernel""",
    "sklearn.preprocessing": """MaxAbsScaler MinMaxScaler Normalizer PolynomialFeatures
        StandardScaler normalize""",
}
_FOR_OPTIMIZERS = (
    "Give it a function of arrays that returns its own gradient, as in "
    "minimize(ag.func.value_and_grad(f), x0, jac=True)."
)
_FOR_ROOTS = "Use agrad.scipy.optimize.root."
_SUBSTITUTES = {
    "scipy.optimize.minimize": _FOR_OPTIMIZERS,
    **{f"scipy.optimize.{name}": _FOR_ROOTS for name in ("brentq", "fsolve", "newton")},
}
_SPARSE_PRODUCT = "Write ag.matmul(S, t) for S @ t. With the tensor on the left, t @ S works."


def advice() -> tuple[str, str] | None:
    """The library's function that the user called, and what to do. None if there is none."""
    for frame in reversed(list(_library_frames(sys._getframe(1)))):
        module, name = frame.f_globals["__name__"], frame.f_code.co_name
        products = (
            ("__matmul__", "dot", "__mul__")
            if module.endswith("_matrix")
            else ("__matmul__", "dot")
        )
        if module.startswith("scipy.sparse._") and name in products:
            return "a sparse matrix's product", _SPARSE_PRODUCT
        if found := _public_name(frame):
            package, name = found
            return f"`{package}.{name}`", _way_out(package, name)
    return None


def _library_frames(frame: FrameType | None) -> Iterator[FrameType]:
    """Those of SciPy and scikit-learn, from here out to the nearest line of the user's."""
    while frame is not None:
        if frame.f_globals.get("__name__", "").startswith(("scipy.", "sklearn.")):
            yield frame
        elif not is_library_file(frame.f_code.co_filename):
            return
        frame = frame.f_back


def _public_name(frame: FrameType) -> tuple[str, str] | None:
    """The package and the name under which users know what this frame runs."""
    owner = frame.f_locals.get("self", frame.f_locals.get("cls"))
    if owner is None:
        # A decorator's frame has the function that it wraps among its free variables.
        wrapped = filter(inspect.isfunction, map(frame.f_locals.get, frame.f_code.co_freevars))
        candidates = [(function.__module__, function.__qualname__) for function in wrapped]
        candidates.append((frame.f_globals["__name__"], frame.f_code.co_qualname))
    else:
        kind = owner if isinstance(owner, type) else type(owner)
        name = kind.__name__
        if kind.__module__.startswith("scipy.stats"):  # `norm` is the one `norm_gen`
            name = type(getattr(owner, "dist", owner)).__name__
            name = name.removesuffix("_gen").removesuffix("_frozen")
        candidates = [(kind.__module__, f"{name}.{frame.f_code.co_name}")]
    for module, name in candidates:
        package = ".".join(itertools.takewhile(lambda part: part[0] != "_", module.split(".")))
        if name[0] != "_" and hasattr(sys.modules.get(package), name.partition(".")[0]):
            return package, name.removesuffix(".__init__").removesuffix(".__call__")
    return None


def _way_out(package: str, name: str) -> str:
    if _has_twin(package, name):
        return f"Use agrad.{package}.{name}, which takes the same arguments."
    if substitute := _SUBSTITUTES.get(f"{package}.{name}"):
        return substitute
    if name.partition(".")[0] in THROUGH_ARRAY_API.get(package, "").split():
        also = ", call sklearn.set_config(array_api_dispatch=True)" * package.startswith("sklearn")
        if also or not os.environ.get("SCIPY_ARRAY_API"):
            return (
                "To differentiate its own code, set the environment variable SCIPY_ARRAY_API=1 "
                f"before SciPy is imported{also}, and pass every array as a tensor."
            )
        return "It needs SCIPY_ARRAY_API=1 set before SciPy is imported, and not all options work."
    if package == "scipy.linalg" and hasattr(np.linalg, name):
        return f"Use np.linalg.{name}."
    return "It has no twin in agrad.scipy: write it with np.* functions, or as an ag.Function."


def _has_twin(package: str, name: str) -> bool:
    found: object = load_module("agrad")
    for part in f"{package}.{name}".split("."):
        found = getattr(found, part, None)
    return found is not None
