"""One `backward()` or `grad()`: a state machine with no I/O, which either driver can run."""

from __future__ import annotations

import inspect
import random
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from contextvars import Context
from dataclasses import dataclass
from typing import Any

from agrad import forks
from agrad.engine.backward.contexts import RUNNING, Contexts
from agrad.engine.backward.flow import Flow
from agrad.engine.backward.plan import UNNEEDED, Plan
from agrad.engine.backward.visit import Spend, Steps, Visit, run_large_sum, run_node, run_replay
from agrad.engine.commit import ledger
from agrad.engine.commit.transaction import Transaction
from agrad.engine.drivers.requests import Await, InnerCall, Kernel, Request, UserCode
from agrad.engine.drivers.work import Status, Work
from agrad.graph import costs
from agrad.graph.leaf import Leaf
from agrad.graph.node import Node
from agrad.graph.order import AFTER_COMMIT
from agrad.graph.value import concrete

# Requests that one call may have in the pool. Enough to keep workers busy, and few enough that
# sibling branches do not all hold their gradients at once.
_MAX_KERNELS = 4


@dataclass(slots=True)
class Options:
    """What the caller asked for.

    Attributes:
        accumulate: Add the gradients to `.grad`, rather than leave them in `Call.results`.
        destinations: With `accumulate` and inputs, the leaf to add to for each input.
        required: Inputs that must turn out to be used.
    """

    retain_graph: bool
    create_graph: bool
    max_staleness: int | None = None
    accumulate: bool = False
    destinations: Mapping[Node, Leaf] | None = None
    required: Sequence[Node] = ()


class Call(Work):
    """Takes gradients through a graph: first its `Plan`, then its `Flow`.

    What it finds stays in its `transaction`, and no `.grad` changes until `commit`. Saved values
    are freed as it goes, though, so a call that fails may have spent its graph.

    Note [Interrupts]. Ctrl-C can land between any two lines, and must not leave a call in the
    ledger. So `start` runs inside the driver's `try`, and a `close` that was cut short is repeated.
    """

    __slots__ = (
        "_budget", "_flow", "_heavy", "_kernels", "_plan", "_request", "_resumable", "_seeds",
        "_used", "contexts", "is_inner", "options", "path", "results", "transaction",
    )  # fmt: skip

    waiting: dict[Request, Visit]

    def __init__(
        self,
        roots: Sequence[Node],
        seeds: Sequence[Any],
        inputs: Collection[Node] | None,
        options: Options,
        host: Visit | None = None,
    ) -> None:
        """`seeds` are the gradients of the `roots`. With no `inputs`, it goes to every leaf.

        With `host`, this is an *inner call*, such as the inside of a `jit` function: it is part of
        that visit's transaction, and stops at `inputs`.
        """
        outer = None if host is None else host.call
        self.options = options
        self.is_inner = outer is not None
        self.path: tuple[int, ...] = () if host is None else host.path
        retains = options.accumulate and inputs is None
        self.transaction: Transaction = (
            Transaction(options.max_staleness, retains) if outer is None else outer.transaction
        )
        self.contexts: Contexts = Contexts(
            options.create_graph, None if outer is None else outer.contexts
        )
        mode = self.contexts.mode
        self.instruments = mode.instruments
        self.shuffle = mode.shuffle and random.Random(mode.shuffle.random())
        self.place = ledger.Place()
        self.status = Status(roots[0].extras.origin if roots[0].extras else None)

        self.results: dict[Node, Any] = {}
        self.waiting = {}
        self._seeds = seeds
        self._plan: Plan | None = Plan(roots, inputs, stop_at_inputs=self.is_inner)
        self._flow: Flow | None = None
        self._request: Request | None = None  # made, and not yet served
        self._resumable: deque[tuple[Visit, Any]] = deque()  # visits, each with its answer
        self._kernels = 0  # in the pool
        self._used = self._budget = self._heavy = 0.0  # in this slice

    def start(self, host: Visit | None = None) -> None:
        """Enter the ledger, unless that is done."""
        if self.place.number < 0:
            enter_ledger(self, host)

    @property
    def open(self) -> bool:
        """Whether its transaction is still under way, in this process."""
        return self.transaction.open and (self.is_inner or ledger.is_open(self.place))

    @property
    def ready(self) -> bool:
        if self._plan is not None or self._resumable:
            return True
        flow = self._flow
        if flow is None:
            return False
        if flow.large_sums or flow.ready:
            return self._kernels < _MAX_KERNELS
        if flow.needs_replay:
            return not self._kernels  # see Note [Replay order]
        return not self.waiting  # only the results are left to collect

    @property
    def finished(self) -> bool:
        return not (self._plan or self._flow or self._resumable or self.waiting)

    @property
    def failed(self) -> bool:
        return self.transaction.error is not None

    @property
    def request(self) -> Request | None:
        """What `take_request` would give."""
        return self._request

    def take_request(self) -> Request | None:
        request, self._request = self._request, None
        return request

    def advance(self, budget: float, heavy: float = costs.HEAVY) -> float:
        self._used, self._budget, self._heavy = 0.0, budget, heavy
        self.status.progress += 1
        try:
            self.contexts.for_rules.run(self._advance, budget)
        except BaseException as error:
            self.fail(error)
        return self._used

    def resume(self, request: Request, answer: Any) -> None:
        if (visit := self.waiting.get(request)) is not None:  # else the call was closed
            request.release()
            del self.waiting[request]  # only now: see Note [Interrupts]
            self._kernels -= isinstance(request, Kernel)
            self._resumable.append((visit, answer))

    def fail(self, error: BaseException) -> None:
        self.transaction.fail(error)

    def commit(self) -> None:
        """Once it has finished: write `.grad`. It is then ready again, if callbacks follow."""
        self.transaction.commit(self.place)
        if self.transaction.callbacks:
            self._begin(AFTER_COMMIT, "callbacks", self._run_callbacks)

    def take_results(self) -> dict[Node, Any]:
        results, self.results = self.results, {}
        return results

    def close(self) -> None:
        """See Note [Interrupts]."""
        self._free_spent()
        if self.waiting:
            for request, visit in self.waiting.copy().items():
                request.release()
                visit.abandon()
        status = self.status
        on_loop = status.task is not None
        self._plan = self._flow = self._request = status.task = status.frame = None
        self.waiting, self._seeds = {}, ()
        self._resumable.clear()
        self.contexts.release()
        if self.options.required or self.options.destinations:  # a hook's task may outlive the call
            self.options = Options(self.options.retain_graph, self.options.create_graph)
        if self.is_inner:
            ledger.leave(self.place, (), on_loop)
        else:
            self.transaction.close(self.place, on_loop)

    def _advance(self, budget: float) -> None:
        if self._plan is not None:
            self._used += self._plan.walk(int(budget / costs.PLAN_STEP) + 1) * costs.PLAN_STEP
            if not self._plan.complete:
                return
            self._begin_flow(self._plan)
        tight = not (self.instruments or self.shuffle)
        while self._request is None and self._used < budget:
            flow = self._flow
            if self._resumable:
                self._step(*self._resumable.popleft())
            elif flow is None or not self.ready:
                break
            elif flow.large_sums:
                self._begin(flow.large_sums.pop(), "sum of gradients", run_large_sum, flow)
            elif not flow.ready:
                if flow.replays is not None and flow.needs_replay:
                    self._begin(0, "checkpoint", run_replay, flow.replays)
                else:
                    self._collect(flow)
            else:
                if tight:
                    if self.contexts.tracing:
                        used = flow.run_traced(budget - self._used)
                    else:
                        with forks.fence():
                            used = flow.run_light(budget - self._used, self._heavy)
                    self._used += used
                    if used:
                        continue
                self._begin_node(flow)
        if self._flow is not None:
            self._free_spent()
            if not (self.waiting or self._resumable):
                self._flow.trim()

    def _begin_flow(self, plan: Plan) -> None:
        ledger.planned(self.place)
        required = self.options.required
        reached = set(plan.wanted.values()) if required else ()
        for index, node in enumerate(required):
            if node not in reached:
                raise RuntimeError(
                    f"input {index} was not used to compute the outputs, so it has no gradient. "
                    "Pass allow_unused=True to get None for it."
                )
        if not self.is_inner:
            self.transaction.depend_on(plan.versions)
        self._plan, self._flow = None, Flow(plan, self.options.create_graph)
        for (position, number), seed in zip(plan.connect_roots(), self._seeds, strict=True):
            if position != UNNEEDED:
                self._flow.deliver(position, number, seed)
        self._seeds = ()

    def _begin(self, position: int, name: str, steps: Callable[..., Steps], *args: Any) -> None:
        self._resumable.append((Visit(self, position, name, steps, args), None))

    def _begin_node(self, flow: Flow) -> None:
        if (taken := flow.take(self.shuffle)) is None:
            self._used += costs.NODE
            return
        position, node, grad, saved = taken
        if grad is None or saved is None:  # no rule will run, so no request will count its cost
            self._used += costs.NODE
        visit = Visit(self, position, node.op.name, run_node, (flow, node, grad, saved))
        del taken, grad, saved  # so that the visit can free them
        self._step(visit, None)

    def _collect(self, flow: Flow) -> None:
        self._free_spent()
        self._flow = None
        if not self.options.accumulate:
            self.results = flow.results
            return
        destinations, results = self.options.destinations, flow.results
        wanted: Any = reversed(flow.plan.wanted.values())  # plan order, for the hooks' sake
        found = [(node, results[node]) for node in wanted if node in results]
        self.accumulate(found if destinations is None else [(destinations[x], g) for x, g in found])
        if (kernel := self.transaction.sums_to_precompute()) is not None:
            self._begin(0, "sum into .grad", self._precompute, kernel)

    def accumulate(self, gradients: list[tuple[Leaf, Any]]) -> None:
        """Have the commit add each of these gradients to its leaf."""
        if self.contexts.tracing:
            arrays = [(leaf, concrete(grad, "writes .grad")) for leaf, grad in gradients]
            gradients = gradients if self.options.create_graph else arrays
        self.transaction.add(gradients)

    def _precompute(self, visit: Visit, kernel: Kernel) -> Steps:
        self.transaction.use_sums((yield kernel))

    def _run_callbacks(self, visit: Visit) -> Steps:
        while self.transaction.callbacks:
            yield self.transaction.callbacks.pop(0)

    def _step(self, visit: Visit, answer: Any) -> None:
        """Run a visit until it ends or has to wait. What it needs is done here if it is quick."""
        request: Request
        while True:
            try:
                need = visit.steps.send(answer)
            except StopIteration:
                return
            if isinstance(need, Spend):
                self._used, answer = self._used + need.cost, None
                if self._used < self._budget:
                    continue
                self._resumable.appendleft((visit, None))
                return
            if isinstance(need, UserCode):
                context = self.contexts.for_user_code(visit)
                answer = self._run_user_code(visit, need, context)
                if not inspect.isawaitable(answer):
                    continue
                request = Await(need, answer, context)
            elif isinstance(need, Kernel):
                need.prepare(visit.name, self.contexts.for_rules.copy(), visit.span)
                if need.cost < self._heavy or self.contexts.tracing:
                    self._used += need.cost
                    answer = need.run_unfenced() if self.contexts.tracing else need.run()
                    continue
                self._kernels += 1
                request = need
            else:
                request = need
            self._used += costs.NODE
            self.waiting[request] = visit
            self._request = request
            if isinstance(request, InnerCall):
                request.call.start(visit)
            return

    def _run_user_code(self, visit: Visit, code: UserCode, context: Context) -> Any:
        # Outside the visit's generator, which would turn a StopIteration into something else.
        self._used += costs.USER_CODE
        self.status.running, start = code, time.perf_counter()
        try:
            interpreter = self.contexts.mode.interpreter
            if interpreter is not None and interpreter.tracing:
                answer = context.run(interpreter.call_user_code, code.function, code.args)
            else:
                answer = context.run(code.function, *code.args)
        except BaseException as error:
            code.annotate(error)
            visit.abandon()
            raise
        finally:
            self.status.running = None
        for instrument in self.instruments:
            instrument.ran_user_code(self, code, start, time.perf_counter())
        return answer

    def _free_spent(self) -> None:
        flow = self._flow
        if flow is not None and flow.spent:
            spent = flow.take_spent()
            if self.options.retain_graph:
                return
            if self.is_inner:  # no other call can reach its nodes
                ledger.drop_saved(spent)
            else:
                ledger.free(self.place, spent)


def enter_ledger(work: Work, host: Visit | None = None) -> None:
    """Start work. It is nested if a hook or a `Function` of an open call is running."""
    under = host or RUNNING.get()
    if under is not None and under.call.open:
        # A `compute` takes no number, so the calls inside it are summed as if it were not there.
        child = under.count_child() if isinstance(work, Call) else 0
        work.place.nest_under(under.call.place, under.name, under.position, child)
    ledger.enter(work, is_call=isinstance(work, Call))
    for instrument in work.instruments:
        instrument.opened(work)
