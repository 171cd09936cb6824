"""The step inside cvkit's runs."""

import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.linear_model import lasso_path

import cvkit
from cvkit_elastic_net import ElasticNet

PENALTIES = [0.6, 0.3, 0.1, 0.03]


@pytest.fixture(scope="module")
def d():
    rng = np.random.default_rng(0)
    d = pd.DataFrame(rng.normal(size=(90, 4)), columns=list("abce"))
    d["g"], d["site"], d["t"] = rng.choice(list("pqr"), 90), np.arange(90) // 6, np.arange(90)
    d["y"] = d.a + 0.4 * d.b + rng.normal(size=90)
    d["event"], d["count"] = (d.y > 0) * 1, rng.poisson(np.exp(d.a / 2))
    return d.assign(size=np.exp(d.y / 2), trials=rng.integers(1, 6, 90))


@pytest.fixture(scope="module")
def fit(d):
    return smf.ols("y ~ a + b + c + e + g", d).fit()


def lasso_predictions(X, y, train, test):
    Z = (X - X[train].mean(axis=0)) / X[train].std(axis=0)
    slopes = lasso_path(Z[train], y[train] - y[train].mean(), alphas=PENALTIES, tol=1e-13)[1]
    return y[train].mean() + Z[test] @ slopes


@pytest.mark.parametrize("rule", ["best", "one_se"])
@pytest.mark.parametrize("criterion", ["mse", "mae"])
def test_nested_tuning_is_a_plain_double_loop(d, rule, criterion):
    d = d[:36]
    X, y, rows = d[list("abce")].to_numpy(), d.y.to_numpy(), np.arange(36)
    expected, chosen = np.empty(36), []
    for fold in range(3):
        train, test = rows[rows % 3 != fold], rows[rows % 3 == fold]
        errors = [y[i] - lasso_predictions(X, y, train[train != i], [i])[0] for i in train]
        losses = abs(np.array(errors)) ** (2 if criterion == "mse" else 1)
        values = losses.mean(axis=0)
        place = values.argmin()
        if rule == "one_se":
            place = np.argmax(values <= values[place] + losses[:, place].std(ddof=1) / 24**0.5)
        expected[test] = lasso_predictions(X, y, train, test)[:, place]
        chosen.append(PENALTIES[place])
    step = ElasticNet(penalties=PENALTIES, rule=rule, k="loo")
    fit = smf.ols("y ~ a + b + c + e", d).fit()
    result = cvkit.cv(fit, select=step, folds=rows % 3, criterion=criterion)
    np.testing.assert_allclose(result.predictions, expected, atol=1e-8)
    assert [each.tuning["penalty"] for each in result.selections] == chosen


def test_the_result_reports_the_choices_and_predicts_raw_rows(d, fit):
    result = cvkit.cv(fit, select="lasso", seed=1)
    assert result.selection_frequency["a"] == 1
    assert set(result.selection_frequency.index) == set(fit.params.index) - {"Intercept"}
    assert len(result.fold_coefficients) == 10
    penalty = result.selection.tuning["penalty"]
    coefficients = ElasticNet(penalties=[penalty]).path(fit).coefficients.iloc[0]
    new = d[list("abceg")][:7]
    np.testing.assert_allclose(result.model.predict(new), fit.model.exog[:7] @ coefficients)


def test_ridge_keeps_every_column(fit):
    assert (cvkit.cv(fit, select="ridge", seed=1).selection_frequency == 1).all()


SCHEMES = {
    "clusters": {"clusters": "site", "k": 3},
    "strata": {"stratify": "g", "k": 3},
    "weights": {"weights": "trials", "k": 3},
    "bootstrap": {"folds": cvkit.Bootstrap(4)},
    "rolling": {"folds": cvkit.Rolling("t", initial=84)},
}


@pytest.mark.filterwarnings("ignore::cvkit.CVWarning")
@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("model", ["y", "event"])
def test_every_scheme_gives_what_refitting_gives(d, scheme, model):
    formula = f"{model} ~ a + b + c + g"
    fit = smf.ols(formula, d).fit() if model == "y" else smf.logit(formula, d).fit(disp=0)
    quick, plain = (
        cvkit.cv(fit, select=ElasticNet(penalties=6), seed=1, method=method, **SCHEMES[scheme])
        for method in ("auto", "refit")
    )
    assert quick.value == pytest.approx(plain.value, rel=1e-6)


def test_inner_folds_keep_clusters_whole():
    # Rows of a cluster are identical, so folds that split clusters would reward memorising them.
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(30, 25)).repeat(5, axis=0), rng.normal(size=30).repeat(5)
    fit = sm.OLS(y, sm.add_constant(X)).fit()
    result = cvkit.cv(fit, select="lasso", clusters=np.arange(30).repeat(5), k=3, seed=1)
    assert len(result.selection.terms) < 10


def test_frequency_weights_equal_repeated_rows(d):
    formula, family = "count ~ a + b + g", sm.families.Poisson()
    repeated = d.loc[d.index.repeat(d.trials)].reset_index(drop=True)
    short = smf.glm(formula, d, family=family, freq_weights=d.trials).fit()
    long = smf.glm(formula, repeated, family=family).fit()
    ours, theirs = (ElasticNet(0.5, 5).path(each, folds="site") for each in (short, long))
    np.testing.assert_allclose(ours.coefficients, theirs.coefficients, atol=1e-7)
    np.testing.assert_allclose(ours.to_frame()["value"], theirs.to_frame()["value"], rtol=1e-6)


def test_it_follows_other_steps(d):
    fit = smf.ols("size ~ a + b + c + e", d).fit()

    def logged(training):
        return training.with_transform("size", np.log, inverse=np.exp)

    step = ElasticNet(penalties=[0.05])
    on_logs = cvkit.cv(smf.ols("np.log(size) ~ a + b + c + e", d).fit(), select=step, seed=1)
    result = cvkit.cv(fit, select=[logged, step], seed=1)
    np.testing.assert_allclose(result.predictions, np.exp(on_logs.predictions))
    tuned = cvkit.cv(fit, select=[logged, "stepwise", ElasticNet(keep=["c", "e"])], seed=1, k=3)
    assert tuned.selection_frequency["a"] == 1


def test_compare_and_workers_give_the_same_figure(fit):
    alone = cvkit.cv(fit, select="lasso", seed=1, k=4)
    both = cvkit.compare({"all": fit, "lasso": cvkit.Selected(fit, "lasso")}, seed=1, k=4)
    assert both["lasso"].value == alone.value
    assert cvkit.cv(fit, select="lasso", seed=1, k=4, n_jobs=2).value == pytest.approx(alone.value)


def test_keep_takes_terms_and_columns(fit):
    path = ElasticNet(penalties=[100], keep=["g", "c"]).path(fit, seed=1)
    smaller = smf.ols("y ~ g + c", fit.model.data.frame).fit().params
    np.testing.assert_allclose(path.coefficients.iloc[0][smaller.index], smaller)
    assert ElasticNet(penalties=[100], keep="g[T.q]").path(fit).to_frame()["nonzero"].item() == 1


@pytest.mark.filterwarnings("ignore:::statsmodels")
@pytest.mark.parametrize("select", ["lasso", "ridge"])
@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("width", [50, 320])
@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_more_columns_than_rows_needs_no_note(binary, select, width):
    rng = np.random.default_rng(2)
    X = sm.add_constant(rng.normal(size=(40, width)) + rng.normal(size=(40, 1)))
    y = 2 * X[:, 1] + rng.normal(0, 0.3, 40)
    fit = sm.GLM((y > 0) * 1, X, sm.families.Binomial()).fit() if binary else sm.OLS(y, X).fit()
    result = cvkit.cv(fit, select=select, k=3, seed=1)
    assert result.value < result.baseline
    assert result.notes == ()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"l1_ratio": 1.5}, "l1_ratio=1.5"),
        ({"l1_ratio": np.nan}, "l1_ratio=nan"),
        ({"penalties": [1, -0.1]}, "holds -0.1"),
        ({"penalties": 0.1}, r"penalties=\[0.1\]"),
        ({"penalties": []}, "neither a count"),
        ({"rule": "min"}, "rule='min'"),
        ({"k": 1}, "k=1"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        ElasticNet(**arguments)


def test_what_cannot_be_penalised_is_refused(d, fit):
    gamma = smf.glm("size ~ a", d, family=sm.families.Gamma(sm.families.links.Log())).fit()
    for other in (gamma, smf.rlm("y ~ a", d).fit()):
        with pytest.raises(ValueError, match="ElasticNet cannot penalise"):
            cvkit.cv(other, select="lasso")
    with pytest.raises(ValueError, match="keep names 'z'"):
        cvkit.cv(fit, select=ElasticNet(keep="z"))
    with pytest.raises(ValueError, match="needs a standard error"):
        cvkit.cv(fit, select=ElasticNet(rule="one_se"), criterion="median_absolute_error")


def test_loading_the_plugin_does_not_import_numba():
    code = "import sys, cvkit_elastic_net.plugin; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_separation_is_noted_only_for_the_unpenalised_model(d):
    with pytest.warns(Warning):
        fit = smf.glm("event ~ y + a", d, family=sm.families.Binomial()).fit()
    with pytest.warns(cvkit.CVWarning, match="separation"):
        both = cvkit.compare({"plain": fit, "lasso": cvkit.Selected(fit, "lasso")}, k=3, seed=1)
    assert not any("separation" in each for each in both["lasso"].notes)
    with warnings.catch_warnings(action="error"):
        assert ElasticNet().path(fit, seed=1).to_frame()["value"].min() < 0.05


def test_the_refusal_of_fit_regularized_points_here(d):
    with pytest.raises(ValueError, match="cvkit-elastic-net"):
        cvkit.cv(smf.ols("y ~ a + b", d).fit_regularized(alpha=0.1))
