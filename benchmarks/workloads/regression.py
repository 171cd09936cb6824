"""Least squares and GLMs."""

from functools import cache
from typing import Any

import numpy as np
import statsmodels.api as sm
import statsmodels.formula.api as smf
from cvmatrix.cvmatrix import CVMatrix
from glum import GeneralizedLinearRegressor
from sklearn.linear_model import Ridge, RidgeCV

import cvkit
from benchmarks.harness import Race, dataset, fold_loop, workload

FLIGHTS = "carrier + origin + C(month) + hour + np.log(distance)"


@cache
def diamonds() -> Any:
    formula = "np.log(price) ~ carat + cut + color + clarity + depth + table + x + y + z"
    return smf.ols(formula, dataset("ggplot2", "diamonds")).fit()


@cache
def tall(n: int = 1_000_000) -> Any:
    rng = np.random.default_rng(0)
    X = sm.add_constant(rng.normal(size=(n, 49)))
    return sm.OLS(X @ rng.normal(size=50) + rng.normal(size=n), X).fit()


def flights() -> Any:
    frame = dataset("nycflights13", "flights").dropna(subset="arr_delay")
    return frame.assign(late=(frame.arr_delay > 15).astype(int), hours=frame.air_time // 60)


def arrays(fit: Any) -> tuple[Any, Any]:
    return np.ascontiguousarray(fit.model.exog), fit.model.endog


def against_cvmatrix(fit: Any) -> Race:
    X, y = arrays(fit)

    def peer(result: Any) -> Any:
        tests = list(result.folds)

        def run() -> Any:
            products = CVMatrix(False, False, False, False, copy=False)
            predictions = np.empty(len(y))
            products.fit(X, y)
            for test in tests:
                (XtX, Xty), _ = products.training_XTX_XTY(test)
                predictions[test] = X[test] @ np.linalg.solve(XtX, Xty).ravel()
            return predictions

        return run

    return Race(lambda: cvkit.cv(fit, seed=1), "cvmatrix loop", peer)


@workload("OLS, diamonds, 10-fold", 1)
def diamonds_cvmatrix() -> Race:
    return against_cvmatrix(diamonds())


@workload("OLS, CPS1988, 10-fold", 1)
def wages_cvmatrix() -> Race:
    formula = "np.log(wage) ~ C(education) + experience + I(experience ** 2) + ethnicity + region"
    return against_cvmatrix(smf.ols(formula, dataset("AER", "CPS1988")).fit())


@workload("OLS, diamonds, 10-fold", 8)
def diamonds_ridge() -> Race:
    X, y = arrays(diamonds())

    def predict(train: Any, test: Any) -> Any:
        ridge = Ridge(0, fit_intercept=False, solver="cholesky", copy_X=False)
        return ridge.fit(X[train], y[train]).predict(X[test])

    return Race(
        lambda: cvkit.cv(diamonds(), seed=1), "scikit-learn Ridge", lambda r: fold_loop(r, predict)
    )


@workload("OLS, 1,000,000 x 50, 10-fold", 3)
def tall_folds() -> Race:
    return against_cvmatrix(tall())


@workload("OLS, 1,000,000 x 50, leave-one-out", 2)
def tall_leave_one_out() -> Race:
    X, y = arrays(tall())

    def peer() -> Any:
        ridge = RidgeCV([1e-9], fit_intercept=False, store_cv_results=True)
        return np.sqrt(ridge.fit(X, y).cv_results_.ravel())

    return Race(
        lambda: cvkit.cv(tall(), k="loo"),
        "RidgeCV",
        lambda _: peer,
        read=lambda r: np.sqrt(r.losses),
    )


@workload("Logistic, Mroz, leave-one-out", 25)
def mroz() -> Race:
    data = dataset("carData", "Mroz").assign(lfp=lambda d: (d.lfp == "yes").astype(int))
    formula = "lfp ~ k5 + k618 + age + wc + hc + lwg + inc"
    fit = smf.glm(formula, data, family=sm.families.Binomial()).fit()
    (X, y), start = arrays(fit), fit.params.to_numpy()

    def predict(train: Any, test: Any) -> Any:
        model = sm.Logit(y[train], X[train], check_rank=False)
        return model.fit(start, disp=0, skip_hessian=True).predict(X[test])

    return Race(
        lambda: cvkit.cv(fit, k="loo"),
        "statsmodels on arrays, warm",
        lambda r: fold_loop(r, predict),
    )


def against_glum(fit: Any, family: str) -> Race:
    (X, y), start = arrays(fit), np.asarray(fit.params)
    X = X[:, 1:].copy()

    def predict(train: Any, test: Any) -> Any:
        model = GeneralizedLinearRegressor(
            family=family, alpha=0, solver="irls-ls", start_params=start.copy(), gradient_tol=1e-8
        )
        return model.fit(X[train], y[train]).predict(X[test])

    return Race(lambda: cvkit.cv(fit, seed=1), "glum, warm", lambda r: fold_loop(r, predict))


@workload("Logistic, flights, 10-fold", 6)
def flights_folds() -> Race:
    fit = smf.glm(f"late ~ {FLIGHTS}", flights(), family=sm.families.Binomial()).fit()
    return against_glum(fit, "binomial")


@workload("Poisson, 200,000 x 30, half of them rare dummies, 10-fold", 10)
def rare_dummies() -> Race:
    rng, n = np.random.default_rng(0), 200_000
    X = np.column_stack([np.ones(n), rng.normal(size=(n, 14)), rng.random((n, 15)) < 0.005])
    y = rng.poisson(np.exp(X @ rng.normal(0, 0.15, 30)))
    return against_glum(sm.GLM(y, X, sm.families.Poisson()).fit(), "poisson")


def flights_leave_one_out(response: str, family: Any) -> Race:
    """The gap is to real refits of the 12 rows of highest leverage and 12 at random."""
    data = flights()

    def fit_once() -> Any:
        return smf.glm(f"{response} ~ {FLIGHTS}", data, family=family).fit()

    fit = fit_once()
    X, y = arrays(fit)
    leverage = (
        np.einsum("np,np->n", X @ fit.normalized_cov_params.to_numpy(), X) * fit.model.weights
    )
    order = leverage.argsort()[::-1]
    # Spread over the top few hundred, so as to cover rows that are iterated and rows that are not.
    rows = np.r_[
        order[[0, 1, 2, 5, 10, 20, 40, 80, 160, 320, 640, 1280]],
        np.random.default_rng(0).choice(len(y), 12),
    ]
    refits = np.full(len(y), np.nan)
    for row in rows:
        model = sm.GLM(np.delete(y, row), np.delete(X, row, axis=0), family)
        params = fit.params.to_numpy()
        for _ in range(5):
            params = params - np.linalg.solve(model.hessian(params), model.score(params))
        refits[row] = family.fitted(X[row] @ params)

    def peer() -> Any:
        fit_once()
        return refits

    return Race(lambda: cvkit.cv(fit, k="loo"), "one statsmodels fit", lambda _: peer)


@workload("Logistic, flights, leave-one-out", 1)
def flights_logistic() -> Race:
    return flights_leave_one_out("late", sm.families.Binomial())


@workload("Probit, flights, leave-one-out", 1)
def flights_probit() -> Race:
    return flights_leave_one_out("late", sm.families.Binomial(sm.families.links.Probit()))


@workload("Poisson, flights, leave-one-out", 1)
def flights_poisson() -> Race:
    return flights_leave_one_out("hours", sm.families.Poisson())
