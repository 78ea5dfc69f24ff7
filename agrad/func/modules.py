"""A module as a function of its weights, so that transforms can reach them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import agrad


def functional_call(
    module: agrad.nn.Module,
    parameter_and_buffer_dicts: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """`module(*args, **kwargs)`, with the given values in place of its parameters and buffers.

    The call runs on a twin of the module, so other tasks may use the module meanwhile. Running
    statistics go to the buffers that you give as tensors, and otherwise to the module's own.

    Args:
        module: Its `forward` may be async, and then the result is to be awaited.
        parameter_and_buffer_dicts: Tensors or arrays by dotted name, or several such dicts. A name
            that the module lacks is an error.
        args: A tuple of arguments. Anything else is the only argument.
        kwargs: Keyword arguments.
        tie_weights: A value for one name of a tied weight serves for all its names.
        strict: Every parameter and buffer must be given.

    >>> model = ag.nn.Linear(2, 1, bias=False)
    >>> def output(params, x):
    ...     return ag.func.functional_call(model, params, (x,)).sum()
    >>> ag.func.grad(output)({"weight": np.zeros((1, 2))}, np.array([3.0, 4.0]))
    {'weight': array([[3., 4.]])}
    """
    if not hasattr(module, "_call_with"):
        raise TypeError(f"functional_call takes an nn.Module first, not {type(module).__name__}.")
    given = parameter_and_buffer_dicts
    dicts = given if isinstance(given, Sequence) else [given]
    if not all(isinstance(item, Mapping) for item in dicts):
        raise TypeError(
            "functional_call takes the values in a dict by name, as in "
            f"dict(module.named_parameters()), and not {given!r:.60}."
        )
    if not isinstance(args, tuple):
        args = () if args is None else (args,)
    return module._call_with(dicts, args, kwargs or {}, tie_weights, strict)
