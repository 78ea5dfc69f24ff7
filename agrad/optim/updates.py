"""The arithmetic of a step for one parameter, which any thread may do, and only one does."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from agrad.graph import costs
from agrad.graph.partial_sums import add_in_order

Options: TypeAlias = Mapping[str, Any]
State: TypeAlias = dict[str, NDArray[Any]]  # of one parameter; its arrays are never written

_OVERHEAD = 10 * costs.NODE  # the Python and the dozen NumPy calls of one update

# What the running job costs. If that is heavy it is off the loop, and may load a native kernel.
JOB_COST: ContextVar[float] = ContextVar("agrad.optim.job_cost", default=0.0)


class Rule(NamedTuple):
    """An optimiser's `update`, and how many cheap passes over a parameter it costs."""

    function: Callable[[Any, Any, State, Options], tuple[Any, Mapping[str, Any]]]
    passes: float
    trusted: bool = False  # it is agrad's own, and needs no checks


class Point(NamedTuple):
    """A parameter's value and state, before or after an update."""

    value: NDArray[Any]
    state: State


class Update:
    """A rule applied to a gradient, starting from a point or from an earlier update's result.

    All that it reads is fixed when it is made, so its result depends neither on who computes it
    nor on when.

    Attributes:
        outcome: The next point, or what the rule raised, once it is computed.
        cost: Of computing this one alone.
    """

    def __init__(
        self, rule: Rule, terms: list[Any], options: Options, start: Point | Update, size: int
    ) -> None:
        self._work = (rule, terms, options)
        self._start: Point | Exception | Update = start
        self._computing = threading.RLock()
        self.outcome: Point | Exception | None = None
        self.cost = _OVERHEAD + size * rule.passes * costs.ELEMENT

    def before(self) -> NDArray[Any] | None:
        """The value that it starts from, or None while that is not known."""
        start = self._start
        point = start.outcome if isinstance(start, Update) else start
        return point.value if isinstance(point, Point) else None

    def compute(self) -> None:
        """Fill in `outcome`, and first that of each update that this one follows."""
        chain = [self]
        while isinstance(start := chain[-1]._start, Update):
            chain.append(start)
        for update in reversed(chain):
            # Whoever holds this is computing the very same thing, and needs no lock to finish.
            with update._computing:
                if update.outcome is None:
                    update.outcome = update._computed()

    def _computed(self) -> Point | Exception:
        start = self._start.outcome if isinstance(self._start, Update) else self._start
        assert start is not None
        self._start = start  # or else the last update would keep all earlier ones alive
        if isinstance(start, Exception):
            return start
        try:
            return _applied(*self._work, start)
        except Exception as error:  # for the step's own caller, who may not be the one computing
            return error


@np.errstate(all="ignore")
def compute_all(updates: Iterable[Update], cost: float) -> None:
    """One job, which costs at least this much."""
    token = JOB_COST.set(cost)
    try:
        for update in updates:
            update.compute()
    finally:
        JOB_COST.reset(token)


def working_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.promote_types(dtype, np.float32)  # in float16, Adam's eps would be zero


def _applied(rule: Rule, terms: list[Any], options: Options, start: Point) -> Point:
    dtype = working_dtype(start.value.dtype)
    value, grad = np.asarray(start.value, dtype), np.asarray(add_in_order(terms), dtype)
    function = rule.function if rule.trusted else partial(_checked, rule.function)
    after, state = function(value, grad, start.state, options)
    return Point(after.astype(start.value.dtype, casting="same_kind", copy=False), dict(state))


def _checked(
    function: Callable[..., Any], value: Any, grad: Any, old: State, options: Options
) -> tuple[Any, State]:
    """Call the user's rule so that it can spoil nothing."""
    state = {name: _read_only(array) for name, array in old.items()}
    result = function(_read_only(value), _read_only(grad), state, options)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise TypeError(
            f"update() returned a {type(result).__name__}. It must return the next value and a "
            "dict, as in `return value - lr * grad, state`."
        )
    after = np.asarray(result[0])
    if after.shape != value.shape:
        raise ValueError(
            f"update() returned a value of shape {after.shape} for a parameter of shape "
            f"{value.shape}. Return the whole next value."
        )
    state = {name: np.asarray(entry) for name, entry in result[1].items()}
    for name, array in state.items():
        if array.dtype.kind not in "biufc":
            raise TypeError(
                f"update() returned a {type(result[1][name]).__name__} as the state `{name}`, "
                "which could not be saved. A state holds arrays and numbers."
            )
    return after, state


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    view = array.view()
    view.setflags(write=False)
    return view
