import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import cvkit
from cvkit.testing import check_model
from cvkit_tutorial.groups import GroupMeans
from cvkit_tutorial.huber import huber
from cvkit_tutorial.ridge import Ridge


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(60, 5)), columns=list("abcde"))
    data["site"] = np.arange(60) // 6
    return data.assign(y=data.a + data.site / 2 + rng.normal(size=60))


# --8<-- [start:promises]
def test_the_models_keep_every_promise(data):
    check_model(Ridge(data, "y", ["a", "b", "c"], penalty=5))
    check_model(GroupMeans(data, "y", "site"))


# --8<-- [end:promises]
def test_huber_is_known_by_name(data):
    result = cvkit.cv(smf.ols("y ~ a", data).fit(), criterion="huber", seed=1)
    assert result.value == pytest.approx(huber(data.y, result.predictions).mean())
    assert huber(np.array([0.5, -3]), np.zeros(2)).tolist() == [0.125, 2.5]


def test_ridge_without_a_penalty_is_least_squares(data):
    result = cvkit.cv(Ridge(data, "y", ["a", "b"], penalty=0), k="loo")
    assert result.method == "ridge downdate"
    assert result.value == pytest.approx(cvkit.cv(smf.ols("y ~ a + b", data).fit(), k="loo").value)


def test_a_split_that_nearly_loses_a_column_is_refitted(data):
    model = Ridge(data.assign(rare=1e6 * (data.index == 0)), "y", ["a", "rare"], penalty=1)
    result = cvkit.cv(model, k="loo")
    assert "1 fold refitted" in str(result)
    assert result.value == pytest.approx(cvkit.cv(model, k="loo", method="refit").value)


def test_a_new_site_gets_the_mean_of_the_others(data):
    result = cvkit.cv(GroupMeans(data, "y", "site"), clusters="site")
    assert result.predictions[0] == pytest.approx(data.y[data.site != 0].mean())


def test_screening_is_known_by_name(data):
    result = cvkit.cv(smf.ols("y ~ a + b + c + d + e", data).fit(), select="screen", seed=1)
    assert result.selection_frequency["a"] == 1
    assert result.selection_frequency.sum() == pytest.approx(3)
