"""Requests whose cost would explode are refused, and large ones keep to their memory."""

import tracemalloc

import numpy as np
import pytest
import statsmodels.formula.api as smf
from support import line

import cvkit


def test_too_many_repeats_or_resamples(fit):
    with pytest.raises(ValueError, match=r"reps=.*limit of 10,000"):
        cvkit.cv(fit, reps=10**12)
    with pytest.raises(ValueError, match=r"resamples=.*limit of 100,000"):
        cvkit.Bootstrap(10**9)


@pytest.mark.parametrize("scope", ["*".join("abcdefghijklmnop"), "(a+b+c+d+e+f+g+h+i+j+k+l)**12"])
def test_too_many_terms(fit, scope):
    with pytest.raises(ValueError, match="2,500 terms"):
        cvkit.cv(fit, select=cvkit.Stepwise(direction="both", scope=scope))


def test_too_many_levels():
    data = line(6000).assign(person=np.arange(6000).astype(str))
    with pytest.raises(ValueError, match="person has 6,000 levels"):
        cvkit.cv(
            smf.ols("y ~ x", data).fit(),
            select=cvkit.Stepwise(direction="both", scope="x + person"),
        )


def test_too_many_combinations_of_new_levels():
    data, rng = line(400), np.random.default_rng(0)
    for name in "abc":
        data[name] = np.r_[99, rng.integers(50, size=399)].astype(str)
    with pytest.raises(cvkit.FoldError, match="combinations; the limit is 100,000"):
        cvkit.cv(smf.ols("y ~ a + b + c", data).fit(), folds=[[0]])


@pytest.mark.parametrize(
    "options",
    [
        {"folds": cvkit.Rolling("site", initial=10)},
        {"folds": cvkit.Bootstrap(100)},
        {"reps": 150},
        {"clusters": "site", "stratify": np.arange(30_000) % 5000, "k": 10},
    ],
)
def test_memory_is_never_rows_times_splits(options):
    fit = smf.ols("y ~ x", line(30_000)).fit()
    tracemalloc.start()
    try:
        cvkit.cv(fit, seed=1, **options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * fit.model.exog.nbytes + 100e6
