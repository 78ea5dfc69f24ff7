"""Steps under `compute`, and optimisers that users write, which run on the same queue."""

import asyncio
import threading

import numpy as np
import pytest

import agrad as ag
from agrad import nn
from agrad.optim import SGD, Adam, Optimizer, clip_grad_norm_
from tests.support import bits, leaf, noise, turns

LARGE = 200_000  # elements; a step of this size is a job


class Digits(Optimizer):
    """Appends each gradient to the value as a digit, so the value shows the order of the steps."""

    def __init__(self, params, rule=None):
        super().__init__(params, {"base": 10})
        self.rule, self.calls = rule, []

    def update(self, value, grad, state, options):
        self.calls.append(grad.flat[0])
        if grad.flat[0] == 0:
            return self.rule(value, grad, state)
        return value * options["base"] + grad, {"count": state.get("count", 0) + 1}


def step_with(optimizer, digit):
    for w in optimizer.param_groups[0]["params"]:
        w.grad = np.full(w.shape, float(digit))
    optimizer.step()


def steps(optimizer, digits):
    work = (ag.compute(step_with, optimizer, digit) for digit in digits)
    return asyncio.gather(*work, return_exceptions=True)


@pytest.mark.parametrize("workers", [0, 1, 4])
async def test_concurrent_steps_apply_in_order_and_each_is_computed_once(workers):
    ag.configure(workers=workers)
    w = leaf(np.zeros(LARGE))
    optimizer = Digits([w])
    await steps(optimizer, range(1, 9))
    assert (w[0].item(), optimizer.calls) == (12345678, [*range(1, 9)])


async def test_a_step_that_is_cut_into_jobs_has_the_bits_of_a_plain_one():
    found = []
    for concurrent in (False, True):
        params = [leaf(noise(seed, 2 * LARGE)) for seed in range(3)]
        optimizer = Adam(params)
        if concurrent:
            await steps(optimizer, (1, 2, 3))
        for digit in () if concurrent else (1, 2, 3):
            step_with(optimizer, digit)
        found.append(list(map(bits, params)))
    assert found[0] == found[1]


async def under_way(optimizer, w):
    w.grad = np.ones(w.shape)
    task = asyncio.ensure_future(ag.compute(optimizer.step))
    while w.grad is not None:
        await turns(1)
    assert not task.done()
    return task


async def test_a_forward_pass_that_reads_the_old_value_is_stale():
    w = leaf(np.zeros(LARGE))
    task = await under_way(SGD([w], 1), w)
    with pytest.raises(ag.StaleGraphError):
        w[0].backward_sync(max_staleness=0)
    old = w[0]
    await task
    old.backward_sync(max_staleness=1)  # and it counts once
    w[0].backward_sync(max_staleness=0)


async def test_a_cancelled_step_is_applied():
    w = leaf(np.zeros(LARGE))
    task = await under_way(SGD([w], 1), w)
    task.cancel()
    await asyncio.wait([task])
    assert (task.cancelled(), w[0].item()) == (True, -1)


@pytest.mark.parametrize("restored", ["model", "both", "both, by hand"])
async def test_a_step_under_way_is_not_applied_to_restored_weights(restored):
    model = nn.Module()
    model.w = w = nn.Parameter(np.zeros(LARGE))
    optimizer = SGD([w], 1, momentum=0.5)
    weights, state = model.state_dict(), optimizer.state_dict()
    task = await under_way(optimizer, w)
    if restored == "both, by hand":
        with ag.no_grad():
            w.assign(weights["w"])
    else:
        model.load_state_dict(weights)
    if restored != "model":
        optimizer.load_state_dict(state)
    w[0].backward_sync(max_staleness=0)
    await task
    assert (w[0].item(), bool(optimizer.state_dict()["state"])) == (0, restored == "model")


async def test_tasks_that_write_after_each_step_lose_nothing_and_redo_little():
    w = leaf(np.zeros(LARGE))
    optimizer = Digits([w])
    optimizer.param_groups[0]["base"] = 1

    def learn(w):
        for _ in range(3):
            step_with(optimizer, 1)
            with ag.no_grad():
                w += 100

    await asyncio.gather(*(ag.compute(learn, w) for _ in range(8)))
    assert w[0].item() == 2424
    assert len(optimizer.calls) <= 3 * 24


async def test_a_writer_who_never_pauses_cannot_hold_a_step_off():
    w = leaf(np.zeros(LARGE))
    task, writes = await under_way(SGD([w], 1), w), 0
    while not task.done():
        with ag.no_grad():
            w[0] += 1
        writes += 1
        await turns(1)
    assert w[:2].tolist() == [writes - 1, -1]


async def test_light_steps_in_a_loop_let_other_tasks_run():
    w, ran = leaf(0.0), []
    asyncio.get_running_loop().call_soon(ran.append, True)
    w.grad = 1.0
    await SGD([w]).step_in_thread()
    assert ran


async def test_a_step_that_raises_fails_alone_and_gives_its_gradients_back():
    w = leaf(np.zeros(LARGE))
    results = await steps(Digits([w], lambda *args: 1 / 0), (1, 0, 2))
    assert [type(result) for result in results] == [type(None), ZeroDivisionError, type(None)]
    assert (w[0].item(), w.grad[0].item()) == (12, 0)


def interrupt(*args):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("rule", "error", "message"),
    [
        (lambda value, grad, state: value - grad, TypeError, "next value and a dict"),
        (lambda value, grad, state: (value.sum(), state), ValueError, r"shape \(\) for"),
        (lambda value, grad, state: (value, {"last": None}), TypeError, "`last`"),
        (lambda value, grad, state: (value.__isub__(1), state), ValueError, "read-only"),
        (interrupt, KeyboardInterrupt, None),
    ],
)
def test_a_bad_update_changes_nothing(rule, error, message):
    a, b = leaf([1.0]), leaf([1.0])
    a.grad, b.grad, earlier = [2.0], [0.0], a + b
    with pytest.raises(error, match=message):
        Digits([a, b], rule).step()
    assert [x.item() for x in (a, b, a.grad, b.grad)] == [1, 1, 2, 0]
    earlier.sum().backward_sync(max_staleness=0)


def test_a_step_on_a_snapshot_is_refused_and_leaves_the_gradients():
    model = nn.Linear(1, 1)
    model([1.0]).sum().backward_sync()
    with pytest.raises(ValueError, match="snapshot"):
        SGD(model.snapshot().parameters())
    optimizer = SGD([model.bias])
    optimizer.param_groups[0]["params"].append(model.snapshot().weight)
    with pytest.raises(ValueError, match="snapshot"):
        optimizer.step()
    model([1.0]).sum().backward_sync(max_staleness=0)
    assert (model.weight.grad.item(), model.bias.grad.item()) == (2, 2)


def test_an_optimiser_of_the_users_saves_and_resumes(tmp_path):
    first, second = Digits([leaf(0.0)]), Digits([w := leaf(1.0)])
    first.param_groups[0]["base"] = 100
    step_with(first, 1)
    ag.save(first.state_dict(), tmp_path / "state")
    second.load_state_dict(ag.load(tmp_path / "state"))
    step_with(second, 2)
    assert (w.item(), second.state_dict()["state"][0]["count"].item()) == (102, 2)


def test_a_subclass_without_a_rule_is_told_what_to_define():
    with pytest.raises(NotImplementedError, match=r"Mine has no update rule\. Define `update"):
        type("Mine", (Optimizer,), {})([leaf(0.0)], {})


def test_a_step_on_a_thread_holds_no_lock_that_other_training_needs():
    def rule(value, grad, state):
        other = threading.Thread(target=lambda: step_with(SGD([v], 1), 1))
        other.start()
        other.join(30)
        return value, state

    v = leaf(0.0)
    step_with(Digits([leaf(0.0)], rule), 0)
    assert v.item() == -1


async def test_tasks_that_clip_and_step_each_apply_their_own_clipped_gradient():
    w = leaf(np.zeros(LARGE))
    optimizer, norms = SGD([w], 1), []

    def learn(number):
        for _ in range(3):
            (w[number] * 100).backward_sync(max_staleness=99)
            norms.append(clip_grad_norm_([w], 1).item())
            optimizer.step()

    await asyncio.gather(*(ag.compute(learn, number) for number in range(6)))
    assert (w[:6].tolist(), norms) == (pytest.approx([-3] * 6), [100] * 18)


async def test_a_step_that_tasks_keep_restarting_holds_no_lock_that_threads_need():
    def rule(value, grad, state):
        other = threading.Thread(target=lambda: step_with(SGD([leaf(0.0)], 1), 1))
        other.start()
        other.join(5)
        blocked.append(other.is_alive())
        return value, state

    w, blocked = leaf(np.zeros(LARGE)), []
    task = asyncio.ensure_future(steps(Digits([w], rule), [0]))
    while not task.done():
        with ag.no_grad():
            w += 1
        await turns(1)
    assert task.result() == [None]
    assert len(blocked) > 1
    assert not any(blocked)
