"""Everything in `agrad.scipy` is tested, documented, and loaded only when it is used."""

import agrad as ag
from tests.ops.table import all_rows
from tests.scipy.catalog import PAGE, current_page, functions
from tests.support import run_script


def test_every_function_and_every_method_of_a_distribution_has_a_row():
    tested = {(row.name, word) for row in all_rows() for word in ["", *row.label.split()]}
    wanted = {(f"scipy.{name}", "") for name in functions()}
    for name in ag.scipy.stats.__all__:
        methods = getattr(ag.scipy.stats, name).methods
        wanted |= {(f"scipy.stats.{name}", method) for method in methods}
    assert wanted - tested == set()


def test_the_tables_are_current():
    is_current = PAGE.read_text(encoding="utf-8") == current_page()
    assert is_current, "docs/scipy.md is out of date: run `python -m tests.scipy.catalog`."


def test_each_part_is_loaded_on_first_use():
    script = """
        import sys, agrad as ag
        ag.scipy, ag.tensor(0).__array_namespace__()
        print("scipy" in sys.modules)
        ag.scipy.linalg
        print("scipy.linalg" in sys.modules, "scipy.stats" in sys.modules)
    """
    result = run_script(script)
    assert result.stdout.split() == ["False", "True", "False"], result.stderr
