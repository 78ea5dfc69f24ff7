"""The tutorial's programs, saved and run as it tells a reader to."""

import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

from tests.support import ROOT

PAGE = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
BLOCKS = re.findall(
    r'^```python title="(.*?)"\n(.*?)^```\n(?:\n```text\n(.*?)^```)?',
    PAGE,
    re.DOTALL | re.MULTILINE,
)
PROGRAMS = {name: code for name, code, _ in BLOCKS}
OUTPUTS = {name: output for name, _, output in BLOCKS}


def run(name, folder, address=None):
    code = PROGRAMS[name]
    (folder / name).write_text(code.replace("http://127.0.0.1:8000", address) if address else code)
    result = subprocess.run([sys.executable, name], cwd=folder, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@contextmanager
def service(folder):
    """Run the page's command on a free port, give the address, and end with Ctrl-C."""
    (folder / "service.py").write_text(PROGRAMS["service.py"])
    command = re.search(r"^uvicorn .*", PAGE, re.MULTILINE)[0].replace("8000", "0").split()
    with subprocess.Popen(
        [sys.executable, "-m", *command], cwd=folder, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            found = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in process.stderr)
            yield next(filter(None, found))[0]
        finally:
            process.send_signal(signal.SIGINT)
            log = process.communicate()[1]
    assert "Traceback" not in log and "Warning" not in log


def test_every_program_is_one_that_is_tested_here():
    assert list(PROGRAMS) == ["first.py", "together.py", "train.py", "service.py", "teach.py"]


@pytest.mark.parametrize("name", ["first.py", "together.py"])
def test_a_program_prints_what_the_page_shows(name, tmp_path):
    assert run(name, tmp_path) == OUTPUTS[name]


def test_the_loop_ticks_while_the_network_trains(tmp_path):
    loss, ticks = re.search(r"loss: (.*), .* (\d+) times", run("train.py", tmp_path)).groups()
    assert float(loss) < 0.01
    assert int(ticks) > 1


def test_the_service_learns_withstands_bad_points_and_remembers_after_a_restart(tmp_path):
    with service(tmp_path) as address:
        printed = run("teach.py", tmp_path, address)
        learned = httpx.get(f"{address}/predict?x=1.5").json()
        for points in [], [[1e30, 0]], [[1]], [["nan", 0]]:
            assert httpx.post(f"{address}/learn", json=points).status_code == 422
        assert httpx.get(f"{address}/predict?x=nan").status_code == 422

    before, after = map(float, re.findall(r"about (.*)", printed))
    assert abs(after - 0.997) < 0.1 < abs(before - 0.997)
    with service(tmp_path) as address:
        assert httpx.get(f"{address}/predict?x=1.5").json() == learned
        httpx.post(f"{address}/learn", json=[[10, 10]]).raise_for_status()  # an outlier
        assert abs(httpx.get(f"{address}/predict?x=1.5").json()["y"] - learned["y"]) < 0.5
