"""agrad's pytest plugin. It does nothing to a test without the `agrad_guard` marker or fixture.

pytest imports it into every project that has agrad installed, before that project's conftest.py
can set NumPy's threads. So it is installed outside the package, and imports agrad only for a
guarded test.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from agrad.testing.guard import Guard

_NAME = "agrad_guard"
_RUNNING: pytest.StashKey[Guard] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini(
        "agrad_timeout",
        f"seconds after which a test under {_NAME} counts as hung; 0 for never",
        default="60",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{_NAME}(timeout=None): fail if the test leaves an agrad call open, never awaits one, or "
        "hangs for `timeout` seconds",
    )


@pytest.fixture
def agrad_guard() -> None:
    """Fail the test if it leaves an agrad call open, never awaits one, or hangs."""


# Not a hook wrapper: before pluggy 1.1, which pytest 7 allows, a wrapper cannot fail a test.
@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    marker = item.get_closest_marker(_NAME)
    if not isinstance(item, pytest.Function) or not (marker or _NAME in item.fixturenames):
        return
    from agrad.testing.guard import Guard

    guard = Guard(item, _timeout(item.config, marker))
    runtest = item.runtest

    def guarded() -> None:
        __tracebackhide__ = True
        item.runtest = runtest  # type: ignore[method-assign]
        item.config.stash[_RUNNING] = guard
        try:
            guard.run()
        finally:
            del item.config.stash[_RUNNING]

    item.runtest = guarded  # type: ignore[method-assign]


def pytest_enter_pdb(config: pytest.Config) -> None:
    if (guard := config.stash.get(_RUNNING, None)) is not None:
        guard.stop_timer()


def _timeout(config: pytest.Config, marker: pytest.Mark | None) -> float:
    settings = dict(marker.kwargs) if marker else {}
    given = settings.pop("timeout", None)
    if settings or (marker and marker.args):
        pytest.fail(f"{_NAME} takes one keyword only, as in {_NAME}(timeout=5).", pytrace=False)
    if given is None:
        given = config.getini("agrad_timeout")
    try:
        seconds = float(given)
    except (TypeError, ValueError):
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        message = f"the timeout of {_NAME} must be a number of seconds, or 0 for none: {given!r}."
        pytest.fail(message, pytrace=False)
    return seconds
