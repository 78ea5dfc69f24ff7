"""The online service's model, and how it reads drawings."""

import copy

import numpy as np
import pytest

from examples.digit_reader.classifier import MAX_CORRECTIONS, Classifier
from examples.digit_reader.images import INK, digits, rasterize
from tests.examples.drawings import PATHS, PLACEMENTS, strokes

(IMAGES, LABELS), _ = digits()


@pytest.fixture(scope="module")
def trained():
    model = Classifier()
    model.warm_up(epochs=10)
    return model


@pytest.fixture
def model(trained):
    return copy.deepcopy(trained)


def reading(model, name, placement="large"):
    return model.predict(rasterize(strokes(name, placement))).argmax()


def test_it_reads_most_drawings_and_most_test_digits(model):
    right = [reading(model, name, place) == int(name[0]) for name in PATHS for place in PLACEMENTS]

    assert np.mean(right) > 0.9
    assert model.accuracy() > 0.95


def test_an_image_depends_on_neither_the_size_nor_the_place_of_the_drawing():
    drawing = [np.array(stroke) for stroke in strokes("4 open")]

    moved = rasterize([stroke / 4 + [100, -30] for stroke in drawing])

    np.testing.assert_allclose(moved, rasterize(drawing), atol=2)


@pytest.mark.parametrize(
    "drawing",
    [[[(5, 5)]], [[(0, 0), (200, 0)]], [[(0, 0)], [(0, 200)]], [[(-1e6, 1e6), (1e6, -1e6)]]],
)
def test_a_dot_or_a_line_gives_an_image_too(drawing):
    image = rasterize(drawing)

    assert image.shape == (64,)
    assert 0 < image.max() <= INK


def test_corrections_outlast_each_other_and_later_learning_and_accuracy_holds(model):
    accuracy, lessons = model.accuracy(), {"1 with a flag": 7, "4 closed": 9, "5 like an s": 8}

    for name, label in lessons.items():
        assert model.correct(rasterize(strokes(name)), label) > 0
    assert model.accuracy() > accuracy - 0.02
    for rows in np.random.default_rng(0).integers(len(LABELS), size=(100, 64)):
        model.learn(IMAGES[rows], LABELS[rows])

    assert {name: reading(model, name) for name in lessons} == lessons
    assert model.accuracy() > accuracy - 0.02


def test_a_second_correction_of_a_drawing_replaces_the_first(model):
    for label in (3, 7):
        model.correct(rasterize(strokes("7 plain")), label)

    assert (reading(model, "7 plain"), list(model.corrections.values())) == (7, [7])


def test_only_the_latest_corrections_are_remembered(model):
    easy = IMAGES[model.predict(IMAGES).max(axis=1) > 0.99][: MAX_CORRECTIONS + 1]

    for image in easy:
        model.correct(image, int(model.predict(image).argmax()))

    np.testing.assert_array_equal(list(model.corrections), easy[1:])
