import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cvkit
from cvkit.testing import check_model
from cvkit_tutorial.expectiles import fit_expectile

FORMULAS = ["y ~ x + g", "y ~ center(x) + I(center(x) ** 2) + g"]


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 60))
    data = pd.DataFrame({"x": x, "g": list("abc") * 20, "y": x + np.exp(noise), "unused": np.nan})
    data.loc[[4, 9], "y"] = np.nan
    data.loc[17, "g"] = None
    return data.set_axis(rng.permutation(60))


def complete(data):
    return data.dropna(subset=["x", "g", "y"])


def test_the_library_finds_an_expectile(data):
    fit = fit_expectile("y ~ 1", data, 0.8)
    assert fit.coefficients.item() == pytest.approx(stats.expectile(data.y.dropna(), 0.8))


@pytest.mark.parametrize("formula", FORMULAS)
def test_it_keeps_every_promise(data, formula):
    check_model(fit_expectile(formula, data, 0.8), data)


@pytest.mark.parametrize("formula", FORMULAS)
def test_it_agrees_with_a_plain_loop(data, formula):
    rows = complete(data)
    held_out = pd.concat(
        fit_expectile(formula, rows.drop(label), 0.8).predict(rows.loc[[label]])
        for label in rows.index
    )
    result = cvkit.cv(fit_expectile(formula, data, 0.8), data, k="loo")
    pd.testing.assert_series_equal(result.predictions, held_out, check_names=False)


@pytest.mark.parametrize("formula", FORMULAS)
def test_new_rows_get_the_fits_own_predictions(data, formula):
    fit, new = fit_expectile(formula, data[:40], 0.8), complete(data[40:]).query("g != 'a'")
    result = cvkit.validate(fit, new, response="y")
    assert result.value == pytest.approx(((new.y - fit.predict(new)) ** 2).mean())


def test_it_needs_the_frame_that_it_was_fitted_to(data):
    fit = fit_expectile("y ~ x + g", data, 0.8)
    with pytest.raises(ValueError, match="keeps no data"):
        cvkit.cv(fit)
    with pytest.raises(ValueError, match="do not fit the data"):
        cvkit.cv(fit, data[:50])
