"""The random programs of views and writes under `vmap`, against a loop."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import agrad as ag
from agrad.func import grad, value_and_grad, vmap
from tests.stress.sizes import TRANSFORMED_PROGRAMS
from tests.stress.view_programs import generate


def check(seed):
    program = generate(seed)
    function, xs = program.function(), program.x * np.array([[1], [-0.5], [0.75]])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ag.StaleViewWarning)
        values, slopes = zip(*map(value_and_grad(function), xs), strict=True)
        warned = bool(caught)
        caught.clear()
        assert_allclose(vmap(function)(xs), values, 1e-10, 1e-10)
        assert bool(caught) == warned
        assert_allclose(vmap(grad(function))(xs), slopes, 1e-10, 1e-10)
        assert_allclose(grad(lambda xs: vmap(function)(xs).sum())(xs), slopes, 1e-10, 1e-10)


@pytest.mark.parametrize("first", range(0, TRANSFORMED_PROGRAMS, 1000))
def test_a_program_equals_a_loop_and_warns_as_that_does(first):
    for seed in range(first, min(first + 1000, TRANSFORMED_PROGRAMS)):
        try:
            check(seed)
        except Exception as error:
            error.add_note(f"In program {seed}:\n{generate(seed).source}")
            raise
