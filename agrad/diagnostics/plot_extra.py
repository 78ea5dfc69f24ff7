"""The message for a picture that is asked for without the libraries that draw it."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def plot_extra() -> Iterator[None]:
    """Around the imports of what the `plot` extra installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"pictures need agrad's `plot` extra, and `{error.name}` is missing. Run "
            '`pip install ".[plot]"` in your copy of agrad.',
            name=error.name,
        ) from error
