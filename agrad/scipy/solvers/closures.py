"""The user's function, turned into one that takes all of its tensors as arguments.

Note [Closures]. A solver is one node, so it must know every tensor that its function reads, and its
backward calls that function again, when the weights may have been updated. So an interpreter
watches each call. A tensor that is not an argument is *closed over* if a second call meets the same
one; the others were made on the way. On finding one, the solver starts again with that tensor among
its *parameters*, and from then on each op gets the parameter in its place.

What is not a tensor cannot be kept like that. So forward saves a few of the function's values, and
backward refuses to go on unless it gets the same ones.
"""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from agrad.errors import NotDifferentiableError
from agrad.func import trees
from agrad.graph.batched import Batched
from agrad.graph.interpreter import Interpreter, interpreting
from agrad.graph.node import Node
from agrad.graph.value import Value, alias, is_recorded, wrap
from agrad.modes import MODE
from agrad.primitives.op import Op
from agrad.primitives.operands import holds_tensor, operand
from agrad.tensors.core import Tensor

T = TypeVar("T")

_TOLERANCE = 1e-6  # between two calls at one point, as a share of the largest value


class Explicit(Protocol):
    """A function whose value depends on its arguments alone. An ODE's takes the time too."""

    def __call__(self, params: Sequence[Tensor], state: Tensor, /, *time: Any) -> Tensor: ...


class _Discovery(Exception):
    """Ends a solver's attempt, because its function closes over these tensors too."""

    def __init__(self, closure: Closure, tensors: list[Tensor]) -> None:
        self.closure, self.tensors = closure, tensors


class Closure:
    """`function` and its `args`. Calling it is `Explicit`, and `watch` is that for forward.

    Args:
        call: `call(function, args, state, *time)` calls it as the solver in question does.
    """

    def __init__(
        self, function: Callable[..., Any], args: Sequence[Any], call: Callable[..., Any]
    ) -> None:
        if not callable(function):
            raise TypeError(f"the solver needs a function, not a {type(function).__name__}.")
        if not isinstance(args, tuple | list):
            raise TypeError(
                f"`args` must be a tuple, as in args=(k,), not a {type(args).__name__}."
            )
        self._function, self._frozen, self._call = function, _with_own_names(function), call
        self._args = [trees.mapped(_copied, x) if _holds(x, np.ndarray) else x for x in args]
        self._given = [x for _, x in trees.items(self._args) if isinstance(x, Tensor)]
        self._closed_over: list[Tensor] = []
        self._last_leaves: list[Node] = []  # one that the next call meets too was not made inside
        self._last_made: dict[int, Tensor] = {}
        self._caller = MODE.get().interpreter

    def solve(self, attempt: Callable[..., T]) -> T:
        """`attempt(*params)`, as often as it takes to find all of the parameters."""
        while True:
            try:
                return attempt(*self._given, *self._closed_over)
            except _Discovery as found:
                if found.closure is not self:
                    raise
                self._closed_over += found.tensors
            finally:
                self._last_made = {}

    def args_with(self, params: Sequence[Tensor]) -> list[Any]:
        """`args`, with these parameters for its tensors."""
        if not self._given:
            return self._args
        remaining = iter(params)

        def replaced(x: Any) -> Any:
            return alias(next(remaining)) if isinstance(x, Tensor) else x

        # A container with no tensors stays itself, since it may be there to be written to.
        return [trees.mapped(replaced, x) if _holds(x, Tensor) else x for x in self._args]

    def __call__(self, params: Sequence[Tensor], state: Tensor, /, *time: Any) -> Tensor:
        args = self.args_with(params)
        if not self._closed_over:
            return as_tensor(self._call(self._frozen, args, state, *time))
        if self._are_interchangeable(params):  # then the ops may take their fast paths
            out = as_tensor(self._call(self._frozen, args, state.copy(), *time))
            if self._are_interchangeable(params):  # no other thread has come between
                return out
        own = [x._node for x in (state, *params, *time) if isinstance(x, Value)]
        substitution = _Substitution(MODE.get().interpreter, self._pairs(params))
        out = substitution.call(self._call, self._frozen, args, state, *time)
        if is_recorded(out):
            self._refuse_leaks(out._node, own)
        return out

    def _are_interchangeable(self, params: Sequence[Tensor]) -> bool:
        """Whether only values matter now, and the closed-over tensors still have the same ones."""
        mode = MODE.get()
        if mode.enabled or not mode.unwatched:  # under `compute`, they may change at any op
            return False
        return all(tensor._array is param._array for tensor, param in self._pairs(params))

    def _refuse_leaks(self, root: Node | None, own: Sequence[Node | None]) -> None:
        """Raise if the graph leaves the function other than through the nodes of its arguments."""
        outside = {*self._last_leaves, *(tensor._node for tensor in self._closed_over)}
        nodes = list(nodes_below(root, stop_at=own))
        if not outside.isdisjoint(nodes):
            raise NotDifferentiableError(
                "in backward, the solver's function reaches a tensor whose gradient would be lost: "
                "one that has replaced another since forward, or one that it gives to a transform. "
                "Pass that tensor through `args`."
            )
        self._last_leaves = [node for node in nodes if node.first is None]

    def watch(self, params: Sequence[Tensor], state: Tensor, /, *time: Any) -> Tensor:
        """The same, but it makes `solve` start again if the function closes over a new tensor."""
        again = alias(state)
        out, strangers = self._watched(params, state, time)
        if strangers:
            _, second = self._watched(params, again, time)
            if found := [tensor for key, tensor in strangers.items() if key in second]:
                raise _Discovery(self, found)
        return out

    def _watched(
        self, params: Sequence[Tensor], state: Tensor, time: Sequence[Any]
    ) -> tuple[Tensor, dict[int, Tensor]]:
        args = self.args_with(params)
        watcher = _Watcher(self, self._pairs(params))
        watcher.note_known([state, *[x for _, x in trees.items(args)]] if self._given else state)
        out = watcher.call(self._call, self._function, args, state, *time)
        if not self._last_made.keys().isdisjoint(watcher.strangers):
            raise RuntimeError(
                "the solver's function keeps a tensor from one call for the next, which would get "
                "no gradient. Compute that tensor before you call the solver."
            )
        self._last_made = watcher.known
        return out, watcher.strangers

    def _pairs(self, params: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
        return list(zip(self._closed_over, params[len(self._given) :], strict=True))


class _Substitution(Interpreter):
    """Gives each op a parameter in place of the closed-over tensor that it stands for."""

    follows_values = True  # so that no checkpoint or replay inside hides its ops

    def __init__(self, outer: Interpreter | None, pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
        super().__init__(outer)
        self._stand_ins = {id(tensor): param for tensor, param in pairs}
        self._by_node = {tensor._node: param for tensor, param in pairs if tensor._node is not None}

    def call(self, function: Callable[..., Any], *args: Any) -> Tensor:
        with interpreting(self):
            return as_tensor(self._replaced(function(*args)))

    def apply(self, op: Op, args: Sequence[Any]) -> Any:
        return super().apply(op, self._replaced(args))

    def apply_function(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], run: Callable[[], Any]
    ) -> Any:
        replaced = self._replaced(args)
        if all(
            new is old for new, old in zip(replaced, args, strict=True) if isinstance(old, Value)
        ):
            return super().apply_function(function, args, kwargs, run)
        return function.apply(*replaced, **kwargs)

    def array_of(self, tensor: Value) -> Any:
        return super().array_of(self._stand_in(tensor))

    def read(self, tensor: Value, what: str) -> None:
        super().read(self._stand_in(tensor), what)

    def wrote(self, tensor: Value) -> None:
        if id(tensor) in self._stand_ins:
            raise RuntimeError(
                "the solver's function writes to a tensor from outside it, but it is called many "
                "times, and again in backward. Make the buffer inside it, as in np.zeros_like(y)."
            )
        super().wrote(tensor)

    def _stand_in(self, tensor: Any) -> Any:
        if (param := self._stand_ins.get(id(tensor))) is not None:
            return param
        param = self._by_node.get(tensor._node)  # an alias has the node, and got the array here
        return param if param is not None and param._array is tensor._array else tensor

    def _replaced(self, x: Any) -> Any:
        if isinstance(x, Value):
            return self._stand_in(x)
        return type(x)(map(self._replaced, x)) if type(x) in (list, tuple) else x


class _Watcher(_Substitution):
    """Also notes the *strangers*: tensors that are neither arguments nor results of ops."""

    def __init__(self, closure: Closure, pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
        super().__init__(None, pairs)
        self._closure = closure
        self.known = {id(param): param for _, param in pairs}  # held, so that no id is reused
        self.strangers: dict[int, Tensor] = {}

    def note_known(self, x: Any) -> None:
        for item in x if isinstance(x, list | tuple) else (x,):
            self.known[id(item)] = item

    def apply(self, op: Op, args: Sequence[Any]) -> Any:
        result = op.run(self._replaced(args))
        self.note_known(result)
        return result

    def _stand_in(self, tensor: Any) -> Any:
        if id(tensor) in self.known:
            return tensor
        param = super()._stand_in(tensor)
        if param is tensor:
            caller = self._closure._caller
            # It has a value for each example of an outer `vmap`, so no op could take it here.
            if type(tensor._array) is Batched and caller and caller.follows(tensor._array):
                raise _Discovery(self._closure, [tensor])
            self.strangers[id(tensor)] = tensor
        return param


def require_same(saved: Any, again: Any) -> None:
    """Raise unless the function gave in backward the values that it gave in forward."""
    size = np.max(np.abs(saved), initial=0, where=np.isfinite(saved))
    if not np.allclose(again, saved, 0, _TOLERANCE * size, equal_nan=True):
        raise RuntimeError(
            "the solver's function gives other values in backward than it gave in forward, so the "
            "gradient would be wrong. Pass random draws, and arrays or attributes that change, "
            "through `args`, which are kept as they were."
        )


def nodes_below(root: Node | None, stop_at: Sequence[Node | None] = ()) -> Iterator[Node]:
    """Each node of a graph, once."""
    todo, seen = [root], set(stop_at)
    while todo:
        if (node := todo.pop()) is not None and node not in seen:
            seen.add(node)
            todo += node.parents
            yield node


def on_arrays(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function that only helps the solver along, such as a Jacobian, for a plain result."""
    result = function(*args)
    return np.array(operand(result)) if holds_tensor(result) else result


def as_tensor(result: Any) -> Tensor:
    """What the user's function returned, which may be a list."""
    if result is None:
        raise TypeError("the solver's function returned None. Return its values.")
    result = operand(result)
    return result if isinstance(result, Tensor) else wrap(np.array(result))


def _holds(tree: Any, kind: type) -> bool:
    return any(isinstance(x, kind) for _, x in trees.items(tree))


def _copied(x: Any) -> Any:
    return x.copy() if isinstance(x, np.ndarray) else x


def _with_own_names(function: Callable[..., Any]) -> Callable[..., Any]:
    """A copy whose outside names keep their present values, even one that a loop binds again."""
    if not isinstance(function, types.FunctionType):
        return function
    cells = [types.CellType() for _ in function.__closure__ or ()]
    for cell, original in zip(cells, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # a name that has no value yet
            cell.cell_contents = original.cell_contents
    names, defaults = dict(function.__globals__), function.__defaults__
    copy = types.FunctionType(function.__code__, names, function.__name__, defaults, tuple(cells))
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
