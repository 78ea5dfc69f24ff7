"""The ODE solvers: hard equations, options, memory and failures."""

import gc
import tracemalloc

import numpy as np
import pytest
import scipy.integrate

import agrad as ag
from agrad.scipy import linalg
from agrad.scipy.integrate import odeint, solve_ivp
from tests.ops.derivatives import assert_close, derivatives, leaf, slope, slopes

TIGHT = {"rtol": 1e-8, "atol": 1e-10}


def decay(t, y, k):
    return -k * y


@pytest.mark.parametrize("method", ["RK45", "RK23", "DOP853", "Radau", "BDF", "LSODA"])
def test_each_method_gives_scipys_result_and_the_true_gradient(method):
    k, options = leaf(0.7), {"method": method, "rtol": 1e-6, "atol": 1e-9}
    ours = solve_ivp(decay, (0, 2), [3.0], args=(k,), **options)
    theirs = scipy.integrate.solve_ivp(decay, (0, 2), [3.0], args=(0.7,), **options)
    assert (ours.t.tolist(), ours.y.tolist()) == (theirs.t.tolist(), theirs.y.tolist())
    assert (ours.success, ours.nfev) == (True, theirs.nfev)
    assert_close(ag.grad_sync(ours.y[0, -1], k)[0].item(), -6 * np.exp(-1.4), 1e-4)


@pytest.mark.parametrize("t_eval", [None, [1.5], [0.5, 1.5]])
def test_the_first_and_last_times_have_gradients(t_eval):
    def last(first, end):
        times = t_eval and [*t_eval[:-1], end]
        return solve_ivp(lambda t, y: t * y, (first, end), [1.0], t_eval=times, **TIGHT).y[0, -1]

    assert_close(slopes(last, 0.5, 1.5), np.e * np.array([-0.5, 1.5]), 1e-6)


def test_time_may_run_backward_and_repeat():
    def path(k):
        return odeint(decay, 1.0, [1, 1, 0, 0], (k,), tfirst=True)

    assert_close(slope(path, 1.0), 2 * np.e, 1e-6)


def test_a_single_time_gives_the_start():
    assert slope(lambda y0: odeint(lambda y, t: -y, y0, [0.0]), [2.0]) == 1


def test_third_derivatives_are_right():
    found = derivatives(lambda k: odeint(lambda y, t: -k * y, 1.0, [0, 0.5])[-1], 1.0, 3)
    assert_close(found, np.exp(-0.5) * (-0.5) ** np.arange(1, 4), 1e-5)


def test_diffusion_has_the_right_gradient_though_it_cannot_be_solved_backward():
    laplacian = 300 * (np.eye(6, k=1) + np.eye(6, k=-1) - 2 * np.eye(6)) + 59 * np.eye(6)

    def by_solver(y0, c):
        return odeint(lambda y, t: c * laplacian @ y, y0, [0, 1], rtol=1e-6, atol=1e-8)[-1]

    point = np.arange(6.0), 1.0
    expected = slopes(lambda y0, c: linalg.expm(c * laplacian) @ y0, *point)
    assert_close(np.hstack(slopes(by_solver, *point)), np.hstack(expected), 1e-4)


def test_a_jacobian_may_be_given():
    def last(k):
        options = {"args": (k,), "jac": lambda t, y, k: [[-k]], "t_eval": [1]}
        return solve_ivp(decay, (0, 1), [1.0], "Radau", **options).y

    assert_close(slope(last, 2.0), -np.exp(-2), 1e-3)


@pytest.mark.parametrize(
    "dose", [lambda t: float(4 < t < 5), lambda t: np.exp(-np.pi * (t - 4.5) ** 2)]
)
def test_a_pulse_that_forward_met_is_not_stepped_over(dose):
    def last(amount):
        return odeint(lambda y, t: [amount * dose(t), np.cos(t)], [0, 0], [0, 20])[-1, 0]

    assert_close(last(2.0).item(), 2, 1e-5)
    assert_close(slope(last, 2.0), 1, 1e-5)


def test_a_tiny_loss_has_as_accurate_a_gradient():
    got = slope(lambda k: 1e-20 * odeint(decay, 1.0, [0, 3], (k,), tfirst=True)[-1], 1.0)
    assert_close(got, -3e-20 * np.exp(-3), 1e-6)


def test_memory_does_not_grow_with_the_number_of_steps(monkeypatch):
    monkeypatch.setattr("agrad.scipy.integrate.sensitivity._SEGMENT", 4)
    monkeypatch.setattr("agrad.scipy.integrate.sensitivity._CHECKPOINTS", 4)

    def peak(steps):
        k = leaf(1.0)
        gc.collect()
        tracemalloc.start()
        options = {"t_eval": [1], "args": (k,), "max_step": 1 / steps}
        solve_ivp(decay, (0, 1), np.ones(5000), "RK23", **options).y.mean().backward_sync()
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert_close(k.grad.item(), -np.exp(-1), 1e-3)
        return used

    assert peak(160) < 1.3 * peak(16)


def test_a_solver_that_fails_raises():
    with pytest.raises(RuntimeError, match="did not reach"):
        solve_ivp(lambda t, y: y * y, (0, 2), leaf([1.0]))
    with (
        pytest.raises(RuntimeError, match="did not reach"),
        pytest.warns(scipy.integrate.ODEintWarning),
    ):
        odeint(lambda y, t: np.cos(50 * t), leaf(1.0), [0, 9], mxstep=5)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: solve_ivp(lambda t, y: y * np.nan, (0, 1), [1]), RuntimeError, "NaN at the start"),
        (lambda: solve_ivp(decay, (0, 1), [1], events=decay), NotImplementedError, "t_eval"),
        (lambda: solve_ivp(decay, (0, 1), [1], args=2.0), TypeError, r"args=\(k,\)"),
        (lambda: solve_ivp(lambda t, y: 1j * y, (0, 1), [1]), TypeError, "complex start"),
        (lambda: odeint(lambda y, t: y, np.eye(2), [0, 1]), ValueError, "ravel"),
        (lambda: odeint(lambda y, t: y[:1], [1, 2], [0, 1]), ValueError, r"shape \(2,\)"),
        (lambda: odeint(lambda y, t: None, 1, [0, 1]), TypeError, "returned None"),
        (
            lambda: slope(lambda y0: odeint(lambda y, t: y**0.5, y0, [0, 1]), 0),
            RuntimeError,
            "finite",
        ),
    ],
)
def test_bad_problems_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("unit", [1.0, 1e12])
def test_a_gradient_is_as_accurate_in_any_unit_of_the_parameter(unit):
    got = slope(lambda k: odeint(lambda y, t: k / unit * np.cos(20 * t), 0.0, [0, 1])[-1], unit)
    assert_close(got * unit, np.sin(20) / 20, 1e-5)
