"""Multinomial and ordered models."""

from typing import Any, Literal, TypeAlias

import numpy as np
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.linear_model import LogisticRegression
from statsmodels.miscmodels.ordinal_model import OrderedModel

import cvkit
from benchmarks.harness import Race, dataset, fold_loop, workload
from benchmarks.workloads.resampling import against_one_fit

Count: TypeAlias = int | Literal["loo"]


def race(fit: Any, k: Count, peer: str, predict: Any, count: int) -> Race:
    return Race(
        lambda: cvkit.cv(fit, k=k, seed=1),
        peer,
        lambda result: fold_loop(result, predict, count),
        share=count / (len(fit.model.endog) if isinstance(k, str) else k),
        read=lambda result: result.probabilities,
    )


def against_newton_cholesky(fit: Any, k: Count, count: int) -> Race:
    X, y = np.ascontiguousarray(fit.model.exog[:, 1:]), fit.model.endog
    peer = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-6)

    def predict(train: Any, test: Any) -> Any:
        return peer.fit(X[train], y[train]).predict_proba(X[test])

    return race(fit, k, "scikit-learn newton-cholesky", predict, count)


@workload("Multinomial, BEPS, leave-one-out", 30)
def beps() -> Race:
    data = dataset("carData", "BEPS")
    data["vote"] = data.vote.factorize(sort=True)[0]
    formula = (
        "vote ~ age + gender + economic_cond_national + economic_cond_household"
        " + Blair + Hague + Kennedy + Europe * political_knowledge"
    )
    return against_newton_cholesky(smf.mnlogit(formula, data).fit(disp=0), "loo", 60)


@workload("Multinomial, 100,000 x 20, 5 classes, 10-fold")
def large() -> Race:
    rng = np.random.default_rng(0)
    X = sm.add_constant(rng.normal(size=(100_000, 20)))
    y = (X @ rng.normal(0, 0.3, (21, 5)) + rng.gumbel(size=(len(X), 5))).argmax(axis=1)
    return against_newton_cholesky(sm.MNLogit(y, X).fit(disp=0), 10, 1)


def against_a_loop(distr: str, k: Count, count: int) -> Race:
    data = dataset("carData", "WVS")
    data["poverty"] = data.poverty.map({"Too Little": 0, "About Right": 1, "Too Much": 2})
    formula = "poverty ~ religion + degree + country + age + gender"
    fit = OrderedModel.from_formula(formula, data, distr=distr).fit(method="newton", disp=0)
    X, y, start = fit.model.exog, fit.model.endog, fit.params.to_numpy()

    def predict(train: Any, test: Any) -> Any:
        model = OrderedModel(y[train], X[train], distr=distr)
        return model.fit(start, method="bfgs", disp=0, skip_hessian=True).predict(X[test])

    return race(fit, k, "statsmodels on arrays, warm start", predict, count)


@workload("Ordered logit, WVS, 10-fold", 10)
def ordered_logit() -> Race:
    return against_a_loop("logit", 10, 10)


@workload("Ordered probit, WVS, leave-one-out", 10)
def ordered_probit() -> Race:
    return against_a_loop("probit", "loo", 10)


@workload("Ordered logit, 15,000 x 8, 5 classes, leave-one-out")
def ordered_leave_one_out() -> Race:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(15_000, 8))
    latent = X @ rng.normal(0, 0.3, 8) + rng.logistic(size=len(X))
    y = np.quantile(latent, [0.2, 0.5, 0.7, 0.95]).searchsorted(latent)
    model = OrderedModel(y, X, distr="logit")
    return against_one_fit(lambda: model.fit(method="bfgs", disp=0), k="loo")
