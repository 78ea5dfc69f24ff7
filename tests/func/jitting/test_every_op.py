"""Every row of the op table, every functional and the random programs, replayed on other values."""

import warnings

import numpy as np
import pytest

import agrad as ag
from agrad.func import grad, jit
from agrad.nn import functional as F
from agrad.nn.functional import recurrent
from tests.func.batching.test_every_op import functional_case, row_case
from tests.nn.cases import CASES, RECURRENT
from tests.ops.table import all_rows
from tests.ops.test_table import leaves, loss_of
from tests.primitives.test_interception import FROM_OPERANDS
from tests.stress.sizes import TRANSFORMED_PROGRAMS
from tests.stress.view_programs import generate


def is_replayable(row):
    """The solvers run the user's Python, and the others make a shape from values."""
    solver = row.name.startswith(("scipy.integrate", "scipy.optimize"))
    return not solver and row.name.rpartition(".")[2] not in FROM_OPERANDS


ROWS = [row for row in all_rows() if is_replayable(row)]
REAL = [
    *(row_case(row, np.float64) for row in ROWS),
    *(functional_case(case, F) for case in CASES),
    *(functional_case(case, recurrent) for case in RECURRENT),
]


def bits(function, arrays, create_graph=False):
    ag.nn.manual_seed(0)
    tensors = leaves(arrays)
    outputs = function(*tensors)
    loss = loss_of(outputs)
    grads = ()
    if isinstance(loss, ag.Tensor) and loss.requires_grad:
        grads = ag.grad_sync(loss, tensors, allow_unused=True, create_graph=create_graph)
    with ag.no_grad():
        found = [None if x is None else np.asarray(x) for x in (*outputs, *grads)]
    return [x if x is None else (x.shape, x.dtype, x.tobytes()) for x in found]


@pytest.mark.parametrize(
    ("function", "draw"), REAL + [row_case(row, np.complex128) for row in ROWS if row.complex]
)
def test_a_replay_has_the_bits_of_the_function(function, draw):
    rng, runs = np.random.default_rng(0), []
    fast = jit(lambda *args: (runs.append(None), function(*args))[1])
    fast(*leaves(draw(rng)))
    arrays = draw(rng)
    for create_graph in (False, True):
        assert bits(fast, arrays, create_graph) == bits(function, arrays, create_graph)
    assert len(runs) == 1


@pytest.mark.parametrize(("function", "draw"), REAL)
def test_a_gradient_inside_is_replayed_with_its_bits(function, draw):
    rng = np.random.default_rng(0)
    first, second = draw(rng), draw(rng)
    slopes = grad(lambda *args: loss_of(function(*args)), tuple(range(len(first))))
    fast = jit(slopes)
    fast(*first)
    results = []
    for gradient in (fast, slopes):
        ag.nn.manual_seed(0)
        results.append([np.asarray(x).tobytes() for x in gradient(*second)])
    assert results[0] == results[1]


@pytest.mark.parametrize("first", range(0, TRANSFORMED_PROGRAMS, 1000))
def test_the_random_programs_of_views_and_writes_keep_their_bits(first):
    for seed in range(first, min(first + 1000, TRANSFORMED_PROGRAMS)):
        program = generate(seed)
        function = program.function()

        def plain(x, function=function):
            return [function(x)]

        with warnings.catch_warnings(action="ignore", category=ag.StaleViewWarning):
            fast = jit(plain)
            fast(*leaves([program.x * -0.5]))
            assert bits(fast, [program.x]) == bits(plain, [program.x]), program.source
