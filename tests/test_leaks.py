"""No fit sees held-out rows, and honest functions are not accused of it."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from support import cycle, line, refit_loop

import cvkit

pytestmark = pytest.mark.filterwarnings("error::cvkit.CVWarning")
INDEXES = [np.arange(60), np.arange(60)[::-1], np.arange(60) // 2, np.arange(60).astype(str)]


def ols(rows):
    return smf.ols("y ~ x + z", rows).fit()


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("returned", [ols, lambda rows: ols(rows).predict])
def test_a_fit_to_the_whole_frame_is_refused(data, index, returned):
    data = data.set_axis(index)
    with pytest.raises((ValueError, cvkit.FoldError), match="held-out rows"):
        cvkit.cv(lambda train: returned(data), data, response="y", k=3, seed=1)


@pytest.mark.parametrize("folds", [cvkit.Bootstrap(3), cvkit.Rolling("site", initial=9)])
def test_it_is_refused_under_other_schemes(data, folds):
    with pytest.raises((ValueError, cvkit.FoldError), match="held-out rows"):
        cvkit.cv(lambda train: ols(data), data, response="y", folds=folds, seed=1)


@pytest.mark.parametrize(
    "prepare",
    [
        lambda train: train.reset_index(drop=True),
        lambda train: train.sample(90, replace=True, random_state=0),
        lambda train: train.sample(90, replace=True, random_state=0, ignore_index=True),
        lambda train: train.assign(x=train.x.clip(-1.5, 1.5), y=train.y.clip(-3, 5)),
    ],
)
def test_a_function_may_rework_its_own_rows(data, prepare):
    result = cvkit.cv(lambda train: ols(prepare(train)), data, response="y", folds=cycle(60))
    want = refit_loop(data, cycle(60), lambda train: ols(prepare(train)))
    np.testing.assert_allclose(result.predictions, want)


def test_a_rule_from_other_data_is_scored_as_it_stands(data):
    published = ols(line(200, seed=3))
    result = cvkit.cv(lambda train: published.predict, data, response="y", seed=1)
    np.testing.assert_allclose(result.predictions, published.predict(data))


def test_oversampling_before_the_split_is_noticed(data):
    with pytest.warns(cvkit.CVWarning, match="repeat another row"):
        cvkit.cv(ols(pd.concat([data, data[data.event == 1]])), seed=1)
