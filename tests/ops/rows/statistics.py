import numpy as np

from tests.ops.rows.reductions import CUBE, MASK, over_axes, passing
from tests.ops.table import Arg, Row

HOLES = np.array([[0, np.nan, 0, 0], [0, 0, 0, 0], [np.nan, 0, 0, np.nan]], np.float32)


def with_holes(*args, **kwargs):
    return lambda f, x: f(x + HOLES, *args, **kwargs)


def positive(*shape):
    return Arg(shape, 0.5, 2)


ROWS = [
    *(row for name in ("var", "std") for row in over_axes(name, complex=True)),
    *(
        row
        for name in ("numpy.var", "numpy.std", "numpy.nanvar", "numpy.nanstd")
        for row in [
            Row(f"{name} where", CUBE, call=passing(-1, ddof=1, where=MASK)),
            Row(f"{name} mean", (3, 4), (3, 1), call=lambda f, x, m: f(x, 1, mean=m), complex=True),
        ]
    ),
    *(
        Row(f"numpy.nan{name}", (3, 4), call=with_holes(axis=1), complex=True)
        for name in ("sum", "prod", "mean", "var", "std")
    ),
    *(Row(f"numpy.nan{name}", (3, 4), call=with_holes(1)) for name in ("max", "min", "median")),
    *over_axes("median", complex=False),
    Row("numpy.quantile", (7,), call=passing(0.3), any_shape=True),
    Row("numpy.quantile axes", CUBE, call=passing([0, 0.3, 1], (0, 2), keepdims=True)),
    Row("numpy.quantile q", (5, 2), Arg((3,), 0.1, 0.9), call=passing(axis=0)),
    *(
        Row(f"numpy.quantile {method}", (2, 6), call=passing([0.05, 0.5, 0.7], 1, method=method))
        for method in ("nearest", "midpoint", "hazen", "averaged_inverted_cdf")
    ),
    Row(
        "numpy.quantile weights",
        (2, 4),
        call=passing([0.2, 0.7], 1, method="inverted_cdf", weights=[1, 5, 0, 2]),
    ),
    Row("numpy.percentile", (7,), Arg((), 10, 90)),
    Row("numpy.nanquantile", (3, 4), call=with_holes([0.2, 0.7], 1)),
    Row("numpy.nanpercentile", (3, 4), call=with_holes(35)),
    Row("numpy.average", (2, 3), call=passing(1, returned=True), complex=True),
    Row("numpy.average weights", (2, 3), positive(2, 3), call=lambda f, x, w: f(x, weights=w)),
    Row("numpy.average axes", CUBE, positive(4, 2), call=lambda f, x, w: f(x, (2, 0), w, True)),
    Row("numpy.cov", (3, 5), complex=True),
    Row("numpy.cov vector", (5,), call=passing(bias=True)),
    Row("numpy.cov columns", (5, 2), (5,), call=passing(rowvar=False, ddof=2)),
    Row(
        "numpy.cov weights",
        (2, 4),
        positive(4),
        call=lambda f, x, w: f(x, fweights=[1, 3, 0, 2], aweights=w),
    ),
    Row("numpy.corrcoef", (3, 5), complex=True),
    Row("numpy.corrcoef vectors", (5,), (5,)),
]
