"""Each optimiser follows PyTorch's for 100 steps, in float64."""

import numpy as np
import pytest

import agrad as ag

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
