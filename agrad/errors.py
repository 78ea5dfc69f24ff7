"""agrad's errors and warnings, and the way to find the user's line that caused one."""

import os
import sys
import warnings
from types import FrameType

import numpy as np

_LIBRARY_FOLDERS = (os.path.dirname(__file__) + os.sep, os.path.dirname(np.__file__) + os.sep)


class GraphFreedError(RuntimeError):
    """A call needs values that an earlier call has freed."""

    __module__ = "agrad"


class StaleGraphError(RuntimeError):
    """A leaf was written more than `max_staleness` times since the forward pass read it."""

    __module__ = "agrad"


class NotDifferentiableError(TypeError, RuntimeError):
    """An operation would have dropped the gradient of a tensor that is being recorded."""

    __module__ = "agrad"


class GradientShapeError(RuntimeError, ValueError):
    """A gradient does not have the shape of the tensor that it belongs to."""

    __module__ = "agrad"


class NestingError(RecursionError):
    """Calls are nested deeper than `configure(max_depth=...)` allows."""


class StaleGradientWarning(UserWarning):
    """A gradient is right for the value that the forward pass saw, which has since changed."""

    __module__ = "agrad"


class StaleViewWarning(UserWarning):
    """A view is used after a write to its base, which it does not show, though NumPy's would."""

    __module__ = "agrad"


class GradientOrderWarning(UserWarning):
    """Gradients are added as they arrive, so their last bits may differ from run to run."""

    __module__ = "agrad"


class JitWarning(UserWarning):
    """A function under `ag.func.jit` gives the right results, but no sooner."""

    __module__ = "agrad"


class DebugWarning(UserWarning):
    """A finding of debug mode."""

    __module__ = "agrad"


def is_library_file(filename: str) -> bool:
    """Whether code in this file is agrad's or NumPy's, as opposed to the user's."""
    return filename.startswith(_LIBRARY_FOLDERS)


def user_frame(frame: FrameType) -> FrameType:
    """The innermost frame, from `frame` outwards, that runs the user's code."""
    while frame.f_back is not None and is_library_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def user_line() -> tuple[str, int]:
    """The file and line of the user's code that is running."""
    frame = user_frame(sys._getframe())
    return frame.f_code.co_filename, frame.f_lineno


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the user's line, however deep inside agrad we are."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and is_library_file(frame.f_code.co_filename):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
