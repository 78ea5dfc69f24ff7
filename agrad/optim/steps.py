"""The steps of one optimiser that are under way, whichever tasks and threads asked for them.

A step has three stages:

1. It *takes* the gradients and joins the queue. From then on it counts as a write.
2. It is *computed*, which changes nothing and holds no shared lock. Each parameter's update starts
   from the result of the one ahead of it, so nothing is computed twice.
3. It is *installed*, all at once, after those ahead of it.

Whoever waits for a step does the missing stages of those ahead, so no step waits for another task.
Nobody installs a step behind their own: whether that one is computed yet depends on the OS.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from agrad import Tensor, forks, no_grad
from agrad.forks import GRAPH_LOCK, fence
from agrad.graph import costs
from agrad.graph.kernels import Piece, run_kernels, uncancelled
from agrad.graph.leaf import Leaf, Version
from agrad.graph.value import concrete
from agrad.modes import Block
from agrad.optim.updates import Options, Point, Rule, State, Update, compute_all
from agrad.tensors.installing import install
from agrad.tensors.roots import writable_root

_PIECE = costs.LONG  # a step that costs more is cut, between parameters, for several workers
_RESTARTS = 3  # how often a step starts over because another task wrote to its parameters

_busy: set[StepQueue] = set()  # the queues that hold a step


@dataclass(eq=False)
class _Share:
    """One parameter's part of a step. It is also the step's token in `leaf.pending_writes`."""

    param: Tensor
    leaf: Leaf
    terms: list[Any]  # of the gradient
    options: Options
    writes_ahead: int  # `leaf.writes` when the gradient was taken
    update: Update = field(init=False)


@dataclass(eq=False)
class Step:
    """One call of `step()`."""

    rule: Rule
    keep_grad: bool
    shares: list[_Share] = field(default_factory=list)
    needs: list[Update] = field(default_factory=list)  # each parameter's last, up to this step
    restarts: int = 0
    installing: bool = False
    done: bool = False
    error: Exception | None = None


class StepQueue:
    """The steps that have taken their gradients, in that order, and the state that they update."""

    def __init__(self, states: dict[int, tuple[Tensor, State]]) -> None:
        self.states = states  # by id, since == on tensors compares
        self._queue: deque[Step] = deque()
        self._last: dict[int, Update] = {}  # each parameter's last update in the queue
        self._contended = False  # others write to the parameters, so working ahead is wasted

    def state_of(self, param: Tensor) -> State:
        return self.states.get(id(param), (param, {}))[1]

    def take(
        self,
        work: list[tuple[Tensor, Options]],
        rule: Rule,
        keep_grad: bool,
        instead: list[Tensor] | None = None,
    ) -> Step:
        """Begin a step, with the gradients or with `instead`. This never gives way."""
        step = Step(rule, keep_grad)
        with GRAPH_LOCK:
            try:
                self._queue.append(step)
                _busy.add(self)
                for index, (param, options) in enumerate(work):
                    leaf = param._ensure_leaf() if instead else param._accumulator()
                    if leaf is None or (leaf.empty and not instead):
                        continue
                    writable_root(param)  # if it is a snapshot's, raise now and not half-way
                    terms = [instead[index]] if instead else leaf.take(clear=not keep_grad)
                    share = _Share(param, leaf, terms, options, leaf.writes)
                    step.shares.append(share)
                    leaf.pending_writes.add(share)
                    self._link(step, share)
            except BaseException:
                self._withdraw(step)
                raise
            step.needs = list(self._last.values())
            if not step.shares:
                self._remove(step)
        return step

    def finish(self, step: Step) -> None:
        """Compute and install a step. Under `compute` this gives way, and outlasts a cancel."""
        with uncancelled():
            try:
                for pieces in self.rounds(step):
                    run_kernels("optimiser step", pieces)
            except BaseException:  # such as Ctrl-C; a step left here would keep all graphs stale
                with GRAPH_LOCK:
                    self._abandon(step)
                raise

    def rounds(self, step: Step) -> Iterator[list[Piece]]:
        """Yield what the caller must compute, and install it, until this step is done."""
        while True:
            with GRAPH_LOCK:
                if step.done:
                    break
                self._restart_if_outdated(oldest := self._queue[0])
                goal = oldest if self._contended else step
                needs, depth = goal.needs, self._queue.index(goal) + 1
            if goal.restarts <= _RESTARTS:
                yield _pieces(needs, depth)
                with GRAPH_LOCK:
                    self._install_through(goal, needs)
                continue
            # Without giving way, only a writer on another thread can come in between.
            with fence():
                compute_all(needs, 0.0)
            with GRAPH_LOCK:
                self._install_through(goal, needs)
                if goal.done:
                    continue
            with fence(), GRAPH_LOCK:  # the last resort against a thread that never pauses
                while not goal.done:
                    compute_all(needs := goal.needs, 0.0)
                    self._install_through(goal, needs)
        if step.error is not None:
            try:
                raise step.error
            finally:
                step.error = None  # its traceback holds this step

    @contextmanager
    def drained(self) -> Iterator[None]:
        """A block that holds the lock with no step under way, in which to restore the state.

        A parameter that was written under a step is taken to be restored too, and is left alone.
        """
        while True:
            with GRAPH_LOCK:
                if not self._queue:
                    yield
                    return
                for step in self._queue:
                    for share in step.shares:
                        _drop_if_overwritten(share)
                last = self._queue[-1]
                needs = last.needs
            with Block(runner=None):  # other tasks must not step between two restores
                run_kernels("optimiser step", _pieces(needs, 1))
            with GRAPH_LOCK:
                self._install_through(last, needs)

    def _link(self, step: Step, share: _Share) -> None:
        """Give a share its update, after the last one that its parameter has."""
        param, what = share.param, "takes an optimiser step"
        start = self._last.get(id(param)) or Point(concrete(param, what), self.state_of(param))
        terms = [concrete(term, what) for term in share.terms]
        update = Update(step.rule, terms, share.options, start, share.leaf.size)
        share.update = self._last[id(param)] = update

    def _relink(self, shares: list[_Share]) -> None:
        """Start these parameters' updates again from the values that they have now."""
        changed, self._last = {id(share.param) for share in shares}, {}
        for step in self._queue:
            for share in step.shares:
                if id(share.param) in changed:
                    self._link(step, share)
                self._last[id(share.param)] = share.update
            step.needs = list(self._last.values())

    def _restart_if_outdated(self, oldest: Step) -> bool:
        """If a parameter was written since the step read it, that write must not be lost."""
        outdated = [] if oldest.installing else list(filter(_is_outdated, oldest.shares))
        if outdated:
            oldest.restarts += 1
            self._contended = True
            self._relink(outdated)
        return bool(outdated)

    def _install_through(self, last: Step, computed: list[Update]) -> None:
        """Install the steps up to `last`, as far as what was computed for it still holds."""
        while not last.done and last.needs is computed:
            step = self._queue[0]
            if self._restart_if_outdated(step):
                return
            outcomes = (share.update.outcome for share in step.shares)
            step.error = next((x for x in outcomes if isinstance(x, Exception)), None)
            if step.error is None:
                self._install(step)
            else:
                self._withdraw(step)

    def _install(self, step: Step) -> None:
        """Can be repeated, if Ctrl-C cuts it short."""
        step.installing = True
        with no_grad():
            for share in step.shares:
                param, after = share.param, share.update.outcome
                assert isinstance(after, Point)
                if share in share.leaf.pending_writes:  # else the value was restored meanwhile
                    if type(param._node) is Version:  # what `assign` comes to, but sooner
                        install(param, after.value, param._node)
                    else:
                        param.assign(after.value, copy=False)
                    share.leaf.pending_writes.remove(share)
                self.states[id(param)] = (param, after.state)
                if self._last.get(id(param)) is share.update:
                    del self._last[id(param)]
        self._contended = step.restarts > 0
        self._remove(step)

    def _abandon(self, step: Step) -> None:
        """End a step that nobody waits for any more, with all of it applied or none."""
        if not step.done:
            finish = self._install if step.installing else self._withdraw
            finish(step)

    def _withdraw(self, step: Step) -> None:
        """Undo `take`."""
        shares = step.shares
        for share in shares:
            share.leaf.pending_writes.discard(share)
            if not step.keep_grad:
                share.leaf.give_back(share.terms)
        self._remove(step)
        self._relink(shares)

    def _remove(self, step: Step) -> None:
        self._queue.remove(step)
        step.done, step.needs = True, []
        if not self._queue:
            _busy.discard(self)


def _is_outdated(share: _Share) -> bool:
    """Whether the first update of a parameter starts from a value that is no longer there."""
    return share in share.leaf.pending_writes and share.update.before() is not share.param._array


def _drop_if_overwritten(share: _Share) -> None:
    leaf, param = share.leaf, share.param
    if share in leaf.pending_writes and leaf.installed_writes > share.writes_ahead:
        leaf.drop_pending_writes()
        with no_grad():
            param.assign(param)  # a new version, which those steps do not make stale


def _pieces(updates: list[Update], depth: int) -> list[Piece]:
    """Jobs that compute these updates, each of which may be the last of `depth` in a row."""
    groups: list[list[Update]] = [[]]
    cost = 0.0
    for update in updates:
        if cost >= _PIECE:
            groups.append([])
            cost = 0.0
        groups[-1].append(update)
        cost += update.cost
    own_costs = [sum(update.cost for update in group) for group in groups]
    return [Piece(depth * c, compute_all, (g, c)) for g, c in zip(groups, own_costs, strict=True)]


def _abandon_all() -> None:
    """A forked child has none of the tasks that were stepping. Their gradients go back."""
    for queue in list(_busy):
        for step in reversed(list(queue._queue)):
            queue._abandon(step)


forks.in_child(_abandon_all)
