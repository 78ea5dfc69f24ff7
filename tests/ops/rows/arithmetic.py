import numpy as np

from tests.ops.table import Arg, Row

POSITIVE = Arg((2, 3), 0.5, 2)
DIVISOR = Arg((3,), 0.5, 2)


def to_the(exponent):
    return lambda f, x: f(x, exponent)


ROWS = [
    *(
        Row(f"numpy.{name}", (2, 3), (3,), complex=True, broadcasts=True)
        for name in ("add", "subtract", "multiply")
    ),
    Row("numpy.divide", (2, 3), DIVISOR, complex=True, broadcasts=True),
    *(
        Row(f"numpy.{name}", (2, 3), complex=True, broadcasts=True)
        for name in ("negative", "positive", "square", "absolute")
    ),
    Row("numpy.reciprocal", POSITIVE, complex=True),
    Row("numpy.sqrt", POSITIVE, complex=True, broadcasts=True),
    Row("numpy.cbrt", (2, 3)),
    Row("numpy.fabs", (2, 3)),
    Row("numpy.power", POSITIVE, (3,), complex=True, broadcasts=True),
    *(
        Row(f"numpy.power to the {exponent}", POSITIVE, call=to_the(exponent), complex=True)
        for exponent in (0, 1, 2, 3, 4, 0.5, -1.5)
    ),
    Row("numpy.power of a number", (2, 3), call=lambda f, y: f(3, y), complex=True),
    Row("numpy.float_power", POSITIVE, (3,), complex=True),
    Row("numpy.hypot", (2, 3), (3,), broadcasts=True),
    Row("numpy.copysign", (2, 3), (3,), broadcasts=True),
    Row("numpy.remainder", (2, 3), DIVISOR, broadcasts=True),
    Row("numpy.fmod", (2, 3), DIVISOR),
    Row("numpy.divmod", (2, 3), DIVISOR),
    Row("numpy.modf", (2, 3)),
    Row("numpy.ldexp", (2, 3), call=to_the(np.array([-1, 0, 2]))),
    Row("numpy.heaviside", (3,), (3,), call=lambda f, x, y: f(x * np.array([0, 1, 1]), y)),
]
