from tests.ops.table import Arg, Row

ROWS = [
    *(Row(f"numpy.{name}", (2, 3), complex=True) for name in ("exp", "exp2", "expm1")),
    *(
        Row(f"numpy.{name}", Arg((2, 3), 0.3, 3), complex=True)
        for name in ("log", "log2", "log10", "log1p")
    ),
    Row("numpy.logaddexp", (2, 3), (3,), broadcasts=True),
    Row("numpy.logaddexp2", (2, 3), (3,), broadcasts=True),
]
