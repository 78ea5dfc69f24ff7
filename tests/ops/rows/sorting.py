from tests.ops.rows.reductions import CUBE, passing
from tests.ops.table import Row

ROWS = [
    Row("numpy.sort", (2, 5), complex=True),
    Row("numpy.sort axis", CUBE, call=passing(0, kind="stable")),
    Row("numpy.sort flat", (2, 3), call=passing(None), any_shape=True),
    Row("numpy.partition", (2, 7), call=passing(3)),
    Row("numpy.partition axis", (6, 2), call=passing([1, -2], 0)),
]
