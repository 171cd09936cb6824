"""What a result holds, draws and keeps."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib import pyplot
from statsmodels.stats.proportion import proportion_confint
from support import cycle, line

import cvkit

HOSTILE = r"<script>alert(1)</script> $\nope$ & co"


@pytest.fixture
def results(data):
    data[HOSTILE] = data.z
    fit = smf.ols(f"y ~ x + Q({HOSTILE!r})", data).fit()
    options = {
        "criterion": [cvkit.casewise(lambda y, yhat: abs(y - yhat), name=HOSTILE), "r2"],
        "seed": 1,
    }
    yield [
        cvkit.cv(fit, select=cvkit.Stepwise(0), **options),
        cvkit.cv(
            fit, select=lambda training: training.with_terms(training.terms), reps=3, **options
        ),
        cvkit.compare({HOSTILE: fit, "other": smf.ols("y ~ x", data).fit()}, **options),
    ]
    pyplot.close("all")


def test_results_are_immutable_and_pickle(results):
    for result in results:
        with pytest.raises(dataclasses.FrozenInstanceError):
            result.notes = ()
        loaded = pickle.loads(pickle.dumps(result))
        assert str(loaded["r2"]) == str(result["r2"])
        pd.testing.assert_frame_equal(loaded.to_frame(), result.to_frame())
    predictions = results[0].predictions
    predictions[:] = 0
    assert results[0].predictions.all()


def test_a_result_pickles_even_if_its_fit_does_not(data):
    def square(x):
        return x**2

    fit = smf.ols("y ~ square(x)", data).fit()
    loaded = pickle.loads(pickle.dumps(cvkit.cv(fit)))
    np.testing.assert_allclose(loaded.model.predict(data), fit.fittedvalues)


def test_names_stay_text_in_html(results):
    for result in results:
        page = result._repr_html_()
        assert "<script>" not in page
        assert "&lt;script&gt;" in page


def test_every_plot_draws_on_the_axes_that_it_is_given(results):
    kinds = [
        ["folds", "coefficients", "predictions", "calibration", "selection"],
        ["repeats", "calibration", "selection"],
    ]
    calls = [(result, (kind,)) for result, own in zip(results, kinds, strict=False) for kind in own]
    for result, arguments in [*calls, (results[2], ())]:
        figure, ax = pyplot.subplots()
        assert result.plot(*arguments, ax=ax) is ax
        assert ax.has_data()
        figure.canvas.draw()  # this would raise if a name were read as mathematics
    np.testing.assert_array_equal(results[0].plot().lines[0].get_ydata(), results[0].fold_values)
    with pytest.raises(ValueError, match="kind='pie'"):
        results[0].plot("pie")


def test_a_field_that_does_not_apply_is_none(fit):
    result = cvkit.cv(fit, criterion="median_absolute_error")
    for field in [
        "adjusted",
        "se",
        "optimism",
        "instability",
        "confint",
        "probabilities",
        "losses",
        "selections",
        "selection_frequency",
    ]:
        assert getattr(result, field) is None
    with pytest.raises(KeyError, match="'auc' is not a criterion"):
        result["auc"]


@pytest.mark.parametrize("criterion", ["mse", "log_score"])
def test_the_baseline_is_the_model_with_no_predictors(data, criterion):
    def result(formula):
        return cvkit.cv(
            smf.poisson(formula, data, exposure=data.z).fit(disp=0),
            seed=3,
            reps=2,
            criterion=criterion,
        )

    assert result("count ~ x + g").baseline == pytest.approx(result("count ~ 1").value)


def test_the_baseline_of_a_function_is_the_training_mean(data):
    result = cvkit.cv(lambda train: lambda test: test.x, data, response="y", folds=cycle(60))
    assert result.baseline == pytest.approx(
        cvkit.cv(smf.ols("y ~ 1", data).fit(), folds=cycle(60)).value
    )


def test_performance_by_group(fit, data):
    result = cvkit.cv(fit, criterion=["mse", "median_absolute_error"])
    table = result.by("g")
    np.testing.assert_allclose(table.value, result.losses.groupby(data.g).mean())
    np.testing.assert_allclose(table.observed, data.y.groupby(data.g).mean())
    assert table.n.to_dict() == {"a": 20, "b": 20, "c": 20}
    medians = (data.y - result.predictions).abs().groupby([data.g, data.event]).median()
    np.testing.assert_allclose(result["median_absolute_error"].by(["g", "event"]).value, medians)


@pytest.mark.parametrize(("model", "response"), [(smf.logit, "event"), (smf.poisson, "count")])
def test_calibration(model, response):
    data = line(200)
    result = cvkit.cv(model(f"{response} ~ x", data).fit(disp=0))
    table, bins = (
        result.calibration(5),
        data[response].groupby(pd.qcut(result.predictions, 5), observed=True),
    )
    np.testing.assert_allclose(table.observed, bins.mean())
    wilson = proportion_confint(bins.sum().clip(upper=40), 40, method="wilson")[0]
    np.testing.assert_allclose(
        table.lower, wilson if response == "event" else bins.mean() - 1.959964 * bins.sem(), 1e-6
    )


def test_a_pickled_result_keeps_its_model(data):
    def on_a_random_half(train):
        return smf.ols("y ~ x", train.sample(frac=0.5)).fit()

    result = cvkit.cv(on_a_random_half, data, response="y", folds=cycle(60))
    copy = pickle.loads(pickle.dumps(result))
    pd.testing.assert_series_equal(copy.model.params, result.model.params)


@pytest.mark.parametrize("in_place", [False, True])
def test_a_result_survives_an_edit_of_the_frame(data, fit, in_place):
    """Nothing is read from the result before the edit, lest it answer from a cache."""
    result = cvkit.cv(fit, folds=cycle(60))
    want = cvkit.cv(smf.ols("y ~ x + g", data.copy()).fit(), folds=cycle(60))
    if in_place:
        data.loc[:30, ["g", "y"]] = "a", 0.0
    else:
        data["y"], data["g"] = 0.0, "z"
    pd.testing.assert_frame_equal(result.by("g"), want.by("g"))
    assert result.baseline == want.baseline
