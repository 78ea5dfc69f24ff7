import asyncio

import numpy as np
from matplotlib import image

from examples import fit_gaussian_process as example


def test_the_optima_and_their_predictions_are_scikit_learns_and_are_plotted(tmp_path):
    x, y = example.load()
    fits = asyncio.run(example.fit_all(x, y))

    grid = np.array([0.5, 2, 4])
    for found in fits:
        theirs = example.fit_with_scikit_learn(found.kernel, x, y)
        np.testing.assert_allclose(found.log_likelihood, theirs.log_marginal_likelihood(), 1e-8)
        np.testing.assert_allclose(found.scales, np.exp(theirs.kernel_.theta), 1e-3)
        mean, deviation = example.predict(found, x, y, grid)
        ours = mean - y.mean(), np.sqrt(deviation**2 + found.scales[2])
        np.testing.assert_allclose(ours, theirs.predict(grid[:, None], return_std=True), 1e-3)

    example.plot(fits, x, y, tmp_path / "fits.png")
    assert image.imread(tmp_path / "fits.png").std() > 0.05
