import asyncio

import numpy as np
import pytest

import agrad as ag
from agrad import nn
from agrad.func import functional_call


class Tied(nn.Module):
    def __init__(self):
        self.a = self.b = nn.Parameter(1.0)
        self.c = nn.Parameter(1.0)
        self.register_buffer("calls", np.zeros(()))

    def forward(self, x=1.0):
        self.calls += 1
        return (100 * self.a + 10 * self.b + self.c) * x


def test_gradients_reach_the_given_values_and_not_the_modules():
    model = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1)).astype(float)
    params, x = {name: p.numpy() for name, p in model.named_parameters()}, np.array([1.0, 2.0])
    grads = ag.func.grad(lambda params: functional_call(model, params, x).sum())(params)
    assert all(p.grad is None for p in model.parameters())
    model(x).sum().backward_sync()
    for name, parameter in model.named_parameters():
        assert grads[name].tolist() == parameter.grad.tolist()


def test_a_gradient_passes_through_an_inner_step():
    model = Tied()
    functional_call(model, {"c": model.c * 3}, kwargs={"x": 2.0}).backward_sync()
    assert (model.c.grad.item(), model.a.grad.item()) == (6, 220)


def test_forward_finds_the_given_values_among_its_parameters():
    class Penalty(Tied):
        def forward(self):
            return sum(p * p for p in self.parameters())

    assert ag.func.grad(lambda c: functional_call(Penalty(), {"c": c}))(3.0) == 6


def test_one_name_of_a_tied_weight_serves_for_both_unless_they_are_untied():
    model = Tied()
    assert functional_call(model, {"b": 2.0}).item() == 221
    assert functional_call(model, {"b": 2.0}, tie_weights=False).item() == 121
    assert functional_call(model, [{"a": 3.0}, {"b": 2.0}], tie_weights=False).item() == 321


def test_a_buffer_is_updated_where_it_came_from():
    model, calls = Tied(), ag.tensor(10.0)
    functional_call(model, {"calls": calls})
    functional_call(model, {})
    assert (calls.item(), model.calls.item()) == (11, 1)


def test_what_forward_assigns_is_kept():
    class Rebinding(Tied):
        def forward(self):
            self.calls, self.penalty = self.calls + 1, self.c * 2

    model, given = Rebinding(), {"calls": ag.tensor(10.0), "c": 4.0}
    functional_call(model, given)
    assert (given["calls"].item(), model.calls.item(), model.penalty.item()) == (11, 0, 8)


async def test_concurrent_calls_see_only_their_own_values():
    barrier = asyncio.Barrier(3)

    class Slow(Tied):
        async def forward(self):
            await barrier.wait()
            return self.c

    async def direct():
        return await model()

    model = Slow()
    calls = [functional_call(model, {"c": 2.0}), direct(), functional_call(model, {"c": 3.0})]
    assert [x.item() for x in await asyncio.gather(*calls)] == [2, 1, 3]


@pytest.mark.parametrize(
    ("given", "options", "error", "message"),
    [
        ({"a": 1.0, "b": 2.0}, {}, ValueError, "`a` and `b` are one tensor"),
        ([{"a": 1.0}, {"a": 1.0}], {}, ValueError, "two of the dicts"),
        ({"call": 1.0}, {}, RuntimeError, "Did you mean `calls`"),
        ({"a": 1.0}, {"strict": True}, RuntimeError, "Missing keys: c, calls"),
        ({"a": "one"}, {}, TypeError, "`a` must be a tensor"),
        ([1.0], {}, TypeError, "named_parameters"),
    ],
)
def test_values_that_do_not_fit_are_named(given, options, error, message):
    with pytest.raises(error, match=message):
        functional_call(Tied(), given, **options)


class Shared:
    """Neither a module nor a container, so a twin has the very same one."""


class Indirect(nn.Module):
    def __init__(self):
        self.inner, self.shared = Tied(), Shared()
        self.shared.inner = self.inner

    def forward(self):
        return self.shared.inner()


def test_a_module_that_is_called_through_another_object_gets_the_given_values():
    class Nesting(Indirect):
        def forward(self):
            return functional_call(self.shared.inner, {"a": 2.0})

    model = Indirect()
    assert ag.func.grad(lambda a: functional_call(model, {"inner.a": a}))(1.0) == 110
    assert model().item() == 111
    assert functional_call(Nesting(), {"inner.c": 5.0}).item() == 225


async def test_a_task_that_outlives_the_call_gets_the_modules_own_values():
    async def call(module):
        return module().item()

    class Spawning(Indirect):
        async def forward(self):
            during = await asyncio.create_task(call(self.shared.inner))
            return during, asyncio.create_task(call(self.shared.inner))

    during, later = await functional_call(Spawning(), {"inner.c": 5.0})
    assert (during, await later) == (115, 111)


def test_statistics_that_a_plain_array_would_lose_are_refused_and_none_moves():
    norm, given, x = nn.BatchNorm1d(1), {"running_var": np.ones(1)}, np.array([[1.0], [3.0]])
    with pytest.raises(ValueError, match="Give it as a tensor"):
        functional_call(norm, given, x)
    assert norm.running_mean.tolist() == [0]
    np.testing.assert_allclose(functional_call(norm.eval(), given, x).numpy(), x, 1e-4)


@pytest.mark.filterwarnings("ignore::agrad.JitWarning")
@pytest.mark.parametrize("order", [(1, 5, 1), (5, 1, 6)])
def test_jit_keeps_the_given_values_and_the_modules_own_apart(order):
    model = Indirect()
    model.shared.inner = ag.func.jit(model.inner)
    for c in order:
        output = model() if c == 1 else functional_call(model, {"inner.c": float(c)})
        assert output.item() == 110 + c
