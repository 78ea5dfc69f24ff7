import numpy as np

from tests.ops.table import Arg, Row


def filled(buffer, x):
    buffer[1:] = x[:-1]
    return buffer


def overwritten(buffer, x):
    buffer[...] = x
    return buffer


def like(name):
    return Row(f"numpy.{name}", (3, 2), call=lambda f, x: filled(f(x), x))


def shaped(name):
    def call(f, x):
        return filled(f(x.shape, x.dtype), x)

    return Row(f"numpy.{name}", (3, 2), call=call, dispatches=False)


ROWS = [
    Row("numpy.array", (), (2,), call=lambda f, x, y: f([[x, x], y]), dispatches=False),
    Row("numpy.array ndmin", (2,), call=lambda f, x: f(x, ndmin=3), dispatches=False),
    Row("numpy.asarray", (2,), call=lambda f, x: f([x, x]), complex=True, dispatches=False),
    Row("numpy.astype", (2, 3), call=lambda f, x: f(x, np.complex128), complex=True),
    Row("numpy.copy", (2, 3), complex=True, any_shape=True),
    Row("numpy.full", (3,), call=lambda f, x: f((2, 3), x), complex=True, dispatches=False),
    Row("numpy.full_like", (2, 3), (), call=lambda f, x, value: f(x, value) * x),
    Row("numpy.empty_like", (3,), call=lambda f, x: overwritten(f(x), x)),
    like("zeros_like"),
    like("ones_like"),
    shaped("zeros"),
    shaped("ones"),
    Row("numpy.linspace", (), (2,), call=lambda f, a, b: f(a, b, 4), complex=True, broadcasts=True),
    Row("numpy.linspace step", (2,), call=lambda f, a: f(a, 3, 4, False, True, axis=-1)),
    Row("numpy.logspace", (), Arg((2,), 1, 2), call=lambda f, a, base: f(a, 1, 3, base=base)),
    Row("numpy.meshgrid", (2,), (3,), (2,), complex=True),
    Row("numpy.meshgrid sparse", (2,), (3,), call=lambda f, *x: f(*x, sparse=True, indexing="ij")),
]
