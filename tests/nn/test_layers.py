import asyncio
import pickle
import sys
import threading

import numpy as np
import pytest

import agrad as ag
from agrad import nn
from agrad.func import trees
from agrad.graph.value import plain
from tests.nn.layer_cases import CASES


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def test_every_layer_has_a_case():
    assert {case.name for case in CASES} == set(nn.layers.__all__)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_layers_gradient_is_the_slope_of_its_output(case):
    layer = case.layer(ag).astype(float)
    params = {name: noise(*p.shape, seed=1) / 2 for name, p in layer.named_parameters()}
    direction = {name: noise(*x.shape, seed=2) for name, x in params.items()}
    if case.name == "Embedding":
        direction["weight"][layer.padding_idx] = 0  # that row gets no gradient, on purpose

    def loss(step):
        moved = {name: params[name] + step * direction[name] for name in params}

        def call(*args, **kwargs):
            args = [x * (1 + step) if getattr(x, "requires_grad", False) else x for x in args]
            return ag.func.functional_call(layer, moved, tuple(args), kwargs)

        return sum(np.sin(output).sum() for output in case.call(ag, call)[1])

    slope = (loss(1e-6).item() - loss(-1e-6).item()) / 2e-6
    assert ag.func.grad(loss)(0.0).item() == pytest.approx(slope, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_pickled_layer_and_a_snapshot_give_the_same_outputs(case):
    layer = case.layer(ag).eval()
    expected = [x.tolist() for x in case.call(ag, layer)[1]]
    for other in (pickle.loads(pickle.dumps(layer)), layer.snapshot()):
        assert repr(other) == repr(layer)
        assert [x.tolist() for x in case.call(ag, other)[1]] == expected


def as_function(case, layer):
    """The layer as a function of its first input, and two values for that."""
    calls = []
    case.call(ag, lambda *args, **kwargs: calls.append((args, kwargs)))
    (((first, *rest), kwargs),) = calls
    return lambda x: layer(x, *rest, **kwargs), np.stack([first.numpy(), first.numpy()[::-1]])


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_layer_under_vmap_equals_a_loop(case):
    function, xs = as_function(case, case.layer(ag).astype(float).eval())
    together = [x for _, x in trees.items(ag.func.vmap(function)(xs))]
    for number, x in enumerate(xs):
        for (_, alone), stacked in zip(trees.items(function(x)), together, strict=True):
            np.testing.assert_allclose(plain(stacked)[number], plain(alone), atol=1e-12)


X = np.ones((5, 2, 4), np.float32)


@pytest.mark.parametrize(
    "call",
    [
        lambda: nn.LSTM(4, 3, proj_size=2)(X)[0],
        lambda: nn.GRU(4, 3)(X)[1],
        lambda: nn.BatchNorm1d(2)(X),
        lambda: nn.MultiheadAttention(4, 2)(X, X, X, X[..., 0].T < 0, True, noise(5, 5))[0],
        lambda: nn.TransformerEncoderLayer(4, 2, 8)(X, noise(5, 5), X[..., 0].T < 0),
    ],
)
def test_float32_stays_float32(call):
    assert call().dtype == np.float32


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.BatchNorm2d(2)(X), r"BatchNorm2d .*\(batch, 2, height, width\), not \(5, 2, 4"),
        (lambda: nn.BatchNorm1d(4)(X), r"BatchNorm1d .*\(batch, 4, length\).*on axis 1"),
        (lambda: nn.BatchNorm1d(4, momentum=9), "BatchNorm1d needs a momentum"),
        (lambda: nn.GroupNorm(3, 4), "GroupNorm needs num_groups=3 to divide"),
        (lambda: nn.GroupNorm(2, 4)(X), r"GroupNorm .*\(batch, 4, \.\.\.\)"),
        (lambda: nn.Conv1d(4, 1, 2)(X), r"Conv1d .*\(batch, 4, length\).*length comes last"),
        (lambda: nn.Conv1d(2, 1, (2, 2)), "Conv1d needs kernel_size"),
        (lambda: nn.Conv2d(2, 1, 2, padding_mode="wrap"), "Conv2d .*'circular'"),
        (lambda: nn.ConvTranspose2d(5, 1, 2, 2)(X, (9, 9)), r"from \[4, 8\] to \[5, 9\]"),
        (lambda: nn.MaxPool2d(2, ties="last"), "'first'"),
        (lambda: nn.LSTM(3, 2)(X), r"LSTM .*\(time, batch, 3\)"),
        (lambda: nn.LSTM(4, 2)(X[:0]), "LSTM .*at least one step"),
        (lambda: nn.LSTM(4, 2)(X, X[:2]), r"LSTM .*\(h_0, c_0\)"),
        (lambda: nn.LSTM(4, 2, 0), "LSTM needs num_layers to be 1 or more"),
        (lambda: nn.GRU(4, 4, batch_first=True)(X, X[:, :1]), r"GRU needs h_0 .*\(1, 5, 4\)"),
        (lambda: nn.MultiheadAttention(4, 3), "MultiheadAttention needs num_heads=3"),
        (lambda: nn.MultiheadAttention(4, 2)(X, X[:, :1], X), r"a key of shape \(5, 2, 4\)"),
        (lambda: nn.MultiheadAttention(4, 2)(X, X, X[1:]), r"a value of shape \(5, 2, 4\)"),
        (lambda: nn.MultiheadAttention(4, 2)(X, X, X, X[..., 0]), r"padding_mask of shape \(2, 5"),
        (lambda: nn.MultiheadAttention(4, 2)(X, X, X, np.ones((2, 5), int)), "`mask == 0`"),
        (lambda: nn.TransformerEncoderLayer(2, 2)(X), r"EncoderLayer .*\(time, batch, 2\)"),
        (lambda: nn.TransformerEncoderLayer(2, 2, activation="tanh"), "'gelu' or a function"),
        (lambda: nn.MSELoss(reduction="avg"), "MSELoss needs reduction"),
    ],
)
def test_an_error_names_the_layer_and_what_it_needs(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_inplace_changes_the_input_as_in_pytorch():
    w = ag.tensor([-2.0, 3.0], requires_grad=True)
    x = w * 1
    (nn.LeakyReLU(0.5, inplace=True)(x) + x).sum().backward_sync()
    assert (x.tolist(), w.grad.tolist()) == ([-1, 3], [1, 2])


@pytest.mark.parametrize("layer", [nn.ReLU, nn.LeakyReLU, nn.SiLU, nn.Dropout])
def test_inplace_changes_a_plain_array_or_says_why_not(layer):
    x = np.full(40, -2.0)
    assert layer(inplace=True)(x).tolist() == x.tolist() != [-2] * 40
    with pytest.raises(ValueError, match="inplace=False"):
        layer(inplace=True)(np.broadcast_to(-2.0, 3))


@pytest.mark.parametrize("need_weights", [True, False])
def test_padded_keys_count_for_nothing_even_if_they_are_nan(need_weights):
    layer, query, memory = nn.MultiheadAttention(4, 2), noise(3, 4), noise(5, 4, seed=1)
    expected, _ = layer(query, memory[:3], memory[:3])
    memory[3:] = np.nan
    output, _ = layer(query, memory, memory, np.arange(5) >= 3, need_weights)
    np.testing.assert_allclose(output.numpy(), expected.numpy())
    ours, theirs = (ag.grad_sync(y.sum(), [layer.in_proj_weight])[0] for y in (output, expected))
    np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"add_bias_kv": True, "add_zero_attn": True}])
@pytest.mark.parametrize("need_weights", [True, False])
def test_is_causal_needs_no_mask(options, need_weights):
    layer, x = nn.MultiheadAttention(4, 2, **options), noise(5, 2, 4)
    expected, _ = layer(x, x, x, attn_mask=~np.tri(5, dtype=bool))
    output, _ = layer(x, x, x, need_weights=need_weights, is_causal=True)
    np.testing.assert_allclose(output.numpy(), expected.numpy())


@pytest.mark.parametrize(
    "make",
    [
        lambda: (nn.GRU(4, 4, 2, dropout=0.5), [X]),
        lambda: (nn.MultiheadAttention(4, 2, 0.5), [X, X, X]),
        lambda: (nn.MultiheadAttention(4, 2, 0.5), [X, X, X, None, False]),
        lambda: (nn.TransformerEncoderLayer(4, 2, 8, 0.5), [X]),
    ],
)
def test_dropout_inside_a_layer_is_on_in_training_alone(make):
    layer, args = make()
    assert layer(*args)[0].tolist() != layer(*args)[0].tolist()
    assert layer.eval()(*args)[0].tolist() == layer(*args)[0].tolist()


def batch(number):
    return ag.tensor([[number - 1.0], [number + 1.0]], requires_grad=True)


WAYS = {
    "plain": lambda layer: layer,
    "snapshot": lambda layer: lambda x: layer.snapshot().snapshot()(x),
    "checkpoint": lambda layer: lambda x: ag.checkpoint(layer, x),
    "functional_call": lambda layer: lambda x: ag.func.functional_call(layer, {"bias": [1.0]}, x),
}


def assert_averaged(layer, count):
    """The layer has seen each of `count` batches once."""
    assert layer.num_batches_tracked.item() == count
    assert layer.running_mean.item() == pytest.approx((count - 1) / 2)
    assert layer.running_var.item() == pytest.approx(2)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_threads_lose_no_update_of_running_statistics(way):
    layer = nn.BatchNorm1d(1, momentum=None, dtype=float)
    call = way(layer)

    def train(first):
        for number in range(first, 100, 4):
            call(batch(number)).sum().backward_sync()

    threads = [threading.Thread(target=train, args=(first,)) for first in range(4)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert_averaged(layer, 100)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
async def test_tasks_under_compute_lose_no_update_of_running_statistics(way):
    layer = nn.BatchNorm1d(1, momentum=None, dtype=float)
    call = way(layer)

    def train(first):
        for number in range(first, 40, 4):
            call(batch(number)).sum().backward_sync()

    await asyncio.gather(*(ag.compute(train, first) for first in range(4)))
    assert_averaged(layer, 40)


def test_a_snapshot_keeps_its_statistics_while_the_original_gets_its_updates():
    layer = nn.BatchNorm1d(1, momentum=0.5)
    twin = layer.snapshot()
    twin(batch(8))
    assert (layer.running_mean.item(), twin.running_mean.item()) == (4, 0)
    layer.reset_running_stats()
    assert [x.item() for x in layer.buffers()] == [0, 1, 0]


def test_a_checkpoint_that_does_not_count_batches_loads():
    state = nn.BatchNorm2d(2).state_dict()
    del state["num_batches_tracked"]
    assert nn.BatchNorm2d(2).load_state_dict(state) == ([], [])


def test_flatten_refuses_axes_in_the_wrong_order():
    with pytest.raises(ValueError, match="start_dim=2 to come no later"):
        nn.Flatten(2, 1)(np.ones((2, 3, 4)))
