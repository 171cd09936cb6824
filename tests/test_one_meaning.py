"""A figure means the same for every model that is ranked by it."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.genmod import families
from support import cycle, refit_loop

import cvkit

LABELS = cycle(60)


def glm(rows, family, response="count"):
    return smf.glm(f"{response} ~ x", rows, family=family).fit()


@pytest.mark.parametrize(
    ("criterion", "one", "other"),
    [
        ("deviance", families.Poisson(), families.Gaussian()),
        ("deviance", families.NegativeBinomial(alpha=1), families.NegativeBinomial(alpha=2)),
        ("deviance", families.Tweedie(var_power=1.2), families.Tweedie(var_power=1.8)),
        ("log_score", families.Poisson(), families.Gaussian()),
    ],
)
def test_different_measures_are_not_ranked(data, criterion, one, other):
    models = [glm(data, one), glm(data, other)]
    with pytest.raises(ValueError, match="does not mean the same"):
        cvkit.compare(models, criterion=criterion, folds=LABELS)
    with pytest.raises(ValueError, match="does not mean the same"):
        cvkit.cv(cvkit.BestOf(models), criterion=criterion, folds=LABELS)


@pytest.mark.parametrize(
    "criterion",
    [
        lambda y, yhat: np.corrcoef(y, yhat)[0, 1],
        lambda y, yhat: -np.mean((y - yhat) ** 2),
        lambda y, yhat: np.mean(abs(y - yhat) < 1),
        lambda y, yhat: abs(y - yhat).max(),
    ],
)
def test_a_plain_functions_direction_is_found(data, criterion):
    models = {name: smf.ols(f"y ~ {name}", data).fit() for name in "zx"}
    assert cvkit.compare(models, criterion=criterion, folds=LABELS).best == "x"


@pytest.mark.parametrize(
    "coded",
    [
        lambda event: event == 1,
        lambda event: np.where(event, "yes", "no"),
        lambda event: pd.Categorical.from_codes(event, ["well", "ill"]),
    ],
)
def test_the_second_class_is_the_event(data, coded):
    data["answer"] = coded(data.event)
    result = cvkit.cv(glm(data, families.Binomial(), "answer"), folds=LABELS)
    want = refit_loop(data, LABELS, lambda train: glm(train, families.Binomial(), "event"))
    np.testing.assert_allclose(result.predictions, want, atol=1e-6)


def test_different_default_criteria_give_way_to_mse(data):
    models = [smf.quantreg("y ~ x", data).fit(q=0.9), smf.ols("y ~ x", data).fit()]
    assert cvkit.cv(models[0], folds=LABELS).criterion == "pinball@0.9"
    for ordered in (models, models[::-1]):
        assert cvkit.compare(ordered, folds=LABELS)[0].criterion == "mse"
