from tests.ops.table import Arg, Row

ROWS = [
    Row("numpy.add", (2, 3), (3,), complex=True, broadcasts=True),
    Row("numpy.multiply", (2, 3), (3,), complex=True, broadcasts=True),
    Row("numpy.divide", (2, 3), Arg((3,), 0.5, 2), complex=True, broadcasts=True),
    Row("numpy.sqrt", Arg((2, 3), 0.5, 2), complex=True, broadcasts=True),
]
