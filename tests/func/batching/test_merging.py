"""`batched`: which calls are merged, and what each caller gets."""

import asyncio
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import agrad as ag
from agrad import nn
from agrad.func import batched, functional_call, grad, value_and_grad, vmap
from agrad.nn import functional as F


class Counted:
    def __init__(self, function):
        self.function, self.runs = function, 0

    def __call__(self, *args, **kwargs):
        self.runs += 1
        return self.function(*args, **kwargs)


async def test_calls_that_wait_together_run_in_batches_of_at_most_max_size():
    body = Counted(lambda x: np.sum(x**3))
    xs = np.arange(20.0).reshape(10, 2)
    results = await asyncio.gather(*map(batched(value_and_grad(body), max_size=4), xs))
    assert body.runs == 3
    for x, (value, slope) in zip(xs, results, strict=True):
        assert_allclose(value, np.sum(x**3), strict=True)
        assert_allclose(slope, 3 * x**2, strict=True)


async def test_only_calls_that_are_alike_are_merged():
    body = Counted(lambda x, how="sum", scale=1: getattr(np, how)(x) * scale)
    serve, x = batched(body), np.array([1.0, 3.0])
    calls = [serve(x), serve(2 * x), serve(x[:1]), serve(x.astype(np.float32)), serve(x, "max")]
    calls += [serve(x, scale=2), serve(x, scale=3)]
    assert await asyncio.gather(*calls) == [4, 8, 1, 4, 3, 8, 12]
    assert body.runs == 5


async def test_results_carry_no_graph_and_have_the_type_of_the_example():
    w = ag.tensor(2.0, requires_grad=True)
    serve = batched(lambda x: {"y": w * x})
    array, tensor = await asyncio.gather(serve(np.ones(2)), serve(w * np.ones(2)))
    assert type(array["y"]) is np.ndarray and array["y"].base is None
    assert tensor["y"].tolist() == [4, 4] and not tensor["y"].requires_grad


async def test_an_argument_is_read_at_the_call():
    x = np.ones(2)
    task = asyncio.create_task(batched(np.sum)(x))
    await asyncio.sleep(0)
    x[:] = 5
    assert await task == 2


async def test_an_error_reaches_only_the_caller_that_caused_it():
    serve = batched(np.linalg.inv)
    calls = [serve(np.eye(1) * k) for k in (1, 0, 2, 4, 0)]
    results = await asyncio.gather(*calls, return_exceptions=True)
    assert [type(results[i]) for i in (1, 4)] == [np.linalg.LinAlgError] * 2
    assert [results[i].item() for i in (0, 2, 3)] == [1, 0.5, 0.25]


class Gated:
    def __init__(self):
        self.entered, self.open, self.runs = asyncio.Event(), asyncio.Event(), 0

    async def __call__(self, x):
        self.runs += 1
        self.entered.set()
        await self.open.wait()
        return x * 2


async def test_calls_that_arrive_during_a_batch_form_the_next():
    serve = batched(gate := Gated())
    tasks = [asyncio.create_task(serve(0))]
    await gate.entered.wait()
    for number in (1, 2, 3):
        tasks.append(asyncio.create_task(serve(number)))
        await asyncio.sleep(0)
    gate.open.set()
    assert await asyncio.gather(*tasks) == [0, 2, 4, 6]
    assert gate.runs == 2


async def test_cancelling_the_first_caller_disturbs_no_other():
    serve = batched(gate := Gated())
    first, second = (asyncio.create_task(serve(number)) for number in (1, 2))
    await gate.entered.wait()
    first.cancel()
    await asyncio.wait([first])
    gate.open.set()
    assert await second == 4
    assert first.cancelled() and gate.runs == 1


async def test_a_batch_that_nobody_waits_for_is_stopped_and_leaves_no_task():
    before = asyncio.all_tasks()
    serve = batched(gate := Gated())
    stuck = asyncio.create_task(serve(1))
    await gate.entered.wait()
    gate.entered.clear()
    later = asyncio.create_task(serve(2))
    stuck.cancel()
    await gate.entered.wait()
    gate.open.set()
    assert await later == 4
    assert asyncio.all_tasks() == before


def test_callers_that_start_together_get_the_same_bits_on_each_loop(run):
    serve = batched(grad(lambda x: np.sum(F.dropout(np.tanh(x), 0.5))), max_size=3)

    async def main():
        nn.manual_seed(0)
        return np.stack(await asyncio.gather(*map(serve, np.ones((8, 32)))))

    first = run(main())
    assert first.tobytes() == run(main()).tobytes()
    assert len(np.unique(first, axis=0)) == 8


async def test_an_async_hook_is_awaited():
    async def doubled(g):
        await asyncio.sleep(0)
        return 2 * g.numpy()

    def f(x):
        x.register_hook(doubled)
        return x * x

    assert await asyncio.gather(*map(batched(grad(f)), [1.0, 2.0])) == [4, 8]


async def test_a_branch_is_refused_even_for_a_lone_caller():
    with pytest.raises(TypeError, match="branches on a value"):
        await batched(lambda x: x if x > 0 else -x)(1.0)


async def test_slips_are_explained():
    with pytest.raises(ValueError, match="max_size must be 1 or more"):
        batched(np.sin, max_size=0)
    with pytest.raises(TypeError, match="needs an example"):
        await batched(str)("text")
    with pytest.raises(TypeError, match="function that it was made from"):
        await vmap(batched(np.sin))(np.ones(2))


async def test_a_batched_function_is_pickled():
    assert await pickle.loads(pickle.dumps(batched(np.negative)))(1.0) == -1


async def test_a_container_that_its_caller_changes_while_waiting_changes_no_result():
    serve = batched(lambda d: getattr(np, d["how"])(d["x"]))
    requests = [{"how": "sum", "x": np.full(2, value)} for value in (1.0, 2.0)]
    calls = asyncio.gather(*map(serve, requests))
    await asyncio.sleep(0)
    requests[0]["how"] = "max"
    assert await calls == [2, 4]


async def test_an_error_that_is_due_to_one_callers_context_reaches_no_other():
    serve = batched(np.exp)

    async def call(under):
        with np.errstate(under=under):
            return await serve(-1000.0)

    strict, lenient = await asyncio.gather(call("raise"), call("ignore"), return_exceptions=True)
    assert (type(strict), lenient) == (FloatingPointError, 0)


async def test_weights_that_one_caller_gave_to_functional_call_serve_no_other():
    class Asking(nn.Module):
        async def forward(self, x):
            return await shared["serve"](x)

    model = Asking()
    model.dense = nn.Linear(1, 1, bias=False)
    shared = {"serve": batched(model.dense)}
    calls = [functional_call(model, {"dense.weight": [[w]]}, np.ones(1)) for w in (2.0, 3.0)]
    assert await asyncio.gather(*calls) == [2, 3]


async def test_a_transform_around_a_call_is_refused_where_it_would_lose_its_gradient():
    square = batched(np.square)

    async def cube(x, cut):
        return await square(x.detach() if cut else x) * x

    with pytest.raises(ag.NotDifferentiableError, match=r"batched\(grad\(f\)\)"):
        await grad(cube)(3.0, False)
    assert await grad(cube)(3.0, True) == 9


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
async def test_an_array_with_arithmetic_of_its_own_is_refused():
    with pytest.raises(TypeError, match="matrix products"):
        await batched(lambda x: x * x)(np.matrix(np.ones((2, 2))))
