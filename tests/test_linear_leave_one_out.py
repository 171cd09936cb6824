"""The shortcuts that keep leave-one-out linear in the rows, against statsmodels' own refits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from support import line

import cvkit
from cvkit.formulas.spans import _training_quantiles


def frame(n, seed=0):
    rng = np.random.default_rng(seed)
    x, age = rng.lognormal(size=n), rng.integers(18, 70, n)
    y = np.sin(x) + age / 50 + rng.normal(size=n)
    z, g = rng.normal(5e7, 1e6, n), rng.choice(list("abc"), n)
    return pd.DataFrame({"x": x, "age": age, "z": z, "g": g, "y": y})


@pytest.mark.parametrize(
    ("terms", "method"),
    [
        ("bs(x, df=6, lower_bound=0, upper_bound=99) + standardize(z)", "exact update"),
        ("bs(age, df=5, lower_bound=0, upper_bound=99) * g", "exact update"),
        ("cr(x, df=4, constraints='center') + cr(age, df=3, constraints='center')", "exact update"),
        ("center(age) * g + I(center(age) ** 2)", "exact update"),
        ("0 + standardize(z)", "refit on arrays"),
        ("center(z):g", "refit on arrays"),
        ("I(center(age) ** 2)", "refit on arrays"),
        ("center(age) + np.maximum(center(age), 0)", "refit on arrays"),
    ],
)
def test_learned_terms_share_a_fast_path_only_where_the_column_space_stays(terms, method):
    data = frame(160)
    result = cvkit.cv(smf.ols(f"y ~ {terms}", data).fit(), k="loo")
    assert result.method == method
    table = result.fold_coefficients
    for row in [*range(0, 160, 16), *data.x.argsort()[[0, 39, 40, 79, 80, 159]]]:
        refit = smf.ols(f"y ~ {terms}", data.drop(row)).fit()
        assert result.predictions[row] == pytest.approx(refit.predict(data.loc[[row]])[row], 1e-7)
        np.testing.assert_allclose(table.iloc[row], refit.params, rtol=1e-5, atol=1e-9)


def test_a_spline_in_groups_notes_the_folds_that_extrapolate_and_keeps_the_adjustment():
    data = frame(200)
    fit = smf.ols("y ~ bs(x, df=5)", data).fit()
    fast, slow = cvkit.cv(fit, k="loo"), cvkit.cv(fit, k="loo", method="refit")
    assert fast.method == "exact update"
    assert fast.adjusted == pytest.approx(slow.adjusted, rel=1e-9)
    assert str(fast).partition("Note")[2] == str(slow).partition("Note")[2] != ""


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 12), min_size=12, max_size=30), st.integers(2, 6), st.booleans())
def test_training_quantiles_are_numpys(values, count, distinct):
    values = np.array(values, dtype=float)
    folds = cvkit.Folds.from_codes(np.arange(len(values)) % 5)
    found = np.transpose(_training_quantiles(values, folds, count, distinct))
    for split, quantiles in enumerate(found):
        train = values[folds.train(split)]
        expected = np.quantile(np.unique(train) if distinct else train, np.linspace(0, 1, count))
        np.testing.assert_allclose(quantiles, expected, atol=1e-12)


def tall(n):
    rng = np.random.default_rng(1)
    X = np.column_stack([np.ones(n), rng.normal(size=n), rng.lognormal(size=n), np.arange(n) < 40])
    return rng, X, X @ [0.2, 0.5, -0.1, 0.4]


def test_small_clusters_of_a_logistic_model():
    rng, X, eta = tall(6000)
    clusters = np.sort(rng.integers(1500, size=len(X)))
    y = rng.binomial(1, special.expit(eta + rng.normal(size=1500)[clusters]))
    result = cvkit.cv(sm.Logit(y, X).fit(disp=0), clusters=clusters)
    for cluster in clusters[[0, 20, X[:, 2].argmax(), 1000, 3000, 5999]]:
        held = clusters == cluster
        expected = sm.Logit(y[~held], X[~held]).fit(disp=0, tol=1e-12).predict(X[held])
        np.testing.assert_allclose(result.predictions[held], expected, rtol=1e-6)


def test_the_adjustment_by_a_series_is_the_one_by_refits():
    rng, X, eta = tall(1600)
    y = rng.poisson(np.exp(eta))
    fit, weights = sm.Poisson(y, X).fit(disp=0), rng.uniform(1, 2, len(y))
    clusters = np.arange(1600) // 5
    fast = cvkit.cv(fit, clusters=clusters, weights=weights)
    slow = cvkit.cv(fit, clusters=clusters, weights=weights, method="refit")
    assert fast.adjusted - fast.value == pytest.approx(slow.adjusted - slow.value, rel=1e-3)


@pytest.mark.parametrize("scale", ["x2", "dev"])
def test_each_folds_dispersion_in_a_gamma_log_score(scale):
    rng, X, eta = tall(12_000)
    y, family = rng.gamma(2, np.exp(eta) / 2), sm.families.Gamma(sm.families.links.Log())
    result = cvkit.cv(sm.GLM(y, X, family).fit(scale=scale), k="loo", criterion="log_score")
    for row in [0, X[:, 2].argmax(), (y / np.exp(eta)).argmax(), 5000]:
        refit = sm.GLM(np.delete(y, row), np.delete(X, row, 0), family).fit(scale=scale, tol=1e-12)
        mean, dispersion = refit.predict(X[row])[0], refit.scale
        expected = -stats.gamma.logpdf(y[row], 1 / dispersion, scale=mean * dispersion)
        assert result.losses[row] == pytest.approx(expected, rel=2e-6)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("criterion", ["log_score", "deviance"])
@pytest.mark.parametrize(
    "fitter",
    [
        lambda data: smf.ols("y ~ x + z", data),
        lambda data: smf.wls("y ~ x + z", data, weights=data.z),
        lambda data: smf.glm("event ~ x + z", data, family=sm.families.Binomial()),
        lambda data: smf.glm("count ~ x", data, family=sm.families.Poisson(), exposure=data.z),
    ],
)
def test_the_adjustment_of_a_likelihood_equals_that_from_every_row(fitter, criterion, weighted):
    data = line(1700)
    kind, sign = ("log_density", -1) if criterion == "log_score" else ("deviance", 1)
    by_row = cvkit.casewise(lambda y, values: sign * values, kind=kind, name="by_row")
    weights = data.w if weighted else None
    result = cvkit.cv(fitter(data).fit(), k="loo", criterion=[criterion, by_row], weights=weights)
    assert result.adjusted == pytest.approx(result["by_row"].adjusted, rel=1e-8)
