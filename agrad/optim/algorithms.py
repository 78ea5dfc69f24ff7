"""The update rules, which follow PyTorch's."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from agrad import native
from agrad.optim.checks import number
from agrad.optim.elementwise import Elementwise
from agrad.optim.optimizer import Params
from agrad.optim.updates import JOB_COST, Options, State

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
        factors = AdamFactors.of(options, count)
        names = ["exp_avg", "exp_avg_sq"] + ["max_exp_avg_sq"] * options["amsgrad"]
        old = [state[name] if name in state else np.zeros_like(value) for name in names]
        # Both paths have the same bits, so a small parameter may take either.
        if not options["amsgrad"] and (fused := native.kernels("adam", JOB_COST.get(), value)):
            after, *new = fused.update(value, grad, *old, factors)
        else:
            after, *new = [np.empty_like(value) for _ in range(1 + len(names))]
            for start in range(0, value.size, _BLOCK):
                block = slice(start, start + _BLOCK)
                moments = [(x[block], out[block]) for x, out in zip(old, new, strict=True)]
                _adam(value[block], grad[block], moments, factors, after[block])
        return after, {"step": np.array(count, np.int64), **dict(zip(names, new, strict=True))}


class AdamFactors(NamedTuple):
    """The numbers of one Adam update, which NumPy and the native kernel use alike."""

    sign: float  # of the gradient
    decay: float  # how much of the value is added to the gradient
    shrink: float  # what the value is multiplied by
    beta1: float
    rest1: float  # 1 - beta1, taken before it is rounded to float32
    beta2: float
    rest2: float
    eps: float  # this and the rate include the corrections for bias
    rate: float

    @classmethod
    def of(cls, options: Options, count: int) -> AdamFactors:
        lr, decay, (beta1, beta2) = options["lr"], options["weight_decay"], options["betas"]
        correction = math.sqrt(1 - beta2**count)
        return cls(
            sign=-1.0 if options["maximize"] else 1.0,
            decay=0.0 if options["decoupled"] else decay,
            shrink=1 - lr * decay if options["decoupled"] else 1.0,
            beta1=beta1,
            rest1=1 - beta1,
            beta2=beta2,
            rest2=1 - beta2,
            eps=options["eps"] * correction,
            rate=-lr * correction / (1 - beta1**count),
        )


def _adam(value: Any, grad: Any, moments: list[Any], factors: AdamFactors, out: Any) -> None:
    """Fill `out`, and the second array of each pair in `moments`."""
    if factors.sign < 0:
        grad = -grad
    if factors.decay:
        grad = grad + factors.decay * value
    if factors.shrink != 1:
        value = value * factors.shrink

    (old_mean, mean), (old_square, square), *peaks = moments
    np.multiply(old_mean, factors.beta1, out=mean)
    mean += np.multiply(grad, factors.rest1, out=out)
    np.multiply(old_square, factors.beta2, out=square)
    np.multiply(grad, factors.rest2, out=out)
    square += np.multiply(out, grad, out=out)
    for old_peak, peak in peaks:
        square = np.maximum(old_peak, square, out=peak)

    np.sqrt(square, out=out)
    out += factors.eps
    np.divide(mean, out, out=out)
    out *= factors.rate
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
