"""Programs of views and writes compute what NumPy computes, or warn."""

import warnings
from unittest import mock

import numpy as np
import pytest

import agrad as ag
from agrad.graph import patches
from tests.stress.sizes import PROGRAMS
from tests.stress.view_programs import generate

BATCH = min(PROGRAMS, 1000)
STEP = 1e-6


def check(seed):
    """Whether the program ran without a warning, and so was compared with NumPy."""
    program = generate(seed)
    function, x = program.function(), ag.tensor(program.x, requires_grad=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ag.StaleViewWarning)
        value = function(x)
        (gradient,) = ag.grad_sync(value, [x], create_graph=seed % 5 == 0)
    if caught:
        assert program.may_warn, "it warned, but reads no stale view"
        return False
    direction = np.random.default_rng(seed).uniform(0.5, 1.5, x.shape)
    ahead, behind = (function(program.x + sign * STEP * direction) for sign in (1, -1))
    expected, slope = function(program.x.copy()), (ahead - behind) / (2 * STEP)
    assert value.item() == pytest.approx(expected, rel=1e-11, abs=1e-11)
    assert gradient.numpy() @ direction == pytest.approx(slope, 1e-5, 1e-6 * (1 + abs(expected)))
    return True


def check_all(seeds):
    compared = 0
    for seed in seeds:
        try:
            # These arrays are small, so every other program has to be made to use patches.
            with mock.patch.object(patches, "PATCHED_FROM", 0 if seed % 2 else 4096):
                compared += check(seed)
        except Exception as error:
            error.add_note(f"In program {seed}:\n{generate(seed).source}")
            raise
    return compared


@pytest.mark.parametrize("first", range(0, PROGRAMS, BATCH))
def test_a_program_agrees_with_numpy_or_warns(first):
    assert check_all(range(first, first + BATCH)) > 0.8 * BATCH


def test_programs_disagree_if_stale_views_keep_quiet(monkeypatch):
    monkeypatch.setattr("agrad.tensors.writes.mark_stale", lambda *args: None)
    with pytest.raises(AssertionError, match="Obtained"):
        check_all(range(300))
