"""Logit, Probit and Poisson, which are GLMs, and their lasso fits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.genmod import families

from cvkit import ModelInfo
from cvkit.builtin.statsmodels.glm import GeneralizedLinear, total_offset
from cvkit.builtin.statsmodels.glm_rows import GLMRows, GLMState
from cvkit.kit import Array, Basis, Estimate, Family, StatsmodelsFit

_FAMILIES = {
    "Logit": families.Binomial(),
    "Probit": families.Binomial(families.links.Probit()),
    "Poisson": families.Poisson(),
}
_LASSO_SETTINGS = ("maxiter", "acc", "trim_mode", "auto_trim_tol", "size_trim_tol", "qc_tol")


@dataclass(frozen=True, eq=False, kw_only=True)
class Discrete(GeneralizedLinear):
    model_class: type

    def native(self, X: pd.DataFrame, y: pd.Series, estimate: Estimate) -> Any:
        model = self.model_class(y, X, offset=self.cases.get("offset"))
        return model.fit(estimate.coefficients, disp=0)


@dataclass(frozen=True, eq=False, kw_only=True)
class Lasso(GLMRows):
    """``fit_regularized``, with the penalty that its result recorded."""

    model_class: type
    settings: dict[str, Any]

    penalised = True

    def fit(self, basis: Basis, start: Estimate | None) -> Estimate:
        if np.size(self.settings["alpha"]) not in (1, basis.rank):
            raise ValueError(
                "This fit has an L1 penalty for each column, which cannot follow a change of "
                "columns. Use one alpha for all, or drop select=."
            )
        result = self._fit(basis.matrix, self.y)
        return Estimate(
            result.params, state=GLMState(1.0), converged=result.mle_retvals["converged"]
        )

    def _fit(self, X: Any, y: Any) -> Any:
        model = self.model_class(y, X, offset=self.cases.get("offset"), check_rank=False)
        return model.fit_regularized(disp=0, **self.settings)

    def completed(self, X: Array, estimate: Estimate) -> Estimate:
        return estimate._replace(state=GLMState(1.0))

    def resolution(self, estimate: Estimate) -> float:
        return 1e-2  # its optimiser stops early

    def log_likelihood(self, X: Array, estimate: Estimate) -> None:
        return None

    def without_predictors(self) -> Any:
        return GeneralizedLinear(self.cases, self.family)

    def native(self, X: pd.DataFrame, y: pd.Series, estimate: Estimate) -> Any:
        return self._fit(X, y)


def describe(result: Any, data: pd.DataFrame | None) -> ModelInfo:
    fit, model = StatsmodelsFit.of(result, data), result.model
    offsets = ("offset", "exposure") if type(model).__name__ == "Poisson" else ("offset",)
    cases = {"y": fit.y} | total_offset(model, offsets)
    family = Family.of(_FAMILIES[type(model).__name__])
    estimate = Estimate(fit.params)
    recorded = getattr(result, "mle_settings", {})
    if not str(recorded.get("optimizer")).startswith("l1"):
        return fit.describe(Discrete(cases, family, model_class=type(model)), estimate)
    settings = {name: recorded[name] for name in ("alpha", *_LASSO_SETTINGS) if name in recorded}
    lasso = Lasso(
        cases,
        family,
        model_class=type(model),
        settings=settings | {"method": recorded["optimizer"]},
    )
    return fit.describe(
        lasso, estimate, name=f"{type(model).__name__} (L1)", stopped_short=lambda: None
    )
