import numpy as np
import pytest

import agrad as ag
from agrad import nn
from agrad.graph.interpreter import Interpreter, interpreting


class Listener(Interpreter):
    follows_values = True

    def __init__(self, function):
        super().__init__(None)
        self.assumed = []
        with interpreting(self):
            function()

    def assume(self, read):
        self.assumed.append((read, read()))

    def holds(self):
        return all(read() == value for read, value in self.assumed)


class Model(nn.Module):
    def __init__(self):
        self.layers, self.adapters = [nn.Linear(1, 1), nn.Dropout()], {}
        self.uncalled, self.losses = nn.Linear(1, 1), [0.0]

    def forward(self, x):
        return self.layers[1](self.layers[0](x)) * self.uncalled.weight


CHANGES = {
    "flag": lambda model: model.layers[1].eval(),
    "setting": lambda model: setattr(model.layers[1], "p", 0.1),
    "parameter": lambda model: setattr(model.uncalled, "weight", nn.Parameter([[1.0]])),
    "item": lambda model: model.layers.__setitem__(0, nn.Linear(1, 1)),
    "first item": lambda model: model.adapters.update(new=nn.ReLU()),
    "hook": lambda model: model.layers[0].register_forward_hook(print),
}
CALLS = {
    "call": lambda model: model(np.ones(1)),
    "snapshot": lambda model: model.snapshot()(np.ones(1)),
    "functional_call": lambda model: ag.func.functional_call(model, {}, np.ones(1)),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_to_a_module_breaks_what_was_assumed(change, call):
    model = Model()
    listener = Listener(lambda: call(model))
    assert listener.holds()
    change(model)
    assert not listener.holds()


def test_training_and_changes_that_were_undone_break_nothing():
    model = Model()
    listener = Listener(lambda: model(np.ones(1)))
    model.load_state_dict(Model().state_dict())
    model.losses.append(1.0)
    model.eval().train().register_forward_hook(print).remove()
    assert listener.holds()


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_each_module_is_assumed_once(call):
    model = Model()
    assert len(Listener(lambda: [call(model) for _ in range(5)]).assumed) == 4
