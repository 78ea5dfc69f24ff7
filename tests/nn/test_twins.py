import copy
import dataclasses
import functools
import pickle
import sys
import threading
import types
import weakref

import numpy as np
import pytest

import agrad as ag
from agrad import nn


class Scaled(nn.Module):
    def __init__(self):
        self.layers = [{"dense": nn.Linear(1, 1, bias=False)}, nn.Dropout()]
        self.gain = self.tied = nn.Parameter(1.0)
        self.register_buffer("shift", np.zeros(()))
        self.register_buffer("calls", np.zeros(()), persistent=False)
        self.load(2)

    def load(self, value):
        self.load_state_dict({key: np.full(x.shape, value) for key, x in self.state_dict().items()})

    def forward(self, x):
        self.calls += 1
        return self.layers[1](self.layers[0]["dense"](x) * self.gain + self.shift).sum()


def test_a_snapshot_stays_at_one_instant_and_feeds_the_original():
    model = Scaled()
    twin = model.snapshot().eval()
    model.load(5)
    y = twin([3.0])
    y.backward_sync(max_staleness=1)
    assert (y.item(), model.gain.grad.item(), twin.tied.grad.item()) == (14, 6, 6)
    assert all(module.training for module in model.modules())
    assert (model.calls.item(), twin.calls.item()) == (0, 1)


def test_a_snapshot_copies_no_array_and_keeps_ties_and_attributes():
    model = Scaled()
    model.gain.no_decay = True
    twin = model.snapshot()
    assert (type(twin), twin.gain is twin.tied, twin.gain.no_decay) == (Scaled, True, True)
    for name, tensor in model.state_dict().items():
        assert np.shares_memory(tensor.numpy(), twin.state_dict()[name].numpy())


def test_a_snapshot_is_frozen_and_unfrozen_by_itself_and_still_feeds_the_original():
    model = Scaled()
    twin = model.snapshot().eval().requires_grad_(False)
    assert model.gain.requires_grad and not twin([3.0]).requires_grad
    twin.requires_grad_()([3.0]).backward_sync()
    assert model.gain.grad.item() == 6


def test_a_snapshots_gradient_is_as_stale_as_the_snapshot():
    model = Scaled()
    twin = model.snapshot()
    model.load(5)
    with pytest.raises(ag.StaleGraphError):
        twin([3.0]).backward_sync(max_staleness=0)


@pytest.mark.parametrize(
    "write",
    [
        lambda twin: twin.load(3),
        lambda twin: twin.astype(np.float16),
        lambda twin: twin.gain.assign(3),
        lambda twin: twin.requires_grad_(False).gain.assign(3),
        lambda twin: twin.shift.__iadd__(1),
        lambda twin: setattr(twin, "shift", twin.shift + 1),
        lambda twin: twin.layers[0]["dense"].weight[0].__imul__(2),
    ],
)
def test_a_snapshot_refuses_writes(write):
    twin = Scaled().snapshot().eval()
    with pytest.raises((ValueError, RuntimeError), match="snapshot"), ag.no_grad():
        write(twin)
    assert twin([3.0]).item() == 14


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_snapshot_is_a_model_of_its_own(clone):
    model = Scaled()
    other = clone(model.snapshot())
    other.load(3)
    other([1.0]).backward_sync()
    assert (model.gain.grad, model.shift.item(), type(other.shift)) == (None, 2, ag.Tensor)


def test_no_snapshot_shows_half_a_step():
    model = nn.Module()
    model.weights = [nn.Parameter(0.0) for _ in range(40)]
    optimizer = ag.optim.SGD(model.parameters(), 1)

    def train():
        for _ in range(40):
            sum(model.weights).backward_sync()
            optimizer.step()

    interval, trainer, seen = sys.getswitchinterval(), threading.Thread(target=train), []
    sys.setswitchinterval(1e-5)
    try:
        trainer.start()
        while trainer.is_alive():
            seen.append({weight.item() for weight in model.snapshot().weights})
    finally:
        sys.setswitchinterval(interval)
        trainer.join()
    assert {len(values) for values in seen} == {1}


def through_outer_module(model):
    outer = nn.Sequential(model)
    return lambda x: outer[0].dense(x)


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    layer: nn.Module


def through_record(kind, model):
    model.parts = kind(layer=model.dense)
    return lambda x: x @ model.parts.layer.weight


def through_hook(model):
    model.register_forward_hook(lambda module, args, output: model.dense(output))
    return lambda x: x


BOUND = {
    "dataclass": functools.partial(through_record, Record),
    "namespace": functools.partial(through_record, types.SimpleNamespace),
    "hook": through_hook,
    "method": lambda model: model.dense.forward,
    "closure": lambda model: lambda x: x @ model.dense.weight,
    "default": lambda model: lambda x, weight=model.dense.weight: x @ weight,
    "partial": lambda model: functools.partial(nn.functional.linear, weight=model.dense.weight),
    "decorated": lambda model: ag.no_grad(model.dense.forward),
    "weak": lambda model: functools.partial(lambda ref, x: ref().dense(x), weakref.ref(model)),
    "outer": through_outer_module,
}


@pytest.mark.parametrize("bind", BOUND.values(), ids=BOUND)
def test_a_function_that_is_bound_to_the_module_is_bound_to_its_twin(bind):
    model = nn.Module()
    model.dense = nn.Linear(1, 1, bias=False)
    model.forward = bind(model)
    model.load_state_dict({"dense.weight": [[2.0]]})
    twin = model.snapshot()
    model.load_state_dict({"dense.weight": [[5.0]]})
    assert (twin(np.ones(1)).item(), model(np.ones(1)).item()) == (2, 5)


def test_a_callable_that_cannot_be_bound_to_the_twin_is_named():
    class Caller:
        def __call__(self, x):
            return self.layer(x)

    model = nn.Linear(1, 1)
    model.helper = Caller()
    model.helper.layer = model
    with pytest.raises(TypeError, match="`helper` of Linear is or holds a Caller"):
        model.snapshot()


class Adapted(nn.Module):
    def __init__(self):
        self.base, self.gain = nn.Identity(), nn.Parameter(2.0)
        self.handle = self.base.register_forward_hook(self.adapt)

    def adapt(self, module, args, output):
        return output * self.gain

    def forward(self, x):
        return self.base(x)


def test_a_hook_that_is_a_method_follows_each_twin_until_it_is_removed():
    model = Adapted()
    twin = model.snapshot()
    model.load_state_dict({"gain": 5.0})
    clone = copy.deepcopy(twin)
    assert [x(1.0).item() for x in (model, twin, twin.snapshot(), clone)] == [5, 2, 2, 2]
    assert ag.func.grad(lambda gain: ag.func.functional_call(model, {"gain": gain}, 3.0))(1.0) == 3
    model.handle.remove()
    assert twin(1.0) == 1


def test_a_hook_goes_on_collecting_into_its_own_list_or_object():
    class Collector:
        def __call__(self):
            return self.model(1.0)

        def note(self, module, args, output):
            self.last = module

    model, seen, collector = nn.Identity(), [], Collector()
    collector.model = model
    model.register_forward_hook(lambda module, args, output: seen.append(module))
    model.register_forward_hook(collector.note)
    model(1.0)
    (twin := model.snapshot())(1.0)
    assert (seen, collector.last) == ([model, twin], twin)


def decorated(hook):
    return lambda *args: hook(*args)


@pytest.mark.parametrize("decorate", [decorated, ag.enable_grad, functools.partial])
def test_a_decorated_hook_is_bound_to_the_twin(decorate):
    model = Adapted()
    model.register_forward_hook(decorate(lambda module, args, output: output * model.gain))
    twin = model.snapshot()
    model.load_state_dict({"gain": 5.0})
    assert twin(1.0).item() == 4
    assert ag.func.grad(lambda gain: ag.func.functional_call(model, {"gain": gain}, 1.0))(3.0) == 6


class Gain:
    def __init__(self, model):
        self.model = model

    def __call__(self, module, args, output):
        return output * self.gain()

    def gain(self):
        return self.model.gain


class Global(Adapted):
    def forward(self, x):
        return x * MODELS[0].gain


MODELS = []
STRAYS = {
    "object": lambda model: Gain(model),
    "method": lambda model: Gain(model).__call__,
    "decorated object": lambda model: ag.enable_grad(decorated(Gain(model))),
    "global": lambda model: lambda module, args, output: output * MODELS[0].gain,
    "parameters": lambda model: lambda module, args, output: sum(MODELS[0].parameters()),
    "list": lambda model: functools.partial(lambda ws, *args: ws[0], [model.gain]),
    "forward": None,
}


@pytest.mark.parametrize("hook", STRAYS.values(), ids=STRAYS)
def test_code_that_would_read_the_originals_weights_is_named(hook, monkeypatch):
    model = Adapted() if hook else Global()
    monkeypatch.setitem(globals(), "MODELS", [model])
    if hook:
        model.register_forward_hook(hook(model))
    way = "a hook of Adapted" if hook else r"Global.forward: MODELS\[0\]"
    with pytest.warns(RuntimeWarning, match=way):
        model.snapshot()
    with pytest.warns(RuntimeWarning, match=way):
        ag.func.functional_call(model, {"gain": 1.0}, 1.0)


def test_an_attribute_is_not_taken_for_the_global_of_its_name(monkeypatch):
    class Wrapper(nn.Module):
        def forward(self, x):
            return self.model(x)

    wrapper = Wrapper()
    wrapper.model = Adapted()
    monkeypatch.setitem(globals(), "model", wrapper)
    assert wrapper.snapshot()(1.0).item() == 2


def test_a_way_through_an_object_of_a_submodule_is_named():
    class Outer(nn.Module):
        def forward(self, x):
            return x * self.layers[0].helper.gain()

    class Helper:
        def gain(self):
            return outer.layers[0].gain

    outer = Outer()
    outer.layers = nn.Sequential(Adapted())
    outer.layers[0].helper = Helper()
    with pytest.warns(RuntimeWarning, match=r"Outer.forward: self.layers.0.helper.gain"):
        outer.snapshot()
