"""Each optimiser, schedule and average follows PyTorch's for 100 steps, in float64."""

import numpy as np
import pytest

import agrad as ag
from tests.optim.schedules import SCHEDULES

pytestmark = pytest.mark.peers

OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"lr": 0.02, "momentum": 0.9}),
    ("SGD", {"lr": 0.02, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.02, "momentum": 0.8, "nesterov": True, "maximize": True}),
    *(
        (name, options)
        for name in ("Adam", "AdamW")
        for options in (
            {},
            {"lr": 0.05, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.1},
            {"lr": 0.05, "betas": (0.8, 0.9), "amsgrad": True, "maximize": True},
        )
    ),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.9, "eps": 1e-3, "weight_decay": 0.1, "maximize": True}),
    ("RMSprop", {"lr": 0.002, "momentum": 0.9}),
    ("RMSprop", {"lr": 0.002, "momentum": 0.5, "centered": True}),
]


class Run:
    def __init__(self, library, name, options):
        rng = np.random.default_rng(0)
        self.library, self.x = library, library.tensor(rng.normal(size=(8, 4)))
        self.params = [library.tensor(rng.normal(size=s), requires_grad=True) for s in [(4, 3), 3]]
        groups = [{"params": self.params[:1]}, {"params": self.params[1:], "lr": 0.01}]
        self.optimizer = getattr(library.optim, name)(groups, **options)

    def step(self, number):
        w, b = self.params  # the second has no gradient in every third step
        loss = self.library.sin(self.x @ w + (b if number % 3 else 0)).mean() * 10
        if self.library is ag:
            loss.backward_sync()
            ag.optim.clip_grad_norm_(self.params, 2.0)
        else:
            self.optimizer.zero_grad()
            loss.backward()
            self.library.nn.utils.clip_grad_norm_(self.params, 2.0)
        self.optimizer.step()
        return np.concatenate([param.detach().numpy().ravel() for param in self.params])


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS, ids=str)
def test_100_steps_agree(name, options):
    import torch

    ours, theirs = Run(ag, name, options), Run(torch, name, options)
    worst = max(np.abs(ours.step(n) - theirs.step(n)).max() for n in range(100))
    print(f"largest difference: {worst:.1e}")
    assert worst < 1e-6


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS[1::4], ids=str)
def test_a_run_goes_on_from_pytorchs_state(name, options):
    import torch

    ours, theirs = Run(ag, name, {}), Run(torch, name, options)
    for number in range(5):
        theirs.step(number)
    with ag.no_grad():
        for param, source in zip(ours.params, theirs.params, strict=True):
            param.assign(source.detach().numpy())
    state = theirs.optimizer.state_dict()
    state["state"] = {n: {k: x.numpy() for k, x in s.items()} for n, s in state["state"].items()}
    ours.optimizer.load_state_dict(state)
    assert max(np.abs(ours.step(n) - theirs.step(n)).max() for n in range(10)) < 1e-6


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", SCHEDULES)
def test_a_schedule_agrees_and_goes_on_from_pytorchs_state(name):
    import torch

    ours, theirs, resumed = (Run(library, "SGD", {}) for library in (ag, torch, ag))
    runs = [(run, SCHEDULES[name](run.library, run.optimizer)) for run in (ours, theirs)]
    for epoch in range(30):
        if epoch == 7:
            runs.append((resumed, SCHEDULES[name](ag, resumed.optimizer)))
            runs[2][1].load_state_dict(runs[1][1].state_dict())
        for run, scheduler in runs:
            rates = [group["lr"] for group in run.optimizer.param_groups]
            assert rates == scheduler.get_last_lr() == pytest.approx(runs[1][1].get_last_lr())
        for _, scheduler in runs:
            scheduler.step()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("last_epoch", [2, 3])
@pytest.mark.parametrize(
    ("name", "args"), [("StepLR", (4,)), ("LinearLR", (0.5, 1, 9)), ("CosineAnnealingLR", (9,))]
)
def test_a_schedule_that_starts_at_a_later_epoch_agrees(name, args, last_epoch):
    import torch

    found = []
    for library in (ag, torch):
        optimizer = Run(library, "SGD", {}).optimizer
        for group in optimizer.param_groups:
            group["initial_lr"] = 0.5
        kind = getattr(library.optim.lr_scheduler, name)
        scheduler = kind(optimizer, *args, last_epoch=last_epoch)
        found.append([scheduler.get_last_lr()])
        for _ in range(12):
            scheduler.step()
            found[-1].append(scheduler.get_last_lr())
    np.testing.assert_allclose(*found, atol=1e-15)


@pytest.mark.parametrize("use_buffers", [False, True])
@pytest.mark.parametrize("option", [None, "avg_fn", "multi_avg_fn"])
def test_an_average_of_weights_agrees(option, use_buffers):
    import torch

    states = []
    for library in (ag, torch):
        swa, rng = library.optim.swa_utils, np.random.default_rng(0)
        model = library.nn.Linear(3, 2)
        model.register_buffer("scale", library.tensor(np.ones(2, np.float32)))
        options = {option: getattr(swa, f"get_ema_{option}")(0.9)} if option else {}
        average = swa.AveragedModel(model, use_buffers=use_buffers, **options)
        for _ in range(20):
            state = model.state_dict()
            model.load_state_dict(
                {k: library.tensor(rng.normal(size=state[k].shape)) for k in state}
            )
            average.update_parameters(model)
        states.append(average.state_dict())
    assert list(states[0]) == list(states[1])
    for name, tensor in states[1].items():
        np.testing.assert_allclose(states[0][name].numpy(), tensor.numpy(), atol=1e-6, strict=True)
