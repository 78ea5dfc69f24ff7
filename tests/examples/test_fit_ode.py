import numpy as np

from examples import fit_ode


def test_the_fit_recovers_the_true_rates_within_one_percent(capsys):
    fit_ode.main()

    _, *rows = capsys.readouterr().out.splitlines()
    fitted = [float(row.split()[-2]) for row in rows]
    np.testing.assert_allclose(fitted, fit_ode.TRUE_RATES, rtol=0.01)
