"""Batching rules where the op table has no row: batched indices, masks and plain results."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import agrad as ag
from agrad.func import grad, vmap

rng = np.random.default_rng(0)
SIZE = 3
XS, PLACES = rng.standard_normal((SIZE, 3, 3, 3)), rng.integers(-3, 3, (SIZE, 3))
MASK = np.array([True, False, True])
KEYS = {
    "first": lambda i: np.s_[i,],
    "one place": lambda i: np.s_[:, i[0]],
    "last": lambda i: np.s_[..., i],
    "together": lambda i: np.s_[:, i, i[::-1]],
    "apart": lambda i: np.s_[i, :, [0, 1, 1]],
    "apart by nothing": lambda i: np.s_[:, i, ..., i],
    "apart from an integer": lambda i: np.s_[1, :, i],
    "after a new axis": lambda i: np.s_[None, 1:, i[:, None], [2, 0]],
    "beside a mask": lambda i: np.s_[:, MASK, i[:2]],
    "after a matrix of booleans": lambda i: np.s_[np.eye(3, dtype=bool), i],
}
AXES = [(0, 0), (0, None), (None, 0)]


def assert_equals_loop(function, axes, *stacks):
    args = [ag.tensor(x if axis == 0 else x[0]) for x, axis in zip(stacks, axes, strict=True)]
    each = [
        function(*[x if axis is None else x[i] for x, axis in zip(args, axes, strict=True)])
        for i in range(SIZE)
    ]
    expected = np.stack([np.asarray(result) for result in each])
    assert_allclose(vmap(function, axes)(*args).numpy(), expected, atol=1e-12, strict=True)


@pytest.mark.parametrize("axes", AXES, ids=str)
@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_reading_and_writing_by_any_index_equal_a_loop(key, axes):
    def written(x, places):
        y, part = x.copy(), x[key(places)]
        y[key(places)] = part * np.arange(part.size).reshape(part.shape)
        return y

    def filled(x, places):
        y = x.copy()
        y[key(places)] = 7
        return y

    for function in (lambda x, places: x[key(places)], written, filled):
        assert_equals_loop(function, axes, XS, PLACES)
        slope = grad(lambda x, places: np.sum(np.sin(function(x, places))))  # noqa: B023
        assert_equals_loop(slope, axes, XS, PLACES)


def clipped(x):
    y = x.copy()
    y[y < 0] = 0
    return y


def written_through_a_reshape(x):
    y = x[[2, 0]]
    y.reshape(-1)[::2] = 0
    return y


def raised(x):
    y = x.copy()
    np.maximum.at(y, [0, 0], x[1:])
    return y


@pytest.mark.parametrize(
    "function",
    [
        raised,
        clipped,
        written_through_a_reshape,
        lambda x: x.argmax(),
        lambda x: np.argmin(x, keepdims=True),
        lambda x: np.argmax(x, -2, keepdims=True),
        lambda x: np.argsort(x),
        lambda x: np.argsort(x, axis=None),
        lambda x: np.argpartition(x, 1, 0),
        lambda x: np.any(x > 1, axis=(0, 2)),
        lambda x: np.all(x > 0, where=x < 1),
        lambda x: np.count_nonzero(x > 0),
        lambda x: np.round(x, 1),
        lambda x: np.isclose(x, x[0], atol=1),
        lambda x: np.searchsorted(np.arange(3), x),
        lambda x: np.searchsorted(np.sort(x[0, 0]), 0.5),
        lambda x: x[0, 0] > [[0], [1]],
        lambda x: np.mean(x, 1, where=x >= x.min(1, keepdims=True) + 1e-9),
        lambda x: np.max(x, initial=x[0, 0, 0] + 1),
        lambda x: np.roll(x, x.argmax(), 1),
        lambda x: np.take(x, x.argmax(0), 1),
        lambda x: np.histogram(x, 4)[0],
        lambda x: x.copy("F").ravel("K"),
    ],
)
def test_plain_results_and_batched_settings_equal_a_loop(function):
    assert_equals_loop(function, (0,), XS)
