"""One `backward()` or `grad()`: a state machine with no I/O, which either driver can run."""

from __future__ import annotations

import contextvars
import inspect
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from types import FrameType
from typing import Any, cast

from agrad import forks
from agrad.engine.backward.flow import Flow
from agrad.engine.backward.plan import UNNEEDED, Plan
from agrad.engine.backward.visit import AFTER_COMMIT, RUNNING, Visit, run_large_sum, run_node
from agrad.engine.commit import ledger, transaction
from agrad.engine.drivers.requests import Await, Kernel, Nested, Request, Steps, UserCode
from agrad.engine.instruments import Instrument
from agrad.engine.settings import SETTINGS
from agrad.errors import NestingError
from agrad.graph import costs
from agrad.graph.leaf import Forecast, Key, Leaf
from agrad.graph.node import Node
from agrad.modes import MODE, QUIET

# Requests that one call may have in the pool. Enough to keep workers busy, and few enough that
# sibling checkpoints are not all replayed, and held in memory, at once.
_MAX_KERNELS = 4


class Call:
    """All the state of one call.

    A driver calls `start`, then `advance` while the call is `ready`. After each, it serves
    `request` if there is one, and gives the answer to `resume`. Once the call is `finished` it
    commits, and `close` ends it whatever happened. Nothing before the commit is visible outside.

    Note [Interrupts]. Ctrl-C can land between any two lines, and must not leave a call in the
    ledger. So `start` runs inside the driver's `try`, and a `close` that was cut short is repeated.
    """

    __slots__ = (
        "__weakref__", "_context", "_flow", "_kernel_context", "_kernels", "_mode", "_owner",
        "_plan", "_required", "_resumable", "_retain_graph", "_seeds", "_used", "accumulate",
        "callbacks", "committed", "create_graph", "depth", "error", "forecasts", "frame",
        "gradients", "inputs", "instruments", "key", "max_staleness", "number", "oldest", "open",
        "origin", "parent", "path", "progress", "queued", "request", "results", "running",
        "shuffle", "task", "thread", "waiting",
    )  # fmt: skip

    def __init__(
        self,
        roots: Sequence[Node],
        seeds: Sequence[Any],
        inputs: Collection[Node] | None = None,
        *,
        accumulate: bool = False,
        retain_graph: bool = False,
        create_graph: bool = False,
        required: Sequence[Node] = (),
        max_staleness: int | None = None,
        host: Visit | None = None,
    ) -> None:
        """With `accumulate`, any `inputs` are a dict that gives the leaf to add to for each.

        With `host`, this is an inner call: part of that visit's call, stopping at `inputs`.
        """
        self.inputs = inputs
        self.accumulate = accumulate
        self.create_graph = create_graph
        self.max_staleness = max_staleness
        self._retain_graph = retain_graph
        self._required = required  # inputs that must turn out to be used
        self._seeds = seeds
        self._owner = None if host is None else host.call.owner
        self.path: tuple[int, ...] = () if host is None else host.path

        self.number = -1  # until it starts
        self.parent: int | None = None
        self.depth = 0
        self.open = True
        self.committed = False
        self.error: BaseException | None = None
        self.request: Request | None = None  # made, and not yet served
        self.waiting: dict[Request, None] = {}  # not yet answered
        self.results: dict[Node, Any] = {}
        self.gradients: list[tuple[Leaf, Any]] = []  # to be committed
        self.forecasts: dict[Leaf, Forecast] = {}
        self.queued: list[tuple[tuple[int, ...], UserCode]] = []  # callbacks, before the commit
        self.callbacks: deque[UserCode] = deque()  # what is left to run after it
        self.oldest: dict[Leaf, int] = {}
        self.progress = 0  # goes up whenever the call moves
        self.running: UserCode | None = None
        self.thread = threading.get_ident()
        self.task: Any = None  # the caller's, under the scheduler
        self.frame: FrameType | None = None  # the caller's, under the blocking driver
        self.origin = roots[0].extras.origin if roots[0].extras else None
        self._plan: Plan | None = Plan(roots, inputs, stop_at_inputs=host is not None)
        self._flow: Flow | None = None
        self._resumable: deque[tuple[Visit, Any]] = deque()
        self._kernels = 0
        self._used = 0.0

        self._enter_context(host)

    def start(self, host: Visit | None = None) -> None:
        """Enter the ledger, unless that is done."""
        if self.number < 0:
            self._take_place(host or RUNNING.get())
            for instrument in self.instruments:
                instrument.opened(self)

    def _enter_context(self, host: Visit | None) -> None:
        self._context: contextvars.Context = (
            contextvars.copy_context() if host is None else host.call._context
        )
        mode = MODE.get() if host is None else host.call._mode
        self.instruments: tuple[Instrument, ...] = mode.instruments
        self._mode: Any = mode.with_grad(self.create_graph)  # for user code and for rules
        self.shuffle: random.Random | None = mode.shuffle and random.Random(mode.shuffle.random())
        self._kernel_context = QUIET.copy()
        if self.create_graph:
            self._kernel_context.run(MODE.set, self._mode)

    def _take_place(self, under: Visit | None) -> None:
        """Get a depth, a number, and the key by which this call's parts are summed."""
        self.key: Key
        if under is None or not under.call.owner.open:
            ledger.enter(self, top_level=True)
            self.key = (self.number, 1)
            return
        outer = under.call
        self.parent, self.depth = outer.number, outer.depth + 1
        if self.depth > SETTINGS.max_depth:
            raise NestingError(
                f"calls are nested more than {SETTINGS.max_depth} deep, under `{under.name}`. Does "
                "a hook or a Function.backward start a call that reaches it again? If this depth "
                "is meant, raise ag.configure(max_depth=...)."
            )
        under.children += 1
        # Before the top-level call's own part, or after it if started after its commit. Hashing
        # the outer key (integers, so the same in every process) keeps the size constant.
        phase = outer.key[1] if outer.depth else 2 * (under.position == AFTER_COMMIT)
        place = (hash(outer.key[1:]), -under.position, under.children)
        self.key = (outer.key[0], phase, -self.depth, *place)
        ledger.enter(self, top_level=False)

    @property
    def owner(self) -> Call:
        """The call whose transaction this one is part of: itself, unless it is an inner call."""
        return self._owner or self

    @property
    def planning(self) -> bool:
        return self._plan is not None

    @property
    def ready(self) -> bool:
        """Whether `advance` has something to do."""
        if self._plan is not None or self._resumable:
            return True
        flow = self._flow
        if flow is None:
            return False
        if flow.large_sums or flow.ready:
            return self._kernels < _MAX_KERNELS
        return not self.waiting  # only the results are left to collect

    @property
    def finished(self) -> bool:
        return not (self._plan or self._flow or self._resumable or self.waiting)

    def advance(self, budget: float) -> float:
        """Work until the budget is used or there is a request. Returns the cost, never raises."""
        self._used = 0.0
        self.progress += 1
        try:
            self._kernel_context.run(self._advance, budget)
        except BaseException as error:
            self.fail(error)
        return self._used

    def resume(self, request: Request, answer: Any) -> None:
        if self.open:
            request.release()
            del self.waiting[request]
            self._kernels -= isinstance(request, Kernel)
            self._resumable.append((request.visit, answer))

    def fail(self, error: BaseException) -> None:
        """Note the first error. The driver then stops the owner and raises it to the caller."""
        owner = self.owner
        if owner.open and owner.error is None:
            owner.error = error

    def raise_if_failed(self) -> None:
        if self.error is not None:
            try:
                raise self.error
            finally:
                self.error = None  # its traceback holds this call

    def retain(self, leaf: Leaf, grad: Any) -> None:
        """Add the gradient of a tensor that retains it to what this call will commit."""
        if self.accumulate and self.inputs is None:
            self.gradients.append((leaf, grad))

    def queue(self, source: Visit, callback: UserCode) -> None:
        if self.committed:
            self.callbacks.append(callback)
        else:
            self.queued.append((source.path, callback))

    def set_for_user_code(self, variable: contextvars.ContextVar[Any], value: Any) -> None:
        self._context.run(variable.set, value)

    def callers_context(self) -> contextvars.Context:
        return self._context.copy()

    def begin_callbacks(self) -> None:
        """After the commit: make the call ready again, to run what waits in `callbacks`."""
        self._begin(AFTER_COMMIT, "callbacks", lambda visit: self._run_callbacks())

    def close(self) -> None:
        """End the call and let go of all that it holds. See Note [Interrupts]."""
        self.open = False
        self._free_spent()
        if self.waiting:
            for request in self.waiting.copy():
                request.release()
                request.visit.steps = cast(Steps, None)  # the generator refers to its visit
        committed = [leaf for leaf, _ in self.gradients] if self.committed else []
        on_loop = self.task is not None
        self._plan = self._flow = self.request = self.task = self.frame = self.inputs = None
        self.waiting, self.gradients, self.forecasts, self.oldest = {}, [], {}, {}
        self._seeds, self._required, self.queued = (), (), []
        self._context = QUIET
        self._resumable.clear()
        self.callbacks.clear()
        ledger.leave(self, committed, on_loop)

    def _advance(self, budget: float) -> None:
        if self._plan is not None:
            self._used += self._plan.walk(int(budget / costs.PLAN_STEP) + 1) * costs.PLAN_STEP
            if not self._plan.complete:
                return
            self._begin_flow(self._plan)
        tight = not self.instruments and self.shuffle is None
        while self.request is None and self._used < budget and self.ready:
            flow = self._flow
            if self._resumable:
                self._step(*self._resumable.popleft())
            elif flow is None:
                break
            elif flow.large_sums:
                self._begin_sum(flow, flow.large_sums.pop())
            elif not flow.ready:
                self._collect(flow)
            else:
                if tight:
                    with forks.fence():
                        used = flow.run_light(budget - self._used)
                    self._used += used
                    if used:
                        continue
                self._begin_node(flow)
        self._free_spent()
        if self._flow is not None and not (self.waiting or self._resumable):
            self._flow.trim()

    def _begin_flow(self, plan: Plan) -> None:
        ledger.planned(self)
        reached = set(plan.wanted.values()) if self._required else ()
        for index, node in enumerate(self._required):
            if node not in reached:
                raise RuntimeError(
                    f"input {index} was not used to compute the outputs, so it has no gradient. "
                    "Pass allow_unused=True to get None for it."
                )
        self.oldest = plan.oldest
        transaction.refuse_stale(self)
        self._plan, self._flow = None, Flow(plan, self.create_graph)
        for (position, turn), seed in zip(plan.connect_roots(), self._seeds, strict=True):
            if position != UNNEEDED:
                self._flow.deliver(position, turn, seed)
        self._seeds = ()

    def _begin(self, position: int, name: str, steps: Callable[[Visit], Steps]) -> None:
        visit = Visit(self, position, name)
        visit.steps = steps(visit)
        self._resumable.append((visit, None))

    def _begin_node(self, flow: Flow) -> None:
        position, node, grad, saved = flow.take(self.shuffle)
        if grad is None or saved is None:
            self._used += costs.NODE
        visit = Visit(self, position, node.op.name)
        visit.steps = run_node(visit, flow, node, grad, saved)
        del grad, saved
        self._step(visit, None)

    def _begin_sum(self, flow: Flow, position: int) -> None:
        self._begin(position, "sum of gradients", lambda visit: run_large_sum(flow, position))

    def _collect(self, flow: Flow) -> None:
        self._free_spent()
        self._flow = None
        if not self.accumulate:
            self.results = flow.results
            return
        for node in reversed(flow.plan.wanted.values()):  # plan order, for the hooks' sake
            if node in flow.results:
                leaf = self.inputs[node] if isinstance(self.inputs, dict) else cast(Leaf, node)
                self.gradients.append((leaf, flow.results[node]))
        if (cost := transaction.cost_of_adding(self)) >= costs.HEAVY:
            self._begin(0, "sum into .grad", lambda visit: transaction.forecast(self, cost))

    def _run_callbacks(self) -> Steps:
        while self.callbacks:
            yield self.callbacks.popleft()

    def _step(self, visit: Visit, answer: Any) -> None:
        """Run a visit until it ends or has to wait."""
        request: Request
        while True:
            try:
                wish = visit.steps.send(answer)
            except StopIteration:
                return
            if isinstance(wish, UserCode):
                context = self._context.copy()
                answer = self._run_user_code(visit, wish, context)
                if not inspect.isawaitable(answer):
                    continue
                request = Await(wish, answer, context)
            elif isinstance(wish, Kernel):
                wish.visit, wish.context = visit, self._kernel_context.copy()
                if wish.cost < costs.HEAVY:
                    self._used += wish.cost
                    answer = wish.run()
                    continue
                self._kernels += 1
                request = wish
            else:
                request = wish
            self._used += costs.NODE
            request.visit = visit
            self.waiting[request] = None
            self.request = request
            if isinstance(request, Nested):
                request.call.start(visit)
            return

    def _run_user_code(self, visit: Visit, code: UserCode, context: contextvars.Context) -> Any:
        # Outside the visit's generator, which would turn a StopIteration into something else.
        context.run(RUNNING.set, visit)
        context.run(MODE.set, self._mode)
        self._used += costs.USER_CODE
        self.running, start = code, time.perf_counter()
        try:
            answer = context.run(code.function, *code.args)
        except BaseException as error:
            code.annotate(error)
            del visit.steps
            raise
        finally:
            self.running = None
        for instrument in self.instruments:
            instrument.ran_user_code(self, code, start, time.perf_counter())
        return answer

    def _free_spent(self) -> None:
        flow = self._flow
        if flow is not None and flow.spent:
            spent, flow.spent = flow.spent, []
            if not self._retain_graph:
                ledger.free(self, spent)


def _leave_user_code() -> None:
    """A child forked inside a hook is not inside it any more: that call does not exist there."""
    if RUNNING.get() is not None:
        RUNNING.set(None)
        MODE.set(MODE.get().with_grad(True))


forks.in_child(_leave_user_code)
