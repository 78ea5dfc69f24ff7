from tests.ops.table import Row

ROWS = [
    Row("numpy.reshape", (2, 3), call=lambda f, x: f(x, (3, -1)), complex=True),
    Row("numpy.reshape order", (2, 3, 2), call=lambda f, x: f(x, (4, 3), order="F")),
    Row("numpy.ravel", (2, 3), complex=True, any_shape=True),
    Row("numpy.ravel order", (2, 3, 4), call=lambda f, x: f(x.transpose(1, 2, 0), "K")),
    Row("numpy.squeeze", (1, 3, 1), any_shape=True),
    Row("numpy.squeeze axis", (1, 3, 1), call=lambda f, x: f(x, -1)),
    Row("numpy.expand_dims", (2, 3), call=lambda f, x: f(x, (0, -1)), any_shape=True),
    Row("numpy.transpose", (2, 3), complex=True, any_shape=True),
    Row("numpy.transpose axes", (2, 3, 4), call=lambda f, x: f(x, (-1, 0, 1))),
    Row("numpy.swapaxes", (2, 3, 4), call=lambda f, x: f(x, 0, -1)),
    Row("numpy.matrix_transpose", (2, 3, 4)),
    Row("numpy.moveaxis", (2, 3, 4), call=lambda f, x: f(x, (0, 1), (-1, 0))),
    Row("numpy.rollaxis", (2, 3, 4), call=lambda f, x: f(x, -1, 1)),
    Row("numpy.broadcast_to", (3, 1), call=lambda f, x: f(x, (2, 3, 4)), complex=True),
    Row("numpy.broadcast_arrays", (3, 1), (2,), broadcasts=True),
    Row("numpy.atleast_1d", (), any_shape=True),
    Row("numpy.atleast_2d", (3,), (2, 2)),
    Row("numpy.atleast_3d", (2, 3), any_shape=True),
]
