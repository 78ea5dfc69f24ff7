"""What all distributions share: freezing, and SciPy's way of passing parameters."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from scipy import stats

from agrad.graph.value import Tensor, plain
from agrad.ops.elementwise.rule_helpers import widened
from agrad.primitives.bound_rules import repair_zeros
from agrad.primitives.op import Op
from agrad.primitives.operands import Array, Operand, constant, operand
from agrad.primitives.publishing import implements
from agrad.scipy.stats.tails import log_density, log_tail

Formula = Callable[..., Array]  # of a point and the shape parameters, on arrays or tensors

_PASSES = 60  # the cost of an element in SciPy's functions, in cheap passes
TAILS = {"cdf": 1, "sf": -1}  # the sign of each one's derivative, next to that of `cdf`


class Distribution:
    """One of SciPy's distributions. Calling it with its parameters freezes it."""

    methods: ClassVar[tuple[str, ...]]

    def __init__(self, name: str, parameters: Sequence[str], defaults: Mapping[str, Any]) -> None:
        self.name, self._scipy = name, getattr(stats, name)
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self._signature = inspect.Signature(
            [inspect.Parameter(name, kind) for name in parameters]
            + [inspect.Parameter(name, kind, default=value) for name, value in defaults.items()]
        )

    def __call__(self, *args: Any, **kwds: Any) -> Frozen:
        return Frozen(self, self._bound(args, kwds))

    def __repr__(self) -> str:
        return f"<agrad.scipy.stats.{self.name}>"

    def __reduce__(self) -> str:
        return self.name

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"agrad.scipy.stats.{self.name} has no `{name}`, only {', '.join(self.methods)}. Where "
            f"you need no gradient, use scipy.stats.{self.name}."
        )

    def _bound(self, args: Sequence[Any], kwds: Mapping[str, Any]) -> dict[str, Any]:
        """Every parameter's value, in order."""
        try:
            bound = self._signature.bind(*args, **kwds)
        except TypeError as error:
            message = f"the parameters of `{self.name}` are {self._signature}: {error}."
            raise TypeError(message) from None
        bound.apply_defaults()
        return bound.arguments


class Frozen:
    """A distribution with its parameters. It holds tensors themselves, and so sees updates."""

    def __init__(self, dist: Distribution, kwds: dict[str, Any]) -> None:
        self.dist, self.kwds = dist, kwds

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        if name.startswith("_"):
            raise AttributeError(name)
        method: Callable[..., Tensor] = getattr(self.dist, name)
        return functools.partial(method, **self.kwds)

    def __dir__(self) -> list[str]:
        return ["dist", "kwds", *self.dist.methods]


class Univariate(Distribution):
    """Its methods shift and scale their point, and then apply an op of the standard form.

    Args:
        shapes: The names of the shape parameters.
        far: For "cdf" and "sf", the logarithm of that tail where the tail itself underflows.
            For "pdf", if it is there, the log density where SciPy's overflows to -inf.
    """

    def __init__(
        self,
        name: str,
        shapes: Sequence[str],
        defaults: Mapping[str, Any],
        far: Mapping[str, Formula],
    ) -> None:
        super().__init__(name, shapes, defaults)
        self._shapes, self._far = shapes, far
        self._standard: dict[str, Formula] = {}
        # For each method, the arguments in which it has no derivative.
        self.constants: dict[str, list[str]] = {}

    def _declare(self, method: str, rules: Mapping[str, Formula | None]) -> None:
        """Make the op of a method. Each rule is a slope, as `rule(out, point, *shapes)`."""
        arguments = list(rules)
        self.constants[method] = [name for name, rule in rules.items() if rule is None]
        self._standard[method] = Op(
            f"{self.name}.{method}",
            self._forward(method),
            [slope and _as_rule(slope, arguments) for slope in rules.values()],
            arguments=arguments,
            cost=_PASSES,
            elementwise=True,
        )

    def _forward(self, method: str) -> Formula:
        tail = method.removeprefix("log")
        if method == "logpdf" and "pdf" in self._far:
            return functools.partial(log_density, self._scipy.logpdf, self._far["pdf"])
        if tail == method or tail not in TAILS:
            forward: Formula = getattr(self._scipy, method)
            return forward
        own, other = (getattr(self._scipy, name) for name in sorted(TAILS, key=tail.__ne__))
        return lambda *args: log_tail(own, other, self._far[tail], *args)

    def _operands(
        self,
        method: str,
        given: Mapping[str, Operand],
        args: Sequence[Any],
        kwds: Mapping[str, Any],
    ) -> list[Array]:
        """The point and then the parameters, in double precision."""
        refused = self.constants.get(method, ())
        return [
            real(constant(x, f"`{name}` in `{self.name}.{method}`") if name in refused else x)
            for name, x in {**given, **self._bound(args, kwds)}.items()
        ]

    def _evaluate(
        self, method: str, point: Operand, args: Sequence[Any], kwds: Mapping[str, Any]
    ) -> Array:
        raise NotImplementedError


def method(name: str, text: str) -> Callable[..., Tensor]:
    """A method of a univariate distribution, whose point may be passed by its name in SciPy."""

    def evaluate(self: Univariate, *args: Operand, **kwds: Operand) -> Array:
        if args:
            return self._evaluate(name, args[0], args[1:], kwds)
        point = next((key for key in "xkq" if key in kwds), None)
        if point is None:
            raise TypeError(f"`{self.name}.{name}` needs the point at which to evaluate it.")
        return self._evaluate(name, kwds.pop(point), (), kwds)

    evaluate.__name__, evaluate.__doc__ = name, text
    return implements()(evaluate)


def real(x: Operand) -> Array:
    """An operand in double precision."""
    x = operand(x)
    if x.dtype.kind == "c":
        raise TypeError("distributions take real numbers. Pass t.real if the values are real.")
    return widened(x)


def in_support(log_density: Array, slope: Array) -> Array:
    """`slope`, with 0 where a logarithm is -inf, and NaN where that is NaN."""
    log_density = plain(log_density)
    return np.where(log_density > -np.inf, slope, np.exp(np.minimum(log_density, 0)))


def of_logarithm(score: Formula) -> Formula:
    """The slope of a log density, from its formula inside the support."""
    return lambda out, *args: in_support(out, score(*args))


def of_density(score: Formula) -> Formula:
    """The slope of a density, from that of its logarithm."""
    return lambda out, *args: repair_zeros(out, out * score(*args))


def ratio(x: Array, y: Array) -> Array:
    """`x / y`, and 0 for 0 / 0."""
    return repair_zeros(x, x / y)


def _as_rule(slope: Formula, arguments: Sequence[str]) -> Formula:
    def rule(g: Array, *values: Array) -> Array:
        return slope(*values) * g

    # An op reads from a rule's signature what to save for it.
    kind = inspect.Parameter.POSITIONAL_ONLY
    needs = [inspect.Parameter(name, kind) for name in ("g", "out", *arguments)]
    rule.__signature__ = inspect.Signature(needs)  # type: ignore[attr-defined]
    return rule
