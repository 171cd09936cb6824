"""Stepwise selection, and the nested interval."""

from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf

import cvkit
from benchmarks.harness import Race, r_loop, workload

STEP_AIC = """
    library(MASS)
    function(train, test) {
        train <<- train
        predict(stepAIC(%s, trace = 0), test, type = "response")
    }
"""


def correlated(n: int, p: int, seed: int = 0) -> tuple[pd.DataFrame, str]:
    """Predictors that share a factor; twelve matter, with coefficients from 0.05 to 0.5."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.7 * rng.normal(size=(n, 1))
    frame = pd.DataFrame(X, columns=[f"x{j}" for j in range(p)])
    formula = f"y ~ {' + '.join(frame.columns)}"
    return frame.assign(y=X[:, :12] @ np.linspace(0.05, 0.5, 12) + rng.normal(size=n)), formula


@workload("Stepwise AIC, OLS, 1,000 x 40, 10-fold", 100)
def stepwise_linear() -> Race:
    data, formula = correlated(1000, 40)
    fit = smf.ols(formula, data).fit()
    return Race(
        lambda: cvkit.cv(fit, select="stepwise", seed=1),
        "MASS::stepAIC loop",
        lambda result: r_loop(result, data, STEP_AIC % "lm(y ~ ., train)"),
    )


@workload("Stepwise AIC, logistic, 1,000 x 40, 10-fold", 100)
def stepwise_logistic() -> Race:
    data, formula = correlated(1000, 40)
    data["y"] = (data.y > 0).astype(int)
    fit = smf.logit(formula, data).fit(disp=0)
    return Race(
        lambda: cvkit.cv(fit, select="stepwise", seed=1),
        "MASS::stepAIC loop",
        lambda result: r_loop(result, data, STEP_AIC % "glm(y ~ ., binomial, train)", 2),
        share=0.2,
    )


def small_fit() -> Any:
    data, formula = correlated(100, 20)
    return smf.ols(formula, data).fit()


@workload("Nested interval, OLS, 100 x 20", 10)
def nested_against_fits() -> Race:
    fit = small_fit()
    X, y = fit.model.exog, fit.model.endog
    partitions = [np.random.default_rng(seed).permutation(100) % 10 for seed in range(25)]
    pairs = list(combinations_with_replacement(range(10), 2))
    tests = [np.isin(labels, pair) for labels in partitions for pair in pairs]

    def peer() -> None:
        for test in tests:
            sm.OLS(y[~test], X[~test]).fit().predict(X[test])

    return Race(
        lambda: cvkit.cv(fit, interval="nested", seed=1), "1,375 statsmodels fits", lambda _: peer
    )


@workload("Nested interval, OLS, 100 x 20", 1)
def nested_against_plain() -> Race:
    fit = small_fit()

    def peer() -> None:
        for _ in range(50):
            cvkit.cv(fit, seed=1)

    return Race(
        lambda: cvkit.cv(fit, interval="nested", seed=1), "50 plain cvkit calls", lambda _: peer
    )
