import numpy as np

from tests.ops.table import Row

PLACES = np.array([[2, 0], [-1, -1]])
KEYS = {
    "slices": np.s_[1:, None, ::-2],
    "repeats": np.s_[[0, 2, 0]],
    "pairs": np.s_[[0, 2, 0], [1, 1, 1]],
    "columns": np.s_[..., PLACES],
    "mask": np.arange(12).reshape(3, 4) % 5 < 2,
}


def indexed(label, key):
    return Row(f"numpy.copy read {label}", (3, 4), call=lambda f, x: f(x)[key], complex=True)


def assigned(label, key):
    def call(f, x, value):
        buffer = f(x)
        buffer[key] = value
        return buffer

    return Row(f"numpy.copy write {label}", (3, 4), np.ones((3, 4))[key].shape, call=call)


ROWS = [
    Row("numpy.take", (2, 3), call=lambda f, x: f(x, PLACES, 1), complex=True),
    Row("numpy.take wrap", (2, 3), call=lambda f, x: f(x, [7, 1], mode="wrap"), any_shape=True),
    Row("numpy.take_along_axis", (2, 3), call=lambda f, x: f(x, PLACES, 1), complex=True),
    Row("numpy.choose", (2, 2), (2,), call=lambda f, x, y: f(PLACES % 3, [x, 0.5, y])),
    Row("numpy.compress", (2, 3), call=lambda f, x: f([True, False, True], x, 1)),
    Row("numpy.extract", (2, 2), call=lambda f, x: f(PLACES > 0, x)),
    *(make(label, key) for make in (indexed, assigned) for label, key in KEYS.items()),
]
