"""Steps under tasks, threads, cancellation and forks."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import numpy as np
import pytest
import trio

import agrad as ag
from agrad import nn
from agrad.graph import costs
from agrad.nn import functional as F
from agrad.optim import SGD, Adam, AdamW, clip_grad_norm_
from tests.support import Gate, bits, leaf, noise, run_script, turns

ANY = 10**6  # writes


class Held(SGD):
    """Its arithmetic waits for `release`, when it runs off the loop."""

    _passes = costs.HEAVY

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.loop, self.thread = asyncio.get_running_loop(), threading.get_ident()
        self.entered, self.release = asyncio.Event(), threading.Event()

    def _updated(self, *args):
        if threading.get_ident() != self.thread:
            self.loop.call_soon_threadsafe(self.entered.set)
            assert self.release.wait(10)
        return super()._updated(*args)

    async def start(self):
        task = asyncio.create_task(self.step_in_thread())
        await self.entered.wait()
        return task


@pytest.fixture
def eager_switching():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def test_a_step_clears_the_gradient_unless_it_is_kept():
    w = leaf(0.0)
    optimizer = SGD([w], 1)
    (3 * w).backward_sync()
    optimizer.step(keep_grad=True)
    assert (w.item(), w.grad.item()) == (-3, 3)
    optimizer.step()
    assert (w.item(), w.grad) == (-6, None)


async def test_a_step_without_a_gradient_mentions_await_at_the_callers_line():
    w = leaf(1.0)
    optimizer = Adam([w])
    forgotten = (w * w).backward()
    with pytest.warns(RuntimeWarning, match="forget the `await`") as caught:
        optimizer.step()
        await optimizer.step_in_thread()
    forgotten.close()
    assert [warning.filename for warning in caught] == [__file__] * 2
    assert (w.item(), optimizer.state_dict()["state"]) == (1, {})


@pytest.mark.parametrize("in_thread", [False, True])
async def test_tasks_apply_each_gradient_exactly_once(in_thread):
    w = leaf(np.zeros(8))
    optimizer = SGD([w], 1)

    async def learn(number):
        for _ in range(10):
            loss = w[number] * 1
            await turns(number)
            await loss.backward(max_staleness=ANY)
            await optimizer.step_in_thread() if in_thread else optimizer.step()

    await asyncio.gather(*map(learn, range(8)))
    assert (w.tolist(), w.grad) == ([-10] * 8, None)


@pytest.mark.filterwarnings("ignore:this step found no gradient")
@pytest.mark.usefixtures("eager_switching")
def test_threads_apply_each_gradient_exactly_once_and_no_state_shows_half_a_step():
    model = nn.Module()
    model.weights = [nn.Parameter(np.zeros(4)) for _ in range(5)]
    optimizer = SGD(model.parameters(), 1)

    def learn(number):
        for _ in range(60):
            sum(w[number] for w in model.weights).backward_sync(max_staleness=ANY)
            clip_grad_norm_(model.weights, 1e9)
            optimizer.step()
            assert len(set(map(bits, model.state_dict().values()))) == 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(learn, range(4)))
    assert [w.tolist() for w in model.weights] == [[-60] * 4] * 5


async def test_a_call_that_is_open_during_a_step_is_left_for_the_next():
    w, gate = leaf(0.0), Gate()
    optimizer = SGD([w], 1)
    slow = asyncio.create_task((w * 10 + gate(w)).backward(max_staleness=1))
    await gate.entered.wait()
    await (w * 100).backward()
    optimizer.step()
    assert w.item() == -100
    gate.open()
    await slow
    optimizer.step()
    assert w.item() == -111


async def test_a_step_in_a_thread_frees_the_loop_and_leaves_later_gradients():
    w = leaf(0.0)
    optimizer = Held([w], 1)
    await (w * 2).backward()
    step = await optimizer.start()
    await (w * 5).backward(max_staleness=1)
    assert w.item() == 0
    optimizer.release.set()
    await step
    assert (w.item(), w.grad.item()) == (-2, 5)


async def test_a_plain_step_goes_after_one_that_is_in_a_thread():
    w = leaf(0.0)
    optimizer = Held([w], 1, momentum=0.5)
    w.grad = 8.0
    step = await optimizer.start()
    w.grad = 1.0
    optimizer.release.set()
    optimizer.step()
    assert w.item() == -8 - 5
    await step
    assert w.item() == -8 - 5


@pytest.mark.parametrize("cancels", [1, 2])
async def test_a_cancelled_step_is_applied_before_it_raises(cancels):
    w = leaf(0.0)
    optimizer = Held([w], 1)
    w.grad = 2.0
    step = await optimizer.start()
    step.cancel()
    await turns(5)
    assert not step.done()
    if cancels == 2:
        step.cancel()
    optimizer.release.set()
    with pytest.raises(asyncio.CancelledError):
        await step
    assert (w.item(), w.grad) == (-2, None)


def test_a_step_in_a_cancelled_scope_is_applied_under_trio():
    w = leaf(0.0)
    w.grad = 2.0

    async def main():
        with anyio.CancelScope() as scope:
            scope.cancel()
            await SGD([w], 1).step_in_thread()

    trio.run(main)
    assert w.item() == -2


async def test_a_write_during_a_step_in_a_thread_is_not_lost():
    w = leaf(0.0)
    optimizer = Held([w], 1)
    w.grad = 2.0
    step = await optimizer.start()
    with ag.no_grad():
        w += 100
    optimizer.release.set()
    await step
    assert w.item() == 98


@pytest.mark.skipif(sys.platform == "win32", reason="no fork")
def test_a_child_that_is_forked_among_steps_can_step():
    result = run_script("""
        import os, threading, warnings
        import numpy as np, agrad as ag

        warnings.simplefilter("ignore")
        a, b = (ag.tensor(np.zeros(10_000), requires_grad=True) for _ in range(2))
        optimizer, stop = ag.optim.SGD([a, b], 1), threading.Event()

        def learn():
            (a + b).sum().backward_sync()
            optimizer.step()

        def keep_learning():
            while not stop.is_set():
                learn()

        thread = threading.Thread(target=keep_learning)
        thread.start()
        for _ in range(10):
            if not (child := os.fork()):
                learn()
                os._exit(int(not a.tolist()[0] == b.tolist()[0] < 0))
            print(os.waitpid(child, 0)[1], end="")
        stop.set()
    """)
    assert (result.stdout, result.stderr) == ("0" * 10, "")


@pytest.mark.parametrize("tasks", [1, 3])
@pytest.mark.parametrize(
    "make", [lambda params: SGD(params, 0.1, 0.9), lambda params: AdamW(params, amsgrad=True)]
)
async def test_training_that_is_saved_and_resumed_gives_the_same_bits(make, tasks, tmp_path):
    def start(seed):
        nn.manual_seed(seed)
        model = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Dropout(0.3), nn.Linear(8, 1))
        return model, make(model.parameters())

    async def learn(model, optimizer):
        for _ in range(3):
            x = noise(nn.generator().integers(100), 5, 4)
            await F.mse_loss(model(x), x[:, :1]).backward(max_staleness=ANY)
            optimizer.step()
            optimizer.param_groups[0]["lr"] *= 0.9

    async def epoch(*run):
        await (learn(*run) if tasks == 1 else asyncio.gather(*(learn(*run) for _ in range(tasks))))
        return list(map(bits, run[0].parameters()))

    model, optimizer = start(0)
    halfway = await epoch(model, optimizer)
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    state["random"] = nn.get_rng_state()
    straight = await epoch(model, optimizer)
    await ag.to_thread(ag.save, state, tmp_path / "run")  # a snapshot can be written at leisure

    model, optimizer = start(1)
    state = await ag.to_thread(ag.load, tmp_path / "run")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    nn.set_rng_state(state["random"])
    assert await epoch(model, optimizer) == straight != halfway


def test_a_path_in_place_of_a_state_is_told_to_load_it():
    optimizer = ag.optim.SGD([ag.tensor(1.0, requires_grad=True)], lr=0.1)
    with pytest.raises(TypeError, match=r"not str.*ag\.load\(path\)"):
        optimizer.load_state_dict("run.safetensors")


def test_a_state_dict_shares_no_option_with_the_optimiser_that_gives_or_loads_it():
    group = {"params": [ag.tensor(1.0, requires_grad=True)], "own": {"mask": np.ones(1)}}
    optimizer = ag.optim.Adam([group], betas=[0.5, 0.75])
    scheduler = ag.optim.lr_scheduler.StepLR(optimizer, 1)
    scheduler.own = {"epochs": [1]}
    state, schedule = optimizer.state_dict(), scheduler.state_dict()
    for _ in range(2):
        optimizer.param_groups[0]["betas"][0] = optimizer.param_groups[0]["own"]["mask"][0] = 0
        scheduler.own["epochs"].append(2)
        saved = state["param_groups"][0]
        assert (saved["betas"], saved["own"]["mask"][0]) == ([0.5, 0.75], 1)
        assert schedule["own"] == {"epochs": [1]}
        optimizer.load_state_dict(state)
        scheduler.load_state_dict(schedule)


def test_the_state_is_reset_by_loading_and_not_by_assigning():
    w = ag.tensor([1.0], requires_grad=True)
    optimizer = ag.optim.SGD([w], lr=1.0, momentum=0.5)
    w.grad = [1.0]
    optimizer.step()
    with pytest.warns(RuntimeWarning, match="load_state_dict"):
        optimizer.state = {}

    optimizer.load_state_dict(optimizer.state_dict() | {"state": {}})
    w.grad = [1.0]
    optimizer.step()
    assert w.tolist() == [-1.0]
