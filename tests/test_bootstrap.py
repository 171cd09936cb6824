"""The bootstrap, against a plain loop over its resamples and against R's rms."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from definitions import BINARY, NUMERIC, figure
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeRegressor
from support import line, logit, mroz

import cvkit
from cvkit import Bootstrap

pytestmark = pytest.mark.filterwarnings("ignore")
F = sm.families


def ols(d):
    return smf.ols("y ~ x + g", d).fit()


def by_refitting(fit):
    return lambda train, test: fit(train).predict(test)


def resampled(result, d, predict):
    """The rows of each resample, and what its fit predicts for all rows."""
    trains = [result.folds.train(j) for j in range(len(result.folds))]
    return [
        (train, np.asarray(predict(d.iloc[train].reset_index(drop=True), d))) for train in trains
    ]


def assert_optimism(result, d, y, predict, definitions, weights=None):
    y, w = np.asarray(y), np.ones(len(d)) if weights is None else np.asarray(weights)
    fits, fitted = resampled(result, d, predict), np.asarray(predict(d, d))
    for name in result.criteria:
        score = definitions[name]
        optimism = np.mean(
            [figure(score, y[t], p[t], w[t]) - figure(score, y, p, w) for t, p in fits]
        )
        full, found = figure(score, y, fitted, w), result[name]
        assert_allclose(
            [found.full, found.optimism, found.value],
            [full, optimism, full - optimism],
            atol=2e-6,
            err_msg=name,
        )
    if fitted.ndim == 1:
        assert_allclose(
            result.instability, np.mean([abs(p - fitted) for _, p in fits], axis=0), atol=2e-6
        )


def expected_632(result, d, y, predict, loss, weights=None):
    y, fitted = np.asarray(y), np.asarray(predict(d, d))
    w, losses = np.ones(len(d)) if weights is None else np.asarray(weights), []
    for train, predicted in resampled(result, d, predict):
        losses.append(np.where(np.isin(np.arange(len(d)), train), np.nan, loss(y, predicted)))
    by_row = np.nanmean(losses, axis=0)
    left_out = np.average(by_row[~np.isnan(by_row)], weights=w[~np.isnan(by_row)])
    pairings = [np.average(loss(np.full(len(y), each), fitted), weights=w) for each in y]
    return plus_632(
        np.average(loss(y, fitted), weights=w), left_out, np.average(pairings, weights=w)
    )


def plus_632(full, left_out, no_information):
    """For a loss."""
    left_out, overfitting = min(left_out, no_information), 0
    if left_out > full and no_information > full:
        overfitting = (left_out - full) / (no_information - full)
    weight = 0.632 / (1 - 0.368 * overfitting)
    return (1 - weight) * full + weight * left_out


def squared(y, predicted):
    return (y - predicted) ** 2


FAST = {
    "OLS": ("y", ols, None),
    "WLS": ("y", lambda d: smf.wls("y ~ x + g", d, weights=d.w).fit(), None),
    "Logit": ("event", logit, None),
    "Probit": ("event", lambda d: smf.probit("event ~ x + z", d).fit(disp=0), None),
    "gamma": (
        "z",
        lambda d: smf.glm("z ~ x", d, family=F.Gamma(F.links.Log())).fit(tol=1e-13),
        None,
    ),
    "Poisson": (
        "count",
        lambda d: smf.glm("count ~ x", d, family=F.Poisson(), exposure=d.z).fit(),
        lambda fit, test: fit.predict(test, exposure=test.z),
    ),
}


@pytest.mark.parametrize("name", FAST)
def test_fast_paths_give_both_estimators(name):
    d, (response, fit, own) = line(120), FAST[name]
    predict = by_refitting(fit) if own is None else lambda train, test: own(fit(train), test)
    definitions = BINARY if response == "event" else NUMERIC
    result = cvkit.cv(fit(d), folds=Bootstrap(5), criterion=list(definitions), seed=1)
    assert_optimism(result, d, d[response], predict, definitions)
    plus = cvkit.cv(fit(d), folds=Bootstrap(5, "632+"), seed=1)
    assert plus.value == approx(expected_632(plus, d, d[response], predict, squared))
    for estimator in ("optimism", "632+"):
        assert "refit" not in str(cvkit.cv(fit(d), folds=Bootstrap(50, estimator), seed=1))


def test_a_multinomial_stays_on_its_fast_path():
    d = line(150)
    d["grade"] = pd.qcut(d.y + 3 * d.z, 3, labels=False)

    def fit(rows):
        return smf.mnlogit("grade ~ x", rows).fit(disp=0)

    losses = {
        "log_score": lambda y, p: -np.log(p[np.arange(len(y)), y.astype(int)]),
        "bayes_rule": lambda y, p: p.argmax(axis=1) != y,
    }
    means = {name: lambda y, p, w, loss=loss: loss(y, p).mean() for name, loss in losses.items()}
    result = cvkit.cv(fit(d), folds=Bootstrap(5), criterion=list(losses), seed=1)
    assert_optimism(result, d, d.grade, by_refitting(fit), means)
    plus = cvkit.cv(fit(d), folds=Bootstrap(5, "632+"), criterion=list(losses), seed=1)
    for name, loss in losses.items():
        assert plus[name].value == approx(expected_632(plus, d, d.grade, by_refitting(fit), loss))
    assert "refit" not in str(result) + str(plus)


@settings(max_examples=6)
@given(
    seed=st.integers(0, 999),
    options=st.fixed_dictionaries(
        {},
        optional={
            "clusters": st.just("site"),
            "weights": st.just("w"),
            "stratify": st.just("half"),
        },
    ),
    method=st.sampled_from(["auto", "refit"]),
)
def test_clusters_strata_and_weights(seed, options, method):
    d = line(100, seed).assign(half=np.arange(100) < 40)
    weights, names = d.w if "weights" in options else None, ["brier", "auc", "calibration_slope"]
    options |= {"seed": seed, "method": method}
    result = cvkit.cv(logit(d), d, folds=Bootstrap(3), criterion=names, **options)
    assert_optimism(result, d, d.event, by_refitting(logit), BINARY, weights)
    plus = cvkit.cv(logit(d), d, folds=Bootstrap(3, "632+"), **options)
    assert plus.value == approx(
        expected_632(plus, d, d.event, by_refitting(logit), squared, weights)
    )
    for j in range(3):
        counts = pd.Series(np.bincount(result.folds.train(j), minlength=100))
        assert counts.sum() == 100
        assert_array_equal(result.folds[j], np.flatnonzero(counts == 0))
        assert "clusters" not in options or counts.groupby(d.site).nunique().max() == 1
        assert "stratify" not in options or counts[d.half].sum() == 40


def test_every_row_is_as_likely_to_be_drawn(fit):
    folds = cvkit.cv(fit, folds=Bootstrap(2000), seed=1).folds
    counts = np.array([np.bincount(folds.train(j), minlength=60) for j in range(2000)])
    assert_allclose(counts.mean(axis=0), 1, atol=0.09)  # four standard errors
    assert (counts == 0).mean() == approx((59 / 60) ** 60, abs=0.005)


def test_632_for_auc_uses_the_mean_left_out_figure():
    d = line(120)
    result = cvkit.cv(logit(d), folds=Bootstrap(6, "632+"), criterion="auc", seed=1)
    fits = zip(result.folds, resampled(result, d, by_refitting(logit)), strict=True)
    aucs = [figure(BINARY["auc"], d.event[test], p[test]) for test, (_, p) in fits]
    assert result.value == approx(-plus_632(-result.full, -np.mean(aucs), -0.5))
    assert_allclose(result.fold_values, aucs)


@pytest.mark.parametrize("column", ["x", "z"], ids=["signal", "noise"])
def test_632_for_a_learner_that_interpolates(data, column):
    def predict(train, test):
        return DecisionTreeRegressor().fit(train[[column]], train.y).predict(test[[column]])

    d = data[[column, "y"]]
    result = cvkit.cv(DecisionTreeRegressor(), d, response="y", folds=Bootstrap(8, "632+"), seed=1)
    assert result.full == 0
    assert result.value == approx(expected_632(result, d, d.y, predict, squared))


def test_functions_estimators_and_learned_terms():
    d, options = line(80), {"folds": Bootstrap(4), "seed": 1, "criterion": ["mse", "r2"]}

    def spline(rows):
        return smf.ols("y ~ x + bs(z, df=5, lower_bound=1, upper_bound=5)", rows).fit()

    def ridge(train, test):
        return Ridge(9).fit(train[["x", "z"]], train.y).predict(test[["x", "z"]])

    def classifier(train, test):
        return LogisticRegression().fit(train[["x"]], train.event).predict_proba(test[["x"]])[:, 1]

    assert_optimism(cvkit.cv(spline(d), **options), d, d.y, by_refitting(spline), NUMERIC)
    assert_optimism(cvkit.cv(ols, d, response="y", **options), d, d.y, by_refitting(ols), NUMERIC)
    result = cvkit.cv(Ridge(9), d[["x", "z", "y"]], response="y", **options)
    assert_optimism(result, d, d.y, ridge, NUMERIC)
    options["criterion"] = ["auc", "calibration_slope"]
    result = cvkit.cv(LogisticRegression(), d[["x", "event"]], response="event", **options)
    assert_optimism(result, d, d.event, classifier, BINARY)


def test_frequency_weights_count_in_the_fit_and_the_score():
    def fit(rows):
        return smf.glm("event ~ x", rows, family=F.Binomial(), freq_weights=rows.w).fit()

    d = line(80)
    result = cvkit.cv(fit(d), folds=Bootstrap(4), seed=1, criterion=["brier", "auc"])
    assert_optimism(result, d, d.event, by_refitting(fit), BINARY, d.w)


@pytest.mark.parametrize(("response", "model"), [("y", sm.OLS), ("event", sm.Logit)])
def test_stepwise_is_repeated_in_each_resample(response, model):
    d = line(90, seed=2)

    def backward(train, test):
        def fit(kept):
            return model(train[response], train.assign(one=1.0)[["one", *kept]]).fit(disp=0)

        kept = ["x", "z", "w"]
        while True:
            rivals = [kept, *([c for c in kept if c != out] for out in kept)]
            if (best := min(rivals, key=lambda each: fit(each).aic)) == kept:
                return fit(kept).predict(test.assign(one=1.0)[["one", *kept]])
            kept = best

    fit = model.from_formula(f"{response} ~ x + z + w", d).fit(disp=0)
    result = cvkit.cv(fit, folds=Bootstrap(6), select=cvkit.Stepwise(direction="backward"), seed=1)
    assert_optimism(result, d, d[response], backward, NUMERIC)
    assert 0 < result.selection_frequency[["z", "w"]].sum() < 2


def test_best_of_keeps_a_rows_copies_together(data):
    """With ``k="loo"``, an inner fold is a row with all its copies."""
    d = data.assign(row=data.index)
    formulas = {"small": "y ~ x", "large": "y ~ x + z + w"}

    def choose(train, test):
        def error(formula):
            model = smf.ols(formula, train)
            X, y, total = model.exog, model.endog, 0
            for out in (train.row.to_numpy() == row for row in train.row.unique()):
                total += ((y[out] - X[out] @ np.linalg.lstsq(X[~out], y[~out])[0]) ** 2).sum()
            return total

        return smf.ols(min(formulas.values(), key=error), train).fit().predict(test)

    best = cvkit.BestOf({name: smf.ols(f, d).fit() for name, f in formulas.items()}, k="loo")
    result = cvkit.cv(best, folds=Bootstrap(10), seed=1)
    assert_optimism(result, d, d.y, choose, NUMERIC)
    assert result.selection_frequency.min() > 0


@pytest.mark.parametrize("as_function", [False, True])
def test_a_cluster_drawn_twice_is_two_clusters(as_function):
    d = line(80)
    d["y"] += np.random.default_rng(1).normal(size=16)[d.site]

    def gee(rows):
        return smf.gee("y ~ x", "site", rows, cov_struct=sm.cov_struct.Exchangeable()).fit(
            ctol=1e-10
        )

    def predict(train, test):
        copy = train.groupby("x").cumcount()
        return gee(train.assign(site=train.site + 100 * copy)).predict(test)

    model, options = (gee, {"response": "y"}) if as_function else (gee(d), {})
    result = cvkit.cv(model, d, folds=Bootstrap(3), clusters="site", seed=1, **options)
    assert_optimism(result, d, d.y, predict, NUMERIC)


def test_dropped_rows_are_never_drawn(data):
    d = data.set_axis([f"r{i}" for i in range(60)])
    d.loc[["r0", "r31"], "x"] = np.nan
    result = cvkit.cv(ols(d), folds=Bootstrap(30), seed=1)
    complete = cvkit.cv(ols(d.dropna()), folds=Bootstrap(30), seed=1)
    assert result.value == approx(complete.value)
    assert result.instability.index.equals(d.dropna().index)
    assert d.index[result.folds.train(7)].equals(d.dropna().index[complete.folds.train(7)])
    assert not {0, 31} & set(result.folds[7])


def test_predictions_and_losses_are_means_out_of_the_bag(data, fit):
    result = cvkit.cv(fit, folds=Bootstrap(4), seed=1)
    table = pd.DataFrame(
        [
            np.where(data.index.isin(t), np.nan, p)
            for t, p in resampled(result, data, by_refitting(ols))
        ]
    )
    pd.testing.assert_series_equal(
        result.predictions, table.mean().dropna(), check_names=False, check_index_type=False
    )
    assert_allclose(result.losses, ((table - data.y) ** 2).mean().dropna())


def test_workers_pickling_and_comparisons_change_nothing(data, fit):
    options = {"folds": Bootstrap(12), "seed": 3, "criterion": ["mse", "r2"]}
    result, small = cvkit.cv(fit, **options), smf.ols("y ~ x", data).fit()
    found = cvkit.compare({"small": small, "large": fit}, reference="large", **options)
    for other in (
        cvkit.cv(fit, method="refit", n_jobs=2, **options),
        pickle.loads(pickle.dumps(result)),
        found["large"],
    ):
        pd.testing.assert_frame_equal(other.to_frame(), result.to_frame())
        assert_allclose(other.instability, result.instability)
        assert_array_equal(other.folds.train(11), result.folds.train(11))
    gap = cvkit.cv(small, **options).value - result.value
    assert found.differences.loc["small", "difference"] == approx(gap)
    assert found.differences.loc["small", "lower"] < gap < found.differences.loc["small", "upper"]
    assert cvkit.cv(fit, **options | {"seed": 4}).value != result.value


# The full figure and the optimism of Somers' D, the slope and the Brier score, from rms 8.1.1:
#   f <- lrm(lfp ~ k5 + k618 + age + wc + hc + lwg + inc, Mroz, x = TRUE, y = TRUE)
#   set.seed(1); validate(f, B = 1000)
#   set.seed(1); validate(f, B = 1000, bw = TRUE, rule = "aic", type = "individual")
RMS = {
    None: ([0.472768, 1, 0.207313], [0.020420, 0.065631, -0.004741]),
    "backward": ([0.467937, 1, 0.207693], [0.019057, 0.061419, -0.004499]),
}


@pytest.mark.parametrize("direction", RMS)
def test_optimism_agrees_with_rms(direction):
    fit = smf.logit("lfp ~ k5 + k618 + age + wc + hc + lwg + inc", mroz()).fit(disp=0)
    table = cvkit.cv(
        fit,
        folds=Bootstrap(200),
        select=direction and cvkit.Stepwise(direction=direction),
        criterion=["auc", "calibration_slope", "brier"],
        seed=1,
    ).to_frame()
    full, optimism = RMS[direction]
    assert_allclose(table["full"] * [2, 1, 1] - [1, 0, 0], full, atol=1e-5)
    # One resample's optimism has about these SDs. Allow three standard errors of the difference.
    error = np.array([0.036, 0.105, 0.0068]) * np.sqrt(1 / 200 + 1 / 1000)
    assert (abs(table["optimism"] * [2, 1, 1] - optimism) < 3 * error).all()


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        (lambda: {"folds": Bootstrap(0)}, ValueError, "resamples=0"),
        (lambda: {"folds": Bootstrap(2.5)}, (TypeError, ValueError), "2.5"),
        (lambda: {"folds": Bootstrap(9, ".632")}, ValueError, "632\\+"),
        (lambda: {"folds": Bootstrap}, TypeError, "Bootstrap\\("),
        (lambda: {"folds": Bootstrap(9), "k": 5}, ValueError, "k= governs"),
        (lambda: {"folds": Bootstrap(9), "reps": 2}, ValueError, "reps"),
        (lambda: {"folds": Bootstrap(9), "clusters": np.zeros(60)}, ValueError, "cluster"),
        (lambda: {"folds": Bootstrap(9, "632+"), "criterion": "r2"}, ValueError, "'r2'"),
        (
            lambda: {"folds": Bootstrap(9, "632+"), "criterion": "calibration_slope"},
            ValueError,
            "slope",
        ),
    ],
)
def test_bad_input_is_refused(fit, options, error, words):
    with pytest.raises(error, match=words):
        cvkit.cv(fit, **options())
