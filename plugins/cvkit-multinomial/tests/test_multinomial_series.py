"""Many small splits of a large multinomial model go by a series."""

import numpy as np
import pytest
import statsmodels.api as sm

import cvkit


@pytest.mark.parametrize(("count", "size"), [(2, 1), (3, 1), (4, 1), (3, 4)])
def test_the_series_gives_what_statsmodels_refits(count, size):
    rng, n = np.random.default_rng(count), 12_000
    X = np.column_stack([np.ones(n), rng.normal(2000, 1, n), np.arange(n) < 150])
    utility = (X - [0, 2000, 0]) @ rng.normal(0, 0.6, (3, count)) + rng.gumbel(size=(n, count))
    y, clusters = utility.argmax(axis=1), np.arange(n) // size
    result = cvkit.cv(sm.MNLogit(y, X).fit(disp=0), clusters=clusters, adjust=False)
    for cluster in clusters[[0, X[:, 1].argmax(), 3000, 7000]]:
        held = clusters == cluster
        expected = sm.MNLogit(y[~held], X[~held]).fit(disp=0).predict(X[held])
        np.testing.assert_allclose(result.probabilities[held], expected, rtol=1e-6)
