"""Nothing may depend on where a covariate's zero lies, as a Cox model does not."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sksurv.svm import FastSurvivalSVM

import cvkit
from cvkit_survival import at_horizon


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 150))
    time, event = rng.exponential(np.exp(-x / 2)), rng.binomial(1, 0.8, 150)
    return pd.DataFrame({"x": x, "z": z, "time": time, "event": event})


@pytest.mark.parametrize("folds", [cvkit.Bootstrap(30), cvkit.KFold(5)], ids=repr)
def test_moving_a_covariate_changes_no_figure(data, folds):
    def figures(rows):
        fit = smf.phreg("time ~ x + z", rows, status="event").fit()
        criteria = ["c_index", "calibration_slope", "partial_likelihood"]
        result = cvkit.cv(fit, folds=folds, criterion=criteria, seed=1)
        groups = [result[name].by(np.arange(150) % 2)["value"] for name in criteria]
        drift = [] if result.instability is None else result.instability
        return np.r_[result.to_frame().to_numpy(float).ravel(), *groups, drift]

    np.testing.assert_allclose(figures(data.assign(x=50 - data.x)), figures(data), rtol=1e-5)


def test_a_horizon_past_the_fits_follow_up_is_refused_on_new_rows(data):
    fit = smf.phreg("time ~ x", data, status="event").fit()
    with pytest.raises(ValueError, match="fit's own follow-up"):
        cvkit.validate(at_horizon(fit, 1.5 * data.time.max()), data.assign(time=3 * data.time))


def test_an_unfitted_support_vector_machine(data):
    result = cvkit.cv(FastSurvivalSVM(), data, response=("time", "event"), k=3, seed=1)
    train, test = data.iloc[result.folds.train(0)], data.iloc[result.folds[0]]
    y = np.rec.fromarrays([train.event == 1, train.time])
    expected = FastSurvivalSVM(random_state=0).fit(train[["x", "z"]], y).predict(test[["x", "z"]])
    np.testing.assert_allclose(result.predictions[test.index], expected)
