"""The recurrences of LSTM and GRU against their textbook steps."""

import numpy as np
import pytest

import agrad as ag
from agrad.nn.functional import recurrent
from tests.nn import composed
from tests.nn.cases import RECURRENT
from tests.nn.test_functional import assert_agree, derivatives

each_case = pytest.mark.parametrize("case", RECURRENT, ids=str)


@each_case
def test_it_equals_the_textbook_steps_to_second_order_whichever_operands_are_frozen(case):
    for recorded in [None, *range(len(case.floats))]:
        assert_agree(
            derivatives(case.bound(recurrent), case.floats, recorded),
            derivatives(case.bound(composed), case.floats, recorded),
        )


@pytest.mark.parametrize("name", ["lstm_layer", "gru_layer"])
def test_steps_of_padding_after_the_last_one_used_may_hold_nan(name):
    (case,) = [case for case in RECURRENT if case.name == f"{name}-all"]

    def gradients(padding):
        x, *others = case.floats
        x = np.concatenate([x, np.full_like(x, padding)])
        leaves = [ag.tensor(array, requires_grad=True) for array in (x, *others)]
        outputs = getattr(recurrent, name)(*leaves)[0]
        return [g.numpy() for g in ag.grad_sync(outputs[: len(x) // 2].sum(), leaves)]

    assert_agree(gradients(np.nan), gradients(0))


def test_an_empty_sequence_is_refused():
    with pytest.raises(ValueError, match="at least one step"):
        recurrent.gru_layer(
            np.ones((0, 1, 1)), [[0.0]], np.ones((3, 1)), np.ones((3, 1)), None, None
        )


def test_weights_that_do_not_fit_the_states_are_refused():
    x, h, weight = np.ones((2, 1, 1)), np.ones((1, 2)), np.ones((8, 2))
    with pytest.raises(ValueError, match="weight_ih of 8 rows, not 6"):
        recurrent.lstm_layer(x, h, h, np.ones((6, 1)), weight, None, None)
