import numpy as np

from tests.ops.table import Row


def listed(f, *arrays):
    return f(list(arrays))


ROWS = [
    Row("numpy.concatenate", (2, 3), (2, 1), call=lambda f, x, y: f([x, y, x], -1), complex=True),
    Row("numpy.concatenate flat", (2, 3), (2,), call=lambda f, x, y: f([x, 1.0, y], None)),
    Row("numpy.stack", (2, 3), (2, 3), call=lambda f, x, y: f([x, y, x], -2), complex=True),
    Row("numpy.hstack", (2,), (), call=listed),
    Row("numpy.vstack", (3,), (2, 3), call=listed),
    Row("numpy.dstack", (2, 3), (2, 3, 2), call=listed),
    Row("numpy.column_stack", (3,), (3, 2), call=listed),
    Row("numpy.block", (2, 2), (2, 1), (3,), call=lambda f, a, b, c: f([[a, b], [c]])),
    Row("numpy.append", (2, 3), (2,), broadcasts=True),
    Row("numpy.append axis", (2, 3), (1, 3), call=lambda f, x, y: f(x, y, 0)),
    Row("numpy.split", (2, 6), call=lambda f, x: f(x, 3, -1), complex=True),
    Row("numpy.split unused", (6,), call=lambda f, x: f(x, [1, 4])[1], complex=True),
    Row("numpy.split overlapping", (6,), call=lambda f, x: f(x, [4, 2])),
    Row("numpy.array_split", (5, 2), call=lambda f, x: f(x, 3)),
    Row("numpy.hsplit", (2, 4), call=lambda f, x: f(x, 2)),
    Row("numpy.vsplit", (4, 2), call=lambda f, x: f(x, [1, 9])),
    Row("numpy.dsplit", (2, 1, 4), call=lambda f, x: f(x, [-1])),
    Row("numpy.unstack", (2, 3), call=lambda f, x: f(x, axis=-1)[::2], complex=True),
    Row("numpy.apply_along_axis", (2, 3, 2), call=lambda f, x: f(lambda v: np.outer(v, v), 1, x)),
]
