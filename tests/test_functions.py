"""A function of the training rows as the model."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from support import cycle, has_note, loop, refit_loop

import cvkit
from cvkit.testing import check_model

LABELS = cycle(60)


def test_imputation_is_learned_in_each_fold(data):
    def procedure(train):
        filler = smf.ols("x ~ z", train).fit()

        def filled(rows):
            return rows.assign(x=rows.x.fillna(filler.predict(rows)))

        model = smf.ols("y ~ x", filled(train)).fit()
        return lambda test: model.predict(filled(test))

    data.loc[::3, "x"] = np.nan
    result = cvkit.cv(procedure, data, response="y", folds=LABELS)
    np.testing.assert_allclose(result.predictions, loop(data, LABELS, lambda a, b: procedure(a)(b)))
    assert result.n == 60
    assert np.mean((result.model(data) - data.y) ** 2) == pytest.approx(result.full)
    check_model(procedure, data, response="y")


@pytest.mark.parametrize(
    "fit",
    [
        lambda train: smf.ols("y ~ x + z + g", train).fit_regularized(alpha=0.2),
        lambda train: smf.glm("y ~ x + z + g", train).fit_regularized(alpha=0.2, L1_wt=0),
        lambda train: smf.glm("y ~ x + z", train).fit_constrained("x = z"),
        lambda train: smf.glsar("y ~ x", train, rho=1).iterative_fit(),
        lambda train: smf.ols("y ~ x", train[train.y.abs() < 4]).fit(),
        lambda train: smf.rlm("y ~ x", train).fit(),
    ],
)
@pytest.mark.filterwarnings("ignore:.*GLM ridge optimization may have failed")
def test_a_returned_fit_is_used_as_it_stands(data, fit):
    result = cvkit.cv(fit, data, response="y", folds=LABELS)
    np.testing.assert_allclose(result.predictions, refit_loop(data, LABELS, fit))
    np.testing.assert_allclose(result.model.params, fit(data).params)


@pytest.mark.filterwarnings("ignore::cvkit.CVWarning")
def test_a_returned_fit_gets_what_a_plain_fit_gets(data):
    def fit(train):
        return smf.glm("count ~ bs(x, df=4) + g", train, family=sm.families.Poisson()).fit()

    data.loc[0, "g"] = "lone"
    options = {"folds": LABELS, "criterion": ["mse", "log_score"]}
    got, want = cvkit.cv(fit, data, response="count", **options), cvkit.cv(fit(data), **options)
    pd.testing.assert_frame_equal(got.to_frame(), want.to_frame(), rtol=1e-6)
    assert has_note(got, "'lone'")


def test_labels_as_the_response(data):
    data["answer"] = np.where(data.event, "yes", "no")
    want = cvkit.cv(smf.logit("event ~ x", data).fit(disp=0), folds=LABELS, criterion="bayes_rule")

    def glm(train):  # it models the first level, "no"
        return smf.glm("answer ~ x", train, family=sm.families.Binomial()).fit()

    def coded(train):
        return smf.logit("event ~ x", train).fit(disp=0)

    def labels(train):
        model = coded(train)
        return lambda test: np.where(model.predict(test) > 0.5, "yes", "no")

    for function in (glm, coded, labels):
        result = cvkit.cv(function, data, response="answer", folds=LABELS, criterion="bayes_rule")
        assert result.value == want.value


def test_several_classes(data):
    def shares(train):
        found = train.g.value_counts(normalize=True)
        return lambda test: pd.DataFrame([found] * len(test))

    result = cvkit.cv(shares, data, response="g", folds=LABELS)
    assert (result.criterion, list(result.probabilities)) == ("bayes_rule", ["a", "b", "c"])
    assert result.probabilities.loc[0, "b"] == pytest.approx((data.g[LABELS != 0] == "b").mean())
    assert result.value == pytest.approx((result.predictions != data.g).mean())
    assert result.baseline == result.value


def test_the_function_may_change_its_frames_and_cannot_see_test_responses(data):
    def rude(train):
        train["x"] = 0.0
        return lambda test: test.pop("y").fillna(0)

    before = data.copy()
    assert cvkit.cv(rude, data, response="y").value == pytest.approx((data.y**2).mean())
    pd.testing.assert_frame_equal(data, before)


def test_predictions_in_another_order_are_matched_by_index(data):
    def shuffling(train):
        return lambda test: test.x.sort_values()

    data = data.set_axis(data.index.astype(str))
    np.testing.assert_array_equal(cvkit.cv(shuffling, data, response="y").predictions, data.x)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda t: t, {"response": None}, "needs its data and its response"),
        (lambda t: t, {"response": "Y"}, "'Y', which is not a column"),
        (lambda t: None, {}, "returned NoneType"),
        (lambda t: lambda test: [1, 2], {}, "must predict every row"),
        (lambda t: smf.ols("np.exp(y) ~ x", t).fit(), {}, "not on the scale"),
        (lambda t: smf.glm("y ~ x", t, offset=t.z).fit(), {}, "offset or an exposure"),
        (
            lambda t: lambda test: test.x if len(t) == 60 else test.x * np.nan,
            {},
            "Fold 0 gave missing",
        ),
    ],
)
def test_bad_functions_are_explained(data, function, options, message):
    with pytest.raises((ValueError, TypeError, cvkit.FoldError), match=message):
        cvkit.cv(function, data, **{"response": "y"} | options)
