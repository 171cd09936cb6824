"""A bootstrap of clusters, against a plain loop that relabels them."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import cvkit
from cvkit_glmm_pql import AR1, glmm_pql


@pytest.mark.parametrize("correlation", [None, AR1("t")])
def test_a_cluster_drawn_twice_is_two_clusters(correlation):
    rng = np.random.default_rng(0)
    g, t = np.divmod(np.arange(90), 6)
    x = rng.normal(size=90)
    y = rng.poisson(np.exp(1 + x / 2 + rng.normal(size=15)[g] / 2))
    frame = pd.DataFrame({"g": g, "t": t, "x": x, "y": y})

    def fitter(rows):
        return glmm_pql("y ~ x + (1 | g)", rows, sm.families.Poisson(), correlation)

    def error(fit, rows):
        return np.mean((rows.y - fit.predict(rows, random_effects=False)) ** 2)

    result, gaps = cvkit.cv(fitter(frame), folds=cvkit.Bootstrap(3), clusters="g", seed=1), []
    for split in range(3):
        rows = frame.iloc[result.folds.train(split)]
        rows = rows.assign(g=rows.g + 100 * rows.groupby(level=0).cumcount().to_numpy())
        fit = fitter(rows := rows.reset_index(drop=True))
        gaps.append(error(fit, rows) - error(fit, frame))
    assert result.optimism == pytest.approx(np.mean(gaps), rel=1e-5)
