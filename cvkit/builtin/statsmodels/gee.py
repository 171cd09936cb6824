"""GEE."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.genmod import cov_struct
from statsmodels.genmod.generalized_estimating_equations import GEE

from cvkit import Folds, ModelInfo
from cvkit.builtin.statsmodels.correlations import working_correlation
from cvkit.builtin.statsmodels.glm import GeneralizedLinear, binary_classes, total_offset
from cvkit.builtin.statsmodels.glm_rows import Fitted, GLMRows
from cvkit.kit import (
    STOPPED_SHORT,
    Array,
    Basis,
    Estimate,
    Family,
    StatsmodelsFit,
    collecting,
    solve_symmetric,
    take_rows,
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Marginal(GLMRows):
    """The common working correlations go by whole arrays; the others go through statsmodels.

    Attributes:
        structure: The working correlation, detached from the user's model.
        ddof: ``ddof_scale``, or None for the number of columns.
        aliased: How many columns the design has beyond its rank.
        updated: Whether the correlation is estimated.
    """

    structure: Any
    ddof: float | None
    aliased: int
    updated: bool

    def fit(self, basis: Basis, start: Estimate | None) -> Estimate:
        X, glm = basis.matrix, GeneralizedLinear(self.cases, self.family, self.scale)
        found = glm.fit(basis, start) if start is None or start.state is None else start
        if found.diverging is not None:
            return found
        with np.errstate(all="ignore"):
            estimate = self._by_arrays(X, found.coefficients)
        if estimate is None:
            with collecting():
                result = self._native(X, self.y, found.coefficients)
            estimate = Estimate(result.params, converged=result.converged)
        return self.completed(X, estimate)

    def _by_arrays(self, X: Array, coefficients: Array) -> Estimate | None:
        groups = Folds.from_codes(pd.factorize(self.cases["groups"])[0])
        structure = working_correlation(
            self.structure, groups, self.cases.get("time"), self._ddof(X)
        )
        if structure is None or not self.updated or self.weights is not None:
            return None
        X, rows, family = take_rows(X, groups.rows), self.take(groups.rows), self.family
        for _ in range(100):
            eta = rows.linear(X, Estimate(coefficients))
            mean = family.mean(eta)
            deviation = np.sqrt(family.variance(mean))
            residuals = (rows.y - mean) / deviation
            columns = np.column_stack(
                [X * (family.slope(eta, mean) / deviation)[:, None], residuals]
            )
            products = structure.cross_products(columns, structure.correlation(residuals))
            if not np.isfinite(products).all():
                break
            step = solve_symmetric(products[:-1, :-1], products[:-1, -1])
            coefficients = coefficients + step
            if abs(step @ products[:-1, -1]) < 1e-16 * abs(products[-1, -1]) / len(X):
                return Estimate(coefficients)
        return None

    def _ddof(self, X: Any) -> float:
        return X.shape[1] + self.aliased if self.ddof is None else self.ddof

    def _native(self, X: Any, y: Any, start: Array) -> Any:
        structure = copy.deepcopy(self.structure)
        per_row = {name: self.cases.get(name) for name in ("time", "offset", "dep_data", "weights")}
        family = copy.copy(self.family.native)
        model = GEE(
            y,
            X,
            self.cases["groups"],
            family=family,
            cov_struct=structure,
            update_dep=self.updated,
            **per_row,
        )
        scale = None if isinstance(self.scale, str) else self.scale
        return model.fit(start_params=start, ddof_scale=self._ddof(X), scale=scale)

    def completed(self, X: Array, estimate: Estimate) -> Estimate:
        eta = self.linear(X, estimate)
        return estimate._replace(state=Fitted(self.dispersion(eta, X.shape[1]), eta))

    def log_likelihood(self, X: Array, estimate: Estimate) -> None:
        return None

    def without_predictors(self) -> Any:
        return GeneralizedLinear(self.cases, self.family, self.scale)

    def native(self, X: pd.DataFrame, y: pd.Series, estimate: Estimate) -> Any:
        return self._native(X, y, estimate.coefficients)


def describe(result: Any, data: pd.DataFrame | None) -> ModelInfo:
    fit, model = StatsmodelsFit.of(result, data), result.model
    if model.constraint is not None:
        raise ValueError(
            "This GEE is constrained, which cvkit cannot repeat. Pass a function of the "
            "training rows that fits it and returns a predictor."
        )
    cases = {"y": fit.y} | total_offset(model)
    if model.weights is not None:
        cases["weights"] = cases["precision"] = np.asarray(model.weights, dtype=float)
    scale = model.scaletype if isinstance(model.scaletype, float) else "x2"
    family, estimate = Family.of(model.family), Estimate(np.asarray(result.params))
    estimator: GLMRows = GeneralizedLinear(cases, family, scale)
    if type(model.cov_struct) is not cov_struct.Independence:
        structure = copy.copy(model.cov_struct)
        structure.model = structure.designx = None  # both belong to the user's rows
        ddof = None if model.ddof_scale == model.exog.shape[1] else model.ddof_scale
        estimator = Marginal(
            cases | _dependence(model),
            family,
            scale,
            structure=structure,
            ddof=ddof,
            aliased=model.exog.shape[1] - Basis.of(fit.predictors.fitted_matrix).rank,
            updated=model.update_dep,
        )
    return fit.describe(
        estimator,
        estimate,
        name=f"GEE ({type(model.family).__name__}, {type(model.cov_struct).__name__})",
        classes=binary_classes(fit),
        stopped_short=lambda: None if result.converged and result.ctol <= 1e-6 else STOPPED_SHORT,
        independent=False,
    )


def _dependence(model: Any) -> dict[str, Array]:
    cases = {"groups": pd.factorize(model.groups, sort=True)[0]}
    # Without times, statsmodels numbers each group's rows, and stores that in another order.
    numbered = np.concatenate([np.arange(len(group)) for group in model.endog_li])
    if model.time.dtype != float or not np.array_equal(model.time.ravel(), numbered):
        cases["time"] = np.asarray(model.time)
    if model.dep_data is not None:
        cases["dep_data"] = np.asarray(model.dep_data)
    return cases
