"""What every optimiser does with a step, whichever tasks and threads ask for one.

A step has three stages. It *takes* the gradients and joins a queue. The oldest in the queue is
*computed*, which changes nothing. Then it is *installed*, all at once. Whoever waits for a step
does the missing stages of those ahead of it, so a plain `step()` on the loop never waits for a
task, and a step that lost its task to a fork or an interrupt is finished by the next one.
"""

from __future__ import annotations

import asyncio
import threading
import warnings
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import anyio
import anyio.to_thread
import numpy as np
from numpy.typing import NDArray

from agrad import Tensor, no_grad, take_grads
from agrad.forks import GRAPH_LOCK, fence
from agrad.graph.value import plain

Params: TypeAlias = Iterable[Tensor] | Iterable[Mapping[str, Any]]
Options: TypeAlias = Mapping[str, Any]
State: TypeAlias = dict[str, NDArray[Any]]  # of one parameter; its arrays are never written


class _Update(NamedTuple):
    before: NDArray[Any]
    after: NDArray[Any]
    state: State


@dataclass(eq=False)
class _Step:
    work: list[tuple[Tensor, NDArray[Any], Options]]  # a parameter, its gradient, its options
    updates: list[_Update] | None = None
    installed: int = 0  # how many of them

    @property
    def done(self) -> bool:
        return self.installed == len(self.work)


class Optimizer:
    """The base class of agrad's optimisers.

    Attributes:
        param_groups: A dict for each group, with its "params" and its options. To schedule the
            learning rate, set `group["lr"]` between steps.
    """

    def __init__(self, params: Params, defaults: Options) -> None:
        self.param_groups: list[dict[str, Any]] = []
        self._defaults = dict(defaults)
        self._state: dict[int, tuple[Tensor, State]] = {}  # by id, since == on tensors compares
        self._queue: deque[_Step] = deque()
        self._computing = threading.RLock()
        items = _listed(params)
        if not items:
            raise ValueError(
                "the optimiser got no parameters. Pass model.parameters(), and a new one each "
                "time: it is an iterator."
            )
        for group in items if isinstance(items[0], Mapping) else [{"params": items}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Options) -> None:
        """Also train `param_group["params"]`, with the options that the dict overrides."""
        if not isinstance(param_group, Mapping) or "params" not in param_group:
            raise TypeError('a parameter group is a dict, as in {"params": [w], "lr": 0.1}.')
        given = param_group["params"]
        params = [given] if isinstance(given, Tensor) else _listed(given)
        known = set(map(id, self._params()))
        for param in params:
            if not isinstance(param, Tensor):
                raise TypeError(
                    f"an optimiser trains tensors, not {type(param).__name__}. Pass "
                    "model.parameters(), or tensors made with requires_grad=True."
                )
            if not param.is_leaf:
                raise ValueError(
                    "a computed tensor cannot be trained. Pass the leaves that it came from, or "
                    "make it one with t.detach().requires_grad_()."
                )
            if id(param) in known:
                raise ValueError("a parameter is listed twice. Put each in one group, once.")
            known.add(id(param))
        group = {**self._defaults, **param_group, "params": params}
        self._options(group)
        self.param_groups.append(group)

    def step(self, *, keep_grad: bool = False) -> None:
        """Take the gradients, clearing them, and update the parameters.

        Each gradient is applied exactly once, and two steps never interleave, however tasks and
        threads overlap. A parameter that has no gradient is left alone.

        Args:
            keep_grad: Leave `.grad` as it is, as PyTorch does. The next step will apply it again.
        """
        self._finish(self._take(keep_grad))

    async def step_in_thread(self, *, keep_grad: bool = False) -> None:
        """Like `step()`, with the arithmetic on a thread while the loop keeps running.

        The gradients are taken before this first suspends, and the new values are installed on
        the loop. If it is cancelled, it finishes the step before it raises.
        """
        step = self._take(keep_grad)
        try:
            await self._finish_in_thread(step)
        except asyncio.CancelledError:  # asyncio's own cancel() goes through AnyIO's shield
            await self._finish_in_thread(step)
            raise
        finally:
            self._finish(step)  # has work left only if it was interrupted again

    def zero_grad(self) -> None:
        """Throw away the gradients, whichever task computed them. `step()` needs no such call."""
        take_grads(self._params())

    def state_dict(self) -> dict[str, Any]:
        """The options and the state as of the last installed step, in PyTorch's layout."""
        with GRAPH_LOCK:
            params = self._params()
            states = [self._state_of(param) for param in params]
        numbers = iter(range(len(params)))
        return {
            "state": {
                number: {name: Tensor(array, copy=False) for name, array in state.items()}
                for number, state in enumerate(states)
                if state
            },
            "param_groups": [
                {**group, "params": [next(numbers) for _ in group["params"]]}
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take on the options and the state of `state_dict()`, or raise and change nothing."""
        if not isinstance(state_dict, Mapping):
            raise TypeError(
                f"load_state_dict() takes a dict, not {type(state_dict).__name__}. For a file, "
                "pass ag.load(path)."
            )
        try:
            groups, states = self._parsed(state_dict)
        except (KeyError, TypeError, ValueError) as error:
            cause = f"it has no {error}." if isinstance(error, KeyError) else error
            raise ValueError(
                f"this state does not fit the {type(self).__name__}, which was left as it was: "
                f"{cause} Load the state_dict() of the same kind of optimiser, made for the same "
                "parameters."
            ) from error
        while True:
            with GRAPH_LOCK:
                if not self._queue:
                    self._state = states
                    for group, options in zip(self.param_groups, groups, strict=True):
                        group.update(options)
                    return
                last = self._queue[-1]
            self._finish(last)

    def __getstate__(self) -> dict[str, Any]:
        with GRAPH_LOCK:
            fields = {**vars(self), "_state": list(self._state.values())}
        return {name: x for name, x in fields.items() if name not in ("_queue", "_computing")}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields, _queue=deque(), _computing=threading.RLock())
        self._state = {id(param): (param, state) for param, state in fields["_state"]}

    def _options(self, group: Options) -> Options:
        """A group's options, checked and as Python numbers, which widen no float32."""
        raise NotImplementedError

    def _state_names(self, options: Options) -> set[str]:
        raise NotImplementedError

    def _updated(self, value: Any, grad: Any, state: State, options: Options) -> tuple[Any, State]:
        """The next value and state of a real parameter. It writes to none of its arguments."""
        raise NotImplementedError

    def _params(self) -> list[Tensor]:
        return [param for group in self.param_groups for param in group["params"]]

    def _state_of(self, param: Tensor) -> State:
        return self._state.get(id(param), (param, {}))[1]

    def _take(self, keep_grad: bool) -> _Step:
        params, options = [], []
        for group in self.param_groups:  # checked now: a bad option must not cost the gradients
            params += group["params"]
            options += [self._options(group)] * len(group["params"])
        with fence():  # a forked child finds each gradient in `.grad` or in the queue
            taken = zip(params, take_grads(params, clear=not keep_grad), options, strict=True)
            step = _Step([(p, grad.numpy(), o) for p, grad, o in taken if grad is not None])
            if step.work:
                self._queue.append(step)
        if not step.work:
            warnings.warn(
                "this step found no gradient, and changed nothing. Did you forget the `await` in "
                "`await loss.backward()`? Or else another step has already applied it, or the "
                "parameters are frozen.",
                RuntimeWarning,
                stacklevel=3,
            )
        return step

    def _finish(self, step: _Step) -> None:
        while not step.done:
            self._compute_oldest()
            self._install_oldest()

    async def _finish_in_thread(self, step: _Step) -> None:
        with anyio.CancelScope(shield=True):
            while not step.done:
                await anyio.to_thread.run_sync(self._compute_oldest)
                self._install_oldest()

    def _compute_oldest(self) -> None:
        with fence(), self._computing:  # the fence keeps a child from inheriting a held lock
            with GRAPH_LOCK:
                step = self._queue[0] if self._queue else None
            if step is not None and step.updates is None:
                step.updates = [self._compute(*item) for item in step.work]

    def _install_oldest(self) -> None:
        with GRAPH_LOCK, no_grad():
            if not self._queue or (updates := (step := self._queue[0]).updates) is None:
                return
            for item, update in zip(
                step.work[step.installed :], updates[step.installed :], strict=True
            ):
                param = item[0]
                if plain(param) is not update.before:  # written meanwhile: that must not be lost
                    update = self._compute(*item)
                param.assign(update.after, copy=False)
                self._state[id(param)] = (param, update.state)
                step.installed += 1
            self._queue.popleft()

    @np.errstate(all="ignore")
    def _compute(self, param: Tensor, grad: NDArray[Any], options: Options) -> _Update:
        before, dtype = plain(param), _working_dtype(param)

        def flat(array: NDArray[Any]) -> NDArray[Any]:  # a complex number is two real ones
            return np.ascontiguousarray(array, dtype).reshape(-1).view(np.finfo(dtype).dtype)

        def shaped(array: NDArray[Any]) -> NDArray[Any]:
            return array.view(dtype).reshape(before.shape)

        old = {name: x if name == "step" else flat(x) for name, x in self._state_of(param).items()}
        after, new = self._updated(flat(before), flat(grad), old, options)
        state = {name: x if name == "step" else shaped(x) for name, x in new.items()}
        return _Update(before, shaped(after).astype(before.dtype, copy=False), state)

    def _parsed(self, saved: Options) -> tuple[list[Options], dict[int, tuple[Tensor, State]]]:
        sizes = [
            [len(g["params"]) for g in gs] for gs in (saved["param_groups"], self.param_groups)
        ]
        if sizes[0] != sizes[1]:
            raise ValueError(f"its groups have {sizes[0]} parameters, and these have {sizes[1]}.")
        groups: list[Options] = []
        states, unclaimed = {}, dict(saved["state"])
        for theirs, ours in zip(saved["param_groups"], self.param_groups, strict=True):
            names = self._state_names(self._options(theirs))
            groups.append({name: x for name, x in theirs.items() if name != "params"})
            for number, param in zip(theirs["params"], ours["params"], strict=True):
                if given := unclaimed.pop(number, None):
                    if missing := names - set(given):
                        raise ValueError(f"parameter {number} lacks {sorted(missing)}.")
                    state = {name: _fitted(name, given[name], number, param) for name in given}
                    states[id(param)] = (param, state)
        if unclaimed:
            raise ValueError(f"it has state for {list(unclaimed)}, which are in no group.")
        return groups, states


def _listed(params: Any) -> list[Any]:
    if isinstance(params, Tensor | set | Mapping) or not isinstance(params, Iterable):
        raise TypeError(
            f"parameters come in a list or another ordered iterable, not a {type(params).__name__}"
            ". Pass model.parameters(), or [w] for one tensor."
        )
    return list(params)


def _working_dtype(param: Tensor) -> np.dtype[Any]:
    return np.promote_types(param.dtype, np.float32)  # in float16, Adam's eps would be zero


def _fitted(name: str, given: Any, number: int, param: Tensor) -> NDArray[Any]:
    shape, dtype = (
        ((), np.dtype(np.int64)) if name == "step" else (param.shape, _working_dtype(param))
    )
    with no_grad():
        array = Tensor(given, dtype).numpy()
    if array.shape != shape:
        raise ValueError(f"`{name}` of parameter {number} has shape {array.shape}, not {shape}.")
    return array
