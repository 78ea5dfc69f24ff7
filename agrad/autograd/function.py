"""Ops that users write themselves, as a forward and a backward, plain or async."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    Never,
    ParamSpec,
    Protocol,
    TypeAlias,
    TypeVar,
    overload,
)

import numpy as np
from numpy.typing import NDArray

from agrad.autograd.kept_arguments import KeptArguments, containers_in
from agrad.engine.backward.gradients import (
    accept,
    is_independent,
    refuse_second_derivative,
    watch_for_reads,
)
from agrad.engine.backward.visit import Procedure, Steps, Visit
from agrad.engine.drivers.requests import UserCode
from agrad.errors import NotDifferentiableError
from agrad.graph import costs
from agrad.graph.node import Bundle, Extras, MultiOutputNode, Node, Shape
from agrad.graph.value import Value, alias, as_value, wrap
from agrad.graph.views import ReadOnly
from agrad.modes import MODE, no_grad
from agrad.primitives.operands import numeric_array
from agrad.tensors.conversion import read_only
from agrad.tensors.core import Tensor

_INPUT = ReadOnly(
    "a Function may not change its inputs or saved tensors in place. Compute a new tensor, as in "
    "`x = x + 1`, or change x.copy()."
)

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
_One: TypeAlias = Tensor | NDArray[Any] | np.generic | complex
_Several: TypeAlias = tuple[_One, ...] | list[Tensor]
_Later: TypeAlias = Coroutine[Any, Any, R]


class _HasForward(Protocol[P, R]):
    """Lets a type checker give `apply` the signature of the class's own `forward`."""

    @staticmethod
    def forward(ctx: Any, /, *args: P.args, **kwargs: P.kwargs) -> R: ...


class FunctionContext:
    """What a `Function`'s forward leaves for its backward. Set any attribute on it.

    Attributes:
        needs_input_grad: For each argument of `apply`, whether it requires grad.
    """

    __slots__ = (
        "__dict__",
        "_constant",
        "_kept",
        "_node",
        "_outputs",
        "_saved",
        "needs_input_grad",
    )

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._saved: list[Any] = []
        self._constant: list[Any] = []
        self._kept: KeptArguments | None = None
        self._node: weakref.ref[Node] | None = None
        self._outputs: dict[str, tuple[Tensor, int]] = {}  # attributes that are outputs

    def __getattr__(self, name: str) -> Any:
        if name == "_outputs" or name not in self._outputs:
            raise AttributeError(f"forward has not set ctx.{name}.")
        return self._restore(*self._outputs[name])

    if TYPE_CHECKING:  # which otherwise refuses `ctx.k = 2`

        def __setattr__(self, name: str, value: Any) -> None: ...

    def save_for_backward(self, *tensors: Any) -> None:
        """Keep tensors for backward. Saved inputs and outputs carry higher derivatives."""
        self._saved = [None if x is None else (x, _as_own_tensor(x), None) for x in tensors]

    def mark_non_differentiable(self, *outputs: Any) -> None:
        """These outputs will not require grad."""
        self._constant += outputs

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """What `save_for_backward` was given, with the values that it had then."""
        return tuple(entry and self._restore(*entry[1:]) for entry in self._saved)

    def _take_apart(self) -> tuple[list[Any], Callable[[list[Any]], FunctionContext]]:
        """For a checkpoint: the saved arrays, and how to make a context like this around them."""
        entries = [entry and (entry[1]._node, entry[2]) for entry in self._saved]
        needs, attributes = self.needs_input_grad, vars(self)
        node, outputs, kept = self._node, self._outputs, self._kept

        def build(arrays: list[Any]) -> FunctionContext:
            context = FunctionContext(needs)
            context.__dict__, context._kept = attributes, kept
            context._node, context._outputs = node, outputs
            context._saved = [
                entry and (None, wrap(array, entry[0]), entry[1])
                for entry, array in zip(entries, arrays, strict=True)
            ]
            return context

        return [entry and entry[1]._array for entry in self._saved], build

    def _restore(self, tensor: Tensor, position: int | None) -> Tensor:
        node = tensor._node
        if position is not None and self._node is not None:
            node = self._node()
            if isinstance(node, MultiOutputNode):
                node = node.output(position, tensor._array)
        return _INPUT.guard(wrap(tensor._array, node))


class Function:
    """An op with a backward of your own. Subclass it, and call `apply`.

    `forward(ctx, *args)` runs without recording, and returns a tensor, an array or a tuple.
    `backward(ctx, *grads)` gets a gradient per output (zeros for one that was not used), and
    returns one per argument, or None. Either may be `async def`.

    >>> class Double(ag.Function):
    ...     @staticmethod
    ...     def forward(ctx, x):
    ...         return x * 2
    ...
    ...     @staticmethod
    ...     async def backward(ctx, grad):
    ...         return grad * 2
    >>> x = ag.tensor(1.0, requires_grad=True)
    >>> Double.apply(x).backward_sync()
    >>> x.grad.item()
    2.0
    """

    if TYPE_CHECKING:

        @staticmethod
        def forward(*args: Any, **kwargs: Any) -> Any: ...
        @staticmethod
        def backward(*args: Any, **kwargs: Any) -> Any: ...

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError(f"a Function has no instances. Call {type(self).__name__}.apply(...).")

    # Only a result of `Any` fits `Never`: the first two leave an unannotated `forward` untyped.
    @overload
    @classmethod
    def apply(cls: type[_HasForward[P, Never]], *args: P.args, **kwargs: P.kwargs) -> Any: ...
    @overload
    @classmethod
    def apply(
        cls: type[_HasForward[P, Awaitable[Never]]], *args: P.args, **kwargs: P.kwargs
    ) -> _Later[Any]: ...
    @overload
    @classmethod
    def apply(cls: type[_HasForward[P, _One]], *args: P.args, **kwargs: P.kwargs) -> Tensor: ...
    @overload
    @classmethod
    def apply(
        cls: type[_HasForward[P, _Several]], *args: P.args, **kwargs: P.kwargs
    ) -> tuple[Tensor, ...]: ...
    @overload
    @classmethod
    def apply(
        cls: type[_HasForward[P, Awaitable[_One]]], *args: P.args, **kwargs: P.kwargs
    ) -> _Later[Tensor]: ...
    @overload
    @classmethod
    def apply(
        cls: type[_HasForward[P, Awaitable[_Several]]], *args: P.args, **kwargs: P.kwargs
    ) -> _Later[tuple[Tensor, ...]]: ...
    @overload
    @classmethod
    def apply(cls: type[_HasForward[P, object]], *args: P.args, **kwargs: P.kwargs) -> Any: ...
    @classmethod
    def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
        """Run `forward` and record it. If `forward` is async, await the result.

        Keyword arguments reach `forward` as settings, and get no gradient.
        """
        if not hasattr(cls, "forward"):
            raise NotImplementedError(f"{cls.__name__} needs a static method forward(ctx, ...).")
        interpreter = MODE.get().interpreter
        if interpreter is None:
            return _apply(cls, args, kwargs)
        return interpreter.apply_function(cls, args, kwargs, lambda: _apply(cls, args, kwargs))


def _apply(function: type[Function], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    application = _Application(function, args, kwargs)
    if inspect.iscoroutinefunction(function.forward):
        return application.finish_later(application.forward)
    with no_grad():
        result = application.forward()
    if inspect.isawaitable(result):  # an async forward behind a plain decorator
        return application.finish_later(lambda: result)
    return application.finish(result)


class _Application:
    """One use of a `Function`, from its arguments to its recorded outputs."""

    def __init__(
        self, function: type[Function], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self._function, self._mode = function, MODE.get()
        needs = tuple(
            self._mode.enabled and isinstance(x, Value) and x._node is not None for x in args
        )
        if self._mode.enabled:
            _refuse_hidden(function, [x for x in args if not isinstance(x, Value)], kwargs)
        # Snapshots: a weight may be updated before backward reads it, or while forward awaits.
        self._args = [_snapshot(x, any(needs)) for x in args]
        self._kwargs = {name: _snapshot(x, any(needs)) for name, x in kwargs.items()}
        self._recorded = [position for position, need in enumerate(needs) if need]
        self.parents = tuple(self._args[position]._node for position in self._recorded)
        self._context = FunctionContext(needs)

    def forward(self) -> Any:
        return self._function.forward(self._context, *self._args, **self._kwargs)

    async def finish_later(self, start: Callable[[], Awaitable[Any]]) -> Any:
        with no_grad():
            result = await start()
        return self.finish(result)

    def finish(self, result: Any) -> Any:
        if result is None or isinstance(result, dict | str):
            raise TypeError(
                f"{self._function.__name__}.forward returned {result!r:.80}. Return a tensor, an "
                "array or a tuple of them."
            )
        several = isinstance(result, tuple | list)
        returned = list(result) if several else [result]
        outputs = [
            _as_own_tensor(x).detach() if not several or _is_array(x) else x for x in returned
        ]
        if self.parents:
            self._record(returned, outputs, several)
        return tuple(outputs) if several else outputs[0]

    def _record(self, returned: list[Any], outputs: list[Any], several: bool) -> None:
        context = self._context
        differentiable = [
            position
            for position, output in enumerate(outputs)
            if isinstance(output, Tensor)
            and output.dtype.kind in "fc"
            and not any(returned[position] is constant for constant in context._constant)
        ]
        context._constant = []
        if _holds_tensor([x for x in outputs if not isinstance(x, Value)], recorded_only=False):
            raise NotDifferentiableError(
                f"{self._function.__name__}.forward returned tensors inside a container, where "
                "they would get no gradient. Return one flat tuple."
            )
        if not differentiable:
            return
        specs = [(x.shape, x.dtype) if isinstance(x, Tensor) else None for x in outputs]
        op = _Backward(self._function, len(self._args), self._recorded, specs)
        op.frees = bool(context._saved or vars(context))
        node: Node
        if several:
            node = fork = MultiOutputNode(op, self.parents, context, costs.USER_CODE)
            for position in differentiable:
                outputs[position]._node = fork.output(position, outputs[position]._array)
        else:
            only = outputs[0]
            node = _Single(op, self.parents, context, only.shape, only.dtype, costs.USER_CODE)
            only._node = node
        node.extras = Extras()

        # A saved output is kept as its position: its node would close a cycle through the context.
        context._node = weakref.ref(node)
        positions = {id(returned[position]): position for position in reversed(differentiable)}
        for argument in self._args:
            positions.pop(id(argument), None)
        for index, entry in enumerate(context._saved):
            if entry is not None:
                context._saved[index] = (None, entry[1], positions.get(id(entry[0])))
        for name, value in list(vars(context).items()):
            if isinstance(value, Tensor) and id(value) in positions:
                context._outputs[name] = (value.detach(), positions[id(value)])
                delattr(context, name)
        if vars(context) and (given := [*containers_in([*self._args, *self._kwargs.values()])]):
            context._kept = KeptArguments(vars(context), given) or None
        for instrument in self._mode.instruments:
            instrument.recorded(node)


class _Single(Node):
    __slots__ = ("__weakref__",)


class _Backward(Procedure):
    __slots__ = ("_arguments", "_function", "_outputs", "_recorded")

    def __init__(
        self,
        function: type[Function],
        arguments: int,
        recorded: list[int],
        outputs: list[tuple[Shape, Any] | None],
    ) -> None:
        super().__init__(function.__name__)
        self._function, self._arguments = function, arguments
        self._recorded, self._outputs = recorded, outputs

    def backward(
        self, visit: Visit, node: Node, grad: Any, saved: Any, receivers: Sequence[Node | None]
    ) -> Steps:
        what = f"`{self.name}.backward`"
        if not hasattr(self._function, "backward"):
            raise NotImplementedError(f"{self.name} needs a static method backward(ctx, *grads).")
        given = grad.parts if isinstance(grad, Bundle) else {0: grad}
        grads = [
            spec and as_value(given[position] if position in given else np.zeros(*spec))
            for position, spec in enumerate(self._outputs)
        ]
        if saved._kept is not None:
            saved._kept.restore(self.name)
        if create_graph := visit.call.options.create_graph:
            watch_for_reads(grads)
        result = yield UserCode(what, self._function.backward, (saved, *grads))

        results = list(result) if isinstance(result, tuple | list) else [result]
        if len(results) < self._arguments or any(x is not None for x in results[self._arguments :]):
            raise RuntimeError(
                f"{what} returned {len(results)} gradients for {self._arguments} arguments. "
                "Return one per argument of apply(), with None for those that need none."
            )
        broadcast = [spec[0] for spec in self._outputs if spec]
        independent = [is_independent(x, grads) for x in results] if create_graph else []
        parts = []
        for position, receiver in zip(self._recorded, receivers, strict=True):
            returned, part = results[position], None
            if receiver is not None and returned is not None:
                source = f"the gradient that {what} returned for argument {position}"
                part = accept(returned, receiver, source, create_graph, also=broadcast)
                if create_graph:
                    also = () if isinstance(returned, Value) else node.parents
                    part = refuse_second_derivative(
                        part, given.values(), source, independent[position], also
                    )
            parts.append(part)
        return parts


def _is_array(x: Any) -> bool:
    return isinstance(x, Value | np.ndarray | np.generic)


def _as_own_tensor(x: Any) -> Tensor:
    if isinstance(x, Value):
        return alias(x)
    return wrap(np.array(numeric_array(x)))


def _snapshot(x: Any, recording: bool) -> Any:
    if isinstance(x, Value):
        return _INPUT.guard(_as_own_tensor(x))
    if recording and type(x) is tuple:  # not lists: forward may be meant to add to those
        return tuple(_snapshot(item, recording) for item in x)
    return read_only(x.copy()) if recording and type(x) is np.ndarray else x


def _holds_tensor(x: Any, recorded_only: bool) -> bool:
    if isinstance(x, Value):
        return x._node is not None or not recorded_only
    if isinstance(x, dict):
        x = list(x.values())
    return isinstance(x, list | tuple) and any(_holds_tensor(item, recorded_only) for item in x)


def _refuse_hidden(function: type[Function], args: list[Any], kwargs: dict[str, Any]) -> None:
    if _holds_tensor([args, kwargs], recorded_only=True):
        raise NotDifferentiableError(
            f"{function.__name__}.apply got a tensor that requires grad by keyword or inside a "
            "container, where it would get no gradient. Pass it as a positional argument of its "
            "own, or pass t.detach()."
        )
