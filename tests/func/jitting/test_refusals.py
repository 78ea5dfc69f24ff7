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
from agrad.func import functional_call, jit
from tests.support import bits, leaf, noise, square_with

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
    with pytest.warns(ag.JitWarning, match="stores a tensor in `value`"):
        assert [fast(np.ones(1)).item() for _ in range(4)] == [1] * 4


def test_a_loss_that_a_module_keeps_in_an_attribute_has_its_gradient():
    class Penalised(nn.Module):
        def forward(self, x):
            self.penalty = np.sum(x * x)
            return x * 2

    model = Penalised()
    fast = jit(model)
    with pytest.warns(ag.JitWarning, match="`penalty`") as caught:
        for value in (1.0, 2.0, 3.0):
            fast(x := leaf(value))
            assert ag.grad_sync(model.penalty, x)[0].item() == 2 * value
    assert caught[0].lineno == Penalised.forward.__code__.co_firstlineno + 1


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (lambda s, x: s.append(s[-1] + x.detach()), [1, 2, 3, 4, 5, 6]),
        (lambda s, x: s.append(x * 7), [1, 2, 7, 7, 7, 7]),
        (lambda s, x: (s[0].__iadd__(x), s.reverse())[1], [3, 4]),
    ],
)
def test_tensors_that_are_put_into_a_list_or_moved_there_are_not_frozen(step, expected):
    states = [ag.tensor(1.0), ag.tensor(2.0)]
    fast = jit(lambda x: step(states, x))
    with pytest.warns(ag.JitWarning, match="`states`"):
        for _ in range(4):
            fast(ag.tensor(1.0))
    assert [x.item() for x in states] == expected


def test_running_statistics_among_the_arguments_are_updated():
    def means(wrap):
        norm, buffers = nn.BatchNorm1d(3), {"running_mean": ag.zeros(3, np.float32)}
        call = wrap(lambda buffers, x: functional_call(norm, buffers, (x,)))
        for seed in range(4):
            call(buffers, noise(seed, 4, 3))
        return bits(buffers["running_mean"])

    with pytest.warns(ag.JitWarning, match="changes an argument"):
        assert means(jit) == means(lambda function: function)


def test_running_statistics_that_it_makes_itself_start_afresh():
    def mean(x):
        running = ag.zeros(1)
        nn.functional.batch_norm(x, running, ag.ones(1), training=True, momentum=0.5)
        return running

    fast = jit(mean)
    with pytest.warns(ag.JitWarning, match="updates a tensor"):
        assert [fast(np.full((2, 1), 2.0)).item() for _ in range(4)] == [1] * 4


def test_a_step_on_a_leaf_among_the_arguments_reaches_it_once():
    def step(w, same):
        with ag.no_grad():
            w -= 1
            same *= 2

    fast, w = jit(step), leaf(5.0)
    with pytest.warns(ag.JitWarning, match="changes an argument"):
        fast(w, w), fast(w, w)
    assert (w.item(), w.is_leaf) == (14, True)


@pytest.mark.parametrize("earlier_calls", [0, 3])
def test_an_argument_shows_a_write_under_its_other_name(earlier_calls):
    total = ag.zeros(1)

    def advance(x):
        total[0] += 1
        return x * 1

    fast = jit(advance)
    for _ in range(earlier_calls):
        fast(ag.zeros(1))
    with pytest.warns(ag.JitWarning, match="changes an argument"):
        assert [fast(total).item() - earlier_calls for _ in range(3)] == [1, 2, 3]


def test_the_way_taken_after_an_error_is_not_frozen():
    def root(x):
        try:
            return np.linalg.cholesky(x)
        except np.linalg.LinAlgError:
            return x * 0

    fast = jit(root)
    with pytest.warns(ag.JitWarning, match="catches a LinAlgError"):
        assert [fast(np.array([[x]])).item() for x in (-1.0, 4.0)] == [0, 2]


def test_a_generator_without_a_seed_is_not_frozen():
    def noisy(x):
        return x + np.random.default_rng().random()

    fast = jit(noisy)
    with pytest.warns(ag.JitWarning, match="without a seed") as caught:
        assert len({fast(np.zeros(1)).item() for _ in range(3)}) == 3
    assert caught[0].lineno == noisy.__code__.co_firstlineno + 1


def test_work_on_another_thread_is_not_frozen_when_nothing_requires_grad():
    with ThreadPoolExecutor(1) as pool:
        for function in (
            lambda x: on_a_thread(np.negative, x) * 2,
            lambda x: pool.submit(np.negative, x).result() * 2,
        ):
            fast = jit(function)
            with pytest.warns(ag.JitWarning, match="another thread"):
                assert [fast(np.array(x)).item() for x in (1.0, 2.0)] == [-2, -4]


def test_a_new_leaf_among_the_results_requires_grad():
    fast = jit(lambda: leaf(1.0))
    with pytest.warns(ag.JitWarning, match="new leaf"):
        assert fast().requires_grad and fast().requires_grad


@pytest.mark.parametrize(
    "observe",
    [
        lambda y, h: ag.grad_sync(y + h, h),
        lambda y, h: h.retain_grad(),
        lambda y, h: h.register_hook(id),
    ],
)
def test_a_part_of_a_results_gradient_is_not_given_for_the_whole(observe):
    fast = jit(lambda x: ((h := x * 2) * h, h))
    fast(leaf(1.0))
    with pytest.raises(RuntimeError, match="Split the function"):
        observe(*fast(leaf(1.0)))


def test_a_view_of_another_result_refuses_writes():
    fast = jit(lambda x: (y := x * 2, y[:1]))
    for _ in range(2):
        with pytest.raises(ValueError, match="another result"):
            fast(np.ones(2))[1][0] = 1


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


@pytest.mark.parametrize("had_gradient", [False, True])
def test_requires_grad_that_is_set_on_an_argument_reaches_the_caller(had_gradient):
    fast, x = jit(lambda x, on: np.sum(x.requires_grad_(on) ** 2)), ag.tensor([3.0])
    if had_gradient:
        x.grad = [1.0]
    with pytest.warns(ag.JitWarning, match="changes `requires_grad`"):
        fast(x, True).backward_sync()
    assert (x.requires_grad, x.grad.tolist()) == (True, [6 + had_gradient])
    with pytest.warns(ag.JitWarning, match="changes `requires_grad`"):
        jit(fast.fun)(x, False)
    assert not x.requires_grad


@pytest.mark.parametrize("is_argument", [False, True])
@pytest.mark.parametrize("at_first", [False, True])
def test_requires_grad_that_is_switched_and_switched_back_loses_no_gradient(is_argument, at_first):
    def product(x):
        first = x * 1
        second = x.requires_grad_(not at_first) * 1
        x.requires_grad_(at_first)
        return first * second

    fast = jit(product if is_argument else lambda _: product(x))
    with pytest.warns(ag.JitWarning, match="changes `requires_grad`"):
        for value in (2.0, 3.0):
            x = ag.tensor(value, requires_grad=at_first)
            fast(x if is_argument else None).backward_sync()
            assert (x.requires_grad, x.grad.item()) == (at_first, value)
