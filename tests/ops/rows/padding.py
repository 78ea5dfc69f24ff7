from tests.ops.table import Row

WIDTHS = ((1, 0), (2, 7))  # wider than the axis, so that reflections repeat
MODES = ["constant", "edge", "wrap", "reflect", "symmetric", "linear_ramp"]
MODES += ["maximum", "minimum", "mean", "median"]


def padded(mode, **options):
    label = " ".join(["numpy.pad", mode, *options])
    return Row(label, (2, 3), call=lambda f, x: f(x, WIDTHS, mode, **options))


ROWS = [
    *map(padded, MODES),
    padded("reflect", reflect_type="odd"),
    padded("symmetric", reflect_type="odd"),
    padded("mean", stat_length=(1, 2)),
    Row("numpy.pad any", (3,), call=lambda f, x: f(x, 1, "wrap"), complex=True, any_shape=True),
    Row(
        "numpy.pad constant_values",
        (2, 3),
        (2, 2),
        call=lambda f, x, values: f(x, WIDTHS, constant_values=values),
        complex=True,
    ),
    Row(
        "numpy.pad end_values",
        (2, 3),
        (2,),
        call=lambda f, x, values: f(x, WIDTHS, "linear_ramp", end_values=values),
    ),
]
