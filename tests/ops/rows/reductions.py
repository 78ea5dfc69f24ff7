import numpy as np

from tests.ops.table import Row

CUBE = (2, 3, 4)
MASK = np.array([True, False, True, True])


def passing(*args, **kwargs):
    return lambda f, *tensors: f(*tensors, *args, **kwargs)


def over_axes(name, complex):
    return [
        Row(f"numpy.{name}", (2, 3), complex=complex, any_shape=True),
        Row(f"numpy.{name} axis", CUBE, call=passing(-2), complex=complex),
        Row(f"numpy.{name} axes", CUBE, call=passing(axis=(2, 0), keepdims=True)),
    ]


def from_initial(f, x, initial):
    return f(x, axis=-1, initial=initial, where=MASK)


ROWS = [
    *(row for name in ("sum", "prod", "mean") for row in over_axes(name, complex=True)),
    *(row for name in ("max", "min", "ptp") for row in over_axes(name, complex=False)),
    *(Row(f"numpy.{name}", (2, 3), call=passing(0)) for name in ("amax", "amin")),
    *(
        Row(f"numpy.{name} initial", CUBE, (), call=from_initial)
        for name in ("sum", "prod", "max", "min")
    ),
    *(
        Row(f"numpy.{name} dtype", (2, 3), call=passing(0, np.complex128))
        for name in ("sum", "prod", "mean")
    ),
    Row("numpy.mean where", CUBE, call=passing((0, 2), where=MASK), complex=True),
]
