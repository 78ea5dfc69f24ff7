"""The update rules, which follow PyTorch's."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from agrad.optim.checks import number
from agrad.optim.elementwise import Elementwise
from agrad.optim.optimizer import Params
from agrad.optim.updates import Options, State

_BLOCK = 1 << 15  # elements; Adam's seven arrays of this size stay in a core's cache


class SGD(Elementwise):
    """Stochastic gradient descent, with optional momentum.

    >>> w = ag.tensor([1.0, 2.0], requires_grad=True)
    >>> optimizer = ag.optim.SGD([w], lr=0.25)
    >>> np.sum(w * w).backward_sync()
    >>> optimizer.step()
    >>> w.tolist(), w.grad
    ([0.5, 1.0], None)
    """

    _passes = 3.0
    _state_names = frozenset({"momentum_buffer"})

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        numbers = {"lr": lr, "momentum": momentum, "dampening": dampening}
        rest = {"weight_decay": weight_decay, "nesterov": nesterov, "maximize": maximize}
        super().__init__(params, numbers | rest)

    def _options(self, group: Options) -> Options:
        names = ("lr", "momentum", "dampening", "weight_decay")
        options = {name: number(name, group[name]) for name in names}
        if group["nesterov"] and (options["dampening"] or not options["momentum"]):
            raise ValueError("nesterov=True needs a momentum above 0, and no dampening.")
        return options | {name: bool(group[name]) for name in ("nesterov", "maximize")}

    def _updated(self, value: Any, grad: Any, state: State, options: Options) -> tuple[Any, State]:
        if options["maximize"]:
            grad = -grad
        if options["weight_decay"]:
            grad = grad + options["weight_decay"] * value
        if momentum := options["momentum"]:
            velocity = grad
            if state:
                velocity = state["momentum_buffer"] * momentum
                velocity += (1 - options["dampening"]) * grad if options["dampening"] else grad
            state = {"momentum_buffer": velocity}
            grad = grad + momentum * velocity if options["nesterov"] else velocity
        after = grad * -options["lr"]
        after += value
        return after, state


class Adam(Elementwise):
    """Adam. Its `weight_decay` is added to the gradient; `AdamW` applies it to the weights."""

    _passes = 6.0
    _state_names = frozenset({"step", "exp_avg", "exp_avg_sq"})
    _decoupled = False

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        numbers = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        flags = {"amsgrad": amsgrad, "maximize": maximize}
        super().__init__(params, numbers | flags | {"decoupled_weight_decay": self._decoupled})

    def _options(self, group: Options) -> Options:
        if np.shape(group["betas"]) != (2,):
            raise ValueError(f"betas must be two numbers, not {group['betas']!r}.")
        return {
            "betas": [number("each of betas", beta, 1) for beta in group["betas"]],
            "decoupled": bool(group.get("decoupled_weight_decay", self._decoupled)),
            **{name: number(name, group[name]) for name in ("lr", "eps", "weight_decay")},
            **{name: bool(group[name]) for name in ("amsgrad", "maximize")},
        }

    def _loaded_options(self, saved: Options) -> Options:
        # As in PyTorch, AdamW stays AdamW, and Adam takes on the kind of decay that was saved.
        decoupled = self._decoupled or saved.get("decoupled_weight_decay", False)
        return super()._loaded_options({**saved, "decoupled_weight_decay": decoupled})

    def _updated(self, value: Any, grad: Any, state: State, options: Options) -> tuple[Any, State]:
        count = int(state.get("step", 0)) + 1
        names = ["exp_avg", "exp_avg_sq"] + ["max_exp_avg_sq"] * options["amsgrad"]
        old = [state[name] if name in state else np.zeros_like(value) for name in names]
        after, *new = [np.empty_like(value) for _ in range(1 + len(names))]
        for start in range(0, value.size, _BLOCK):
            block = slice(start, start + _BLOCK)
            moments = [(before[block], out[block]) for before, out in zip(old, new, strict=True)]
            _adam(value[block], grad[block], moments, count, options, after[block])
        return after, {"step": np.array(count, np.int64), **dict(zip(names, new, strict=True))}


def _adam(
    value: Any, grad: Any, moments: list[Any], count: int, options: Options, out: Any
) -> None:
    """Fill `out`, and the second array of each pair in `moments`."""
    lr, decay, (beta1, beta2) = options["lr"], options["weight_decay"], options["betas"]
    if options["maximize"]:
        grad = -grad
    if decay and options["decoupled"]:
        value = value * (1 - lr * decay)
    elif decay:
        grad = grad + decay * value

    (old_mean, mean), (old_square, square), *peaks = moments
    np.multiply(old_mean, beta1, out=mean)
    mean += np.multiply(grad, 1 - beta1, out=out)
    np.multiply(old_square, beta2, out=square)
    np.multiply(grad, 1 - beta2, out=out)
    square += np.multiply(out, grad, out=out)
    for old_peak, peak in peaks:
        square = np.maximum(old_peak, square, out=peak)

    correction = math.sqrt(1 - beta2**count)
    np.sqrt(square, out=out)
    out += options["eps"] * correction
    np.divide(mean, out, out=out)
    out *= -lr * correction / (1 - beta1**count)
    out += value


class AdamW(Adam):
    """Adam, with a weight decay that shrinks the weights directly."""

    _decoupled = True

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize)


class RMSprop(Elementwise):
    """Divides each gradient by a running root mean square of those before it."""

    _passes = 7.0
    _state_names = frozenset({"step", "square_avg"})

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        numbers = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay}
        rest = {"momentum": momentum, "centered": centered, "maximize": maximize}
        super().__init__(params, numbers | rest)

    def _options(self, group: Options) -> Options:
        return {
            "alpha": number("alpha", group["alpha"], 1),
            **{
                name: number(name, group[name])
                for name in ("lr", "eps", "weight_decay", "momentum")
            },
            **{name: bool(group[name]) for name in ("centered", "maximize")},
        }

    def _updated(self, value: Any, grad: Any, state: State, options: Options) -> tuple[Any, State]:
        alpha, momentum = options["alpha"], options["momentum"]
        if options["maximize"]:
            grad = -grad
        if options["weight_decay"]:
            grad = grad + options["weight_decay"] * value

        new: State = {**state, "step": np.array(state.get("step", 0) + 1, np.int64)}
        square = grad * (1 - alpha)
        square *= grad
        square += state.get("square_avg", 0.0) * alpha
        new["square_avg"] = square
        if options["centered"]:
            mean = state.get("grad_avg", 0.0)
            mean = new["grad_avg"] = mean + (grad - mean) * (1 - alpha)
            square = np.maximum(square - mean * mean, 0)  # rounding can take a variance below 0

        move = np.sqrt(square)
        move += options["eps"]
        np.divide(grad, move, out=move)
        if momentum:
            move += state.get("momentum_buffer", 0.0) * momentum
            new["momentum_buffer"] = move
        after = move * -options["lr"]
        after += value
        return after, new
