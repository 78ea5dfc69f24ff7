from tests.ops.table import Row


def row(label, *args, call):
    return Row(f"numpy.{label}", *args, call=call, dispatches=False, complex=True)


ROWS = [
    row("r_", (3,), (), call=lambda r, a, b: r[a, 0, b, [2.5, b]]),
    row("r_ with weak numbers", (3,), call=lambda r, a: r[0.5, a, 2]),
    row("r_ with ranges", (2,), call=lambda r, a: r[:3, a, 0:1:4j]),
    row("r_ along an axis", (2, 3), (2, 1), call=lambda r, a, b: r["-1", a, b]),
    row("r_ as rows", (3,), (2, 3), call=lambda r, a, b: r["0,2", a, b, 1:4]),
    row("r_ with placed axes", (3,), (3,), call=lambda r, a, b: (r["0,3,1", a, b], r["1,3,-3", a])),
    row("c_", (3,), (3, 2), call=lambda c, a, b: c[a, b, 0:3]),
    row("c_ of numbers", (), (1, 2), call=lambda c, a, b: c[a, 1, b]),
]
