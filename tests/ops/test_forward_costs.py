"""Before it runs, a forward says whether it is heavy, even if its arguments are small."""

import numpy as np
import pytest

import agrad as ag
from agrad.graph import costs
from agrad.graph.interpreter import Interpreter, interpreting

# Each takes a vector of `n` elements. At 1000 it is a millisecond of work or more.
GROWING = {
    "tile": lambda x, n: np.tile(x, n),
    "repeat": lambda x, n: np.repeat(x, n),
    "pad": lambda x, n: np.pad(x, n * n),
    "outer": lambda x, n: np.outer(x, x),
    "kron": lambda x, n: np.kron(x, x),
    "diag": lambda x, n: np.diag(x),
    "triu": lambda x, n: np.triu(x),
    "full": lambda x, n: ag.full((n, n), x),
    "linspace": lambda x, n: np.linspace(x, 1, n),
    "fft": lambda x, n: np.fft.fft(x, n * n // 4),
    "convolve": lambda x, n: np.convolve(np.tile(x, 4), x),
    "searchsorted": lambda x, n: np.searchsorted(x, np.tile(x, 20)),
    "median": lambda x, n: np.median(np.tile(x, 50)),
    "svd": lambda x, n: np.linalg.svd(np.tile(x, 10).reshape(-1, n // 10)),
}


class Costs(Interpreter):
    highest = 0

    def apply(self, op, args):
        self.highest = max(self.highest, op.forward_cost(op.inputs_of(args)))
        return op.run(args)


def highest_cost(function, n, requires_grad):
    seen = Costs(None)
    with interpreting(seen):
        function(ag.tensor(np.arange(n), float, requires_grad), n)
    return seen.highest


@pytest.mark.parametrize("name", GROWING)
@pytest.mark.parametrize("requires_grad", [True, False], ids=["recorded", "constant"])
def test_only_the_large_case_is_heavy(name, requires_grad):
    small, large = (highest_cost(GROWING[name], n, requires_grad) for n in (10, 1000))
    assert small < costs.HEAVY <= large


def test_a_view_is_light_at_any_size():
    def views(x, n):
        wide = np.broadcast_to(x, (n, n))
        return np.flip(wide), np.diagonal(wide), np.split(wide, 2), wide.T

    assert highest_cost(views, 1000, True) < costs.HEAVY
