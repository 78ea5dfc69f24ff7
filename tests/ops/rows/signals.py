from tests.ops.rows.reductions import passing
from tests.ops.rows.scans import coordinates
from tests.ops.table import Arg, Row

ROWS = [
    *(
        Row(f"numpy.{name} {mode} {n} {m}", (n,), (m,), call=passing(mode), complex=n < m)
        for name in ("convolve", "correlate")
        for mode in ("full", "same", "valid")
        for n, m in [(5, 2), (4, 5)]
    ),
    Row("numpy.interp", Arg((3, 4), -1, 5), coordinates(5), (5,)),
    Row("numpy.interp fills", Arg((12,), -1, 5), coordinates(4), (4,), (), ()),
    Row(
        "numpy.interp period",
        Arg((8,), -5, 5),
        (4,),
        (4,),
        Arg((), 2, 3),
        call=lambda f, x, xp, fp, period: f(x, xp, fp, period=period),
    ),
    Row("numpy.interp values", (3,), call=lambda f, y: f([0.2, 1, 5], [0, 1, 3], y), complex=True),
    Row("numpy.trapezoid", (2, 4), complex=True),
    Row("numpy.trapezoid x", (4, 2), (4,), call=passing(axis=0)),
    Row("numpy.trapezoid grid", (2, 4), (2, 4)),
    Row("numpy.trapezoid dx", (2, 4), (), call=lambda f, y, dx: f(y, dx=dx)),
    Row("numpy.polyval", (4,), (2, 3), complex=True),
    Row("numpy.vander", (4,), complex=True),
    Row("numpy.vander increasing", (3,), call=passing(5, increasing=True)),
]
