import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.polynomial import Polynomial

import cvkit
from cvkit.testing import check_model
from cvkit_tutorial.degree import Degree


@pytest.fixture
def data():
    x, noise = np.random.default_rng(1).normal(size=(2, 30))
    return pd.DataFrame({"x": x, "y": x + x**2 / 3 + noise})


def errors(train, test, degree):
    return test.y - Polynomial.fit(train.x, train.y, degree)(test.x)


def best_degree(train, loss):
    def leave_one_out(degree):
        return sum(loss(errors(train.drop(i), train.loc[i], degree)) for i in train.index)

    return min([1, 2, 3], key=leave_one_out)


@pytest.mark.parametrize(("criterion", "loss"), [("mse", np.square), ("mae", np.abs)])
def test_it_agrees_with_two_plain_loops(data, criterion, loss):
    labels = data.index % 3
    splits = [(data[labels != fold], data[labels == fold]) for fold in range(3)]
    degrees = [best_degree(train, loss) for train, _ in splits]
    held_out = [errors(*split, degree) for split, degree in zip(splits, degrees, strict=True)]

    fit, step = smf.ols("y ~ x", data).fit(), Degree(highest=3, k="loo")
    result = cvkit.cv(fit, select=step, folds=labels.to_numpy(), criterion=criterion)
    assert len(set(degrees)) > 1
    assert [each.tuning["degree"] for each in result.selections] == degrees
    assert result.value == pytest.approx(loss(pd.concat(held_out)).mean())


def test_it_is_known_by_name_and_its_model_keeps_every_promise(data):
    curved = smf.ols("y ~ x", data.assign(y=data.y + 5 * data.x**2)).fit()
    result = cvkit.cv(curved, select="degree", k=3, seed=1)
    assert result.selection.tuning["degree"] >= 2
    check_model(result.model)
