"""Ctrl-C, which a terminal sends to a program and to the processes that it started."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support import ROOT

# A test run in the background inherits an ignored SIGINT.
LAUNCH = """
import runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
"""


@pytest.mark.parametrize(
    ("name", "options", "at_work"),
    [
        ("train_digits", [], "loss="),
        ("split_learning", [], "Step   0"),
        ("train_on_dask", ["--workers", "1", "--steps", "10000"], "step   0"),
    ],
)
def test_ctrl_c_stops_an_example_without_a_traceback(name, options, at_work):
    with subprocess.Popen(
        [sys.executable, "-u", "-c", LAUNCH, f"examples.{name}", *options],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
    ) as process:
        assert any(at_work in line for line in process.stdout)
        os.killpg(process.pid, signal.SIGINT)
        rest = process.stdout.read()  # ends once its children have ended too

    assert "Stopped." in rest
    assert "Traceback" not in rest
