"""Each function closes over one tensor and takes another in `args`. The tolerances are tight, so
that finite differences mean something, and the problems tiny."""

import numpy as np

from tests.ops.table import Arg, Row

RATE, START = Arg((), 0.5, 1), Arg((2,), 0.5, 1)
TIGHT = {"rtol": 1e-12, "atol": 1e-12}


def doubled(call):
    return lambda f, *args: call(f, *(x.astype(np.result_type(x.dtype, float)) for x in args))


def row(name, *args, call, **options):
    return Row(f"scipy.{name}", *args, call=doubled(call), dispatches=False, **options)


def odeint(f, y0, a, b, end):
    return f(lambda y, t, a: a * t - b * y * y, y0, end * np.array([0, 0.05]), (a,), **TIGHT)


def solve_ivp(f, y0, a, b):
    return f(lambda t, y, a: a - b * y * y, (0, 0.1), y0, "DOP853", [0.05], args=(a,), **TIGHT).y


def root(f, a, b):
    return f(lambda x, a: x**3 + b * x[::-1] - a - 2, np.ones(2), (a,), tol=1e-11).x


def fixed_point(f, a, b):
    return f(lambda x, a: a + 0.1 * b * np.sin(x), np.ones(2, a.dtype), (a,), xtol=1e-13)


ROWS = [
    row("integrate.odeint", START, RATE, RATE, RATE, call=odeint),
    row("integrate.solve_ivp", START, RATE, RATE, call=solve_ivp, complex=True),
    row("optimize.root", START, RATE, call=root),
    row("optimize.fixed_point", START, RATE, call=fixed_point, complex=True),
]
