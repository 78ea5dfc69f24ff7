"""Every row of the op table and every functional under `vmap`, against a loop."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import agrad as ag
from agrad.func import grad, jacfwd, jacrev, vmap
from agrad.func.batching import interpreter, loops
from agrad.nn import functional as F
from agrad.nn.functional import recurrent
from tests.nn.cases import CASES, RECURRENT
from tests.ops.table import all_rows
from tests.ops.test_table import flat, loss_of, on_tensors

SIZE = 3  # also the length of many an axis, so that a mix-up of axes raises no error
CLOSE = {"rtol": 1e-8, "atol": 1e-10, "strict": True}


def row_case(row, dtype):
    def draw(rng):
        return [arg.draw(rng, dtype) for arg in row.args]

    name = f"{row.label}-{np.dtype(dtype)}"
    return pytest.param(lambda *args: on_tensors(row, args), draw, id=name)


def functional_case(case, module):
    def draw(rng):
        return [x + rng.standard_normal(x.shape) / 10 for x in case.floats]

    return pytest.param(lambda *args: flat(case.bound(module)(*args)), draw, id=case.name)


# Python reads their values, to learn the shape or the dtype of the result.
REFUSED = [row for row in all_rows() if row.name in ("numpy.trim_zeros", "numpy.real_if_close")]
ROWS = [row for row in all_rows() if row not in REFUSED]
REAL = [
    *(row_case(row, np.float64) for row in ROWS),
    *(functional_case(case, F) for case in CASES),
    *(functional_case(case, recurrent) for case in RECURRENT),
]
ALL = REAL + [row_case(row, np.complex128) for row in ROWS if row.complex]


def batches(draw):
    """The arguments, their `in_axes` and the examples: with all mapped, then with each alone."""
    rng = np.random.default_rng(0)
    columns = [np.stack(column) for column in zip(*[draw(rng) for _ in range(SIZE)], strict=True)]
    places = range(len(columns))
    for mapped in dict.fromkeys([tuple(places), *itertools.combinations(places, 1)]):
        axes = tuple(0 if place in mapped else None for place in places)
        args = [x if axis == 0 else x[0, ...] for x, axis in zip(columns, axes, strict=True)]
        examples = [
            [x[index if axis == 0 else 0, ...] for x, axis in zip(columns, axes, strict=True)]
            for index in range(SIZE)
        ]
        yield args, axes, examples


def gradient_of(function, count):
    return grad(lambda *args: loss_of(function(*args)), tuple(range(count)))


def assert_equals_loop(function, draw):
    for args, axes, examples in batches(draw):
        results = vmap(function, axes)(*map(ag.tensor, args))
        looped = zip(*[function(*map(ag.tensor, example)) for example in examples], strict=True)
        for result, each in zip(results, looped, strict=True):
            assert_allclose(np.asarray(result), np.stack(list(map(np.asarray, each))), **CLOSE)


@pytest.mark.parametrize(("function", "draw"), ALL)
def test_vmap_equals_a_loop(function, draw):
    assert_equals_loop(function, draw)


@pytest.mark.parametrize(("function", "draw"), ALL)
def test_vmap_of_a_gradient_equals_a_loop(function, draw):
    assert_equals_loop(lambda *args: gradient_of(function, len(args))(*args), draw)


@pytest.mark.parametrize(("function", "draw"), REAL)
def test_the_gradient_of_vmap_equals_that_of_a_loop(function, draw):
    for args, axes, examples in batches(draw):
        mapped = vmap(lambda *args: loss_of(function(*args)), axes)
        results = grad(lambda args: np.sum(mapped(*args)))(args)  # noqa: B023
        looped = zip(*[gradient_of(function, len(args))(*x) for x in examples], strict=True)
        for result, each, axis in zip(results, looped, axes, strict=True):
            assert_allclose(result, np.stack(each) if axis == 0 else sum(each), **CLOSE)


@pytest.mark.parametrize(("function", "draw"), REAL)
def test_both_jacobians_agree_with_the_gradient(function, draw):
    args, rng = draw(np.random.default_rng(0)), np.random.default_rng(1)

    def outputs(args):
        floats = [y for y in function(*args) if np.result_type(y).kind in "fc"]
        return np.concatenate([np.ravel(np.real(y) + np.imag(y)) for y in floats])

    weights = rng.standard_normal(outputs(list(map(ag.tensor, args))).shape)
    expected = grad(lambda args: np.sum(outputs(args) * weights))(args)
    for by_rows, by_columns, slope in zip(
        jacrev(outputs)(args), jacfwd(outputs)(args), expected, strict=True
    ):
        assert_allclose(by_columns, by_rows, **CLOSE)
        assert_allclose(np.tensordot(weights, by_rows, 1), slope, **CLOSE)


@pytest.mark.parametrize("row", REFUSED, ids=lambda row: row.label)
def test_a_result_whose_shape_or_dtype_python_must_read_is_refused(row):
    dtype = np.complex128 if row.complex else np.float64
    stacks = [np.stack([arg.draw(np.random.default_rng(0), dtype)] * 2) for arg in row.args]
    with pytest.raises(TypeError, match="differs from one example to the next"):
        vmap(lambda *args: on_tensors(row, args))(*stacks)


# The ops that may loop when a row's first argument is mapped. A new op needs a rule or an entry.
LOOPING = """
    batch_norm convolve dirichlet.logpdf interp lstsq lstsq_cutoff memory_order
    multivariate_normal.cdf pinv pinv_truncates quantile quantile_ranks searchsorted solve_banded
    solve_sylvester spsolve sqrtm triu
"""


def test_other_ops_compute_all_the_examples_at_once(monkeypatch):
    looped = set()

    def loop(op, *args):
        looped.add(op.name)
        return loops.loop(op, *args)

    monkeypatch.setattr(interpreter, "loop", loop)
    for case in REAL:
        function, draw = case.values
        first, *others = map(ag.tensor, draw(np.random.default_rng(0)))
        gradient = gradient_of(function, 1 + len(others))
        vmap(gradient, (0, *[None] * len(others)))(np.stack([first, first]), *others)
    assert looped <= set(LOOPING.split())
