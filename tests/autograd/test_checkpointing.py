"""Checkpoints give the gradients of the plain run, in less memory."""

import asyncio
import dataclasses
import itertools
import tracemalloc

import numpy as np
import pytest

import agrad as ag
from agrad.primitives.op import primitive
from tests.support import bits, hooked, leaf, noise


def direct(function, *args, **kwargs):
    return function(*args, **kwargs)


@dataclasses.dataclass
class Result:
    value: object
    label: str


class Cube(ag.Function):
    @staticmethod
    def forward(ctx, x, *, scale):
        ctx.save_for_backward(x)
        ctx.scale = scale
        return scale * x * x * x

    @staticmethod
    def backward(ctx, grad):
        return grad * 3 * ctx.scale * ctx.saved_tensors[0] ** 2


def closed_over(wrap, x, w):
    shared = np.tanh(w)
    return wrap(lambda h: np.exp(h * shared) * w, x) + shared


def nested(wrap, x, w):
    return wrap(lambda a: wrap(lambda b: wrap(np.tanh, b * w) * a, a * a) * w, x)


def keywords_and_constants(wrap, x, w):
    def block(h, power, *, weight, name):
        return h**power * weight, name, np.arange(3), h, ag.tensor(2.0), h * 5

    y, name, numbers, same, two, _ = wrap(block, x, 2, weight=w, name="text")
    assert (name, same is x, two.requires_grad) == ("text", True, False)
    return y * numbers * two + same


def any_container(wrap, x, w):
    result = wrap(lambda parts: Result({"y": parts["x"] * w}, "label"), {"x": x})
    return result.value["y"] ** 2


def side_channel(wrap, x, w):
    extra = []
    y = wrap(lambda h: (extra.append(h * w), np.tanh(extra[0]))[1], x)
    return y * extra[0]


def random_draws(wrap, x, w):
    rng = np.random.default_rng(0)
    y = wrap(lambda h: np.tanh(h * w * rng.random(3)), x)
    return y * rng.random(3)


def writes(wrap, x, w):
    def block(h, index):
        h *= w
        buffer = ag.tensor(np.zeros(3))
        buffer[index] = np.exp(h[index])
        buffer[1:] += h[:2]
        index[:] = 0
        return buffer

    h = x * 1
    return wrap(block, h, np.array([2, 0])) * h


def a_function(wrap, x, w):
    return wrap(lambda h: Cube.apply(h * w, scale=2.0) * h, x)


def a_derivative_inside(wrap, x, w):
    def block(h):
        return ag.grad_sync(np.tanh(h * w).sum(), h, create_graph=True)[0] * h

    return wrap(block, x * 1)


def no_grad_inside(wrap, x, w):
    def block(h):
        with ag.no_grad():
            scale = ag.tensor(np.ones(3)) * 2
        return h * h * scale * w

    return wrap(block, x)


def several_outputs_of_one_op(wrap, x, w):
    return wrap(lambda h: np.linalg.slogdet(np.diag(h * w) + 3)[1] * h, x)


CASES = [
    *(closed_over, nested, keywords_and_constants, any_container, side_channel, random_draws),
    *(writes, a_function, a_derivative_inside, no_grad_inside, several_outputs_of_one_op),
]


@pytest.mark.parametrize("case", CASES)
def test_gradients_match_the_plain_run_to_second_order(run, case):
    async def derivatives(wrap):
        x, w = leaf([0.3, -0.5, 0.9]), leaf([1.1, 0.7, -0.4])
        loss = case(wrap, x, w).sum()
        dx, dw = await ag.grad(loss, [x, w], create_graph=True)
        (loss + (dx * dw).sum()).backward_sync()
        return [t.numpy() for t in (dx, dw, x.grad, w.grad)]

    np.testing.assert_allclose(run(derivatives(ag.checkpoint)), run(derivatives(direct)), 1e-12)


async def test_the_function_runs_once_and_a_heavy_replay_goes_to_the_pool():
    w, calls = leaf(noise(0, 256, 256)), []

    def block(x):
        calls.append(None)
        return np.tanh(x @ w)

    with ag.profile() as trace:
        await ag.checkpoint(block, noise(1, 600, 256)).sum().backward()
    events = [(event.name, event.depth, event.pooled) for event in trace.events]
    assert len(calls) == 1
    assert {("checkpoint", 0, True), ("matmul", 0, True)} <= set(events)


async def test_hooks_callbacks_and_retained_gradients_inside_belong_to_the_outer_call():
    w, seen, kept = leaf(2.0), [], []

    def hook(grad):
        seen.append(grad.item())
        ag.queue_callback(lambda: seen.append(w.grad.item()))
        return grad * 10

    def block(x):
        kept.append(x * x)
        kept[0].retain_grad()
        return hooked(kept[0], hook) * 3

    await ag.checkpoint(block, w).backward()
    assert (seen, kept[0].grad.item()) == ([3, 120], 30)


def test_a_functions_forward_runs_once_and_its_context_is_kept():
    class Noisy(ag.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.scale = draws.pop()
            return x * ctx.scale

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.scale

    draws, w = [5.0, 3.0], leaf(1.0)
    ag.checkpoint(lambda: Noisy.apply(w) ** 2).backward_sync()
    assert (w.grad.item(), draws) == (18, [5])


def test_each_output_has_a_call_of_its_own_and_frees_only_its_part():
    a, b = leaf(2.0), leaf(3.0)
    first, second = ag.checkpoint(lambda: ((a * a) ** 2, (b * b) ** 2))
    first.backward_sync()
    second.backward_sync()
    assert (a.grad.item(), b.grad.item()) == (32, 108)
    with pytest.raises(ag.GraphFreedError, match="multiply"):
        first.backward_sync()


def test_a_hook_and_grad_on_an_output_see_its_uses_inside_too():
    w, seen = leaf(2.0), []
    h, y = ag.checkpoint(lambda: (h := w * w, h * h))
    h.register_hook(lambda grad: seen.append(grad.item()))
    assert ag.grad_sync(y + h, h)[0].item() == 9
    assert seen == [9]


def test_a_recorded_statistic_may_outlive_the_region_and_its_call():
    w, mean = leaf(1.0), ag.tensor(0.0)

    def block():
        nonlocal mean
        h = w + 1
        mean = 0.5 * mean + h
        return h * h * mean.detach()

    for _ in range(2):
        ag.checkpoint(block).backward_sync()
    assert w.grad.item() == 4 * 2 + 4 * 3


async def test_a_weight_that_changes_while_its_op_is_in_the_pool_is_replayed_as_it_was_read():
    w, x = leaf(noise(0, 256, 256)), noise(1, 600, 256)
    (expected,) = ag.grad_sync(np.tanh(x @ w).sum(), w)

    async def update():
        while not any("kernel" in str(call) for call in ag.open_calls()):  # noqa: ASYNC110
            await asyncio.sleep(0)
        with ag.no_grad():
            w.assign(0)

    y, _ = await asyncio.gather(ag.compute(ag.checkpoint, lambda: np.tanh(x @ w)), update())
    assert bits((await ag.grad(y.sum(), w, max_staleness=1))[0]) == bits(expected)


def test_an_async_function_is_refused():
    async def block():
        pass

    with pytest.raises(TypeError, match="plain function"):
        ag.checkpoint(block)


class Tanh(ag.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(out := np.tanh(x))
        return out

    @staticmethod
    def backward(ctx, grad):
        return grad * (1 - ctx.saved_tensors[0] ** 2)


def layers(h, weights, activation=np.tanh):
    for w in weights:
        h = activation(h @ w)
    return h


def in_sequence(wrap, h, weights, activation=np.tanh):
    for start in range(0, len(weights), 16):
        h = wrap(layers, h, weights[start : start + 16], activation)
    return h.sum()


def with_functions(wrap, h, weights):
    return in_sequence(wrap, h, weights, Tanh.apply)


def with_a_loss_from_each(wrap, h, weights):
    def block(h, weights):
        h = layers(h, weights)
        return h, np.sum(h * h)

    losses = []
    for start in range(0, len(weights), 16):
        h, loss = wrap(block, h, weights[start : start + 16])
        losses.append(loss)
    return sum(losses, h.sum())


def inside_another(wrap, h, weights):
    return wrap(in_sequence, wrap, h, weights)


def by_halves(wrap, h, weights):
    def halves(h, weights):
        if (half := len(weights) // 2) == 0:
            return layers(h, weights)
        return wrap(halves, wrap(halves, h, weights[:half]), weights[half:])

    return halves(h, weights).sum()


@pytest.mark.parametrize(
    ("network", "driver"),
    [
        (in_sequence, "awaited"),
        (in_sequence, "blocking"),
        (with_functions, "blocking"),
        (with_a_loss_from_each, "awaited"),
        (inside_another, "blocking"),
        (by_halves, "blocking"),
    ],
)
def test_peak_memory_of_256_layers_falls_at_least_four_times(network, driver, no_collector):
    weights = [leaf(noise(layer, 32, 32)) for layer in range(256)]

    def peak(wrap):
        h = ag.tensor(noise(0, 2048, 32))
        tracemalloc.start()
        try:
            loss = network(wrap, h, weights)
            asyncio.run(loss.backward()) if driver == "awaited" else loss.backward_sync()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    ratio = peak(direct) / peak(ag.checkpoint)
    print(f"{ratio:.1f} times less")
    assert ratio >= 4


@pytest.mark.parametrize(("outer", "runs"), [(direct, 2), (ag.checkpoint, 3)])
def test_an_op_runs_once_more_for_each_region_around_it_however_regions_interleave(outer, runs):
    forwards = []
    exp = primitive(
        "exp", lambda x: (forwards.append(None), np.exp(-x))[1], lambda g, out: -g * out
    )

    def recurrent(inputs):
        return list(itertools.accumulate(inputs, lambda state, x: exp(state + x), initial=0.0))[1:]

    def stacked(inputs):
        for _ in range(5):
            inputs = ag.checkpoint(recurrent, inputs)
        return inputs[-1]

    outer(stacked, [leaf(1.0)] * 20).backward_sync()
    assert 100 < len(forwards) <= runs * 100


@pytest.mark.parametrize("outer", [direct, ag.checkpoint])
@pytest.mark.parametrize("inner", [direct, ag.checkpoint])
def test_a_write_under_no_grad_is_replayed(outer, inner):
    def rounded(x):
        y = x * 1.0
        with ag.no_grad():
            y[...] = np.round(y)
        return y

    x = leaf([0.4, 1.6])
    outer(lambda x: np.sum(inner(rounded, x) ** 2), x).backward_sync()
    assert x.grad.tolist() == [0, 4]


def retained(x):
    h = x * 2
    h.retain_grad()
    return h


def test_an_output_that_retains_its_gradient_counts_it_once():
    again, written, asked = (ag.checkpoint(retained, leaf([1.0])) for _ in range(3))
    again.retain_grad()
    written *= 5
    np.sum(again * 3 + written * 3).backward_sync()
    np.sum(asked * 3).backward_sync(inputs=[asked])
    assert [h.grad.item() for h in (again, written, asked)] == [3, 3, 3]


@pytest.mark.parametrize("size", [4, 300_000])
def test_a_retained_gradient_gets_the_shares_of_a_region_and_of_its_derivative(size):
    x = leaf(np.ones(size))
    h, y = ag.checkpoint(lambda x: (h := retained(x), h * h), x)
    (slope,) = ag.grad_sync(y.sum(), x, create_graph=True)
    h.grad = np.zeros(size)
    (10 * y + slope).sum().backward_sync()
    assert h.grad[0].item() == 44
