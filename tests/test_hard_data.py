"""Extreme units and weights."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy import optimize, special
from statsmodels.genmod import families
from support import cycle, loop, refit_loop

import cvkit

pytestmark = pytest.mark.filterwarnings("ignore::cvkit.CVWarning")  # of fits that stopped short
LABELS = cycle(60)


class OwnLog(families.links.Log):
    """A link that cvkit does not know, and so leaves to statsmodels."""


@pytest.mark.filterwarnings("ignore:Perfect separation")  # statsmodels says so of tiny values
@pytest.mark.parametrize(("unit", "weight"), [(1e9, 1), (1e-9, 1), (1, 1e-12)])
@pytest.mark.parametrize("link", [families.links.Log(), OwnLog()])
def test_a_glm_does_not_depend_on_units(data, link, unit, weight):
    def fit(rows, weight=1):
        family = families.Gamma(link)
        return smf.glm("z ~ x", rows, family=family, var_weights=rows.w * weight).fit(tol=1e-13)

    result = cvkit.cv(fit(data.assign(z=data.z * unit), weight), folds=LABELS)
    np.testing.assert_allclose(result.predictions / unit, refit_loop(data, LABELS, fit), 1e-6)


@pytest.mark.parametrize("unit", [1e-6, 1e9])
def test_a_quantile_regression_does_not_depend_on_units(data, unit):
    def fit(rows):
        return smf.quantreg("y ~ x", rows).fit(q=0.3, p_tol=1e-10, max_iter=20_000)

    scaled = smf.quantreg("y ~ x", data.assign(y=data.y * unit)).fit(q=0.3)
    got = cvkit.cv(scaled, folds=LABELS).predictions / unit
    np.testing.assert_allclose(got, refit_loop(data, LABELS, fit), atol=1e-3)


def test_probit_leave_one_out_with_a_huge_weight(data):
    def by_score_equations(train, test):  # statsmodels' own iteration runs away in some folds
        X, sign = np.column_stack([np.ones(len(train)), train.x]), 2 * train.event.to_numpy() - 1
        weights = train.w.to_numpy()

        def score(coefficients):
            z = sign * (X @ coefficients)
            return X.T @ (weights * sign * np.exp(-(z**2) / 2 - special.log_ndtr(z)))

        intercept, slope = optimize.root(score, [0, 0], method="lm", tol=1e-14).x
        return special.ndtr(intercept + slope * test.x)

    data.loc[0, "w"] = 1e4
    family = families.Binomial(families.links.Probit())
    fit = smf.glm("event ~ x", data, family=family, var_weights=data.w).fit(method="bfgs")
    want = loop(data, np.arange(60), by_score_equations)
    np.testing.assert_allclose(cvkit.cv(fit, k="loo").predictions, want, atol=1e-6)
