"""GLMs of every family and link."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM

from cvkit import Design, FoldSolver, ModelInfo
from cvkit.builtin.statsmodels.glm_folds import GLMFolds
from cvkit.builtin.statsmodels.glm_rows import Fitted, GLMRows
from cvkit.builtin.statsmodels.glm_search import GLMSearch
from cvkit.kit import (
    STOPPED_SHORT,
    Array,
    Basis,
    ColumnSearch,
    Effects,
    Estimate,
    Family,
    StatsmodelsFit,
    collecting,
    gram,
    maximise,
    solve_symmetric,
    whiten,
)


@dataclass(frozen=True, eq=False)
class GeneralizedLinear(GLMRows):
    """Newton's method, and statsmodels' own iteration where the maximum is not interior."""

    def fit(self, basis: Basis, start: Estimate | None) -> Estimate:
        X = basis.matrix
        with np.errstate(all="ignore"):
            found = None
            if start is not None and (start.state is not None or self._is_sane(X, start)):
                found = self.climb(X, start.coefficients)
            found = found or self.climb(X, self.first_guess(X))
            if found:
                return found
            with collecting():
                native = self.native_model(X, self.y).fit()
            fitted = self.completed(X, Estimate(native.params, converged=native.converged))
            return fitted._replace(state=fitted.state._replace(regular=False))

    def _is_sane(self, X: Array, start: Estimate) -> bool:
        """Whether a user's fit has not run off to where the likelihood is flat and low."""
        some = self.take(slice(None, None, len(X) // 2000 + 1))
        eta = some.linear(X[:: len(X) // 2000 + 1], start)
        return bool(
            np.isfinite(some.family.deviance(eta, some.y)).all() and some.family.is_tame(eta)
        )

    def first_guess(self, X: Array, penalty: Array | float = 0.0) -> Array:
        """Weighted least squares on the link of the responses, drawn towards their mean."""
        family = self.family
        mean = family.native.starting_mu(self.y)
        eta = family.native.link(mean)
        weights = self.weigh(family.fisher(eta))
        working = (
            eta + (self.y - mean) / family.slope(eta, mean) - self.per_row("offset", default=0)
        )
        if not np.isfinite(working * weights).all():
            return np.full(X.shape[1], np.nan)
        return solve_symmetric(gram(X, weights) + penalty, (weights * working) @ X)

    def climb(self, X: Array, start: Array, penalty: Array | None = None) -> Estimate | None:
        """The maximum of the log-likelihood less ``b' penalty b / 2``, if it can be reached."""
        family, y, offset = self.family, self.y, self.per_row("offset", default=0)
        last: list[Array] = [start, X @ start + offset]

        def linear(coefficients: Array) -> Array:
            if coefficients is not last[0]:
                last[:] = coefficients, X @ coefficients + offset
            return last[1]

        def height(coefficients: Array) -> float:
            cost = 0 if penalty is None else coefficients @ penalty @ coefficients
            return -(self.weigh(family.deviance(linear(coefficients), y)).sum() + cost) / 2

        def derivatives(coefficients: Array) -> tuple[Array, Array]:
            eta, extra = linear(coefficients), 0 if penalty is None else penalty
            information = gram(X, self.weigh(family.curvature(eta, y))) + extra
            if not family.canonical and whiten(information) is None:
                information = gram(X, self.weigh(family.fisher(eta))) + extra
            score = self.scores(eta.copy(), slice(None)) @ X
            return score if penalty is None else score - penalty @ coefficients, information

        optimum = maximise(height, derivatives, start, self.precision_scale(last[1]))
        if not optimum.converged:
            return None
        previous = last[1]
        eta = linear(optimum.parameters)
        # The likelihood has stopped rising. If predictors still move, its maximum is at infinity.
        moving = (abs(eta - previous) > 100 * family.step(eta)) & (self.per_row("weights") > 0)
        separated = moving.any() and not family.free_dispersion
        state = Fitted(self.dispersion(eta, X.shape[1]), eta, optimum.information)
        return Estimate(
            optimum.parameters, state=state, diverging=optimum.step if separated else None
        )

    def completed(self, X: Array, estimate: Estimate) -> Estimate:
        return estimate._replace(
            state=Fitted(self.dispersion(self.linear(X, estimate), X.shape[1]))
        )

    def log_likelihood(self, X: Array, estimate: Estimate) -> float:
        return float(self.height(self.linear(X, estimate)))

    def search(self, design: Design) -> ColumnSearch:
        return GLMSearch(self, design.matrix, super().search(design))

    def solver(
        self, basis: Basis, estimate: Estimate, approximate: bool, effects: Effects
    ) -> FoldSolver | None:
        if not (estimate.state.regular and basis.rank):
            return None
        return GLMFolds.of(self, basis, estimate, approximate)

    def native_model(self, X: Any, y: Any) -> GLM:
        frequencies = self.cases.get("frequencies")
        precision = self.weights
        if precision is not None and frequencies is not None:
            precision = self.per_row("precision") * self.per_row("trials") * np.ones(len(y))
        family = copy.copy(self.family.native)
        return GLM(
            y, X, family, self.cases.get("offset"), freq_weights=frequencies, var_weights=precision
        )

    def native(self, X: pd.DataFrame, y: pd.Series, estimate: Estimate) -> Any:
        scale = self.scale if self.family.free_dispersion else None
        return self.native_model(X, y).fit(estimate.coefficients, scale=scale)


def total_offset(model: Any) -> dict[str, Array]:
    """The offset and the exposure, which is stored already logged, as one case."""
    parts = [
        part for name in ("offset", "exposure") if (part := getattr(model, name, None)) is not None
    ]
    total = sum(np.asarray(part, dtype=float) for part in parts) + np.zeros(len(model.endog))
    return {"offset": total} if total.any() else {}


def cases_of(model: Any, precision: Any = None) -> dict[str, Array]:
    """The per-row arrays of a GLM or of one of its subclasses."""
    y = np.asarray(model.endog, dtype=float)
    named = {
        "frequencies": model.freq_weights,
        "precision": model.var_weights if precision is None else precision,
        "trials": model.n_trials,
    }
    cases = {name: np.array(each, dtype=float) for name, each in named.items() if (each != 1).any()}
    if cases:
        cases["weights"] = np.prod(list(cases.values()), axis=0)
    counted = isinstance(model.family, families.Binomial | families.Poisson)
    if counted and "precision" in cases and (y != y.round()).any():
        # The weights of proportions are their numbers of trials; those of rates, their exposures.
        cases["trials"] = cases.pop("precision") * cases.get("trials", 1)
    return cases | {"y": y} | total_offset(model)


def scale_of(model: Any) -> str | float:
    scale = getattr(model, "scaletype", None) or "x2"
    return scale.lower() if isinstance(scale, str) else float(scale)


def binary_classes(fit: StatsmodelsFit) -> tuple[Any, Any] | None:
    """For a categorical response, the level that is not modelled and the level that is."""
    model = fit.result.model
    if isinstance(model.endog_names, str) or (model.n_trials != 1).any():
        return None
    values, y = fit.response_values(), model.endog
    if values is None or np.ndim(values) != 1 or y.all() or not y.any():
        return None
    return tuple(pd.Series(values).iloc[[y.argmin(), y.argmax()]].tolist())


def describe(result: Any, data: pd.DataFrame | None) -> ModelInfo:
    fit, model = StatsmodelsFit.of(result, data), result.model
    estimator = GeneralizedLinear(cases_of(model), Family.of(model.family), scale_of(model))
    estimate = Estimate(np.asarray(result.params, dtype=float))

    def stopped_short() -> str | None:
        recorded = getattr(result, "fit_history", {}).get("deviance")
        if not recorded:
            return fit.stopped_short()
        eta = estimator.linear(fit.predictors.fitted_matrix, estimate)
        deviance = estimator.weigh(estimator.family.deviance(eta, estimator.y)).sum()
        # What statsmodels records is scaled by the dispersion of the step before.
        ratio = deviance / recorded[-1]
        return (
            STOPPED_SHORT
            if not result.converged or np.isclose([1, result.scale], ratio, 1e-6).any()
            else None
        )

    family = model.family
    name = f"GLM ({type(family).__name__}, {type(family.link).__name__.lower()} link)"
    return fit.describe(
        estimator, estimate, name=name, classes=binary_classes(fit), stopped_short=stopped_short
    )
