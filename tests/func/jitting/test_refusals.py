"""What `jit` cannot replay is never frozen in silence."""

import dataclasses
import inspect
import random
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import agrad as ag
from agrad import nn
from agrad.func import jit
from tests.support import leaf, square_with

W, RNG = leaf(2.0), np.random.default_rng(0)
SQUARE = square_with(lambda g, x: 2 * g * x)


@dataclasses.dataclass
class Box:
    value: object


def on_a_thread(function, x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, x).result()


ON_THIS_LINE = {
    "branch": lambda x: x * 2 if np.sum(x) > 0 else x * 3,
    "item": lambda x: x * x[0].item(),
    "closed-over item": lambda x: x * W.item(),
    "mask": lambda x: x + np.sum(x[x > 0]),
    "plain array": lambda x: x * np.arange(2.0)[x.argmax()],
    "generator": lambda x: x + nn.generator().random(),
    "np.random": lambda x: x + np.random.random(),
    "random": lambda x: x + random.random(),
    "own generator": lambda x: x + RNG.random(),
    "Function": lambda x: SQUARE(x),
    "hook": lambda x: (x.register_hook(print), x * 2)[1],
    "backward": lambda x: (np.sum(x * x).backward_sync(), x.grad * 2)[1],
    "another thread": lambda x: x * on_a_thread(np.sin, x),
}


@pytest.mark.parametrize("name", ON_THIS_LINE)
def test_it_runs_unrecorded_after_one_warning_that_names_the_line(name):
    def results(function):
        nn.manual_seed(0), np.random.seed(0), random.seed(0)
        RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state
        return [function(leaf(x)).tolist() for x in ([1.0, 2.0], [-1.0, -5.0], [3.0, -1.0])]

    function = ON_THIS_LINE[name]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert results(jit(function)) == results(function)
    line = inspect.getsourcelines(function)[1]
    assert [(w.category, w.filename, w.lineno) for w in caught] == [(ag.JitWarning, __file__, line)]


@pytest.mark.parametrize("make", [np.ones, ag.ones])
def test_a_write_to_an_argument_reaches_the_caller(make):
    def double(x):
        x[0] *= 2

    fast, x = jit(double), make(2)
    with pytest.warns(ag.JitWarning, match="changes an argument"):
        fast(x)
    fast(x)
    assert x.tolist() == [4, 1]


def test_state_that_is_rebound_inside_is_not_frozen():
    state = ag.tensor(1.0)

    def advance():
        nonlocal state
        state = state * 2
        return state

    fast = jit(advance)
    with pytest.warns(ag.JitWarning, match="`state`"):
        assert [fast().item() for _ in range(3)] == [2, 4, 8]


def test_a_stored_buffer_of_the_functions_own_is_not_taken_for_state():
    box = Box(None)

    def fill(x):
        box.value = out = ag.zeros(1)
        out += x
        return out * 1

    fast = jit(fill)
    with pytest.warns(ag.JitWarning, match="stores it"):
        assert [fast(np.ones(1)).item() for _ in range(4)] == [1] * 4


def test_a_result_that_may_hide_tensors_is_not_frozen():
    fast = jit(lambda x: Box(x * 2))
    with pytest.warns(ag.JitWarning, match="returns a Box"):
        assert [fast(leaf(x)).value.item() for x in (1.0, 2.0)] == [2, 4]


def test_a_result_that_numpy_would_have_made_a_view_refuses_writes():
    first = jit(lambda x: x[:1])
    for _ in range(2):
        with pytest.raises(ValueError, match="view of"):
            first(ag.zeros(2))[0] = 1


def test_an_argument_that_cannot_be_compared_is_named():
    with pytest.raises(TypeError, match=r"kwargs\['options'\]\[1\], a set"):
        jit(lambda x, options: x)(np.ones(1), options=[1, {2}])


def test_an_async_function_is_refused():
    with pytest.raises(TypeError, match="between the awaits"):
        jit(ag.backward)


def test_ever_new_shapes_get_one_warning_and_a_bounded_cache():
    fast = jit(np.sum)
    with pytest.warns(ag.JitWarning, match="recorded more than") as caught:
        assert [fast(np.ones(n)).item() for n in range(200)] == list(range(200))
    assert (len(caught), len(fast.func._programs)) == (1, 64)


def test_debug_mode_finds_python_state_that_has_changed():
    scale = Box(2.0)
    fast = jit(lambda x: np.sin(x) * scale.value)
    with ag.debug() as debugger:
        fast(np.ones(1)), fast(np.zeros(1))
        assert not debugger.reports
        scale.value = 3.0
        with pytest.warns(ag.DebugWarning, match="`multiply` another constant"):
            assert fast(np.ones(1)).item() == np.sin(1) * 3
