from tests.ops.table import Row

WINDOWS = "numpy.lib.stride_tricks.sliding_window_view"

ROWS = [
    Row("numpy.repeat", (2, 3), call=lambda f, x: f(x, 2), complex=True, any_shape=True),
    Row("numpy.repeat axis", (2, 3), call=lambda f, x: f(x, 3, 0)),
    Row("numpy.repeat counts", (2, 3), call=lambda f, x: f(x, [2, 0, 1], -1)),
    Row("numpy.tile", (2, 3), call=lambda f, x: f(x, (2, 3)), complex=True, any_shape=True),
    Row("numpy.resize", (2, 2), call=lambda f, x: f(x, (3, 3)), any_shape=True),
    Row("numpy.roll", (2, 3), call=lambda f, x: f(x, 2), complex=True, any_shape=True),
    Row("numpy.roll axes", (3, 4), call=lambda f, x: f(x, (1, -5), (0, -1))),
    Row("numpy.flip", (2, 3), complex=True, any_shape=True),
    Row("numpy.fliplr", (2, 3)),
    Row("numpy.flipud", (2, 3)),
    Row("numpy.rot90", (2, 3, 2), call=lambda f, x: [f(x, k, (-1, 1)) for k in range(4)]),
    Row("numpy.delete", (2, 4), call=lambda f, x: f(x, [0, -2], 1)),
    Row("numpy.insert", (2, 3), (2,), call=lambda f, x, y: f(x, 1, y, 1), complex=True),
    Row("numpy.insert several", (4,), (3,), call=lambda f, x, y: f(x, [3, 0, 3], y)),
    Row("numpy.trim_zeros", (5,), call=lambda f, x: f(x * [False, True, False, True, False])),
    Row("numpy.diag", (3,), call=lambda f, x: f(x, -1), complex=True),
    Row("numpy.diag matrix", (2, 4), call=lambda f, x: f(x, 1)),
    Row("numpy.diagflat", (2, 2), any_shape=True),
    Row("numpy.diagonal", (3, 2, 4), call=lambda f, x: f(x, -1, -1, 0), complex=True),
    Row("numpy.tril", (2, 3, 4), call=lambda f, x: f(x, 1), complex=True),
    Row("numpy.triu", (3,)),
    Row(WINDOWS, (4, 5), call=lambda f, x: f(x, (2, 4)), complex=True),
    Row(f"{WINDOWS} twice", (2, 6), call=lambda f, x: f(x, (2, 3), (-1, 1))),
]
