"""SciPy reads SCIPY_ARRAY_API as it is imported, so this takes a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

PROGRAM = """
import numpy as np
import scipy.special

from tests.ops import test_table
from tests.ops.rows.special import ROWS

assert not isinstance(scipy.special.erf, np.ufunc)
for row in ROWS:
    row.dispatches = False  # through ag.special
    test_table.test_gradients_match_finite_differences_to_second_order(row, np.float64)
"""


def test_every_special_function_has_two_derivatives_under_scipys_array_api():
    environment = os.environ | {"SCIPY_ARRAY_API": "1"}
    root = Path(__file__).parents[3]
    subprocess.run([sys.executable, "-c", PROGRAM], env=environment, cwd=root, check=True)
