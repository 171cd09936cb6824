"""Awkward sizes, and the remaining features, beside the plain loop on ready arrays."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import linalg, special, stats
from sklearn import metrics

import cvkit
from benchmarks.harness import Race, dataset, fold_loop, workload
from benchmarks.workloads.regression import against_cvmatrix, arrays


def simulated(n: int, p: int) -> tuple[Any, Any, Any]:
    rng = np.random.default_rng(0)
    X = sm.add_constant(rng.normal(size=(n, p - 1)))
    return rng, X, X @ rng.normal(size=p) / np.sqrt(p)


def refitter(fit: Any) -> Callable[[Any, Any], Any]:
    """The quickest plain refit: normal equations, or Newton's method from the full fit."""
    X, y = arrays(fit)

    def predict(train: Any, test: Any) -> Any:
        if isinstance(fit.model, sm.OLS):
            rows = X[train]
            return X[test] @ linalg.lstsq(rows.T @ rows, y[train] @ rows, lapack_driver="gelsy")[0]
        model = type(fit.model)(y[train], X[train], check_rank=False)
        return model.fit(np.asarray(fit.params), disp=0, skip_hessian=True).predict(X[test])

    return predict


def against_loop(fit: Any, count: int | None = None, total: int = 10, **options: Any) -> Race:
    def first(result: Any) -> Any:
        return getattr(result, "runs", [result])[0]

    return Race(
        lambda: cvkit.cv(fit, seed=1, **options),
        "loop on arrays",
        lambda result: fold_loop(first(result), refitter(fit), count),
        (count or 10) / total,
        lambda result: first(result).predictions,
    )


@cache
def wide() -> Any:
    rng, X, signal = simulated(10_000, 1000)
    return sm.OLS(signal + rng.normal(size=len(X)), X).fit()


def wide_logistic() -> Any:
    rng, X, signal = simulated(20_000, 1000)
    return sm.Logit(rng.binomial(1, special.expit(signal)), X).fit(disp=0)


def many_levels(rare: int) -> Any:
    rng, X, signal = simulated(20_000, 3)
    levels = np.r_[np.arange(rare), rng.integers(rare, 500, len(X) - rare)]
    data = pd.DataFrame({"x": X[:, 1], "g": levels, "y": signal + rng.normal(size=len(X))})
    return smf.ols("y ~ x + C(g)", data).fit()


@cache
def clustered(model: Any) -> Any:
    rng, X, signal = simulated(100_000, 10)
    return model(rng.binomial(1, special.expit(signal)), X).fit(disp=0)


@cache
def doctors(model: Any) -> Any:
    data = dataset("AER", "DoctorVisits").assign(any=lambda d: 1 * (d.visits > 0))
    return model("any ~ gender + age + income + illness + reduced + health + private", data).fit(
        disp=0
    )


CLUSTERS = np.arange(100_000) // 10
RACES: dict[str, Callable[[], Race]] = {
    "OLS, 10,000 x 1,000, 10-fold": lambda: against_cvmatrix(wide()),
    "OLS, 10,000 x 1,000, leave-one-out": lambda: against_loop(wide(), 2, 10_000, k="loo"),
    "Logistic, 20,000 x 1,000, 10-fold": lambda: against_loop(wide_logistic(), 1),
    "OLS, a factor of 500 levels": lambda: against_cvmatrix(many_levels(0)),
    "OLS, 500 levels, 50 of them on one row": lambda: against_loop(many_levels(50))._replace(
        # The loop has no right answer for a level that it has not seen.
        read=lambda r: r.predictions.mask(r.predictions.index < 50)
    ),
    "OLS, 10,000 clusters, each left out": lambda: against_loop(
        clustered(sm.OLS), 10, 10_000, clusters=CLUSTERS
    ),
    "Logistic, 10,000 clusters, each left out": lambda: against_loop(
        clustered(sm.Logit), 5, 10_000, clusters=CLUSTERS
    ),
    "Logistic, 10,000 clusters, 10 stratified folds": lambda: against_loop(
        clustered(sm.Logit), clusters=CLUSTERS, k=10, stratify=True
    ),
    "OLS, DoctorVisits, 100 repeats": lambda: against_loop(doctors(smf.ols), 10, 1000, reps=100),
    "Logistic, DoctorVisits, 100 repeats": lambda: against_loop(
        doctors(smf.logit), 10, 1000, reps=100
    ),
    "Probit, DoctorVisits, 10-fold": lambda: against_loop(doctors(smf.probit)),
    "Poisson, DoctorVisits, leave-one-out": lambda: against_loop(
        doctors(smf.poisson), 20, 5190, k="loo"
    ),
}
for name, race in RACES.items():
    workload(name, 1)(race)


@workload("Logistic, DoctorVisits, every plain criterion", 1)
def all_criteria() -> Race:
    fit = doctors(smf.logit)
    names = [
        name
        for plugin in cvkit.plugins()
        if plugin.name == "criteria"
        for name in plugin.criteria
        if "@" not in name
    ]

    def peer(result: Any) -> Any:
        loop = fold_loop(result, refitter(fit))

        def run() -> Any:
            held_out = loop()
            for score in (
                metrics.roc_auc_score,
                metrics.log_loss,
                metrics.brier_score_loss,
                metrics.r2_score,
            ):
                score(fit.model.endog, held_out)
            return held_out

        return run

    return Race(lambda: cvkit.cv(fit, criterion=names, seed=1), "loop on arrays, 4 criteria", peer)


def polynomials() -> list[Any]:
    data = dataset("ISLR", "Wage").assign(a=lambda d: (d.age - 45) / 20)
    powers = [" + ".join(f"I(a ** {j})" for j in range(1, top + 1)) for top in range(1, 7)]
    return [smf.ols(f"wage ~ education + {each}", data).fit() for each in powers]


def choosing(inner: bool) -> Race:
    fits = polynomials()

    def peer(result: Any) -> Any:
        loops = [fold_loop(result if inner else result[0], refitter(fit)) for fit in fits]

        def run() -> None:
            for loop in loops:
                loop()

        return run

    if inner:  # each outer fold, and the whole sample, needs the six loops
        return Race(lambda: cvkit.cv(cvkit.BestOf(fits), seed=1), "loops on arrays", peer, 1 / 11)
    return Race(lambda: cvkit.compare(fits, seed=1), "loops on arrays", peer)


workload("compare, six polynomials on Wage", 1)(partial(choosing, False))
workload("BestOf, six polynomials on Wage", 1)(partial(choosing, True))


@workload("Transform, Box-Cox of one predictor, Wage", 1)
def transform() -> Race:
    data = dataset("ISLR", "Wage")
    fit = smf.ols("wage ~ education + age", data).fit()
    X, y = arrays(fit)

    def predict(train: Any, test: Any) -> Any:
        raised = np.column_stack(
            [X[:, :-1], special.boxcox(X[:, -1], stats.boxcox(X[train, -1])[1])]
        )
        return raised[test] @ np.linalg.lstsq(raised[train], y[train])[0]

    step = cvkit.Transform("age", rounded=False)
    return Race(
        lambda: cvkit.cv(fit, select=step, seed=1),
        "scipy loop on arrays",
        lambda r: fold_loop(r, predict),
    )
