"""The base class of optimisers: groups of parameters, their options, and saved state."""

from __future__ import annotations

import asyncio
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import anyio
import anyio.to_thread
from numpy.typing import NDArray

from agrad import Tensor, no_grad, take_grads
from agrad.autograd.computing import Computation
from agrad.forks import GRAPH_LOCK
from agrad.graph.interpreter import unrepeatable
from agrad.graph.kernels import run_kernels
from agrad.optim.checks import unshared
from agrad.optim.steps import Step, StepQueue
from agrad.optim.updates import Options, Rule, State
from agrad.tensors.roots import writable_root

Params: TypeAlias = Iterable[Tensor] | Iterable[Mapping[str, Any]]

_NO_UPDATE = (
    "{} has no update rule. Define `update(self, value, grad, state, options)`, which returns a "
    "parameter's next value and state. step() is inherited, and calls it."
)


class Optimizer:
    """The base class of optimisers. A subclass passes its options here, and defines `update`.

    >>> class SignSGD(ag.optim.Optimizer):
    ...     def __init__(self, params, lr):
    ...         super().__init__(params, {"lr": lr})
    ...
    ...     def update(self, value, grad, state, options):
    ...         return value - options["lr"] * np.sign(grad), state
    >>> w = ag.tensor([1.0, -2.0], requires_grad=True)
    >>> np.sum(w * w).backward_sync()
    >>> SignSGD([w], lr=0.5).step()
    >>> w.tolist()
    [0.5, -1.5]

    Attributes:
        param_groups: A dict for each group, with its "params" and its options. They may be
            changed between steps, as `lr_scheduler` does with `group["lr"]`.
    """

    _passes = 10.0  # what `update` costs, in cheap passes over a parameter

    def __init__(self, params: Params, defaults: Options) -> None:
        if type(self).update is Optimizer.update:
            raise NotImplementedError(_NO_UPDATE.format(type(self).__name__))
        self.param_groups: list[dict[str, Any]] = []
        self._defaults = dict(defaults)
        self._steps = StepQueue({})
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
            writable_root(param)  # raises for a snapshot's parameter
            if id(param) in known:
                raise ValueError("a parameter is listed twice. Put each in one group, once.")
            known.add(id(param))
        group = {**self._defaults, **param_group, "params": params}
        self._options(group)
        self.param_groups.append(group)

    def update(
        self, value: NDArray[Any], grad: NDArray[Any], state: State, options: Options
    ) -> tuple[NDArray[Any], Mapping[str, Any]]:
        """Return one parameter's next value and next state. Subclasses define this.

        It must be plain NumPy that changes nothing and waits for nothing, since it may run on a
        worker thread, and more than once. If it raises, the step changes no parameter and leaves
        the gradients in `.grad`.

        Args:
            value: The parameter, as a read-only array. float16 is widened to float32.
            grad: Its gradient, likewise.
            state: What the last update returned, as read-only arrays. At first it is empty.
            options: Those of the parameter's group, as they were when the step began.
        """
        raise NotImplementedError(_NO_UPDATE.format(type(self).__name__))

    def step(self, *, keep_grad: bool = False) -> None:
        """Take the gradients, clearing them, and update the parameters.

        Each gradient is applied exactly once, and two steps never interleave, however tasks and
        threads overlap. A parameter that has no gradient is left alone.

        Args:
            keep_grad: Leave `.grad` as it is, as PyTorch does. The next step will apply it again.
        """
        self._steps.finish(self._take(keep_grad))

    async def step_in_thread(self, *, keep_grad: bool = False) -> None:
        """Like `await ag.compute(optimizer.step)`, but it also works under Trio.

        The gradients are taken before this first suspends, and the new values are installed on
        the loop. If it is cancelled, it finishes the step before it raises.
        """
        step = self._take(keep_grad)
        try:
            if _in_asyncio_task():
                await Computation(self._steps.finish, (step,), {}).to_end(at_once=True)
                await asyncio.sleep(0)  # a loop of steps that are all light must still give way
            else:
                with anyio.CancelScope(shield=True):
                    for pieces in self._steps.rounds(step):
                        await anyio.to_thread.run_sync(run_kernels, "optimiser step", pieces)
        finally:
            self._steps.finish(step)  # has work left only if the wait itself failed

    def zero_grad(self) -> None:
        """Throw away the gradients, whichever task computed them. `step()` needs no such call."""
        take_grads(self._params())

    def state_dict(self) -> dict[str, Any]:
        """The options and the state as of the last installed step, in PyTorch's layout."""
        with GRAPH_LOCK:
            params = self._params()
            states = [self._steps.state_of(param) for param in params]
        numbers = iter(range(len(params)))
        return {
            "state": {
                number: {name: Tensor(array, copy=False) for name, array in state.items()}
                for number, state in enumerate(states)
                if state
            },
            "param_groups": [
                unshared({**group, "params": [next(numbers) for _ in group["params"]]})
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
        with self._steps.drained():
            self._steps.states = states
            for group, options in zip(self.param_groups, groups, strict=True):
                group.update(options)

    def __getstate__(self) -> dict[str, Any]:
        with GRAPH_LOCK:
            fields = {**vars(self), "_state": list(self._steps.states.values())}
        del fields["_steps"]
        return fields

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        states = vars(self).pop("_state")
        self._steps = StepQueue({id(param): (param, state) for param, state in states})

    def _options(self, group: Options) -> Options:
        """A group's options as `update` gets them. Raises if one is bad."""
        return {name: x for name, x in group.items() if name != "params"}

    def _loaded_options(self, saved: Options) -> Options:
        """The options to take on from a saved group."""
        if missing := [name for name in self._defaults if name not in saved]:
            raise KeyError(missing[0])
        return {name: x for name, x in saved.items() if name != "params"}

    def _loaded_state(self, saved: Options, number: int, param: Tensor) -> State:
        """The state to take on for a parameter. Raises if it does not fit."""
        return {name: Tensor(x).numpy() for name, x in saved.items()}

    def _rule(self) -> Rule:
        return Rule(self.update, self._passes)

    def _params(self) -> list[Tensor]:
        return [param for group in self.param_groups for param in group["params"]]

    def _take(self, keep_grad: bool) -> Step:
        unrepeatable("takes an optimiser step")
        work: list[tuple[Tensor, Options]] = []
        for group in self.param_groups:  # checked now: a bad option must not cost the gradients
            options = self._options(group)
            work += [(param, options) for param in group["params"]]
        step = self._steps.take(work, self._rule(), keep_grad)
        if not step.shares:
            warnings.warn(
                "this step found no gradient, and changed nothing. Did you forget the `await` in "
                "`await loss.backward()`? Or else another step has already applied it, or the "
                "parameters are frozen.",
                RuntimeWarning,
                stacklevel=3,
            )
        return step

    def _parsed(self, saved: Options) -> tuple[list[Options], dict[int, tuple[Tensor, State]]]:
        sizes = [
            [len(g["params"]) for g in gs] for gs in (saved["param_groups"], self.param_groups)
        ]
        if sizes[0] != sizes[1]:
            raise ValueError(f"its groups have {sizes[0]} parameters, and these have {sizes[1]}.")
        groups: list[Options] = []
        states, unclaimed = {}, dict(saved["state"])
        for theirs, ours in zip(saved["param_groups"], self.param_groups, strict=True):
            groups.append(unshared(self._loaded_options(theirs)))
            self._options(groups[-1])
            for number, param in zip(theirs["params"], ours["params"], strict=True):
                if given := unclaimed.pop(number, None):
                    with no_grad():
                        states[id(param)] = (param, self._loaded_state(given, number, param))
        if unclaimed:
            raise ValueError(f"it has state for {list(unclaimed)}, which are in no group.")
        return groups, states


def _in_asyncio_task() -> bool:
    return asyncio._get_running_loop() is not None and asyncio.current_task() is not None


def _listed(params: Any) -> list[Any]:
    if isinstance(params, Tensor | set | Mapping) or not isinstance(params, Iterable):
        raise TypeError(
            f"parameters come in a list or another ordered iterable, not a {type(params).__name__}"
            ". Pass model.parameters(), or [w] for one tensor."
        )
    return list(params)
