"""A tensor's side of autograd: `backward`, `.grad` and hooks."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any, Self, cast

from numpy.typing import NDArray

from agrad.engine.backward.arguments import backward_call
from agrad.engine.backward.gradients import accept
from agrad.engine.drivers import awaited, blocking
from agrad.forks import GRAPH_LOCK
from agrad.graph.interpreter import unrepeatable
from agrad.graph.leaf import Leaf, Version
from agrad.graph.node import Node, refuse_partial
from agrad.graph.value import Tensor, Value, as_value, wrap
from agrad.graph.views import ReadOnly
from agrad.primitives.operands import Operand
from agrad.tensors.roots import make_root

_SNAPSHOT = ReadOnly(
    ".grad is a read-only snapshot. Edit the gradient in `with t.mutable_grad() as array:`, or "
    "replace it, as in `t.grad = t.grad * 0.5`."
)


class Handle:
    """What registering a hook returns. As a context manager, it removes the hook at the end."""

    def __init__(self, hooks: dict[object, Any], hook: Callable[..., Any]) -> None:
        if not callable(hook):
            raise TypeError(f"a hook must be a function, not {type(hook).__name__}.")
        self._hooks, self._key = hooks, object()
        hooks[self._key] = hook

    def remove(self) -> None:
        """Stop calling the hook. Safe at any time, from any thread, and more than once."""
        self._hooks.pop(self._key, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def snapshot(grad: Any) -> Tensor | None:
    return None if grad is None else _SNAPSHOT.guard(as_value(grad))


class Gradients(Value):
    """Everything about gradients."""

    __slots__ = ("_leaf",)
    _leaf: Leaf  # set once the tensor is a leaf that requires grad, or retains its gradient

    @property
    def requires_grad(self) -> bool:
        """Whether operations on this tensor are recorded."""
        return self._node is not None

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        self.requires_grad_(requires_grad)

    @property
    def is_leaf(self) -> bool:
        """Whether this tensor was made directly, rather than by a recorded op."""
        return self._node is None or type(self._node) is Version

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Start or stop recording operations on a leaf, and return it."""
        with GRAPH_LOCK:
            if requires_grad == self.requires_grad:
                return self
            if not self.is_leaf:
                raise RuntimeError(
                    "only a leaf can stop requiring grad, and this tensor was computed. Use "
                    "t.detach() to get its values without the graph."
                )
            self._node = Version(self._ensure_leaf()) if requires_grad else None
            make_root(self)  # a leaf is updated by itself, even if it began as a view
        return self

    @property
    def grad(self) -> Tensor | None:
        """The gradient so far, as a read-only snapshot, or None. Set it to None to clear it."""
        unrepeatable("reads .grad")
        leaf = self._accumulator()
        return None if leaf is None else snapshot(leaf.read())

    @grad.setter
    def grad(self, grad: Operand | None) -> None:
        unrepeatable("sets .grad")
        if grad is not None:
            leaf = self._ensure_leaf()
            leaf.replace(accept(grad, leaf, "the value given to .grad", keep_graph=True))
        elif (known := self._accumulator()) is not None:
            known.replace(None)

    def mutable_grad(self) -> AbstractContextManager[NDArray[Any]]:
        """Lend the gradient (zeros, if there is none) as an array to edit in place.

        The edit takes effect when the block ends without an error. What other calls commit
        meanwhile is added on top of it.

        >>> w = ag.tensor([1.0, 2.0], requires_grad=True)
        >>> (w * w).sum().backward_sync()
        >>> with w.mutable_grad() as grad:
        ...     grad[0] = 0
        >>> w.grad.tolist()
        [0.0, 4.0]
        """
        unrepeatable("edits .grad")
        return self._ensure_leaf().lend()

    async def backward(
        self,
        gradient: Operand | None = None,
        *,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: Tensor | Iterable[Tensor] | None = None,
        max_staleness: int | None = None,
    ) -> None:
        """Add this tensor's gradient to `.grad` of each leaf, while the loop keeps running.

        If the call fails or is cancelled, no `.grad` changes.

        Args:
            gradient: The gradient with respect to this tensor. A real scalar needs none.
            retain_graph: Keep the saved values for another call. Defaults to `create_graph`.
            create_graph: Record the backward pass, for higher derivatives.
            inputs: Write `.grad` of these tensors only.
            max_staleness: How many writes to a leaf since the forward pass are accepted in
                silence. More raise `StaleGraphError`. By default, any write gives a warning.
        """
        await awaited.run(
            backward_call(self, gradient, retain_graph, create_graph, inputs, max_staleness)
        )

    def backward_sync(
        self,
        gradient: Operand | None = None,
        *,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: Tensor | Iterable[Tensor] | None = None,
        max_staleness: int | None = None,
    ) -> None:
        """The blocking twin of `backward`: the same bits, computed on this thread."""
        blocking.run(
            backward_call(self, gradient, retain_graph, create_graph, inputs, max_staleness)
        )

    def register_hook(self, hook: Callable[[Tensor], Any]) -> Handle:
        """Call `hook(grad)`, plain or async, with this tensor's whole gradient in each call.

        If it returns a tensor or an array, that replaces the gradient.
        """
        node = self._recorded_node("register a hook on")
        return Handle((node.leaf if type(node) is Version else node).ensure_extras().hooks, hook)

    def register_post_accumulate_grad_hook(self, hook: Callable[[Tensor], Any]) -> Handle:
        """Call `hook(tensor)`, plain or async, after each call that adds to its `.grad`."""
        node = self._recorded_node("register a hook on")
        if type(node) is not Version:
            raise RuntimeError(
                "only a leaf accumulates a gradient, and this tensor was computed. Use "
                "register_hook() to see its gradient."
            )
        return Handle(node.leaf.after_commit, _AfterCommit(hook, self, node.leaf))

    def retain_grad(self) -> None:
        """Make `backward()` fill `.grad` of this tensor, although it is not a leaf."""
        node = self._recorded_node("retain the gradient of")
        if type(node) is not Version and not (leaf := self._ensure_leaf()).retaining:
            leaf.retain_at(node)

    def _retained_leaf(self) -> Leaf:
        self.retain_grad()
        return self._ensure_leaf()

    def _accumulator(self) -> Leaf | None:
        node = self._node
        return node.leaf if type(node) is Version else getattr(self, "_leaf", None)

    def _ensure_leaf(self) -> Leaf:
        if self._array.dtype.kind not in "fc":
            raise RuntimeError(
                f"only floats and complex numbers have gradients, not {self._array.dtype}. Convert "
                "with t.astype(float)."
            )
        with GRAPH_LOCK:
            self._leaf = self._accumulator() or Leaf(self._array)
            return self._leaf

    def _recorded_node(self, action: str) -> Node:
        unrepeatable("registers a hook or retains a gradient")
        if self._node is None:
            raise RuntimeError(
                f"cannot {action} a tensor that does not require grad. Create it, or what it is "
                "computed from, with requires_grad=True."
            )
        refuse_partial(self._node)
        return self._node


class _AfterCommit:
    """A post-accumulate hook with its tensor. The leaf holds this, so both references are weak."""

    def __init__(self, hook: Callable[[Tensor], Any], tensor: Value, leaf: Leaf) -> None:
        if not callable(hook):
            raise TypeError(f"a hook must be a function, not {type(hook).__name__}.")
        self.__wrapped__ = hook
        self._tensor, self._leaf = weakref.ref(tensor), weakref.ref(leaf)

    def __call__(self) -> Any:
        tensor = self._tensor()
        if tensor is None:  # only the graph is left of it, so make another like it
            leaf = cast(Leaf, self._leaf())
            tensor = wrap(leaf.value, Version(leaf))
        return self.__wrapped__(cast(Tensor, tensor))
