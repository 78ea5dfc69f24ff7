"""An interpreter sees all that an op does: the log of one input replays to the bits of another."""

import contextlib
import warnings

import numpy as np
import pytest

import agrad as ag
from agrad.graph.interpreter import interpreting
from tests.ops.catalog import PAGE
from tests.ops.table import all_rows
from tests.ops.test_table import loss_of
from tests.primitives.replay import Log, ShapeFromValues, ValueRead, direct, flat, replayed

# A solver calls the user's Python from a `Function`, which no transform replays.
ROWS = [row for row in all_rows() if not row.name.startswith(("scipy.integrate", "scipy.optimize"))]
each_row = pytest.mark.parametrize("row", ROWS, ids=lambda row: row.label)
either_way = pytest.mark.parametrize("requires_grad", [True, False], ids=["recorded", "constant"])

# The shape or the dtype of these functions' results depends on the values of their operands.
FROM_OPERANDS = {"eig", "eigvals", "lstsq", "real_if_close", "trim_zeros"}
# That of these depends on an index or a condition, if it is a tensor.
FROM_INDICES = {
    "compress": lambda x: np.compress(x[0] > 0, x, 1),
    "delete": lambda x: np.delete(x, x.argmax()),
    "extract": lambda x: np.extract(x > 0, x),
    "getitem": lambda x: x[x > 0],
    "nonzero": lambda x: np.where(x > 0),
    "repeat": lambda x: np.repeat(x, x.argmax(0), 1),
    "unique": lambda x: np.unique(x.detach()),
}
# The rules of their vectors look for repeated values and arbitrary bases, and say that they read.
RULES_THAT_READ = {"eig", "eigvals", "eigh", "pinv", "qr", "svd"}

WITH_TENSOR_INDICES = {
    "where": lambda x: np.where(x > 0, np.exp(x), 0),
    "where of numbers": lambda x: x * np.where(x > 0, 1.0, 0.1),
    "where by truth": lambda x: np.where(np.floor(x), x, 0),
    "select": lambda x: np.select([x > 1, x < 0], [x, 2.0], -x),
    "take": lambda x: np.take(x, x.argmax(0), 1),
    "take one": lambda x: np.take(x, x.argmax()),
    "take from an array": lambda x: x * ag.take(np.arange(5.0), x.argmax(0), mode="wrap"),
    "take_along_axis": lambda x: np.take_along_axis(x, x.argmax(1)[:, None], 1),
    "choose": lambda x: np.choose(x.argmax(0), [x[0], 1.5, x[2]]),
    "index": lambda x: x[np.arange(3), np.argsort(x)[:, 0]],
    "searchsorted": lambda x: x[0][np.searchsorted(np.sort(x[1, :3]), x[2])],
    "roll": lambda x: np.roll(x, x.argmax(), 1),
    "triu": lambda x: np.triu(x, x[0].argmax()),
    "sum": lambda x: np.sum(x, 1, where=x > 0),
    "prod": lambda x: np.prod(x, 1, where=x > 0, initial=x[0, 0]),
    "mean": lambda x: np.mean(x, where=x > 0),
    "max": lambda x: np.max(x, 1, where=x < 1, initial=-3),
    "std": lambda x: np.std(x, where=x > -1),
    "nanvar": lambda x: np.nanvar(x, where=x > -1),
    "logaddexp.reduce": lambda x: np.logaddexp.reduce(x, 1, where=x > -1, initial=0),
    "hypot.reduce": lambda x: np.hypot.reduce(x, 1, where=x > 0, initial=1),
    "clip": lambda x: np.clip(x, x.mean(), None),
    "pad": lambda x: np.pad(x, 1, constant_values=x.detach().max()),
    "quantile of an array": lambda x: ag.quantile(np.arange(9.0) ** 2, np.sin(x[0]) ** 2),
    "interp in arrays": lambda x: np.interp(x, [-1, 0, 1], [2, 0, 5]),
    "cov": lambda x: np.cov(x, fweights=x.argmax(0) + 1),
    "pinv": lambda x: np.linalg.pinv(x.detach(), np.sin(x.detach()[0, 0]) ** 2) @ x,
    "polygamma": lambda x: ag.special.polygamma(x.argmax(0), x * x + 1),
    "ravel in memory order": lambda x: np.ravel(x, "K"),
    "reshape in memory order": lambda x: np.reshape(x, (2, 6), order="A"),
}


def short_name(row):
    return row.name.rpartition(".")[2]


def rules_may_read(row):
    through_pinv = row.label == "scipy.stats.multivariate_normal logpdf singular"
    return through_pinv or short_name(row) in RULES_THAT_READ


def drawn(row, seed, dtype):
    rng = np.random.default_rng(seed)
    return [arg.draw(rng, dtype) for arg in row.args]


def dtypes(row):
    return [np.float64, np.float32, *[np.complex128] * row.complex]


def values_of(row):
    return lambda log, *tensors: row.call(row.reference if row.dispatches else row.ours, *tensors)


def gradients_of(values):
    return lambda log, *tensors: log.gradients(loss_of(flat(values(log, *tensors))), tensors)


def check_bits(function, logged_on, arrays, requires_grad):
    got = replayed(function, logged_on, arrays, requires_grad)
    expected = direct(function, arrays, requires_grad)
    assert [(x.shape, x.dtype) for x in got] == [(x.shape, x.dtype) for x in expected]
    for x, y in zip(got, expected, strict=True):
        np.testing.assert_array_equal(x, y)
        assert x.tobytes() == y.tobytes() or np.isnan(x).any()  # a NaN has no one pattern


def check_gradients(values, logged_on, arrays, may_read=False):
    """A way that is followed but not taken adds zeros, which may change the sign of a zero."""
    got = replayed(gradients_of(values), logged_on, arrays, True, may_read)
    for x, y in zip(got, direct(gradients_of(values), arrays, True), strict=True):
        np.testing.assert_array_equal(x, y, strict=True)


@each_row
@either_way
def test_a_replay_gives_the_bits_of_a_direct_call(row, requires_grad):
    for dtype in dtypes(row):
        try:
            check_bits(values_of(row), drawn(row, 0, dtype), drawn(row, 1, dtype), requires_grad)
        except ShapeFromValues:
            assert short_name(row) in FROM_OPERANDS


@each_row
def test_a_replay_of_the_rules_gives_the_same_gradients(row):
    for dtype in dtypes(row)[::2]:
        try:
            check_gradients(values_of(row), drawn(row, 0, dtype), drawn(row, 1, dtype))
        except ShapeFromValues:
            assert short_name(row) in FROM_OPERANDS
        except ValueRead:
            assert rules_may_read(row)
            check_gradients(values_of(row), *[drawn(row, 0, dtype)] * 2, may_read=True)


@each_row
def test_a_replay_takes_the_ways_that_the_logged_values_had_no_need_of(row):
    """Ties, zeros, infinities and NaN, after a log of values that had none of them."""
    usual, rng = drawn(row, 0, np.float64), np.random.default_rng(2)
    values = values_of(row)
    linear = "linalg" in row.name  # LAPACK may never return from an infinity
    for edges in [[0.0], [0.0, 1.0], *[[1.0, np.inf, -np.inf], [1.0, np.nan]] * (not linear)]:
        arrays = [np.asarray(rng.choice(edges, x.shape)) for x in usual]
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(ShapeFromValues):
            try:
                direct(values, arrays, True)
            except (ValueError, ZeroDivisionError) as error:
                with pytest.raises(type(error)):
                    replayed(values, usual, arrays, True)
                continue
            check_bits(values, usual, arrays, True)
            if not rules_may_read(row):
                check_gradients(values, usual, arrays)


@pytest.mark.parametrize("name", WITH_TENSOR_INDICES)
@either_way
def test_indices_masks_and_conditions_are_followed(name, requires_grad):
    first, second = np.random.default_rng(0).uniform(-2, 2, (2, 3, 4))
    second = np.asfortranarray(second) if "memory" in name else second

    def values(log, x):
        return WITH_TENSOR_INDICES[name](x)

    check_bits(values, [first], [second], requires_grad)
    if requires_grad:
        check_gradients(values, [first], [second])


def test_a_replay_warns_as_a_direct_call_does():
    with pytest.warns(RuntimeWarning, match="All-NaN"):
        replayed(lambda log, x: np.nanmax(x), [np.ones(2)], [np.full(2, np.nan)], True)


def test_a_followed_pinv_has_a_gradient_at_repeated_singular_values():
    x = ag.tensor(np.eye(3), requires_grad=True)
    with interpreting(Log([x])):
        total = np.linalg.pinv(x, 1e-5).sum()
    np.testing.assert_allclose(ag.grad_sync(total, [x])[0].numpy(), -np.ones((3, 3)))


def test_these_are_all_the_rows_whose_shapes_depend_on_values():
    found = set()
    for row in ROWS:
        for dtype in dtypes(row)[::2]:
            arrays = drawn(row, 0, dtype)
            try:
                replayed(values_of(row), arrays, arrays, False)
            except ShapeFromValues as error:
                found.add(str(error))
    assert found == FROM_OPERANDS


@pytest.mark.parametrize("name", FROM_INDICES)
def test_an_op_says_when_its_shape_depends_on_an_index(name):
    x = np.random.default_rng(0).uniform(-2, 2, (3, 4))
    with pytest.raises(ShapeFromValues, match=name):
        replayed(lambda log, x: FROM_INDICES[name](x), [x], [x], True)


def test_the_manual_lists_the_ops_whose_shapes_depend_on_values():
    section = PAGE.read_text(encoding="utf-8").split("## Shapes that depend on values")[1]
    for name in {*FROM_OPERANDS, *FROM_INDICES} - {"getitem"}:
        assert f"`{name}`" in section.split("\n## ")[0]
