"""Requests whose cost would explode are refused, and large ones keep to their memory."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from support import line

import cvkit
from benchmarks.harness import peak_memory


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


@pytest.mark.filterwarnings("ignore:The design matrix is rank-def", "ignore:The fit stopped short")
def test_too_many_combinations_of_new_levels():
    data, rng = line(400), np.random.default_rng(0)
    for name in "abc":
        data[name] = np.r_[99, rng.integers(50, size=399)].astype(str)
    with pytest.raises(cvkit.FoldError, match="combinations; the limit is 100,000"):
        cvkit.cv(smf.ols("y ~ a + b + c", data).fit(), folds=[[0]])


@pytest.mark.filterwarnings("error::cvkit.CVWarning")
def test_a_wide_scope_is_searched_and_a_huge_interaction_refused():
    names = [f"x{place}" for place in range(40)]
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 40)), columns=names)
    data = data.assign(y=9 * data.x1 + line(100).z, a=np.arange(100), b=np.arange(100))
    fit = smf.ols("y ~ 1", data).fit()
    step = cvkit.Stepwise(30, "forward", scope=f"({' + '.join(names)}) ** 2")
    assert list(cvkit.cv(fit, k=2, seed=1, select=step).selection.terms) == ["x1"]
    with pytest.raises(ValueError, match="10,000 levels"):
        cvkit.cv(fit, select=cvkit.Stepwise(direction="both", scope="C(a):C(b)"))


def assert_frugal(fit, call):
    """The call holds at most two copies of the design, and 100 MB besides."""
    assert peak_memory(call) < 2 * fit.model.exog.nbytes / 1e6 + 100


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
    assert_frugal(fit, lambda: cvkit.cv(fit, seed=1, **options))


@pytest.mark.parametrize("estimator", ["optimism", "632+"])
def test_memory_is_not_rows_times_resamples(estimator):
    fit = smf.ols("y ~ x + z", line(20_000)).fit()  # a number for each pair would take 128 MB
    assert_frugal(fit, lambda: cvkit.cv(fit, folds=cvkit.Bootstrap(800, estimator), seed=1))


def test_memory_is_not_rows_times_origins():
    data = line(10_000).rename_axis("t")  # the training positions alone would take 400 MB
    fit = smf.ols("y ~ x + z", data).fit()
    assert_frugal(fit, lambda: str(cvkit.cv(fit, folds=cvkit.Rolling("t", initial=100))))


def test_the_nested_interval_is_frugal_with_memory():
    fit = smf.ols("y ~ x + z", line(20_000)).fit()  # 1,375 fits of all rows would take 220 MB
    assert_frugal(fit, lambda: cvkit.cv(fit, seed=1, interval="nested").confint)
