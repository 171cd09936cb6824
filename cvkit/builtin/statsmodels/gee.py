"""GEE."""

import copy
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from statsmodels.genmod import cov_struct
from statsmodels.genmod.generalized_estimating_equations import GEE

from cvkit import Folds, ModelInfo
from cvkit.builtin.statsmodels.correlations import working_correlation
from cvkit.builtin.statsmodels.glm import GeneralizedLinear, binary_classes, total_offset
from cvkit.builtin.statsmodels.glm_rows import GLMRows, GLMState
from cvkit.kit import (
    STOPPED_SHORT,
    Array,
    Basis,
    Estimate,
    Family,
    MatrixFit,
    StatsmodelsFit,
    collecting,
    copies_apart,
    gram,
    solve_symmetric,
    take_rows,
    whiten,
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
        estimate = None
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            estimate = self._by_arrays(X, found.coefficients)
        return self.completed(X, estimate or self._by_statsmodels(X, found.coefficients))

    def _by_statsmodels(self, X: Array, start: Array) -> Estimate:
        # It tests the length of the score, so give it columns in which that is in standard errors.
        eta = self.linear(X, Estimate(start))
        information = gram(X, self.weigh(self.family.fisher(eta))) * self.precision_scale(eta)
        whitener = whiten(information)
        whitener = np.eye(len(start)) if whitener is None else whitener
        with collecting():
            result = self._native(X @ whitener, self.y, np.linalg.solve(whitener, start))
        return Estimate(whitener @ result.params, converged=result.converged)

    def _by_arrays(self, X: Array, coefficients: Array) -> Estimate | None:
        groups = Folds.from_codes(pd.factorize(self.cases["groups"])[0])
        structure = working_correlation(
            self.structure, groups, self.cases.get("time"), self._ddof(X)
        )
        if structure is None or not (self.updated and self.family.known and self.weights is None):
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

    def with_copies(self, copies: Array, clusters: Array) -> Self:
        groups = copies_apart(self.cases["groups"], copies, clusters)
        return replace(self, cases={**self.cases, "groups": groups})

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
        if not self.updated:  # making a model resets the correlation
            structure.dep_params = copy.copy(self.structure.dep_params)
        scale = None if isinstance(self.scale, str) else self.scale
        return model.fit(start_params=start, ddof_scale=self._ddof(X), scale=scale)

    def completed(self, X: Array, estimate: Estimate) -> Estimate:
        eta = self.linear(X, estimate)
        return estimate._replace(
            state=GLMState(
                self.dispersion(eta, X.shape[1] if self.ddof is None else self.ddof), eta
            )
        )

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
    if isinstance(model.cov_struct, cov_struct.Equivalence | cov_struct.CategoricalCovStruct):
        raise ValueError(
            f"This GEE's {type(model.cov_struct).__name__} structure refers to rows by position, "
            "so it cannot follow them into a fold. Pass a function of the training rows."
        )
    family, estimate, y = Family.of(model.family), Estimate(np.asarray(result.params)), fit.y
    cases = {"y": y} | total_offset(model) | family.weight_cases(y, model.weights)
    if (model.n_trials != 1).any():  # they enter the density, but GEE does not weight by them
        cases["trials"] = np.array(model.n_trials, dtype=float)
    scale = _scale_rule(result) if family.free_dispersion else "x2"
    estimator: GLMRows = GeneralizedLinear(cases, family, scale)
    ddof = None if model.ddof_scale == model.exog.shape[1] else model.ddof_scale
    if type(model.cov_struct) is not cov_struct.Independence or ddof is not None:
        structure = copy.copy(model.cov_struct)
        structure.model = structure.designx = None  # both belong to the user's rows
        estimator = Marginal(
            cases | _dependence(model),
            family,
            scale,
            structure=structure,
            ddof=ddof,
            aliased=model.exog.shape[1] - Basis.of(fit.predictors.fitted_matrix).rank,
            updated=model.update_dep,
        )

    def confirm(ours: MatrixFit) -> bool:
        first = result.first_dep_update  # its tolerance is absolute, so let it take every step
        return fit.stays_at(ours, ddof_scale=model.ddof_scale, first_dep_update=first, ctol=0)

    def stopped_short() -> str | None:
        # Its tolerance is absolute, so even a fit that it calls converged may be short.
        means = np.concatenate([mean for mean, _ in model.cached_means])
        order = np.concatenate([model.group_indices[label] for label in model.group_labels])
        pairs = [(model.predict(estimate.coefficients), means), (y, np.concatenate(model.endog_li))]
        unchanged = all(np.allclose(now[order], then, 1e-9, 0) for now, then in pairs)
        return STOPPED_SHORT if unchanged or not result.converged else None

    return fit.describe(
        estimator,
        estimate,
        name=f"GEE ({type(model.family).__name__}, {type(model.cov_struct).__name__})",
        classes=binary_classes(fit),
        stopped_short=stopped_short,
        confirm=confirm,
        independent=False,
    )


def _scale_rule(result: Any) -> str | float:
    """The model records only its latest fit's rule."""
    model = copy.copy(result.model)
    model.scaletype = "x2"
    return (
        "x2" if np.isclose(model.estimate_scale(), result.scale, 1e-5, 0) else float(result.scale)
    )


def _dependence(model: Any) -> dict[str, Array]:
    cases = {"groups": pd.factorize(model.groups, sort=True)[0]}
    # Without times, statsmodels numbers each group's rows, in a new array. Given times are a view.
    numbered = np.concatenate([np.arange(len(group)) for group in model.endog_li])
    made_up = model.time.flags.owndata and np.array_equal(model.time.ravel(), numbered)
    if not (made_up and model.time.dtype == float):
        cases["time"] = np.asarray(model.time)
    if model.dep_data is not None:
        cases["dep_data"] = np.asarray(model.dep_data)
    return cases
