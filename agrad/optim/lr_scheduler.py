"""Learning-rate schedules, with PyTorch's names, arguments and values."""

from __future__ import annotations

import bisect
import itertools
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from agrad.forks import fence
from agrad.graph.interpreter import unrepeatable
from agrad.optim.checks import count, number, unshared
from agrad.optim.optimizer import Optimizer

__all__ = ["CosineAnnealingLR", "LRScheduler", "LambdaLR", "LinearLR", "SequentialLR", "StepLR"]

# Taken inside the fence, which keeps `compute` from switching and a fork from inheriting it held.
_LOCK = threading.RLock()


class LRScheduler:
    """Sets each group's "lr" whenever `step()` is called. A subclass defines `get_lr`.

    >>> optimizer = ag.optim.SGD([ag.tensor(0.0, requires_grad=True)], lr=1.0)
    >>> scheduler = ag.optim.lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.5)
    >>> scheduler.step()
    >>> scheduler.get_last_lr()
    [0.5]

    Attributes:
        last_epoch: How many times `step()` was called.
        base_lrs: Each group's rate before any schedule, which the group keeps as "initial_lr".
    """

    _unsaved: tuple[str, ...] = ("optimizer",)

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(
                f"{type(self).__name__} takes an optimiser first, not {type(optimizer).__name__}."
            )
        groups = optimizer.param_groups
        if count("last_epoch", last_epoch, -1) >= 0 and any("initial_lr" not in g for g in groups):
            raise KeyError(
                f'last_epoch={last_epoch} needs an "initial_lr" in each group of the optimiser. To '
                "resume, leave it out and use the scheduler's load_state_dict()."
            )
        self.optimizer, self.last_epoch = optimizer, last_epoch
        self.base_lrs: list[float] = [g.setdefault("initial_lr", g["lr"]) for g in groups]
        self._begin()

    def get_lr(self) -> list[float]:
        """Each group's rate for `last_epoch`. The groups still hold those of the epoch before."""
        raise NotImplementedError(
            f"{type(self).__name__} has no schedule. Define get_lr(), which returns a list of "
            "rates for self.last_epoch, or use LambdaLR."
        )

    def get_last_lr(self) -> list[float]:
        """The rates that this scheduler set last."""
        return list(self._last_lr)

    def step(self) -> None:
        """Go on by one epoch. An optimiser step that is under way keeps the rate that it had."""
        unrepeatable("steps a scheduler")
        with fence(), _LOCK:
            if len(self._rates()) != len(self.base_lrs):
                raise ValueError(
                    f"this {type(self).__name__} was made for {len(self.base_lrs)} parameter "
                    f"groups, and the optimiser has {len(self._rates())} now. Make a new scheduler "
                    "after add_param_group()."
                )
            self.last_epoch += 1
            try:
                self._advance()
            except BaseException:
                self.last_epoch -= 1
                raise

    def state_dict(self) -> dict[str, Any]:
        """The settings, the position and the rates, for `ag.save`. Functions are left out."""
        with fence(), _LOCK:
            return self._settings() | {"_rates": self._rates()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from `state_dict()`, with the rates of that time, or raise and change nothing."""
        with fence(), _LOCK:
            self._check_state(state_dict)
            self._load_settings(state_dict)
            self._set_rates(state_dict.get("_rates", self._last_lr))

    def _begin(self) -> None:
        self.step()

    def _advance(self) -> None:
        self._set_rates(rates := [float(rate) for rate in self.get_lr()])
        self._last_lr: list[float] = rates

    def _restart(self) -> None:
        """Go back to epoch 0 and the initial rates."""
        self._set_rates(self.base_lrs)
        self.last_epoch = -1
        self.step()

    def _rates(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Sequence[float]) -> None:
        groups = self.optimizer.param_groups
        if len(rates) != len(groups):
            raise ValueError(f"got {len(rates)} rates for {len(groups)} parameter groups.")
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = rate

    def _settings(self) -> dict[str, Any]:
        return {
            name: unshared(x)
            for name, x in vars(self).items()
            if name not in self._unsaved and not callable(x)
        }

    def _check_state(self, state: Mapping[str, Any]) -> None:
        kind = type(self).__name__
        if not isinstance(state, Mapping):
            raise TypeError(
                f"load_state_dict() takes a dict, not {type(state).__name__}. For a file, pass "
                "ag.load(path)."
            )
        # PyTorch saves no base rates for a SequentialLR.
        if missing := sorted(self._settings().keys() - state.keys() - {"base_lrs"}):
            cause = f"it lacks {missing}"
        elif (groups := len(state["_last_lr"])) != len(self._rates()):
            cause = f"it has {groups} parameter groups, and the optimiser {len(self._rates())}"
        else:
            return
        raise ValueError(
            f"this state does not fit the {kind}, which was left as it was: {cause}. Load the "
            "state_dict() of the same kind of scheduler, made for the same groups."
        )

    def _load_settings(self, state: Mapping[str, Any]) -> None:
        for name in state.keys() - {"_rates", *self._unsaved}:
            setattr(self, name, unshared(state[name]))


class LambdaLR(LRScheduler):
    """The initial rate times `lr_lambda(epoch)`. Give one function, or one for each group."""

    _unsaved = ("optimizer", "lr_lambdas")

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        groups = len(getattr(optimizer, "param_groups", ()))
        given = list(lr_lambda) if isinstance(lr_lambda, Sequence) else [lr_lambda] * groups
        if len(given) != groups or not all(map(callable, given)):
            raise ValueError(
                f"lr_lambda must be a function of the epoch, or a list of {groups}, one for each "
                f"parameter group, not {lr_lambda!r}."
            )
        self.lr_lambdas = given
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=True)
        return [base * factor(self.last_epoch) for base, factor in pairs]


# The schedules below change the rate that they find, so that several can act on one optimiser.


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size, self.gamma = count("step_size", step_size, 1), number("gamma", gamma)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        due = self.last_epoch > 0 and self.last_epoch % self.step_size == 0
        return [rate * self.gamma if due else rate for rate in self._rates()]


class LinearLR(LRScheduler):
    """Scales the rate by a factor that goes from `start_factor` to `end_factor`: a warm-up."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1.0 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError(
                "start_factor must be above 0, end_factor at least 0, and both at most 1, not "
                f"{start_factor} and {end_factor}. To start from a rate of 0, use LambdaLR."
            )
        self.start_factor, self.end_factor = float(start_factor), float(end_factor)
        self.total_iters = count("total_iters", total_iters, 0)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        epoch, rise = self.last_epoch, self.end_factor - self.start_factor
        if epoch == 0:
            factor = self.start_factor
        elif epoch > self.total_iters or not hasattr(self, "_last_lr"):  # or it has just resumed
            factor = 1.0
        else:
            factor = 1 + rise / (self.total_iters * self.start_factor + (epoch - 1) * rise)
        return [rate * factor for rate in self._rates()]


class CosineAnnealingLR(LRScheduler):
    """Takes the rate down to `eta_min` along half a cosine of `T_max` epochs, then up again."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max, self.eta_min = count("T_max", T_max, 1), number("eta_min", eta_min)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        epoch, floor = self.last_epoch, self.eta_min
        if epoch == 0 or not hasattr(self, "_last_lr"):  # or it has just resumed
            return self._rates()
        now, before = (1 + math.cos(math.pi * n / self.T_max) for n in (epoch, epoch - 1))
        if (epoch - 1) % (2 * self.T_max) == self.T_max:  # at the bottom, where `before` is 0
            pairs = zip(self._rates(), self.base_lrs, strict=True)
            return [rate + (base - floor) * now / 2 for rate, base in pairs]
        return [now / before * (rate - floor) + floor for rate in self._rates()]


class SequentialLR(LRScheduler):
    """Runs schedulers in turn. At each milestone the next one starts, from the initial rates."""

    _unsaved = ("optimizer", "_schedulers")

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        self._schedulers = list(schedulers)
        self._milestones = [count("each milestone", epoch, 0) for epoch in milestones]
        if any(getattr(x, "optimizer", None) is not optimizer for x in self._schedulers):
            raise ValueError("each of the schedulers must be made for the same optimiser as this.")
        if len(self._milestones) != len(self._schedulers) - 1 or any(
            a > b for a, b in itertools.pairwise(self._milestones)
        ):
            raise ValueError(
                "milestones must rise, with one between each two schedulers, not "
                f"{self._milestones} for {len(self._schedulers)} schedulers."
            )
        super().__init__(optimizer, last_epoch)

    def _begin(self) -> None:
        steps = self.last_epoch + 1
        self._restart()
        for _ in range(steps):
            self.step()

    def _advance(self) -> None:
        current = self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch in (0, *self._milestones):
            current._restart()
        else:
            current.step()
        self._last_lr = current.get_last_lr()

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"_schedulers": [x._settings() for x in self._schedulers]}

    def _check_state(self, state: Mapping[str, Any]) -> None:
        super()._check_state(state)
        if len(parts := state["_schedulers"]) != len(self._schedulers):
            raise ValueError(
                f"this state has {len(parts)} schedulers, and the SequentialLR, which was left as "
                f"it was, has {len(self._schedulers)}. Make it with the same schedulers."
            )
        for scheduler, part in zip(self._schedulers, parts, strict=True):
            scheduler._check_state(part)

    def _load_settings(self, state: Mapping[str, Any]) -> None:
        super()._load_settings(state)
        for scheduler, part in zip(self._schedulers, state["_schedulers"], strict=True):
            scheduler._load_settings(part)
