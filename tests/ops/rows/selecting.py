import numpy as np

from tests.ops.table import Arg, Row

MASK = np.array([[True, False, True], [False, False, True]])

ROWS = [
    *(
        Row(f"numpy.{name}", (2, 3), (3,), complex=True, broadcasts=True)
        for name in ("maximum", "minimum", "fmax", "fmin")
    ),
    Row("numpy.where", (2, 3), (3,), call=lambda f, x, y: f(MASK, x, y), complex=True),
    Row("numpy.where by value", (2, 3), (3,), call=lambda f, x, y: f(x > y, x, y), broadcasts=True),
    Row("numpy.where with a number", (3,), call=lambda f, x: f(MASK, 1.5, x)),
    Row(
        "numpy.select",
        (2, 3),
        (3,),
        (),
        call=lambda f, x, y, z: f([MASK, MASK[::-1]], [x, y], z),
        complex=True,
    ),
    Row("numpy.select with numbers", (3,), call=lambda f, x: f([MASK, ~MASK], [x, 2.5])),
    Row("numpy.clip", (4, 3), Arg((3,), -1, 0), Arg((), 0, 1), broadcasts=True),
    Row("numpy.clip to numbers", (4, 3), call=lambda f, x: f(x, -1, 0.5)),
    Row("numpy.clip from above", (4, 3), call=lambda f, x: f(x, max=0.5)),
    Row("numpy.clip to crossed bounds", (4, 3), Arg((3,), 0, 1), Arg((), -1, 0)),
    Row("numpy.nan_to_num", (2, 3), complex=True),
    Row("numpy.nan_to_num with NaN", (3,), call=lambda f, x: f(np.where(MASK, x, np.nan), nan=2)),
]
