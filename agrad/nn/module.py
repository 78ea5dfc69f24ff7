"""`Module`: a tree of named tensors that can be called, switched, saved and restored."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, Protocol, Self, TypeVar

from numpy.typing import DTypeLike

from agrad import Tensor, take_grads
from agrad.forks import GRAPH_LOCK
from agrad.graph.scalars import is_scalar
from agrad.modes import CALLS, MODE
from agrad.nn import loading, twins
from agrad.nn.assumptions import assume_unchanged
from agrad.nn.hooks import ForwardHook, Hooks
from agrad.nn.loading import IncompatibleKeys
from agrad.nn.parameter import Parameter, is_fixed
from agrad.nn.redirection import redirected
from agrad.nn.substitution import Substitution
from agrad.nn.tree import Tree

__all__ = ["IncompatibleKeys", "Module", "Parameter"]  # pickles look for all three here

P = ParamSpec("P")
R = TypeVar("R", covariant=True)


class _HasForward(Protocol[P, R]):
    """Lets a type checker give a call the signature of the module's own `forward`."""

    @property
    def forward(self) -> Callable[P, R]: ...


class Module(Tree):
    """The base class of layers and models. Subclass it and write `forward`, plain or async.

    Parameters and modules are found in its attributes, and in lists, tuples and dicts there.

    >>> class Scale(ag.nn.Module):
    ...     def __init__(self):
    ...         self.factor = ag.nn.Parameter(2.0)
    ...     def forward(self, x):
    ...         return self.factor * x
    >>> Scale()(3.0).item(), list(Scale().state_dict())
    (6.0, ['factor'])
    """

    training: bool = True
    forward: Callable[..., Any]
    _hook_registry: Hooks | None = None
    _optional_buffers: tuple[str, ...] = ()  # which a state dict may lack

    def __call__(self: _HasForward[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """`forward(*args, **kwargs)`, with the hooks around it."""
        module: Any = self
        if CALLS.get():
            self = module = redirected(module)
        if MODE.get().interpreter is not None:
            assume_unchanged(module)
        if module._hook_registry is None or not module._hook_registry.all:
            return self.forward(*args, **kwargs)
        output: R = module._hook_registry.call(module, args, kwargs)
        return output

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(vars(self).get(name), Parameter) and not isinstance(value, Parameter | None):
            raise TypeError(
                f"`{name}` is a Parameter, and would no longer be trained or saved. To change its "
                f"values, use `with ag.no_grad(): module.{name}.assign(values)`."
            )
        if self._buffers.get(name) and value is not None and is_fixed(vars(self).get(name)):
            raise ValueError(
                f"`{name}` is a saved buffer of a snapshot, and a new value would never reach the "
                "model. Run this on the module that the snapshot was taken from."
            )
        # A scalar is copied too, or `buffer *= decay` would make a new one and miss the module.
        is_buffer = name in self._buffers and value is not None
        if is_buffer and (not isinstance(value, Tensor) or is_scalar(value)):
            value = Tensor(value)
        super().__setattr__(name, value)

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """Add a tensor that is not trained. If `persistent`, it is part of `state_dict()`."""
        self._buffers = {**self._buffers, name: persistent}
        setattr(self, name, tensor)

    def register_forward_pre_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        task_only: bool = False,
    ) -> ForwardHook:
        """Call `hook(module, args)` before each `forward`. What it returns replaces `args`.

        With `with_kwargs`, it is `hook(module, args, kwargs)`, and may return `(args, kwargs)`.
        The other options are those of `register_forward_hook`.
        """
        made = ForwardHook(hook, is_pre=True, with_kwargs=with_kwargs, task_only=task_only)
        return self._add_hook(made, prepend)

    def register_forward_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        task_only: bool = False,
    ) -> ForwardHook:
        """Call `hook(module, args, output)` after each `forward`. A result replaces the output.

        Args:
            hook: A plain function. If `forward` is async, it gets the awaited output.
            prepend: Run it before the hooks that are already there.
            with_kwargs: Call `hook(module, args, kwargs, output)`.
            task_only: Run it for this task's calls alone, in `compute` and `to_thread` too, so
                that requests which share a model never see each other's activations.

        >>> layer, seen = ag.nn.ReLU(), []
        >>> with layer.register_forward_hook(lambda module, args, output: seen.append(output)):
        ...     _ = layer([-1.0, 2.0])
        >>> seen
        [tensor([0., 2.])]
        """
        made = ForwardHook(hook, is_pre=False, with_kwargs=with_kwargs, task_only=task_only)
        return self._add_hook(made, prepend)

    def apply(self, function: Callable[[Module], object]) -> Self:
        """Call `function` on each module inside this one, and then on this one."""
        with self._descending() as children:
            for _, child in children:
                child.apply(function)
            function(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Switch dropout and batch statistics on or off, for every task that shares this module."""
        self.training = mode
        with self._descending() as children:
            for _, child in children:
                child.train(mode)
        return self

    def eval(self) -> Self:
        """The same as `train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Unfreeze or freeze every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self) -> None:
        """Throw away the parameters' gradients, whichever task computed them."""
        take_grads(self.parameters())

    def astype(self, dtype: DTypeLike) -> Self:
        """Convert the float parameters, their gradients and the float buffers, in place.

        They stay the same objects, so ties and optimisers hold. Integers are left alone.
        """
        loading.convert(self, dtype)
        return self

    def snapshot(self) -> Self:
        """A twin of this module that is fixed at this instant, whatever steps come later.

        It copies no array, and has its own `training` flags. Its gradients go to this module's
        parameters, and its updates of running statistics to this module's buffers. Any other write
        to its parameters or saved buffers raises.

        >>> model = ag.nn.Sequential(ag.nn.Linear(2, 2), ag.nn.Dropout())
        >>> twin = model.snapshot().eval()
        >>> twin([3.0, 4.0]).sum().backward_sync()
        >>> model.training, model[0].bias.grad.tolist()
        (True, [1.0, 1.0])
        """
        return twins.snapshot(self)

    def state_dict(self) -> dict[str, Tensor]:
        """The parameters and buffers at one instant.

        The entries act as copies, although no array is copied: training does not change them, and
        writing to one changes no model. To edit a model, edit the dict and load it back.
        """
        tensors = self._tensors()
        with GRAPH_LOCK:  # an optimiser installs a whole step under this lock
            return {name: tensor.detach() for name, tensor in tensors.items()}

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> IncompatibleKeys:
        """Take on all these values, cast to this module's dtypes, or raise and change nothing.

        Args:
            state_dict: Tensors or arrays by name. A tied weight needs only one of its names.
            strict: Refuse missing and unexpected keys. Wrong shapes are refused either way.
        """
        return loading.load(self, state_dict, strict)

    def extra_repr(self) -> str:
        """The settings that `repr` shows."""
        return ""

    def __repr__(self) -> str:
        with self._descending() as children:
            lines = "".join(f"({name}): {child!r}\n" for name, child in children)
        inside = f"\n{textwrap.indent(lines, '  ')}" if lines else ""
        return f"{type(self).__name__}({self.extra_repr()}{inside})"

    def _assume_unchanged(self) -> None:
        """For `jit`, which lies below `nn`: a function may use this module without calling it."""
        assume_unchanged(self)

    def _add_hook(self, hook: ForwardHook, prepend: bool) -> ForwardHook:
        registry: Hooks = vars(self).setdefault("_hook_registry", Hooks())
        return registry.add(hook, prepend)

    def _call_with(
        self,
        dicts: Sequence[Mapping[str, Any]],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        tie_weights: bool,
        strict: bool,
    ) -> Any:
        """What `ag.func.functional_call` does. `func` lies below `nn`, and cannot import it."""
        return Substitution(redirected(self), dicts, tie_weights, strict).call(args, kwargs)
