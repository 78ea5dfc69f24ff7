from tests.ops.rows.reductions import CUBE, passing
from tests.ops.rows.statistics import with_holes
from tests.ops.table import Arg, Row


def coordinates(length):
    return Arg((length,), 0.5, 1, then=lambda steps: steps.cumsum())


ROWS = [
    *(
        row
        for name in ("sum", "prod")
        for row in [
            Row(f"numpy.cum{name}", (2, 3), complex=True, any_shape=True),
            Row(f"numpy.cum{name} axis", CUBE, call=passing(-2), complex=True),
            Row(f"numpy.cumulative_{name}", (5,)),
            Row(
                f"numpy.cumulative_{name} initial",
                (2, 3),
                call=passing(axis=-1, include_initial=True),
            ),
            Row(f"numpy.nancum{name}", (3, 4), call=with_holes(1)),
        ]
    ),
    Row("numpy.diff", (2, 5), call=passing(2), complex=True),
    Row("numpy.diff edges", (2, 3), (), (2, 3), call=lambda f, x, a, b: f(x, 1, 0, a, b)),
    Row("numpy.ediff1d", (2, 3), (), (2,), complex=True),
    Row("numpy.gradient", (3, 4), complex=True),
    Row("numpy.gradient step", (3, 4), Arg((), 0.5, 1), call=passing(axis=-1, edge_order=2)),
    Row("numpy.gradient coordinates", (2, 4), coordinates(2), coordinates(4)),
    Row("numpy.gradient uneven", (5,), coordinates(5), call=passing(edge_order=2)),
]
