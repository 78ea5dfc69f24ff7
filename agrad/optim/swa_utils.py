"""Moving averages of a model's weights, with PyTorch's names and state-dict keys.

An update is a step whose "gradient" is the model's weights. So it takes them at one instant, gives
way under `compute`, and is never lost or reordered.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from agrad import Tensor, no_grad
from agrad.forks import GRAPH_LOCK
from agrad.graph.interpreter import unrepeatable
from agrad.nn.module import Module
from agrad.optim.steps import StepQueue
from agrad.optim.updates import Options, Rule, State

__all__ = ["AveragedModel", "get_ema_avg_fn", "get_ema_multi_avg_fn"]

AvgFn = Callable[[Any, Any, int], Any]
MultiAvgFn = Callable[[list[Any], list[Any], int], None]

_PASSES = 3.0  # what an update costs, in cheap passes over a weight


class AveragedModel(Module):
    """A copy of a model that holds the average of its weights. Call it as you would the model.

    Args:
        model: The model to copy.
        avg_fn: Returns the next average from `(average, weight, n_averaged)`, in plain NumPy as
            `Optimizer.update` does. By default, all updates count alike.
        multi_avg_fn: Instead of that, changes the first of two lists of arrays in place.
        use_buffers: Average the float buffers too. Other buffers are copied from the model.

    >>> from agrad.optim.swa_utils import AveragedModel, get_ema_avg_fn
    >>> model = ag.nn.Linear(1, 1, bias=False)
    >>> average = AveragedModel(model, avg_fn=get_ema_avg_fn(decay=0.75))
    >>> for weight in 4.0, 8.0:
    ...     _ = model.load_state_dict({"weight": [[weight]]})
    ...     average.update_parameters(model)
    >>> average.module.weight.item()
    5.0
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        *,
        avg_fn: AvgFn | None = None,
        multi_avg_fn: MultiAvgFn | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(model, Module):
            raise TypeError(f"AveragedModel takes a module, not {type(model).__name__}.")
        if avg_fn is not None and multi_avg_fn is not None:
            raise ValueError("give avg_fn or multi_avg_fn, not both.")
        self.module = copy.deepcopy(model)
        self.module.zero_grad()
        self.register_buffer("n_averaged", Tensor(0, np.int64))
        self.use_buffers = use_buffers
        self._average = partial(_through_lists, multi_avg_fn) if multi_avg_fn else avg_fn or _mean
        self._steps = _Updates({})

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def update_parameters(self, model: Module) -> None:
        """Take the model's weights, as they are now, into the average. The first are copied."""
        unrepeatable("updates an average of weights")
        averaged, copied = self._pairs(model)
        with GRAPH_LOCK, no_grad():
            options = {"count": int(self.n_averaged.numpy())}
            step = self._steps.take(
                [(ours, options) for ours, _ in averaged],
                Rule(partial(_updated, self._average), _PASSES),
                keep_grad=True,
                instead=[theirs.detach() for _, theirs in averaged],
            )
            self.n_averaged.assign(options["count"] + 1)
            for ours, theirs in copied:
                ours.assign(theirs.detach())
        try:
            self._steps.finish(step)
        finally:
            if step.shares and not step.installing:
                with GRAPH_LOCK:
                    self.n_averaged.assign(self.n_averaged.numpy() - 1)

    def _pairs(self, model: Module) -> tuple[list[tuple[Tensor, Tensor]], ...]:
        """Our tensors, each with the model's: those to average, and those to copy."""
        averaged: list[tuple[Tensor, Tensor]] = []
        copied: list[tuple[Tensor, Tensor]] = []
        for members, average in (("named_parameters", True), ("named_buffers", self.use_buffers)):
            ours, theirs = (list(getattr(x, members)()) for x in (self.module, model))
            shapes = [[(name, x.shape) for name, x in some] for some in (ours, theirs)]
            if [x.shape for _, x in ours] != [x.shape for _, x in theirs]:
                odd = next(iter(sorted(set(shapes[0]) ^ set(shapes[1]))), "their order")
                raise ValueError(
                    f"this model and the average differ in {odd}. Pass the model that the "
                    "AveragedModel was made from."
                )
            for (_, x), (_, y) in zip(ours, theirs, strict=True):
                (averaged if average and x.dtype.kind in "fc" else copied).append((x, y))
        return averaged, copied


def get_ema_avg_fn(decay: float = 0.999) -> AvgFn:
    """An `avg_fn` for the exponential moving average: `decay` of the old, and the rest new."""
    if not 0 <= decay <= 1:
        raise ValueError(f"decay must be between 0 and 1, not {decay}.")
    return partial(_exponential_mean, float(decay))


def get_ema_multi_avg_fn(decay: float = 0.999) -> MultiAvgFn:
    """The same as a `multi_avg_fn`, which is how most PyTorch code asks for it."""
    return partial(_on_lists, get_ema_avg_fn(decay))


class _Updates(StepQueue):
    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ({},)  # a copy of the average has no update under way


def _updated(
    average: AvgFn, value: Any, weight: Any, state: State, options: Options
) -> tuple[Any, State]:
    return (average(value, weight, options["count"]) if options["count"] else weight), state


def _mean(average: Any, weight: Any, count: int) -> Any:
    return average + (weight - average) / (count + 1)


def _exponential_mean(decay: float, average: Any, weight: Any, count: int) -> Any:
    return average + (weight - average) * (1 - decay)  # a weight that never changes keeps its bits


def _on_lists(function: AvgFn, averages: list[Any], weights: list[Any], count: int) -> None:
    for average, weight in zip(averages, weights, strict=True):
        average[...] = function(average, weight, count)


def _through_lists(function: MultiAvgFn, average: Any, weight: Any, count: int) -> Any:
    averages = [average.copy()]
    function(averages, [weight], count)
    return averages[0]
