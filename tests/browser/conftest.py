"""The real service on 127.0.0.1, and its page in headless Chromium."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
DEVICES = {
    "mouse": {"viewport": {"width": 1100, "height": 800}},
    "touch": {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True},
}


class Server:
    port = 0

    def start(self):
        """The first start picks a free port, and later ones take it again."""
        command = [sys.executable, "examples/online_service.py", "--port", str(self.port)]
        self.process = subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True)
        found = (re.search(r"http://127\.0\.0\.1:(\d+)", line) for line in self.process.stderr)
        self.address, self.port = next(filter(None, found)).group(0, 1)

    def stop(self):
        self.process.kill()
        assert "Traceback" not in self.process.communicate()[1]


@pytest.fixture(scope="session")
def server():
    server = Server()
    server.start()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def chromium():
    from playwright.sync_api import sync_playwright  # `make test` collects this file without it

    names = [os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        pytest.fail("Install Chromium, or set CHROMIUM to its path.", pytrace=False)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture(params=DEVICES)
def user(request, chromium, server):
    from tests.browser.user import User

    with chromium.new_context(**DEVICES[request.param]) as context:
        assert context.request.post(f"{server.address}/reset").ok
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(server.address)
        user = User(page, touch=request.param == "touch")
        user.sees("#accuracy", "%")
        yield user
    assert not errors
