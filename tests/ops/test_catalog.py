"""Every public op is tested and documented."""

import pytest

from tests.ops.catalog import NAMESPACES, PAGE, current_page, implementation, public_ops
from tests.ops.table import all_rows


@pytest.mark.parametrize("title", NAMESPACES)
def test_every_public_op_has_a_row(title):
    tested = {implementation(row.ours) for row in all_rows()}
    ops = public_ops(NAMESPACES[title])
    assert ops
    assert [names[0] for op, names in ops.items() if implementation(op) not in tested] == []


def test_the_table_of_operations_is_current():
    is_current = PAGE.read_text(encoding="utf-8") == current_page()
    assert is_current, "docs/operations.md is out of date: run `python -m tests.ops.catalog`."
