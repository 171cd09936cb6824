"""The other statsmodels classes, and learned terms, beside the loops that a user would write."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
from statsmodels.gam.api import BSplines, GLMGam
from statsmodels.othermod.betareg import BetaModel

import cvkit
from benchmarks.harness import Race, dataset, fold_loop, workload


class Model(NamedTuple):
    """``extras`` makes the constructor's per-row arguments, and ``new`` those of ``predict``."""

    cls: Any
    data: Callable[[], pd.DataFrame]
    formula: str
    extras: Callable[[pd.DataFrame], dict[str, Any]] = lambda d: {}
    options: dict[str, Any] = {}  # noqa: RUF012
    new: Callable[[pd.DataFrame], dict[str, Any]] = lambda d: {}
    clusters: str | None = None

    def fit(self, d: pd.DataFrame) -> Any:
        return self.cls.from_formula(self.formula, data=d, **self.extras(d)).fit(**self.options)


def wages() -> pd.DataFrame:
    return dataset("AER", "CPS1985").assign(
        share=lambda d: d.wage / 50, high=lambda d: 1 * (d.wage > 8)
    )


def visits() -> pd.DataFrame:
    return dataset("AER", "NMES1988")


def pigs() -> pd.DataFrame:
    return dataset("geepack", "dietox").rename(columns={"Pig": "id"})


def seizures() -> pd.DataFrame:
    return dataset("MASS", "epil").rename(columns={"subject": "id"})


def autocorrelated(d: pd.DataFrame) -> dict[str, Any]:
    return {"sigma": 0.3 ** abs(np.subtract.outer(d.index.to_numpy(), d.index.to_numpy()))}


def smoothed(d: pd.DataFrame) -> dict[str, Any]:
    bounds = [{"lower_bound": 18, "upper_bound": 64}]
    return {"smoother": BSplines(d[["age"]], [8], [3], knot_kwds=bounds), "alpha": [100.0]}


def correlated(structure: Callable[[], Any]) -> Model:
    return Model(
        sm.GEE, pigs, GROWTH, lambda d: {"groups": d.id, "cov_struct": structure()}, clusters="id"
    )


def counts(cls: Any) -> Model:
    inflated = "Zero" in cls.__name__
    return Model(
        cls,
        visits,
        "visits ~ health + chronic + gender + school + insurance",
        options={"disp": 0, "maxiter": 500},
        new=lambda d: {"exog_infl": np.ones((len(d), 1))} if inflated else {},
    )


WAGE, GROWTH = "wage ~ education + experience + gender + occupation", "Weight ~ Time + Cu + Evit"
CLASSES = {
    "GLS": Model(sm.GLS, wages, WAGE, autocorrelated),
    "RLM": Model(sm.RLM, wages, WAGE),
    "QuantReg": Model(sm.QuantReg, wages, WAGE, options={"q": 0.75}),
    "NegativeBinomial": counts(sm.NegativeBinomial),
    "NegativeBinomialP": counts(sm.NegativeBinomialP),
    "GeneralizedPoisson": counts(sm.GeneralizedPoisson),
    "ZeroInflatedPoisson": counts(sm.ZeroInflatedPoisson),
    "ZeroInflatedNegativeBinomialP": counts(sm.ZeroInflatedNegativeBinomialP),
    "ZeroInflatedGeneralizedPoisson": counts(sm.ZeroInflatedGeneralizedPoisson),
    "BetaModel": Model(BetaModel, wages, WAGE.replace("wage", "share"), options={"disp": 0}),
    "GEE, exchangeable": correlated(sm.cov_struct.Exchangeable),
    "GEE, autoregressive": correlated(partial(sm.cov_struct.Autoregressive, grid=True)),
    "GEE, stationary": correlated(partial(sm.cov_struct.Stationary, max_lag=3, grid=True))._replace(
        data=seizures, formula="y ~ lbase + trt + lage"
    ),
    "GLMGam": Model(
        GLMGam,
        wages,
        "wage ~ education + gender",
        smoothed,
        new=lambda d: {"exog_smooth": d[["age"]]},
    ),
    "MixedLM, core alone": Model(
        sm.MixedLM, pigs, GROWTH, lambda d: {"groups": d.id}, clusters="id"
    ),
}


def race(model: Model, on_arrays: bool, k: Any = 10) -> Race:
    data = model.data()
    fit = model.fit(data)
    y, X = fit.model.endog, getattr(fit.model, "exog_linear", fit.model.exog)

    def by_formula(train: Any, test: Any) -> Any:
        return model.fit(data.iloc[train]).predict(data.iloc[test], **model.new(data.iloc[test]))

    def by_arrays(train: Any, test: Any) -> Any:
        refit = model.cls(y[train], X[train], **model.extras(data.iloc[train])).fit(**model.options)
        return refit.predict(
            X[test], **{k: np.asarray(v) for k, v in model.new(data.iloc[test]).items()}
        )

    count = 10 if k == "loo" else None
    return Race(
        lambda: cvkit.cv(fit, k=k, seed=1, clusters=model.clusters, plugin="statsmodels"),
        "loop on arrays" if on_arrays else "formula loop",
        lambda result: fold_loop(result, by_arrays if on_arrays else by_formula, count),
        10 / len(data) if count else 1,
    )


for name, model in CLASSES.items():
    workload(name, 2)(partial(race, model, False))
    workload(name, 1)(partial(race, model, True))


def earnings() -> pd.DataFrame:
    return dataset("AER", "CPS1988").assign(high=lambda d: 1 * (d.wage > 500))


# The plain loop cannot extrapolate, so the splines' bounds are given.
TERMS = {
    "spline": "bs(experience, df=6, lower_bound=-4, upper_bound=63)",
    "standardize": "standardize(experience)",
}
for rows, data, others in [
    ("534", wages, "education + occupation"),
    ("28,155", earnings, "education + region"),
]:
    for label, term in TERMS.items():
        linear = Model(sm.OLS, data, f"np.log(wage) ~ {term} + {others}")
        logistic = Model(
            sm.GLM, data, f"high ~ {term} + {others}", lambda d: {"family": sm.families.Binomial()}
        )
        for k, scheme in [(10, "10-fold"), ("loo", "leave-one-out")][: 2 if data is wages else 1]:
            workload(f"OLS, {label}, {rows} rows, {scheme}", 10)(partial(race, linear, False, k))
            workload(f"Logistic, {label}, {rows} rows, {scheme}", 5)(
                partial(race, logistic, False, k)
            )
