"""The pytest plugin, on a user's suite, in a pytest of its own."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import pytest

from tests.support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
PLUGIN = PROJECT["entry-points"]["pytest11"]["agrad"]
RUNNERS = {
    "pytest-asyncio": (
        "-p pytest_asyncio.plugin -o asyncio_mode=auto "
        "-o asyncio_default_fixture_loop_scope=function"
    ),
    "anyio": "-p anyio.pytest_plugin",
}
BACKEND = "import pytest\n@pytest.fixture(autouse=True)\ndef anyio_backend():\n    return {!r}\n"


class Report(NamedTuple):
    failures: dict[str, str | None]  # by test: its text, or None if it passed
    stdout: str
    stderr: str


def run_pytest(folder, options, backend="asyncio", plugin=PLUGIN):
    (folder / "conftest.py").write_text(BACKEND.format(backend))
    # Plugins are named, so it makes no difference whether agrad is installed.
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    # `make test-lowest` names a folder that holds an older pytest than these tests run on.
    env["PYTHONPATH"] = os.pathsep.join([str(ROOT), os.environ.get("AGRAD_OLD_PYTEST", str(ROOT))])
    options = f"-p {plugin} {options} --strict-markers --tb=short --junit-xml=report.xml"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options.split()],
        cwd=folder,
        env=env,
        capture_output=True,
        text=True,
        timeout=150,
    )
    assert done.returncode == pytest.ExitCode.TESTS_FAILED, done.stdout + done.stderr
    cases = ElementTree.parse(folder / "report.xml").iter("testcase")
    failures = {case.get("name"): "".join(case.itertext()) or None for case in cases}
    return Report(failures, done.stdout, done.stderr)


@pytest.fixture(scope="module", params=RUNNERS)
def report(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    shutil.copy(Path(__file__).with_name("suite.py"), folder / "test_suite.py")
    return run_pytest(folder, RUNNERS[request.param])


def test_sound_tests_pass_and_so_do_those_that_did_not_opt_in(report):
    assert [name for name, text in report.failures.items() if text is None] == [
        "test_tidy[2]",
        "test_cancels_and_waits",
        "test_tidy_under_unittest",
        "test_has_a_fixture_with_a_call",
        "test_has_not_opted_in",
    ]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("test_fails_by_itself", "TimeoutError: its own"),
        ("test_leaves_a_call", "left calls open"),
        ("test_leaves_a_call_under_the_fixture", "left calls open"),
        ("test_leaves_a_call_some_tasks_down", "left calls open"),
        ("test_leaves_a_call_under_unittest", "left calls open"),
        ("test_hangs_under_unittest", "still running after 0.2 s"),
        ("test_forgets_backward", "never awaited `backward`"),
        ("test_forgets_backward", "test_suite.py:"),
        ("test_forgets_in_a_plain_test", "never awaited `backward`"),
        ("test_forgets_and_keeps", "never awaited `grad(square)`"),
        ("test_forgets_compute", "never awaited `compute`"),
        ("test_forgets_batched", "never awaited `batched(abs)`"),
        ("test_forgets_a_check", "never awaited `gradcheck`"),
        ("test_hangs", "still running after 0.2 s"),
        ("test_hangs", "`await asyncio.Event().wait()  # for ever`"),
        ("test_blocks", "still running after 0.01 s. No call is open."),
        ("test_has_a_bad_timeout", "number of seconds"),
        ("test_has_a_bad_marker", "agrad_guard(timeout=5)"),
    ],
)
def test_a_failure_says_why(report, name, message):
    assert message in report.failures[name]


def test_a_test_that_fails_by_itself_is_also_told_what_it_forgot(report):
    section = report.stdout.split("_ test_forgets_and_so_fails _")[1].split("_ test_hangs _")[0]

    assert "assert None is not None" in section
    assert "never awaited `backward`" in section


def test_a_hang_is_printed_at_once_past_the_capture(report):
    assert "test_hangs\nThe test was still running after 0.2 s. Open calls:\ncall" in report.stderr


def test_the_guard_works_under_trio_and_by_the_plugins_other_name(tmp_path):
    (tmp_path / "test_trio.py").write_text(
        "import agrad as ag\n"
        "w = ag.tensor(1.0, requires_grad=True)\n"
        "async def test_tidy(agrad_guard):\n"
        "    await ag.to_thread((w * 2).backward_sync)\n"
        "async def test_forgets(agrad_guard):\n"
        "    (w * 2).backward()\n"
    )

    options = RUNNERS["anyio"] + " -o agrad_timeout=0"
    failures = run_pytest(tmp_path, options, "trio", plugin="agrad.testing.plugin").failures

    assert failures["test_tidy"] is None
    assert "never awaited `backward`" in failures["test_forgets"]


def test_the_plugin_imports_neither_agrad_nor_numpy_until_a_test_is_guarded(tmp_path):
    (tmp_path / "test_imports.py").write_text(
        "import sys\n"
        "def test_unguarded():\n"
        "    assert not {'agrad', 'numpy'} & set(sys.modules)\n"
        "def test_guarded(agrad_guard):\n"
        "    assert 'agrad' not in sys.modules\n"
    )

    failures = run_pytest(tmp_path, "").failures

    assert failures["test_unguarded"] is None
    assert "assert 'agrad' not in" in failures["test_guarded"]


def test_the_checks_need_no_pytest():
    code = "import sys, agrad.testing; sys.exit('pytest' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, timeout=150).returncode == 0
