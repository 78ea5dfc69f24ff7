from tests.ops.table import Row


def row(name, *shapes, **options):
    return Row(
        f"scipy.signal.{name} {shapes} {options}",
        *shapes,
        call=lambda f, a, b: f(a, b, **options),
        complex=True,
        dispatches=False,
    )


ROWS = [
    row("convolve", (5,), (3,)),
    row("convolve", (2, 3, 2), (3, 4, 2), mode="valid"),
    row("convolve", (4, 3), (2, 4), mode="same", method="fft"),
    row("correlate", (4, 3), (2, 2), mode="valid", method="direct"),
    row("correlate", (5,), (4,), mode="same"),
    row("fftconvolve", (4, 3), (2, 3)),
    row("fftconvolve", (2, 5), (1, 3), mode="valid", axes=-1),
    row("convolve2d", (4, 3), (2, 3), mode="same", boundary="wrap"),
    row("convolve2d", (3, 3), (2, 2), fillvalue=1.5),
    row("correlate2d", (4, 3), (2, 2), mode="same", boundary="symm"),
]
