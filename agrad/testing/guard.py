"""Watching one pytest test for calls that it leaves open, never awaits, or hangs in."""

from __future__ import annotations

import asyncio
import functools
import gc
import inspect
import re
import sys
import threading
import unittest
import warnings
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from types import CoroutineType
from typing import Any

import anyio.lowlevel
import pytest

import agrad as ag

# The qualified names of the coroutines that make calls. A transform is named as in `grad(loss)`.
_OURS = (
    rf"{re.escape(ag.Tensor.backward.__qualname__)}|backward|compute|grad|gradcheck|gradgradcheck"
    r"|(?:grad|value_and_grad|jacobian|jacfwd|jacrev|hessian|hvp|jvp|vjp|pullback|vmap|batched)"
    r"\(.*\)"
)
_NEVER_AWAITED = re.compile(rf"coroutine '({_OURS})' was never awaited")
_TURNS = 16  # of the loop, in which tasks made on a test's last line get to start their calls


class Guard:
    """Collects `findings` about one test, each a paragraph for its report."""

    def __init__(self, item: pytest.Function, timeout: float) -> None:
        self.findings: list[str] = []
        self._item = item
        self._timeout = timeout
        self._timer = threading.Timer(timeout, self._report_hang)
        self._timer.daemon = True
        self._cancel: Callable[[], object] | None = None  # set while an asyncio test runs
        self._known = {call.number for call in ag.open_calls()}  # a fixture's, or reported

    def run(self) -> None:
        """Run the test, and fail it if there are findings."""
        __tracebackhide__ = True
        try:
            with self._wrapping_async_test(), self._finding_unawaited():
                if self._timeout:
                    self._timer.start()
                try:
                    self._item.runtest()
                finally:
                    self.stop_timer()
                    self._find_open_calls()
        finally:
            # A test that fails by itself keeps its own error, and the findings may well be why.
            if report := "\n\n".join(self.findings):
                self._item.add_report_section("call", "agrad", report)
        if report:
            pytest.fail(report, pytrace=False)

    def stop_timer(self) -> None:
        self._timer.cancel()
        if self._timer.is_alive():
            self._timer.join()

    @contextmanager
    def _wrapping_async_test(self) -> Iterator[None]:
        __tracebackhide__ = True
        test, case = self._item.obj, self._item.instance
        with pytest.MonkeyPatch.context() as patch:
            if inspect.iscoroutinefunction(test):
                patch.setattr(self._item, "obj", self._on_its_loop(test))
                if isinstance(case, unittest.TestCase):  # it looks the method up by itself
                    patch.setitem(vars(case), self._item.name, self._item.obj)
            yield

    def _on_its_loop(self, test: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
        """Look for open calls before the test's runner closes its loop, which cancels them."""

        @functools.wraps(test)
        async def guarded(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            self._known.update(call.number for call in ag.open_calls())  # those of `asyncSetUp`
            try:
                result = await self._cancellable(test(*args, **kwargs))
                for _ in range(_TURNS):
                    await anyio.lowlevel.checkpoint()
                    self._find_open_calls()
                return result
            finally:
                self._find_open_calls()

        return guarded

    async def _cancellable(self, test: Awaitable[Any]) -> Any:
        __tracebackhide__ = True
        loop = asyncio._get_running_loop()
        if loop is None:  # Trio
            return await test
        deadline = asyncio.timeout(None)

        def expire() -> None:
            if self._cancel is not None:
                deadline.reschedule(loop.time())

        try:
            async with deadline:
                self._cancel = lambda: loop.call_soon_threadsafe(expire)
                return await test
        except TimeoutError:
            if not deadline.expired():
                raise
        finally:
            self._cancel = None

    def _report_hang(self) -> None:
        """Runs on the timer's thread, so it works while the loop is blocked too."""
        calls = ag.open_calls()
        self._known.update(call.number for call in calls)
        listing = "\n".join(["Open calls:", *map(str, calls)]) if calls else "No call is open."
        report = f"The test was still running after {self._timeout:g} s. {listing}"
        self.findings.append(report)
        # Print now, past the capture: a test that cannot be cancelled never gets a report.
        capture = self._item.config.pluginmanager.getplugin("capturemanager")
        with capture.global_and_fixture_disabled() if capture else nullcontext():
            print(f"\nagrad: {self._item.nodeid}\n{report}", file=sys.stderr, flush=True)
        if (cancel := self._cancel) is not None:
            with suppress(RuntimeError):  # the loop has just closed
                cancel()

    def _find_open_calls(self) -> None:
        if calls := [call for call in ag.open_calls() if call.number not in self._known]:
            self._known.update(call.number for call in calls)
            self.findings.append(
                "The test left calls open. Await their tasks before it ends, or cancel them and "
                "await that.\n" + "\n".join(map(str, calls))
            )

    @contextmanager
    def _finding_unawaited(self) -> Iterator[None]:
        """Python warns of those that are dropped. Those that something still holds are sought."""
        __tracebackhide__ = True
        earlier = _unstarted()  # held meanwhile, so that they cannot warn during this test
        with warnings.catch_warnings():
            show_others = warnings.showwarning

            def show(message: Any, category: Any, filename: str, line: int, *rest: Any) -> None:
                if match := _NEVER_AWAITED.match(str(message)):
                    self._found_unawaited(match[1], f" It was dropped at {filename}:{line}.")
                else:
                    show_others(message, category, filename, line, *rest)

            warnings.filterwarnings("always", _NEVER_AWAITED.pattern, RuntimeWarning)
            warnings.showwarning = show  # type: ignore[assignment]
            try:
                yield
            finally:
                for coroutine in _unstarted() - earlier:
                    self._found_unawaited(coroutine.__qualname__, "")
                    coroutine.close()  # or Python would warn of it during some later test

    def _found_unawaited(self, name: str, where: str) -> None:
        name = name.replace(ag.Tensor.backward.__qualname__, "backward")
        self.findings.append(
            f"The test never awaited `{name}`, so it did not run.{where} Put `await` before it."
        )


def _unstarted() -> set[CoroutineType[Any, Any, Any]]:
    return {
        x
        for x in gc.get_objects()
        if type(x) is CoroutineType
        and inspect.getcoroutinestate(x) == inspect.CORO_CREATED
        and re.fullmatch(_OURS, x.__qualname__)
    }
