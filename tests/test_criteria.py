"""Each criterion's value, against scikit-learn or its definition."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from definitions import BINARY, figure
from scipy import special, stats
from sklearn import metrics
from support import cycle, has_note, line, logit, loop, mroz, refit_loop

import cvkit


@pytest.mark.parametrize("weights", [None, "w"])
def test_numeric_criteria_pool_the_predictions(fit, data, weights):
    names = ["mse", "rmse", "mae", "median_absolute_error", "r2"]
    result = cvkit.cv(fit, criterion=names, k="loo", weights=weights)
    copies = 1 if weights is None else data.w.astype(int)
    y, yhat = data.y.repeat(copies), result.predictions.repeat(copies)
    peers = [
        metrics.mean_squared_error,
        metrics.root_mean_squared_error,
        metrics.mean_absolute_error,
        metrics.median_absolute_error,
        metrics.r2_score,
    ]
    assert [result[name].value for name in names] == pytest.approx(
        [peer(y, yhat) for peer in peers]
    )
    assert [result[name].adjusted is None for name in names] == [False, True, False, True, True]
    assert [result[name].se is None for name in names] == [False, True, False, True, False]


def test_binary_criteria():
    data, labels = mroz(), cycle(753)
    names = ["bayes_rule", "brier", "log_score", "deviance", "auc", "calibration_slope"]
    result = cvkit.cv(
        smf.logit("lfp ~ k5 + age + wc", data).fit(disp=0), criterion=names, folds=labels
    )
    y, p = data.lfp, result.predictions
    design = np.column_stack([special.logit(p), np.eye(5)[labels]])
    aucs = [metrics.roc_auc_score(y[labels == j], p[labels == j].round(11)) for j in range(5)]
    want = [
        1 - metrics.accuracy_score(y, p > 0.5),
        metrics.brier_score_loss(y, p),
        metrics.log_loss(y, p),
        2 * metrics.log_loss(y, p),
        np.average(
            aucs, weights=[y[labels == j].sum() * (1 - y[labels == j]).sum() for j in range(5)]
        ),
        sm.Logit(y, design).fit(disp=0).params.iloc[0],
    ]
    assert [result[name].value for name in names] == pytest.approx(want)
    assert result["auc"].fold_values.tolist() == pytest.approx(aucs)


def test_weighted_auc_counts_pairs(data):
    fit, labels = smf.logit("event ~ x", data).fit(disp=0), cycle(60, 3)
    result = cvkit.cv(fit, criterion="auc", folds=labels, weights="w")
    parts = data.assign(p=result.predictions).groupby(labels)
    assert result.value == pytest.approx(
        np.average(
            [metrics.roc_auc_score(d.event, d.p, sample_weight=d.w) for _, d in parts],
            weights=[(d.w @ d.event) * (d.w @ (1 - d.event)) for _, d in parts],
        )
    )


def test_linear_calibration_slope_has_an_intercept_for_each_fold(fit, data):
    result = cvkit.cv(fit, criterion="calibration_slope", folds=cycle(60))
    design = np.column_stack([result.predictions, np.eye(5)[cycle(60)]])
    assert result.value == pytest.approx(np.linalg.lstsq(design, data.y)[0][0])


def test_a_model_with_no_predictors_has_an_auc_of_a_half():
    data = pd.DataFrame({"y": [1] * 10 + [0] * 30})
    fit = smf.logit("y ~ 1", data).fit(disp=0)
    assert (
        cvkit.cv(fit, criterion="auc", folds=np.r_[[0] * 4, 1, 1, 1, 2, 2, 3, cycle(30, 4)]).value
        == 0.5
    )
    with pytest.raises(ValueError, match="one row per fold"):
        cvkit.cv(fit, criterion="auc", k="loo")
    with pytest.warns(cvkit.CVWarning, match="only one class"):
        assert cvkit.cv(fit, criterion="auc", folds=np.r_[cycle(10, 2), cycle(30, 3)]).value == 0.5


@pytest.mark.parametrize("k", [5, 60])
def test_log_score_uses_each_folds_dispersion(data, k):
    def normal(train, test):
        fit = smf.wls("y ~ x", train, weights=train.w).fit()
        return stats.norm.logpdf(test.y, fit.predict(test), np.sqrt(fit.scale / test.w))

    def gamma(train, test):
        fit = smf.glm("z ~ x", train, family=family).fit(tol=1e-13)
        return stats.gamma.logpdf(test.z, 1 / fit.scale, scale=fit.predict(test) * fit.scale)

    family, labels = sm.families.Gamma(sm.families.links.Log()), cycle(60, k)
    fits = [
        smf.wls("y ~ x", data, weights=data.w).fit(),
        smf.glm("z ~ x", data, family=family).fit(),
    ]
    for fit, density in zip(fits, [normal, gamma], strict=True):
        losses = cvkit.cv(fit, criterion="log_score", folds=labels).losses
        np.testing.assert_allclose(losses, -loop(data, labels, density), 1e-6)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("k", [4, 30, 60])
def test_the_adjustment_follows_its_formula(data, weights, k):
    def fit(rows):
        return smf.wls("y ~ x + z + g", rows, weights=1 / rows.z).fit()

    def pinball(y, yhat):
        return np.maximum(0.8 * (y - yhat), 0.2 * (yhat - y))

    labels, w = cycle(60, k), np.ones(60) if weights is None else data.w
    result = cvkit.cv(
        fit(data), criterion=["mse", cvkit.casewise(pinball)], folds=labels, weights=weights
    )
    everywhere = [fit(data[labels != j]).predict(data) for j in range(k)]
    for name, loss in [("mse", cvkit.squared_error), ("pinball", pinball)]:
        means = [np.average(loss(data.y, yhat), weights=w) for yhat in everywhere]
        one = result[name]
        assert one.adjusted == pytest.approx(
            one.value + one.full - np.average(means, weights=np.bincount(labels, w))
        )


def test_the_adjustment_is_skipped_only_where_it_is_quadratic():
    fit = smf.ols("y ~ x", line(10_500)).fit()
    result = cvkit.cv(fit, k="loo", criterion=["mse", "mae"])
    assert (result.adjusted is None, result["mae"].adjusted is None) == (False, True)
    assert has_note(result, "adjustment was skipped", "adjust=True")
    assert cvkit.cv(fit, k="loo", criterion="mae", adjust=True).adjusted == pytest.approx(
        result["mae"].value, 1e-5
    )
    assert cvkit.cv(fit, adjust=False).adjusted is None


def test_a_casewise_loss_may_ask_for_probabilities(data):
    def spherical(y, chances):
        return -chances[np.arange(len(y)), y] / np.linalg.norm(chances, axis=1)

    fit = smf.logit("event ~ x", data).fit(disp=0)
    result = cvkit.cv(fit, criterion=cvkit.casewise(spherical, kind="probability"), seed=1)
    p = result.predictions
    assert result.value == pytest.approx(
        -(np.where(data.event, p, 1 - p) / np.hypot(p, 1 - p)).mean()
    )


def test_functions_of_one_name_stay_apart(fit):
    result = cvkit.cv(fit, criterion=[lambda y, yhat: 1, lambda y, yhat: 2])
    assert result.to_frame().value.to_dict() == {"lambda": 1, "lambda_2": 2}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "mes"}, "Unknown criterion 'mes'.*mse"),
        ({"criterion": "bayes_rule"}, "does not suit the response 'y'"),
        ({"criterion": "auc"}, "does not suit"),
        ({"criterion": lambda y, yhat: np.nan}, "returned NaN"),
        ({"criterion": cvkit.casewise(lambda y, yhat: np.log(yhat))}, "returned NaN"),
        ({"criterion": lambda y, yhat: y - yhat}, "casewise"),
        ({"criterion": cvkit.casewise(lambda y, yhat: 1.0)}, "one loss per row"),
        ({"criterion": lambda y, yhat: 1.0, "weights": "w"}, "would ignore them"),
        ({"criterion": "r2", "interval": "nested"}, "needs a loss for each row"),
        ({"criterion": []}, "empty"),
    ],
)
def test_bad_criteria_are_explained(fit, options, message):
    with pytest.raises(ValueError, match=message):
        cvkit.cv(fit, **options)


@pytest.mark.filterwarnings("ignore")
def test_weighted_rates_and_proportions_score_as_their_counts(data):
    def score(formula, family, **options):
        fit = smf.glm(formula, data, family=family, **options).fit()
        return cvkit.cv(fit, seed=1, criterion=["log_score", "deviance"]).to_frame().value.tolist()

    poisson, binomial = sm.families.Poisson(), sm.families.Binomial()
    data["n"] = data["count"] + data.w
    assert score("I(count / w) ~ x", poisson, var_weights=data.w) == pytest.approx(
        score("count ~ x", poisson, exposure=data.w)
    )
    assert score("I(count / n) ~ x", binomial, var_weights=data.n) == pytest.approx(
        score("count + w ~ x", binomial)
    )


def test_a_slope_without_limit_is_blamed_on_separation(data):
    def memorise(train):
        known = train.event.groupby(level=0).first()
        return lambda test: 0.3 + 0.4 * known.reindex(test.index).fillna(1.0 * (test.x > 0))

    options = {"response": "event", "criterion": "calibration_slope", "seed": 1}
    with pytest.warns(cvkit.CVWarning, match="full fit's predictions. The predictions separate"):
        assert np.isfinite(cvkit.cv(memorise, data, k=2, **options).value)
    with pytest.raises(ValueError, match="separates the classes"):
        cvkit.cv(memorise, data, folds=cvkit.Bootstrap(5), **options)


@pytest.mark.parametrize("name", [n for n in BINARY if n not in ("auc", "calibration_slope")])
def test_other_binary_criteria_pool_the_folds(name):
    d = line(120)
    predicted = refit_loop(d, cycle(120), logit)
    result = cvkit.cv(logit(d), folds=cycle(120), criterion=name, weights=d.w)
    assert result.value == pytest.approx(figure(BINARY[name], d.event, predicted, d.w))


def test_a_probability_at_the_threshold_is_positive():
    d = pd.DataFrame({"y": [1, 1, 0, 0, 0], "p": [0.25, 0.1, 0.25, 0.1, 0.1]})
    names = ["sensitivity@0.25", "specificity@0.25", "net_benefit@0.25"]
    result = cvkit.validate(lambda new: new.p, d, response="y", criterion=names)
    np.testing.assert_allclose(result.to_frame()["value"], [1 / 2, 2 / 3, 1 / 5 - 1 / 5 / 3])
    assert result.decision_curve(0.25)["model"].item() == pytest.approx(result[names[2]].value)


@pytest.mark.parametrize("power", [-1, 0, 1, 1.5, 2, 3])
def test_the_tweedie_deviance_is_scikit_learns(data, power):
    result = cvkit.cv(smf.ols("z ~ x", data).fit(), seed=1, criterion=f"tweedie@{power}")
    assert result.value == pytest.approx(
        metrics.mean_tweedie_deviance(data.z, result.predictions, power=power)
    )


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("net_benefit@20", "between 0 and 1"),
        ("sensitivity@0", "between 0 and 1"),
        ("specificity@1", "between 0 and 1"),
        ("sensitivity@nan", "nan"),
        ("coverage@95", "between 0 and 1"),
        ("pinball@-0.1", "between 0 and 1"),
        ("net_benefit@20%", "20%"),
        ("net_benefit", "Did you mean 'net_benefit@t'"),
        ("auc@0.5", "auc"),
        ("tweedie@0.5", "power 0.5"),
        ("tweedie@2", "not defined for the response 0"),
    ],
)
def test_a_bad_parameter_is_refused(data, name, words):
    with pytest.raises(ValueError, match=words):
        cvkit.cv(logit(data), criterion=name)
