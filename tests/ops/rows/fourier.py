from tests.ops.table import Row


def row(name, shape, **options):
    return Row(
        f"numpy.fft.{name} {shape} {options}",
        shape,
        call=lambda f, x: f(x, **options),
        complex=not name.startswith(("rfft", "ihfft")),
    )


ROWS = [
    *(
        row(name, shape, **options)
        for name in ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
        for shape, options in [
            ((2, 5), {}),
            ((4, 2), {"n": 9, "axis": 0, "norm": "ortho"}),
            ((7,), {"n": 4, "norm": "forward"}),
        ]
    ),
    *(row(name, (2, 3, 4)) for name in ["fft2", "ifft2", "rfft2", "irfft2"]),
    *(
        row(name, (3, 2, 4), **options)
        for name in ["fftn", "ifftn", "rfftn", "irfftn"]
        for options in [{}, {"s": (3, -1, 5), "axes": (2, 1, 0), "norm": "ortho"}]
    ),
    row("fftshift", (3, 4)),
    row("ifftshift", (4, 5), axes=-1),
]
