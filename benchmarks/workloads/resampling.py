"""The bootstrap, rolling origins, and leave-one-out where it could be quadratic."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf

import cvkit
from benchmarks.harness import Race, dataset, r_script, workload


def mroz() -> pd.DataFrame:
    data = dataset("carData", "Mroz")
    return data.assign(y=1 * (data.pop("lfp") == "yes"))


def health() -> pd.DataFrame:
    data = dataset("AER", "HealthInsurance").iloc[:6524].drop(columns="education")
    return data.assign(y=1 * (data.pop("insurance") == "yes"), age2=data.age**2)


def bootstrap(make: Callable[[], pd.DataFrame], backward: bool) -> Race:
    data = make()
    fit = smf.logit(f"y ~ {' + '.join(data.columns.drop('y'))}", data).fit(disp=0)
    script = f"""
        library(rms)
        fit <- lrm({fit.model.formula}, d, x = TRUE, y = TRUE)
        spent <- system.time(validate(fit, B = 200, bw = {str(backward).upper()}))
    """
    return Race(
        lambda: cvkit.cv(
            fit,
            folds=cvkit.Bootstrap(200),
            criterion=["auc", "brier", "calibration_slope"],
            select="stepwise" if backward else None,
            seed=1,
        ),
        "rms::validate",
        lambda _: partial(r_script, script, data),
    )


for size, make in {"753 rows": mroz, "6,524 rows": health}.items():
    workload(f"Bootstrap, logistic, {size}, 200 resamples", 30)(partial(bootstrap, make, False))
    workload(f"The same with backward selection, {size}", 10)(partial(bootstrap, make, True))


@workload("Rolling origin, OLS, 6,000 origins", 10)
def rolling() -> Race:
    data = dataset("Ecdat", "Computers").sort_values("trend", kind="stable", ignore_index=True)
    data["day"] = range(len(data))
    fit = smf.ols("np.log(price) ~ speed + hd + ram + screen + cd", data).fit()
    X, y, first = np.ascontiguousarray(fit.model.exog), fit.model.endog, len(data) - 6000

    def loop() -> Any:
        return [
            X[row] @ np.linalg.solve(X[:row].T @ X[:row], y[:row] @ X[:row])
            for row in range(first, len(y))
        ]

    return Race(
        lambda: cvkit.cv(fit, folds=cvkit.Rolling("day", initial=first)),
        "loop of normal equations",
        lambda _: loop,
        read=lambda result: result.predictions.dropna(),
    )


def against_one_fit(fit_once: Callable[[], Any], **options: Any) -> Race:
    fit = fit_once()

    def peer() -> None:
        fit_once()

    return Race(lambda: cvkit.cv(fit, **options), "one statsmodels fit", lambda _: peer)


WAGES = "education + experience + ethnicity + smsa + parttime"


@workload("Leave-one-out, OLS with bs and standardize, 8,000 rows", 1 / 10)
def splines() -> Race:
    data = dataset("AER", "CPS1988").sample(8000, random_state=0)
    formula = "np.log(wage) ~ bs(experience, df=6) + standardize(education) + ethnicity + smsa"
    return against_one_fit(lambda: smf.ols(formula, data).fit(), k="loo")


@workload("Leave one of 5,000 clusters out, logistic, 25,000 rows", 1 / 3)
def clusters() -> Race:
    data = dataset("AER", "CPS1988").iloc[:25_000].assign(high=lambda d: 1 * (d.wage > 700))
    return against_one_fit(
        lambda: smf.logit(f"high ~ {WAGES}", data).fit(disp=0), clusters=np.arange(25_000) // 5
    )


@workload("Leave-one-out, multinomial, 15,000 rows", 1 / 3)
def multinomial() -> Race:
    data = dataset("AER", "CPS1988").sample(15_000, random_state=0)
    data["y"] = data.region.factorize()[0]
    return against_one_fit(lambda: smf.mnlogit(f"y ~ {WAGES}", data).fit(disp=0), k="loo")


@workload("Leave-one-out, Gamma with log_score, 28,155 rows")
def gamma() -> Race:
    data, family = dataset("AER", "CPS1988"), sm.families.Gamma(sm.families.links.Log())
    return against_one_fit(
        lambda: smf.glm(f"wage ~ {WAGES}", data, family=family).fit(),
        k="loo",
        criterion="log_score",
    )
