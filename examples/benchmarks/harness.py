"""Runs the contestants of a case in turn, each in a process of its own, and compares them."""

import contextlib
import functools
import multiprocessing
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_SETTLE_SECONDS = 0.15  # BLAS and OpenMP threads spin after their work, and would slow the next


class Sample(NamedTuple):
    """One round of one contestant."""

    figures: dict[str, float]
    gradient: NDArray[Any] | None = None  # or a part of it, to check against the others'


class Entry(NamedTuple):
    """A contestant: `prepare(*args)` runs once in its process, and its result once a round."""

    prepare: Callable[..., Callable[[], Sample]]
    args: tuple[Any, ...]


class Target(NamedTuple):
    """agrad's `figure` should be at most `limit` times that of the best of `peers`."""

    figure: str
    peers: tuple[str, ...]
    limit: float


class Ceiling(NamedTuple):
    """agrad's `figure` should be at most `limit` in every round."""

    figure: str
    limit: float


class Case(NamedTuple):
    title: str
    entries: Mapping[str, Entry]
    targets: tuple[Target, ...]
    rounds: int = 15
    warm_up: bool = True
    ceilings: tuple[Ceiling, ...] = ()


Figures = dict[str, dict[str, NDArray[np.float64]]]  # by contestant and figure, one per round


def run(case: Case) -> Figures:
    context = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        processes = {
            name: stack.enter_context(ProcessPoolExecutor(1, context)) for name in case.entries
        }
        samples: dict[str, list[Sample]] = {name: [] for name in case.entries}
        names = list(case.entries)
        for index in range(case.warm_up + case.rounds):
            for name in names:
                time.sleep(_SETTLE_SECONDS)
                samples[name].append(processes[name].submit(_sample, case.entries[name]).result())
            if not index:
                check_gradients({name: taken[0].gradient for name, taken in samples.items()})
            names.append(names.pop(0))
    return {
        name: {
            figure: np.array([sample.figures[figure] for sample in taken[case.warm_up :]])
            for figure in taken[0].figures
        }
        for name, taken in samples.items()
    }


def check_gradients(gradients: Mapping[str, NDArray[Any] | None]) -> None:
    """Timing is pointless unless all compute the same thing."""
    given = {name: gradient for name, gradient in gradients.items() if gradient is not None}
    (first, expected), *others = given.items()
    tolerance = 1e-3 if expected.dtype == np.float32 else 1e-9
    if not 0 < np.linalg.norm(expected) < np.inf:
        raise AssertionError(f"the gradient of {first} is zero or not finite, so it shows nothing")
    for name, gradient in others:
        error = np.linalg.norm(gradient - expected) / np.linalg.norm(expected)
        if not error <= tolerance:
            raise AssertionError(f"the gradients of {first} and {name} differ by {error:.1e}")


def ratio(figures: Figures, target: Target) -> tuple[str, NDArray[np.float64]]:
    """The best peer, and the quartiles of agrad's figure over that peer's in the same round."""
    peer = min(target.peers, key=lambda name: np.median(figures[name][target.figure]))
    ratios = figures["agrad"][target.figure] / figures[peer][target.figure]
    return peer, np.percentile(ratios, [25, 50, 75])


def _sample(entry: Entry) -> Sample:
    return _prepared(entry)()


@functools.cache
def _prepared(entry: Entry) -> Callable[[], Sample]:
    return entry.prepare(*entry.args)
