"""Leaving out one row or small cluster of a long ordered model, against statsmodels' refits."""

import numpy as np
from numpy.random import Generator
from numpy.testing import assert_allclose
from statsmodels.miscmodels.ordinal_model import OrderedModel

import cvkit
from sweep import data
from sweep.loops import library_may_fail, require


def trial_leave_few_out(rng: Generator) -> None:
    X = data.design(rng, (2000, 6000), 3)
    latent = data.signal(rng, X, (0.3, 1, 4)) + rng.logistic(size=len(X))
    cuts = data.pick(rng, [[0.5], [0.3, 0.6], [0.15, 0.16, 0.7], [0.01, 0.4, 0.8, 0.995]])
    y, X = np.quantile(latent, cuts).searchsorted(latent), X[:, 1:]
    distr = data.pick(rng, ["logit", "probit"])
    clusters = np.arange(len(y)) // data.pick(rng, [1, 1, 3])
    with library_may_fail():
        fit = OrderedModel(y, X, distr=distr).fit(method="newton", disp=0)
    require(fit.mle_retvals["converged"] and np.isfinite(fit.params).all())
    result = cvkit.cv(fit, clusters=clusters, adjust=False, progress=False)
    for row in (abs(X).max(axis=1).argmax(), latent.argmax(), rng.integers(len(y))):
        held = clusters == clusters[row]
        with library_may_fail():
            model = OrderedModel(y[~held], X[~held], distr=distr)
            refit = model.fit(fit.params, method="newton", disp=0)
        require(refit.mle_retvals["converged"] and np.isfinite(refit.params).all())
        assert_allclose(
            np.asarray(result.probabilities)[held], refit.predict(X[held]), rtol=0, atol=1e-6
        )
