from tests.ops.table import Arg, Row

ROWS = [
    *(
        Row(f"numpy.{name}", (2, 3), complex=True)
        for name in ("sin", "cos", "sinh", "cosh", "arctan", "arcsinh")
    ),
    *(Row(f"numpy.{name}", (2, 3), complex=True, broadcasts=True) for name in ("tanh", "sinc")),
    *(
        Row(f"numpy.{name}", Arg((2, 3), -0.9, 0.9), complex=True)
        for name in ("tan", "arcsin", "arccos", "arctanh")
    ),
    Row("numpy.arccosh", Arg((2, 3), 1.2, 3), complex=True),
    Row("numpy.arctan2", (2, 3), (3,), broadcasts=True),
    *(Row(f"numpy.{name}", (2, 3)) for name in ("deg2rad", "radians", "rad2deg", "degrees")),
]
