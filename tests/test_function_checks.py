"""What a function returns is checked, and honest functions pass."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, QuantileRegressor, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from support import cycle, line, loop, refit_loop

import cvkit

pytestmark = pytest.mark.filterwarnings("error::cvkit.CVWarning")
LABELS = cycle(60)


def predictor_of(formula):
    return lambda train: smf.ols(formula, train).fit().predict


@pytest.mark.parametrize(
    ("function", "response", "message"),
    [
        (predictor_of("np.log(size) ~ x"), "size", "log values"),
        (predictor_of("np.sqrt(size) ~ x"), "size", "not on the scale"),
        (predictor_of("I(size / 1000) ~ x"), "size", "times 0.001"),
        (lambda t: smf.ols("np.sqrt(count) ~ x", t).fit(), "count", "not on the scale"),
        (lambda t: smf.ols("other ~ x", t).fit(), "event", "predicts other"),
        (lambda t: smf.logit("I(1 - event) ~ x", t).fit(disp=0), "event", "probabilities of 0"),
        (lambda t: smf.ols("y ~ x", t.assign(x=t.x * 9)[5:].reset_index()).fit(), "y", "columns x"),
        (lambda t: lambda test: np.log(t.event.mean()) + test.x, "event", "logits or percentages"),
        (lambda t: lambda test: 100 / (1 + np.exp(-test.x)), "event", "logits or percentages"),
        (lambda t: smf.ols("y ~ x", t.assign(x=t.x - t.z / 3)).fit(), "y", "columns x"),
        (lambda t: smf.ols("y ~ x + y", t).fit(), "y", "needs the response"),
        (lambda t: lambda test: test.sort_values("z").x.to_numpy(), "y", "another order"),
    ],
)
def test_wrong_predictions_are_refused(data, function, response, message):
    data = data.assign(size=np.exp(2 + data.y / 6), other=(data.z > 3) * 1)
    with pytest.raises(ValueError, match=message):
        cvkit.cv(function, data, response=response, folds=LABELS)


def test_fitted_values_are_refused_though_two_equal_folds_have_their_length(data):
    def fitted_values(train):
        return lambda test: smf.ols("y ~ x", train).fit().predict()

    with pytest.raises(ValueError, match="must predict every row"):
        cvkit.cv(fitted_values, data, response="y", k=2)


def test_a_mild_transformation_of_the_response_is_refused():
    data = line(3000)
    data["rare"] = np.random.default_rng(0).poisson(np.exp(0.7 * data.x - 0.5))
    with pytest.raises(ValueError, match=r"log\(1 \+ y\)"):
        cvkit.cv(predictor_of("np.log1p(rare) ~ x"), data, response="rare")


@pytest.mark.parametrize("estimator", [Ridge(), RandomForestRegressor(10, random_state=0)])
@pytest.mark.parametrize("scaler", [StandardScaler(), MinMaxScaler()])
def test_an_estimator_of_rescaled_columns_is_refused(data, estimator, scaler):
    def fit(train):
        columns = scaler.set_output(transform="pandas").fit_transform(train[["x", "z"]])
        return clone(estimator).fit(columns, train.y)

    with pytest.raises(ValueError, match="would misread held-out rows"):
        cvkit.cv(fit, data.assign(x=2 * data.x + 1), response="y", folds=LABELS)


@pytest.mark.parametrize(
    ("estimator", "response"),
    [
        (QuantileRegressor(quantile=0.2, alpha=0), "count"),
        (LogisticRegression(class_weight={0: 1, 1: 5}), "event"),
        (KNeighborsRegressor(), "count"),
    ],
)
def test_an_estimator_may_be_biased(data, estimator, response):
    def fit(train):
        return clone(estimator).fit(train[["x", "z"]], train[response])

    def predict(train, test):
        fitted, columns = fit(train), test[["x", "z"]]
        return (
            fitted.predict_proba(columns)[:, 1] if response == "event" else fitted.predict(columns)
        )

    result = cvkit.cv(fit, data, response=response, folds=LABELS)
    np.testing.assert_allclose(result.predictions, loop(data, LABELS, predict))


def test_a_response_of_too_many_classes_is_refused():
    data = pd.DataFrame({"name": [f"n{row}" for row in range(6000)]})
    with pytest.raises(ValueError, match="6,000 classes"):
        cvkit.cv(lambda train: lambda test: "n0", data, response="name")


def test_columns_of_probabilities_in_another_order_are_refused(data):
    data["band"] = pd.qcut(data.x, 3, ["low", "mid", "high"])

    def alphabetical(train):
        return lambda test: pd.get_dummies(
            pd.cut(test.x, [-9, -0.4, 0.4, 9], labels=["low", "mid", "high"]), dtype=float
        )[["high", "low", "mid"]].to_numpy()

    with pytest.raises(ValueError, match="look like high, low, mid"):
        cvkit.cv(alphabetical, data, response="band", folds=LABELS)


@pytest.mark.parametrize(
    "rows",
    [
        lambda train: line(200, seed=3),
        lambda train: pd.concat([train, line(200, seed=3)], ignore_index=True),
        lambda train: train.astype({"y": "float32"}),
        lambda train: train.round({"y": 2}),
        lambda train: train.assign(x=train.x + np.random.default_rng(5).normal(0, 0.2, len(train))),
    ],
)
def test_a_fit_may_hold_other_values_of_the_response(data, rows):
    def fit(train):
        return smf.ols("y ~ x", rows(train)).fit()

    result = cvkit.cv(fit, data, response="y", folds=LABELS)
    np.testing.assert_allclose(result.predictions, refit_loop(data, LABELS, fit), atol=1e-6)


@pytest.mark.parametrize(
    ("function", "response"),
    [
        (predictor_of("event ~ x"), "event"),
        (lambda train: lambda test: np.ones(len(test)), "event"),
        (lambda train: lambda test: train.y.mean(), "y"),
        (lambda train: lambda test: 1 + 2 * test.x, "y"),
        (lambda train: lambda test: np.resize(train.y.to_numpy()[-4:], len(test)), "y"),
    ],
)
def test_benchmarks_and_rules_pass(data, function, response):
    result = cvkit.cv(function, data, response=response, folds=LABELS)
    np.testing.assert_allclose(result.predictions, loop(data, LABELS, lambda a, b: function(a)(b)))
