"""The 8 x 8 images that the service reads: the UCI digits, and pen strokes turned into the like."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from sklearn.datasets import load_digits

INK = 16  # the value of a fully inked pixel
# A UCI image counts the ink in 4 x 4 blocks of a 32 x 32 bitmap. The digit fills the bitmap's
# height and about two thirds of its width, and the pen is thick.
BITMAP, DIGIT_WIDTH, PEN_RADIUS = 32, 22, 2.5

# The UCI digits come from few writers, with few of the shapes that people draw with a mouse.
# These model-drawn sketches add some. A point is two figures: x, and then y downward. A comma lifts
# the pen.
SKETCHES = {
    0: [
        "40 21 13 16 28 49 68 76 73 61 40",
        "30 12 16 28 49 68 75 72 50",
        "40 22 16 39 58 74 61 30",
    ],
    1: ["40 49", "22 40 49", "13 50 59", "22 40 49, 19 79", "31 40 49, 29 69", "40 49, 29 69"],
    2: [
        "12 21 40 61 63 45 19 79",
        "11 40 61 64 48 29 18 26 47 79",
        "10 60 61 18 19 79",
        "21 50 62 57 29 07 25 56 88",
    ],
    3: ["11 40 61 62 44 34 65 77 68 49 18", "10 60 34 54 76 68 49 18", "20 50 62 34 66 58 29"],
    4: [
        "10 15 75, 60 69",
        "20 14 25 65, 60 69",
        "59 50 06 76",
        "30 06 76, 53 59",
        "10 14 64, 60 69",
    ],
    5: [
        "70 20 14 43 65 67 49 18",
        "70 20 24 54 76 68 49 19",
        "60 30 12 24 55 67 49 18",
        "90 41 23 55 58 29 07",
    ],
    6: [
        "60 41 23 16 28 49 68 76 54 35 16",
        "40 23 17 39 58 66 46 28",
        "61 40 21 15 28 49 67 55 16",
    ],
    7: ["10 70 39", "10 60 59", "10 60 54 49", "10 70 39, 35 75", "12 10 70 49", "11 60 69"],
    8: ["61 40 21 23 66 68 49 28 26 63 61", "40 21 23 44 63 61 40, 44 25 17 39 59 77 65 44"],
    9: [
        "61 40 21 13 34 53 61 69",
        "63 44 23 21 40 61 65 58 39 18",
        "61 40 12 24 53 61 39",
        "62 40 21 03 15 44 62 66 69",
    ],
}

Array = NDArray[Any]


def rasterize(strokes: Sequence[ArrayLike], pen_radius: float = PEN_RADIUS) -> Array:
    """The 64 pixels of a drawing, whatever its size and place. A stroke is a list of (x, y)."""
    strokes = [np.array(stroke, float) for stroke in strokes]
    points = np.concatenate(strokes)
    low, high = points.min(axis=0), points.max(axis=0)
    width, height = np.maximum(high - low, 1e-6)
    # The line is scaled before it gets its thickness, so a small digit does not become a blot.
    y_scale = (BITMAP - 2 * pen_radius) / max(height, width / 2)
    x_scale = min(1.3 * y_scale, (DIGIT_WIDTH - 2 * pen_radius) / width)

    ends = np.concatenate([np.concatenate([stroke[1:], stroke[-1:]]) for stroke in strokes])
    line = np.linspace(points, ends, BITMAP).reshape(-1, 2)
    x, y = ((line - (low + high) / 2) * [x_scale, y_scale] + BITMAP / 2).astype(int).T
    blank = np.ones((BITMAP, BITMAP), bool)
    blank[y, x] = False
    inked = ndimage.distance_transform_edt(blank) <= pen_radius
    return inked.reshape(8, 4, 8, 4).sum(axis=(1, 3), dtype=float).ravel()


def sketch(label: int, rng: np.random.Generator) -> Array:
    """An image of one of this digit's sketches, drawn with a shaky hand and at a slant."""
    strokes = [
        np.array([[int(x), int(y)] for x, y in stroke.split()])
        for stroke in rng.choice(SKETCHES[label]).split(",")
    ]
    slant = np.diag([rng.uniform(0.6, 1.3), 1]) + rng.normal(0, [[0, 0.18], [0.28, 0]])
    waist = rng.uniform(0.7, 1.4)  # moves the middle of the digit up or down
    strokes = [9 * (stroke / 9) ** [1, waist] for stroke in strokes]
    shaky = [rng.normal(stroke, 0.45) @ slant for stroke in strokes]
    return rasterize(shaky, rng.uniform(2, 3.2))


@functools.cache
def digits() -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """Images and labels to train on, and to test. Those to test are all UCI optical digits."""
    rng = np.random.default_rng(0)
    images, labels = load_digits(return_X_y=True)
    train, test = np.split(rng.permutation(len(labels)), [1300])
    sketched = np.arange(4000) % 10
    train_images = np.concatenate([images[train], [sketch(label, rng) for label in sketched]])
    train_labels = np.concatenate([labels[train], sketched])
    order = rng.permutation(len(train_labels))
    return (train_images[order], train_labels[order]), (images[test], labels[test])
