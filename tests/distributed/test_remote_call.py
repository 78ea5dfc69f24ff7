import asyncio
import functools
import os
import random
import threading
import traceback

import dask.array as da
import numpy as np
import pytest
from distributed import Client, Event, get_worker

import agrad as ag
from agrad.distributed import remote
from tests.distributed import global_weights
from tests.distributed.clusters import local_cluster
from tests.support import square_with


def leaf(*values, dtype=None):
    return ag.tensor(values, dtype, requires_grad=True)


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
async def test_a_remote_node_gives_the_bits_of_a_local_run(client, dtype):
    def stage(x, w):
        return np.tanh(x * w) * w

    x, w = np.array([0.3, -0.7], dtype), leaf(0.5, 2.0, dtype=dtype)
    there, here = await remote(client, stage, x, w * 2), stage(x, w * 2)

    assert there.dtype == dtype
    assert there.tolist() == here.tolist()
    assert (await ag.grad(there, w, x))[0].tolist() == (await ag.grad(here, w, x))[0].tolist()


async def test_tensors_get_gradients_wherever_they_are_held(client):
    class Scale:
        def __init__(self):
            self.w = leaf(2.0)

        def times(self, x):
            return self.w * x

    scale, closed, nested, bound, unused = Scale(), leaf(3.0), leaf(5.0), leaf(7.0), leaf(1.0)

    def product(first, method, options):
        return method(first * closed * options["all"][0] * options["all"][1])

    options = {"all": [nested, closed, unused]}
    y = await remote(client, functools.partial(product, bound), scale.times, options)
    await y.sum().backward()

    assert [t.grad.item() for t in (scale.w, closed, nested, bound)] == [315, 420, 126, 90]
    assert unused.grad is None


async def test_a_model_with_dropout_gets_the_gradient_of_the_mask_that_it_drew(client):
    model = ag.nn.Sequential(ag.nn.Linear(3, 64), ag.nn.Dropout(0.5))

    y = await remote(client, model, np.ones((1, 3), np.float32))
    await y.sum().backward()

    _, bias = model.parameters()
    assert set(bias.grad.tolist()) == {0, 2}
    assert bias.grad.tolist() == (2 * (y.numpy()[0] != 0)).tolist()


async def test_a_model_still_knows_its_parameters_on_the_worker(client):
    model = ag.nn.Linear(2, 1)

    y = await remote(client, lambda: sum(np.sum(p * p) for p in model.parameters()))
    await y.backward()

    assert model.weight.grad.tolist() == (2 * model.weight).tolist()


async def test_a_global_of_an_importable_module_is_sent_with_its_current_value(client, monkeypatch):
    w, x = leaf(10.0, 20.0), np.array([3.0, 4.0])
    monkeypatch.setattr(global_weights, "W", w)

    y = await remote(client, global_weights.through_a_neighbour, x)
    await y.backward()

    assert (y.item(), w.grad.tolist()) == (110, [3, 4])


async def test_a_tensor_that_only_the_worker_would_see_is_refused(client):
    with pytest.raises(ag.NotDifferentiableError, match="lives on the worker"):
        await remote(client, global_weights.hidden, np.ones(2))


async def test_a_tensor_inside_a_future_is_refused_however_late_it_arrives(client):
    def apply(model, x):
        return np.sum(model(x))

    x, frozen = leaf(1.0, 2.0), ag.nn.Linear(2, 1)
    for parameter in frozen.parameters():
        parameter.requires_grad_(False)
    await remote(client, apply, await client.scatter(frozen, hash=False), x, workers=0)

    for w in (leaf(1.0), leaf(2.0)):
        for model in (ag.nn.Linear(2, 1), lambda x, w=w: w * x):
            with pytest.raises(ag.NotDifferentiableError, match="lives on the worker"):
                await remote(client, apply, await client.scatter(model, hash=False), x, workers=0)


async def test_a_workers_own_leaf_cannot_be_returned(client):
    with pytest.raises(ag.NotDifferentiableError, match="lives on the worker"):
        await remote(client, lambda x: (x, global_weights.HIDDEN.w), leaf(1.0))


async def test_an_argument_that_a_function_saves_is_not_mistaken_for_the_workers_own(client):
    square = square_with(lambda grad, x: 2 * grad * x)

    assert await ag.func.hessian(lambda x: remote(client, lambda: square(x)))(3.0) == 2


async def test_the_apply_of_a_function_can_be_the_remote_function(client):
    w = leaf(3.0)
    await (await remote(client, square_with(lambda grad, x: 5 * grad * x), w)).backward()

    assert w.grad.item() == 15


async def test_transforms_go_through_a_remote_node_that_returns_its_argument(client):
    async def cube(x):
        same, square = await remote(client, lambda a, b: (a, b * b), x, x)
        return same * square

    assert await ag.func.hessian(cube)(2.0) == 12
    assert await ag.func.jvp(lambda x: remote(client, lambda: x), (2.0,), (3.0,)) == (2, 3)


async def test_a_function_may_take_derivatives_for_leaves_of_its_own(client):
    def slope(w):
        x = ag.tensor([3.0], requires_grad=True)
        return ag.grad_sync(np.sum(w * x * x), x, create_graph=True)[0]

    w = leaf(2.0)
    await (await remote(client, slope, w)).sum().backward()

    assert w.grad.tolist() == [6]


async def test_a_result_keeps_its_structure(client):
    w = leaf(2.0)

    result = await remote(client, lambda: {"y": (w * w, w), "fixed": w.detach(), "n": 3})
    await sum(result["y"]).sum().backward()

    assert (w.grad.tolist(), result["n"], result["fixed"].requires_grad) == ([5], 3, False)


async def test_futures_and_dask_arrays_arrive_as_their_data(client):
    w, held = leaf(1.0, 1.0), client.submit(np.full, 2, 3.0)

    y = await remote(client, lambda a, b: np.sum(a * b * w), held, da.arange(2, chunks=1))
    del held
    await y.backward()

    assert w.grad.tolist() == [0, 3]


async def test_backward_uses_the_values_that_forward_saw(client):
    def doubled_in_place(x):
        x *= 2
        return np.sum(x * w * w)

    w, x = leaf(3.0), np.array([1.0])
    y = await remote(client, doubled_in_place, x)
    x[:] = 100
    with ag.no_grad():
        w += 1
    await y.backward(max_staleness=1)

    assert w.grad.tolist() == [12]


async def test_nothing_is_recorded_under_no_grad(client):
    with ag.no_grad():
        y, mode = await remote(client, lambda w: (w * 2, ag.is_grad_enabled()), leaf(1.0))

    assert (y.tolist(), y.requires_grad, mode) == ([2], False, False)


async def test_higher_derivatives_go_through_a_remote_node(client):
    w = ag.tensor(2.0, requires_grad=True)
    y, derivatives = await remote(client, lambda x: x * x * x, w) * w, []
    for _ in range(3):
        (y,) = await ag.grad(y, w, create_graph=True)
        derivatives.append(y.item())

    assert derivatives == [32, 48, 48]


async def test_backward_repeats_the_draws_and_each_call_has_its_own(client):
    def noisy(w):
        return w * np.array([ag.nn.generator().random(), np.random.rand(), random.random()])

    w = leaf(1.0, 1.0, 1.0)
    ag.nn.manual_seed(0)
    first, second = await remote(client, noisy, w), await remote(client, noisy, w)
    ag.nn.manual_seed(0)
    again = await remote(client, noisy, w)
    await first.sum().backward()

    assert w.grad.tolist() == first.tolist() == again.tolist()
    assert len({*first.tolist(), *second.tolist()}) == 6


async def test_draws_that_cannot_be_repeated_raise(client):
    w = leaf(1.0)
    y = await remote(client, lambda: np.sum(w * np.random.default_rng().random()))

    with pytest.raises(RuntimeError, match="another result when backward ran it again"):
        await y.backward()
    assert w.grad is None


def test_global_draws_raise_on_a_worker_that_shares_them():
    async def main(client):
        await (await remote(client, lambda w: w.sum() * np.random.rand(), leaf(1.0))).backward()

    with (
        local_cluster(n_workers=1, threads_per_worker=2) as cluster,
        Client(cluster.scheduler_address, set_as_default=False) as client,
        pytest.raises(RuntimeError, match=r"agrad\.nn\.generator"),
    ):
        asyncio.run(main(client))


async def test_independent_nodes_overlap_forward_and_backward(client):
    def meet(w, me, other):
        step = "backward" if Event(f"{run} forward {me}").is_set() else "forward"
        Event(f"{run} {step} {me}").set()
        assert Event(f"{run} {step} {other}").wait(timeout=60)
        return w * w

    w, run = leaf(3.0), client.id
    a, b = await asyncio.gather(
        remote(client, meet, w, 0, 1, workers=0), remote(client, meet, w, 1, 0, workers=1)
    )
    await (a + b).sum().backward()

    assert w.grad.tolist() == [12]


async def test_many_more_calls_than_threads_all_finish(client):
    async def chain():
        y = await remote(client, np.multiply, await remote(client, np.multiply, w, 2.0), 3.0)
        await y.sum().backward()

    w = leaf(1.0)
    await asyncio.gather(*(chain() for _ in range(10)))

    assert w.grad.tolist() == [60]


async def test_a_function_runs_on_the_chosen_worker_and_off_its_loop(client):
    def where():
        return get_worker().address, os.getpid(), asyncio._get_running_loop()

    for address, pid in (await client.run(os.getpid)).items():
        places = await asyncio.gather(*(remote(client, where, workers=address) for _ in range(3)))
        assert places == [(address, pid, None)] * 3


async def test_an_error_arrives_with_its_remote_traceback_however_deep(client):
    def descend(depth):
        if not depth:
            raise KeyError("at the bottom")
        return descend(depth - 1)

    with pytest.raises(KeyError, match="at the bottom") as caught:
        await remote(client, descend, 300)

    text = "".join(traceback.format_exception(caught.value))
    assert "Raised on the worker tcp://127.0.0.1" in text
    assert 'in descend\n    raise KeyError("at the bottom")' in text


async def test_an_error_in_backward_writes_no_gradient(client):
    def hooked(w):
        y = w * 2
        y.register_hook(lambda grad: 1 / 0)
        return y

    w = leaf(1.0)
    loss = np.sum(await remote(client, hooked, w) + w)

    with pytest.raises(ZeroDivisionError):
        await loss.backward()
    assert w.grad is None


async def test_bad_arguments_are_named(client):
    with pytest.raises(TypeError, match="Client, not str"):
        await remote("a client", np.sum)
    with pytest.raises(TypeError, match="plain function"):
        await remote(client, asyncio.sleep, 0)
    with pytest.raises(TypeError, match="inside the function"):
        await remote(client, print, threading.Lock())
    with pytest.raises(ValueError, match=r"no worker among \[7\]"):
        await remote(client, print, workers=7)
