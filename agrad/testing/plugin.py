"""The pytest plugin. It does nothing to a test without the `agrad_guard` marker or fixture."""

from __future__ import annotations

import math
from collections.abc import Generator
from typing import Any

import pytest

from agrad.testing.guard import Guard

_NAME = "agrad_guard"
_RUNNING = pytest.StashKey[Guard]()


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


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, Any]:
    marker = item.get_closest_marker(_NAME)
    if not isinstance(item, pytest.Function) or not (marker or _NAME in item.fixturenames):
        return (yield)

    guard = item.config.stash[_RUNNING] = Guard(item, _timeout(item.config, marker))
    try:
        with guard.watching():
            result = yield
    except BaseException:
        if guard.findings:  # they may well be why it failed
            item.add_report_section("call", "agrad", "\n\n".join(guard.findings))
        raise
    finally:
        del item.config.stash[_RUNNING]
    if guard.findings:
        pytest.fail("\n\n".join(guard.findings), pytrace=False)
    return result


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
