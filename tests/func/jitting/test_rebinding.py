"""A replay looks up tensors and modules as the function would, wherever they are kept."""

import collections
import functools
import sys
import types

import numpy as np
import pytest

import agrad as ag
from agrad import nn
from agrad.func import jit
from agrad.nn import functional as F
from agrad.primitives.op import primitive
from tests.func.jitting.test_replays import counted
from tests.support import bits, leaf, noise


def in_a_class():
    class Settings:
        w = None

    return lambda: Settings.w, lambda w: setattr(Settings, "w", w)


def in_a_slot_behind_a_property():
    class Holder:
        __slots__ = ("_w",)
        w = property(lambda self: self._w)

    holder = Holder()
    return lambda: holder.w, lambda w: setattr(holder, "_w", w)


def in_a_python_module():
    settings = types.ModuleType("settings")
    return lambda: settings.w, lambda w: setattr(settings, "w", w)


def behind_a_method():
    kept = {}

    class Holder:
        def get(self):
            return kept["w"]

    holder = Holder()
    return lambda: holder.get(), lambda w: kept.update(w=w)


@pytest.mark.parametrize(
    "place", [in_a_class, in_a_slot_behind_a_property, in_a_python_module, behind_a_method]
)
def test_a_new_tensor_in_the_same_place_is_replayed(place):
    get, put = place()
    body = counted(lambda x: x * get())
    fast = jit(body)
    for w in [leaf(1.0), leaf(2.0), leaf(3.0)]:
        put(w)
        y = fast(np.array(2.0))
        assert (y.item(), ag.grad_sync(y, w)[0].item()) == (2 * w.item(), 2)
    assert body.runs == 1


def test_a_tensor_that_no_search_finds_is_not_kept_once_it_is_replaced(monkeypatch):
    monkeypatch.setattr(sys, "kept", None, raising=False)
    fast = jit(lambda: sys.kept * 2)
    for value in (1.0, 2.0):
        sys.kept = ag.tensor(value)
        assert fast().item() == 2 * value


def test_two_names_of_one_dict_may_part_ways():
    online = target = {"w": leaf(1.0)}
    fast = jit(lambda: online["w"] - 10 * target["w"])
    assert fast().item() == -9
    target = {"w": leaf(2.0)}
    assert fast().item() == -19


def test_a_list_that_grows_is_read_to_its_end():
    history = [leaf(1.0)]
    fast = jit(lambda: history[-1] * 2)
    fast()
    history.append(leaf(2.0))
    assert fast().item() == 4


def test_a_helper_that_is_made_anew_brings_its_own_tensors():
    def scaling(w):
        return lambda x: x * w

    helper = scaling(leaf(1.0))
    fast = jit(lambda x: helper(x))
    fast(np.ones(1))
    helper = scaling(leaf(2.0))
    assert fast(np.ones(1)).item() == 2


def test_eval_reaches_a_jit_method():
    class Noisy(nn.Module):
        @jit
        def forward(self, x):
            return F.dropout(x, 0.5, self.training)

    model, x = Noisy(), np.ones(100)
    assert model(x).min().item() == 0
    assert model.eval()(x).min().item() == 1


def test_running_statistics_go_to_the_tensor_that_has_the_name():
    variance = ag.ones(1)
    fast = jit(lambda x: F.batch_norm(x, mean, variance, training=True, momentum=0.5))
    for mean in [ag.zeros(1) for _ in range(3)]:
        fast(np.full((2, 1), 2.0))
        assert mean.item() == 1


@pytest.mark.parametrize("inside", [False, True])
def test_a_snapshot_updates_the_live_statistics(inside):
    def state(wrap):
        model = nn.BatchNorm1d(3)
        forward = wrap((lambda x: model.snapshot()(x)) if inside else model.snapshot())
        for seed in range(4):
            forward(noise(seed, 4, 3))
        return [bits(x) for x in model.state_dict().values()]

    assert state(jit) == state(lambda function: function)


def test_a_cache_that_is_filled_once_for_each_shape_stops_no_replay():
    ramps = {}

    @counted
    def scaled(x):
        if len(x) not in ramps:
            ramps[len(x)] = np.cumsum(ag.ones(len(x)))
        return np.sum(x * ramps[len(x)])

    fast = jit(scaled)
    assert [fast(np.ones(n)).item() for n in (2, 3) * 4] == [3, 6] * 4
    assert scaled.runs == 4


def test_the_function_can_tell_that_two_arguments_are_one():
    fast, x = jit(lambda a, b: a * (2 if a is b else 3)), ag.ones(1)
    assert [fast(x, other).item() for other in (x, ag.ones(1)) * 2] == [2, 3, 2, 3]


def test_a_parameter_among_the_arguments_keeps_its_class_and_attributes():
    fast = jit(lambda w: w * isinstance(w, nn.Parameter) * getattr(w, "decay", 1))
    marked = nn.Parameter(1.0)
    marked.decay = 3
    assert [fast(w).item() for w in (nn.Parameter(1.0), marked, leaf(1.0)) * 2] == [1, 3, 0] * 2


def test_a_tensor_that_is_returned_twice_is_one_tensor():
    fast = jit(lambda x: [x * 2] * 2)
    for _ in range(2):
        first, second = fast(np.ones(1))
        assert first is second


def test_an_op_that_gave_back_its_argument_at_first_is_still_replayed():
    positive = primitive("positive", lambda x: x if x.min() > 0 else x.clip(0), lambda g: g)
    fast = jit(lambda x: positive(x) * 2)
    assert [fast(np.array([x])).item() for x in (1.0, -1.0)] == [2, 0]


def test_a_named_tuple_of_tensors_is_followed():
    keys = collections.namedtuple("keys", "second first")
    fast = jit(lambda x: np.lexsort(keys(x, x)))
    assert [fast(np.array(x)).tolist() for x in ([1.0, 2.0], [2.0, 1.0])] == [[0, 1], [1, 0]]


def in_a_variable():
    def put(new):
        nonlocal w
        w = new

    w = None
    return lambda: w, put


def in_a_dict():
    kept = {}
    return lambda: kept.get("w"), lambda w: kept.update(w=w)


def in_a_list_of_a_module():
    module = nn.Module()
    module.extras = [None]
    return lambda: module.extras[0], lambda w: module.extras.__setitem__(0, w)


def in_a_partial():
    kept = {"w": None}
    return functools.partial(lambda d: d["w"], kept), lambda w: kept.update(w=w)


PLACES = [
    *(in_a_class, in_a_slot_behind_a_property, in_a_python_module, behind_a_method),
    *(in_a_variable, in_a_dict, in_a_list_of_a_module, in_a_partial),
]


@pytest.mark.parametrize("first", [None, 1.0, np.array(1.0)])
@pytest.mark.parametrize("place", PLACES)
def test_a_tensor_that_comes_where_there_was_none_gets_its_gradient(place, first):
    get, put = place()
    body = counted(lambda x: x if get() is None else x * get())
    fast = jit(body)
    put(first)
    assert [fast(np.array(2.0)).item() for _ in range(2)] == [2, 2]
    put(w := leaf(3.0))
    assert [ag.grad_sync(fast(np.array(2.0)), w)[0].item() for _ in range(2)] == [2, 2]
    assert body.runs == 2


@pytest.mark.parametrize("place", PLACES)
def test_a_plain_array_that_is_replaced_is_not_frozen(place):
    get, put = place()
    fast = jit(lambda x: x * get().sum())
    put(np.ones(2))
    assert fast(np.array(1.0)).item() == 2
    put(np.array([2.0, 1.0]))
    assert fast(np.array(1.0)).item() == 3
    put(np.ones(100_000))
    assert fast(np.array(1.0)).item() == 100_000
    put(np.zeros(100_000))
    assert fast(np.array(1.0)).item() == 0


def test_a_dict_or_an_object_that_gains_a_tensor_is_read_to_its_end():
    weights, more = {"a": leaf(1.0)}, types.SimpleNamespace()
    fast = jit(lambda: sum(weights.values()) + getattr(more, "c", 0))
    assert fast().item() == 1
    weights["b"] = leaf(2.0)
    assert fast().item() == 3
    more.c = leaf(4.0)
    assert fast().item() == 7


def test_an_array_of_any_size_in_an_object_among_the_arguments_is_not_frozen():
    class Batch:
        x = np.zeros(100_000)

    batch, w = Batch(), leaf(1.0)
    fast = jit(lambda batch: np.sum(w * (batch.x + 1)))
    assert fast(batch).item() == 100_000
    batch.x[-1] = 1
    assert fast(batch).item() == 100_001


def test_a_log_of_numbers_that_grows_stops_no_replay():
    log = []
    body = counted(lambda x: (log.append(x.shape), x * 2)[1])
    fast = jit(body)
    for step in range(3):
        log.append((step, fast(np.ones(1)).item()))
    assert body.runs == 1
