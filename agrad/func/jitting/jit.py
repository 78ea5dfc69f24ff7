"""`jit` itself: which program serves a call, and recording one when none does."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

from agrad.errors import JitWarning, user_line
from agrad.forks import GRAPH_LOCK
from agrad.func import trees
from agrad.func.jitting.checking import first_difference
from agrad.func.jitting.closures import Closure
from agrad.func.jitting.outside import SWITCHES
from agrad.func.jitting.program import Program
from agrad.func.jitting.recorded_graph import Unreplayable
from agrad.func.jitting.recorder import Recorder
from agrad.func.jitting.results import Results, as_result, opaque_result
from agrad.func.jitting.signatures import Arguments, refuse_unhashable
from agrad.func.jitting.steps import Line, Refusal
from agrad.func.jitting.unseen import Unseen
from agrad.func.wrappers import check_function, is_async, transformed
from agrad.graph.interpreter import interpreting
from agrad.graph.leaf import Version
from agrad.graph.value import Value
from agrad.modes import MODE, GradMode
from agrad.tensors.core import Tensor

P = ParamSpec("P")
T = TypeVar("T")

_MOST_PROGRAMS = 64  # for one function


def jit(fun: Callable[P, T]) -> Callable[P, T]:
    """A function that gives the bits that `fun` gives, values and gradients, only sooner.

    The first call for each signature (shapes, dtypes, what requires grad, the values of other
    arguments, grad mode) records the ops of `fun`, and later calls replay them as one node. Arrays
    among its arguments and results become tensors. Tensors that it closes over are read afresh,
    dropout draws afresh, and buffers are updated. Closed-over numbers and other Python state are
    fixed at the first call.

    If `fun` branches on a value, or does something else that a replay would not repeat, it runs
    unrecorded from then on, after one `JitWarning`.

    >>> w = ag.tensor([1.0, 2.0], requires_grad=True)
    >>> loss = ag.func.jit(lambda x: np.sum(np.where(x > 0, x * w, 0)))
    >>> loss(np.array([3.0, -1.0])).item(), loss(np.array([-3.0, 5.0])).item()
    (3.0, 10.0)
    """
    check_function("jit", fun)
    if is_async(fun):
        raise TypeError(
            "ag.func.jit takes a plain function, since a replay cannot repeat what an async one "
            "awaits. Apply it to the parts between the awaits."
        )
    return cast(Callable[P, T], transformed(jit, fun, (), _Jitted(fun)))


class _Jitted:
    def __init__(self, fun: Callable[..., Any]) -> None:
        self._fun = fun
        self._name = f"jit({getattr(fun, '__name__', type(fun).__name__)})"
        self._programs: dict[Any, list[Program]] = {}  # by signature
        self._ages: list[tuple[Any, Program]] = []  # oldest first
        self._doubted: set[Any] = set()  # the signatures whose last recording was not trusted
        self._refused = self._overflowed = self._has_run = False

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        mode = MODE.get()
        # Inside a checkpoint or a transform, that one needs to see the ops.
        if self._refused or mode.interpreter is not None:
            return _with_tensors(self._fun(*args, **kwargs))
        arguments = Arguments(args, kwargs, mode.enabled)
        try:
            programs = self._programs.get(arguments.signature, ())
        except TypeError:
            refuse_unhashable(self._name, args, kwargs)
            raise
        for program in programs:
            if (tensors := program.inputs(arguments.tensors)) is not None:
                if mode.instruments and any(x.checks_replays for x in mode.instruments):
                    return self._check(program, arguments, args, kwargs)
                return program.replay(tensors)
        result, recorded = self._record(arguments, args, kwargs)
        if recorded is not None:
            self._keep(arguments.signature, recorded)
        return result

    def _record(
        self, arguments: Arguments, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any, Program | None]:
        """Run the function for real. Returns its result, and its program if it has one."""
        closure, recorder = Closure(self._fun, arguments.others), Recorder()
        unseen, outside = Unseen(closure.search), recorder.outside
        doubted = arguments.signature in self._doubted or len(self._doubted) > _MOST_PROGRAMS
        given = [recorder.argument(tensor) for tensor in arguments.tensors]
        stand_ins = dict(zip(arguments.originals, given, strict=True))
        try:
            with interpreting(recorder):
                for module in closure.modules:  # it may use one without calling it
                    module._assume_unchanged()
            returned = self._run(recorder, arguments, stand_ins, (args, kwargs))
            if refusal := recorder.refusal or opaque_result(returned):
                self._refuse(refusal)
                return _with_tensors(returned), None
            results = Results(returned, recorder)
            del returned
            refusal = outside.settle() or unseen.refusal(recorder.codes)
            # Once, this may have been to fill a cache, or another task's doing. Twice, it is not.
            doubt = closure.changes(outside, recorder.follows) or outside.changed_kind()
        finally:
            recorder.stop()
        refusal = refusal or (doubt if doubted else None)
        # A function that updates a buffer often starts it in another way, in its first call.
        is_start = not self._has_run and any(x.written is not None for x in outside.inputs)
        self._has_run = True
        if doubt:
            self._doubted.add(arguments.signature)
        else:
            self._doubted.discard(arguments.signature)
        program = None
        if not (refusal or doubt or is_start):
            try:
                program = Program(self._name, recorder, results, closure)
            except Unreplayable as error:
                refusal = str(error), None
        result = results.first()
        if refusal is not None:
            self._refuse(refusal)
        return result, program

    def _run(
        self, recorder: Recorder, arguments: Arguments, stand_ins: dict[int, Any], call: Any
    ) -> Any:
        """Call the function on stand-ins, each found by the id of the argument that it replaces."""
        args, kwargs = trees.mapped(lambda x: stand_ins.get(id(x), x), call)
        before = [id(item) for _, item in trees.items((args, kwargs))]
        try:
            with interpreting(recorder):
                returned = self._fun(*args, **kwargs)
        finally:
            for key, tensor in stand_ins.items():
                original = arguments.originals[key]
                if switched := recorder.outside.is_switched(tensor):
                    recorder.unrepeatable(SWITCHES)
                if isinstance(original, Tensor):
                    if hasattr(tensor, "_leaf"):  # where `.grad` is kept, which may be new
                        original._leaf = tensor._leaf
                    if switched:
                        original.requires_grad_(tensor.requires_grad)
                if recorder.is_written(tensor):
                    # A leaf that requires grad can only have been written under `no_grad`.
                    with GradMode(MODE.get().enabled and type(tensor._node) is not Version):
                        original[...] = tensor
        if inspect.isawaitable(returned):
            raise TypeError(f"{self._name} returned an awaitable, which a replay cannot repeat.")
        if before != [id(item) for _, item in trees.items((args, kwargs))]:
            raise TypeError(
                f"{self._name} changed a dict or a list that it was given, which is a copy under "
                "jit. Return the new values instead."
            )
        return returned

    def _keep(self, signature: Any, program: Program) -> None:
        with GRAPH_LOCK:
            self._programs[signature] = [program, *self._programs.get(signature, ())]
            self._ages.append((signature, program))
            if len(self._ages) <= _MOST_PROGRAMS:
                return
            old_signature, oldest = self._ages.pop(0)
            others = [x for x in self._programs.pop(old_signature) if x is not oldest]
            if others:
                self._programs[old_signature] = others
            warned, self._overflowed = self._overflowed, True
        if not warned:
            self._warn(
                f"{self._name} has been recorded more than {_MOST_PROGRAMS} times, which is slower "
                "than not using jit. It is recorded for each new shape, each new value of an "
                "argument that is not an array, and each new module. Pad inputs to a few shapes, "
                "and pass numbers that vary as arrays.",
                None,
            )

    def _check(
        self, program: Program, arguments: Arguments, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """In debug mode: run the function in place of a replay, which has each effect once."""
        result, again = self._record(arguments, args, kwargs)
        if again is not None and (difference := first_difference(program, again)) is not None:
            what, line = difference
            text = (
                f"{self._name} now {what}, so a replay would be wrong. Python state that it reads "
                "has changed since its first call: pass it as an argument, or keep it in a tensor."
            )
            for instrument in MODE.get().instruments:
                instrument.replay_differs(text, line or user_line())
        return result

    def _refuse(self, refusal: Refusal) -> None:
        what, line = refusal
        if not self._refused:
            self._refused, self._programs, self._ages, self._doubted = True, {}, [], set()
            self._warn(
                f"{self._name} {what}, which a replay would not repeat, so it runs unrecorded from "
                "now on. Choose between values with np.where, pass random draws as arguments, "
                "return what is to be kept, or move this line out of the function.",
                line,
            )

    def _warn(self, message: str, line: Line | None) -> None:
        warnings.warn_explicit(message, JitWarning, *(line or user_line()))


def _with_tensors(returned: Any) -> Any:
    return returned if isinstance(returned, Value) else trees.mapped(as_result, returned)
