from tests.ops.table import Row

ROWS = [
    *(
        Row(f"numpy.{name}", (2, 3), complex=True, broadcasts=True)
        for name in ("real", "imag", "conjugate", "angle")
    ),
    Row("numpy.angle in degrees", (2, 3), call=lambda f, z: f(z, deg=True), complex=True),
    Row("numpy.real_if_close", (2, 3), complex=True),
    Row("numpy.real_if_close and it is", (2, 3), call=lambda f, z: f(z, tol=0.9), complex=True),
]
