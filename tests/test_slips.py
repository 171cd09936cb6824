"""Slips that a first-time user makes, and what cvkit says or does about them."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import cvkit


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(120, 3)), columns=list("abc"))
    return frame.assign(y=1 * (frame.a + frame.b + rng.logistic(size=120) > 0))


@pytest.fixture
def fit(data):
    return smf.logit("y ~ a + b + c", data).fit(disp=0)


def test_a_number_of_folds_belongs_in_k(fit):
    with pytest.raises(ValueError, match="Use k=10"):
        cvkit.cv(fit, folds=10)


def test_new_rows_that_cannot_be_scored(fit, data):
    with pytest.raises(ValueError, match="no rows"):
        cvkit.validate(fit, data.iloc[:0])
    with pytest.raises(ValueError, match="only one class"):
        cvkit.validate(fit, data[data.y == 0], criterion="auc")


def test_a_slope_within_small_clusters_is_called_that(fit):
    with pytest.warns(cvkit.CVWarning, match="within a cluster only"):
        cvkit.cv(fit, clusters=np.arange(120) // 4, criterion="calibration_slope")


def test_observed_over_expected_has_no_negative_limit(fit, data):
    rows = pd.concat([data[data.y == 0].iloc[:4], data[data.y == 1].iloc[:1]])
    assert cvkit.validate(fit, rows, criterion="oe_ratio").confint[0] >= 0


def test_stepwise_starts_from_the_columns_that_an_earlier_step_left(fit, data):
    def without_a(training):
        return training.with_columns(["Intercept", "b", "c"])

    result = cvkit.cv(fit, select=[without_a, "stepwise"], seed=1)
    smaller = cvkit.cv(smf.logit("y ~ b + c", data).fit(disp=0), select="stepwise", seed=1)
    np.testing.assert_allclose(result.predictions, smaller.predictions, rtol=1e-7)


def test_a_group_that_is_one_cluster_counts_its_rows(fit):
    centre = np.arange(120) // 30
    result = cvkit.cv(fit, clusters=centre)
    np.testing.assert_allclose(result.by(centre)["se"], result.losses.groupby(centre).sem())
