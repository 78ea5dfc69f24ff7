"""The manual's search, on the built site."""

import functools
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    build = [sys.executable, "-m", "mkdocs", "build", "-q", "-f", ".mkdocs.yml", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("query", "entry"),
    [
        ("np.einsum", "operations.html#agrad.einsum"),
        ("ag.exp", "operations.html#agrad.exp"),
        ("optim.Adam", "reference.html#agrad.optim.Adam"),
        ("ag.grad", "reference.html#agrad.grad"),
        ("ag.tensor", "reference.html#agrad.tensor"),
        ("stats.norm", "scipy.html#agrad.scipy.stats.norm"),
    ],
)
def test_the_first_result_for_a_name_is_its_own_entry(chromium, site, query, entry):
    with chromium.new_page() as page:
        page.goto(f"{site}/index.html?q={query}")
        first = page.locator(".md-search-result__link[href*='#']").first
        assert first.get_attribute("href") == f"{site}/{entry}"
        first.click()
        page.locator(":target").wait_for(state="attached")
