"""The examples in the docs and the docstrings run.

A page's ```python blocks run in order, in one namespace and an empty folder, and may use
top-level await. A block marked ```py is a fragment, and is not run.
"""

import doctest
import importlib
import re
from pathlib import Path

import numpy as np
import pytest

import agrad as ag
from tests.pages import BLOCK, run_page

ROOT = Path(__file__).parent.parent
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if BLOCK.search(page.read_text(encoding="utf-8"))
]
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("agrad/**/*.py"))
    if ">>>" in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch):
    run_page(page, tmp_path, monkeypatch)


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_in_docstrings_print_what_they_say(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = doctest.testmod(importlib.import_module(name), globs={"ag": ag, "np": np})
    assert results.attempted
    assert not results.failed


def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    tables = (ROOT / "docs" / "operations.md").read_text(encoding="utf-8").partition("### `ag`")[2]
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", tables.partition("###")[0], re.MULTILINE))
    listed = {
        *re.findall(r"^::: agrad\.(\w+)$", reference, re.MULTILINE),  # a module with all its names
        *re.findall(r"`(\w+)`", first_cells),
        *re.findall(r"`ag\.(\w+)`", tables),
    }
    assert set(ag.__all__) - listed == set()
