import numpy as np

from tests.ops.table import Arg, Row

FOLDED = ["add", "subtract", "multiply", "divide", "maximum", "fmin", "hypot"]
FOLDED += ["logaddexp", "logaddexp2"]
MASK = np.array([[True, False, True], [False, False, True]])


def method(name, label, call, *args):
    ufunc = getattr(np, name)
    return Row(f"numpy.{name} {label}", *args, call=lambda f, *tensors: call(ufunc, *tensors))


def from_initial(ufunc, x, initial):
    return ufunc.reduce(x, -1, keepdims=True, initial=initial, where=MASK)


ROWS = [
    row
    for name in FOLDED
    for row in [
        method(name, "reduce", lambda u, x: u.reduce(x), Arg((3, 2), 0.5, 2)),
        method(name, "reduce initial", from_initial, Arg((2, 3), 0.5, 2), Arg((), 0.5, 2)),
        method(name, "accumulate", lambda u, x: u.accumulate(x), Arg((5, 2), 0.5, 2)),
        method(name, "outer", lambda u, x, y: u.outer(x, y), (2,), Arg((3, 2), 0.5, 2)),
    ]
]
