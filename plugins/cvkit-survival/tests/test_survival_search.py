"""Stepwise selection of a Cox model, against a plain search over statsmodels' fits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import cvkit

TERMS = ["a", "b", "c", "d", "g"]


def backward(fit, rows):
    def aic(terms):
        found = fit(terms, rows)
        return 2 * len(found.params) - 2 * found.llf

    terms = TERMS
    while len(terms) > 1:
        best = min(([each for each in terms if each != gone] for gone in terms), key=aic)
        if aic(best) >= aic(terms):
            break
        terms = best
    return set(terms)


@pytest.mark.parametrize("seed", range(6))
def test_each_fold_chooses_what_a_plain_search_does(seed):
    rng, n = np.random.default_rng(seed), 90
    data = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abcd"))
    data["time"] = np.ceil(8 * rng.exponential(np.exp(-data.a - data.b / 4)))
    data = data.assign(c=2000 + data.c + data.b, g=rng.choice(list("uvw"), n))
    data = data.assign(event=rng.binomial(1, 0.8, n), s=rng.integers(1 + seed % 2, size=n))

    def fit(terms, rows):
        ties = "efron" if seed % 3 else "breslow"
        return smf.phreg(f"time ~ {' + '.join(terms)}", rows, "event", strata="s", ties=ties).fit()

    result = cvkit.cv(fit(TERMS, data), select="stepwise", k=3, seed=1)
    for split, selection in enumerate(result.selections):
        assert set(selection.terms) == backward(fit, data.iloc[result.folds.train(split)])
