"""Running the user's function on a worker: in the client's mode, with draws that repeat."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import inspect
import os
import platform
import random
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from dask.utils import funcname
from distributed import get_worker

import agrad as ag
from agrad import nn
from agrad.distributed.parcels import Parcel, Values, settled

T = TypeVar("T")

_HOST = platform.node()


@dataclasses.dataclass(frozen=True)
class Setting:
    """What a function runs under, besides its arguments."""

    name: str
    seed: int
    recording: bool
    origin: tuple[str, int]  # the client's host and process

    @classmethod
    def for_call(cls, function: Any) -> Setting:
        """Check a function on the client, and draw its seed from the calling task's generator."""
        if not callable(function):
            raise TypeError(f"fn must be a function, not {type(function).__name__}.")
        if inspect.iscoroutinefunction(function):
            raise TypeError(
                "fn runs on a worker's thread, so it must be a plain function, not `async def`."
            )
        seed = int(nn.generator().integers(2**62))
        return cls(funcname(function), seed, ag.is_grad_enabled(), (_HOST, os.getpid()))


@dataclasses.dataclass(frozen=True)
class Job:
    """A function and its arguments, as they are sent."""

    setting: Setting
    parcel: Parcel
    values: Values

    def __sizeof__(self) -> int:
        return self.parcel.__sizeof__() + self.values.__sizeof__()

    def open(self, data: Sequence[Any]) -> tuple[Any, list[ag.Tensor]]:
        """The contents, which the caller may change freely, and the tensors among them."""
        tensors = self.values.leaves()
        return self.parcel.copy().open(tensors, resident(data)), tensors

    def run(self, work: Callable[[], T], shard: int | None = None) -> T:
        """Call `work` in the client's grad mode, with the draws of this job and shard."""
        setting = self.setting

        def isolated() -> T:
            seed = setting.seed + (shard or 0)
            nn.manual_seed(seed)
            with (
                ag.enable_grad() if setting.recording else ag.no_grad(),
                _global_draws(seed) if _is_alone(setting.origin) else contextlib.nullcontext(),
            ):
                return work()

        try:
            return contextvars.copy_context().run(isolated)
        except Exception as error:
            # As text too: Dask drops a traceback that is long, and the client may lack the source.
            frames = traceback.extract_tb(error.__traceback__)
            ours = os.path.dirname(__file__)
            lines = traceback.format_list([f for f in frames if not f.filename.startswith(ours)])
            where = "" if shard is None else f", for shard {shard}"
            heading = f"Raised on the worker {get_worker().address}{where}.\n"
            error.add_note("".join([heading, *lines]).rstrip())
            raise


def resident(data: Any) -> Any:
    """Data that the cluster holds, as a function may see it: later calls need it unchanged."""
    if type(data) is np.ndarray:
        return settled(data)
    if isinstance(data, ag.Tensor):
        if data.requires_grad and ag.is_grad_enabled():
            raise ag.NotDifferentiableError(
                "a shard or a future holds a tensor that requires grad, and its gradient would be "
                "lost. Pass the tensor itself as a parameter, or store t.detach()."
            )
        return ag.tensor(settled(data.numpy()), copy=False)
    if type(data) in (list, tuple):
        return type(data)(map(resident, data))
    if type(data) is dict:
        return {key: resident(value) for key, value in data.items()}
    return data


def _is_alone(origin: tuple[str, int]) -> bool:
    """Whether nothing else in this process draws from the global generators meanwhile."""
    return origin != (_HOST, os.getpid()) and get_worker().state.nthreads == 1


@contextlib.contextmanager
def _global_draws(seed: int) -> Iterator[None]:
    numpy_state, python_state = np.random.get_state(legacy=False), random.getstate()
    np.random.seed(divmod(seed, 2**32))
    random.seed(f"random {seed}")  # the same integer would give both the same stream
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
