"""Other libraries' own code on tensors, with the flag and without it."""

import json
import os
import pkgutil

import einops.array_api as einops
import numpy as np
import pytest
import sklearn

import agrad as ag
from agrad.tensors.scipy_advice import THROUGH_ARRAY_API
from tests.array_api.calls import CALLS, SHAPE
from tests.ops.derivatives import leaf, slope
from tests.support import run_script

PROMISED = {
    f"{package}.{name}" for package, names in THROUGH_ARRAY_API.items() for name in names.split()
}
pytestmark = pytest.mark.skipif(
    np.lib.NumpyVersion(sklearn.__version__) < "1.9.0",
    reason="earlier versions have less of their code written against the standard",
)


def test_with_the_flag_a_call_is_right_or_raises_and_those_promised_are_right():
    script = "from tests.array_api.calls import main; main()"
    result = run_script(script, env={**os.environ, "SCIPY_ARRAY_API": "1"})
    assert result.returncode == 0, result.stderr
    outcomes = json.loads(result.stdout)
    assert {name: text for name, text in outcomes.items() if text.startswith("wrong")} == {}
    assert {name: outcomes[name] for name in PROMISED if outcomes[name] != "right"} == {}


@pytest.mark.filterwarnings("ignore")
def test_without_the_flag_a_constant_tensor_counts_as_an_array():
    point = np.random.default_rng(0).uniform(0.2, 1, SHAPE)
    for name in sorted(PROMISED):
        if "spatial" in name:  # compiled code that takes no read-only array
            continue
        function = pkgutil.resolve_name(name)
        got, expected = (CALLS[name](function, x) for x in (ag.tensor(point), point.copy()))
        np.testing.assert_allclose(np.asarray(got), expected, err_msg=name)


def test_einops_rearranges_repeats_and_reduces():
    def pooled(x):
        doubled = einops.repeat(einops.rearrange(x, "(h w) -> w h", h=2), "w h -> w (h 2)")
        return einops.reduce(einops.pack([doubled, doubled], "w *")[0], "w h -> w", "mean")

    assert pooled(leaf([0, 1, 2, 4, 5, 6])).tolist() == [2, 3, 4]
    assert slope(lambda x: pooled(x) * [2, 4, 6], np.arange(6)).tolist() == [1, 2, 3, 1, 2, 3]
