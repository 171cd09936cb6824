"""GLMs of every family and link."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.genmod.generalized_linear_model import GLM

from cvkit import Design, FoldSolver, ModelInfo
from cvkit.builtin.statsmodels.glm_folds import GLMFolds
from cvkit.builtin.statsmodels.glm_rows import GLMRows, GLMState
from cvkit.builtin.statsmodels.glm_search import GLMSearch
from cvkit.builtin.statsmodels.glm_separation import SeparatedFolds, stalled_direction
from cvkit.kit import (
    STOPPED_SHORT,
    Array,
    Basis,
    ColumnSearch,
    Effects,
    Estimate,
    Family,
    MatrixFit,
    StatsmodelsFit,
    collecting,
    gram,
    maximise,
    solve_symmetric,
    whiten,
)


@dataclass(frozen=True, eq=False)
class GeneralizedLinear(GLMRows):
    """Newton's method; or statsmodels' own fit, for an unknown family or a boundary maximum."""

    takes_separation = True

    def fit(self, basis: Basis, start: Estimate | None) -> Estimate:
        X, found = basis.matrix, None
        with np.errstate(all="ignore"):
            # Where there may be several peaks, every fit searches as a fresh one does.
            warm = start if self.family.concave else None
            if warm is not None and (warm.state is not None or self._is_sane(X, warm)):
                found = self.newton(X, warm.coefficients)
            if self.family.known:
                found = found or self.newton(X, self.fresh_start(X))
            return found or self._by_statsmodels(basis)

    def _by_statsmodels(self, basis: Basis) -> Estimate:
        # Its tolerances are absolute, so give it orthonormal columns and a relative one.
        with collecting():
            model = self.native_model(basis.matrix @ basis.whitener, self.y)
            native = model.fit(atol=0, rtol=1e-13, maxiter=300)
        estimate = Estimate(basis.whitener @ native.params, converged=native.converged)
        estimate = self.completed(basis.matrix, estimate)
        diverging = None
        if self.family.known and not self.family.free_dispersion:
            diverging = stalled_direction(self, basis.matrix, estimate.state.eta)
        return estimate._replace(state=estimate.state._replace(regular=False), diverging=diverging)

    def _is_sane(self, X: Array, start: Estimate) -> bool:
        """Whether a user's fit has not run off to where the likelihood is flat and low."""
        some = self.take(slice(None, None, len(X) // 2000 + 1))
        eta = some.linear(X[:: len(X) // 2000 + 1], start)
        return bool(
            np.isfinite(some.family.deviance(eta, some.y)).all() and some.family.is_tame(eta)
        )

    def fresh_start(self, X: Array, penalty: Array | float = 0.0) -> Array:
        """Where statsmodels starts; or, if there may be several peaks, where its steps lead."""
        family, offset = self.family, self.per_row("offset", default=0)
        eta = family.starting_eta(self.y)
        first = coefficients = self._fisher_step(X, eta, penalty)
        for _ in range(0 if family.concave else 100):
            eta, before = X @ coefficients + offset, eta
            if (abs(eta - before) <= family.step(eta)).all():
                return coefficients
            coefficients = self._fisher_step(X, eta, penalty)
        return first

    def _fisher_step(self, X: Array, eta: Array, penalty: Array | float) -> Array:
        """Weighted least squares on the working response at ``eta``."""
        family, mean = self.family, self.family.mean(eta)
        weights = self.weigh(family.fisher(eta))
        working = (
            eta + (self.y - mean) / family.slope(eta, mean) - self.per_row("offset", default=0)
        )
        if not np.isfinite(working * weights).all():
            return np.full(X.shape[1], np.nan)
        return solve_symmetric(gram(X, weights) + penalty, (weights * working) @ X)

    def newton(self, X: Array, start: Array, penalty: Array | None = None) -> Estimate | None:
        """The maximum of the log-likelihood less ``b' penalty b / 2``, if it can be reached."""
        family, y, offset = self.family, self.y, self.per_row("offset", default=0)
        last: list[Array] = [start, X @ start + offset]

        def linear(coefficients: Array) -> Array:
            if coefficients is not last[0]:
                last[:] = coefficients, X @ coefficients + offset
            return last[1]

        def objective(coefficients: Array) -> float:
            cost = 0 if penalty is None else coefficients @ penalty @ coefficients
            return -(self.weigh(family.deviance(linear(coefficients), y)).sum() + cost) / 2

        def derivatives(coefficients: Array) -> tuple[Array, Array]:
            eta, extra = linear(coefficients), 0 if penalty is None else penalty
            information = gram(X, self.weigh(family.curvature(eta, y))) + extra
            if not family.canonical and whiten(information) is None:
                information = gram(X, self.weigh(family.fisher(eta))) + extra
            score = self.scores(eta.copy(), slice(None)) @ X
            return score if penalty is None else score - penalty @ coefficients, information

        optimum = maximise(objective, derivatives, start, self.precision_scale(last[1]))
        if not optimum.converged:
            return None
        previous = last[1]
        eta = linear(optimum.parameters)
        state = GLMState(self.dispersion(eta, X.shape[1]), eta, optimum.information)
        diverging = None
        if not family.free_dispersion:
            # The likelihood has stopped rising. If predictors still move, its peak is at infinity.
            moving = (abs(eta - previous) > 100 * family.step(eta)) & (self.per_row("weights") > 0)
            diverging = optimum.step if moving.any() else None
            if diverging is None and penalty is None:
                diverging = stalled_direction(self, X, eta)
        return Estimate(optimum.parameters, state=state, diverging=diverging)

    def completed(self, X: Array, estimate: Estimate) -> Estimate:
        eta = self.linear(X, estimate)
        return estimate._replace(state=GLMState(self.dispersion(eta, X.shape[1]), eta))

    def log_likelihood(self, X: Array, estimate: Estimate) -> float:
        return float(self.profile_log_likelihood(self.linear(X, estimate)))

    @property
    def glm_family(self) -> Family:
        return self.family

    def search(self, design: Design) -> ColumnSearch:
        one_by_one = super().search(design)
        return GLMSearch(self, design.matrix, one_by_one) if self.family.concave else one_by_one

    def solver(
        self, basis: Basis, estimate: Estimate, approximate: bool, effects: Effects
    ) -> FoldSolver | None:
        if not (estimate.state.regular and basis.rank):
            return None
        if estimate.diverging is not None:
            with np.errstate(all="ignore"):
                return SeparatedFolds.of(self, basis, estimate, approximate)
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


def total_offset(model: Any, names: Sequence[str] = ("offset", "exposure")) -> dict[str, Array]:
    """The offset and the exposure, which is stored already logged, as one case.

    A model keeps whatever keyword it is given, so ``names`` must be only those that it uses.
    """
    parts = [part for name in names if (part := getattr(model, name, None)) is not None]
    total = sum(np.asarray(part, dtype=float) for part in parts) + np.zeros(len(model.endog))
    return {"offset": total} if total.any() else {}


def scale_rule(result: Any, family: Family) -> str | float:
    """How the result's dispersion was found. The model records only its latest fit's rule."""
    if not (family.free_dispersion and hasattr(result, "scale")):  # a penalised fit has none
        return "x2"
    model = copy.copy(result.model)
    is_latest = getattr(model, "scale", None) == result.scale
    if is_latest and (model.scaletype is None or isinstance(model.scaletype, str)):
        return (model.scaletype or "x2").lower()
    with np.errstate(all="ignore"):
        mean = model.predict(np.asarray(result.params))
        for rule in ("x2", "dev"):
            model.scaletype = rule
            if np.isclose(GLM.estimate_scale(model, mean), result.scale, 1e-6, 0, equal_nan=True):
                return rule
    return float(result.scale)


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
    family, y = Family.of(model.family), fit.y
    weights = family.weight_cases(y, model.var_weights, model.freq_weights, model.n_trials)
    cases = {"y": y} | weights | total_offset(model)
    estimator = GeneralizedLinear(cases, family, scale_rule(result, family))
    estimate = Estimate(fit.params)

    def stopped_short() -> str | None:
        if result.method == "IRLS":
            history = result.fit_history
            start = history["params"][1]
            start = start if np.any(start) else None
            same = fit.replays(start_params=start, maxiter=history["iteration"], tol=-1)
        elif result.method in ("lbfgs", "minimize", "basinhopping"):  # bounds would go unrecorded
            same = fit.replays(method=result.method)
            same = same or not getattr(result, "mle_retvals", {}).get("converged", True)
        elif not getattr(result, "mle_retvals", {}).get("converged", True):
            same = True  # the objective was recorded at a dispersion that is lost
        else:
            return fit.stopped_short()
        return STOPPED_SHORT if same else None

    def confirm(ours: MatrixFit) -> bool:
        etas = np.array([estimator.linear(ours.X, each) for each in (estimate, ours.estimate)])
        with np.errstate(all="ignore"):
            given, own = estimator.weigh(family.deviance(etas, y)).sum(axis=1)
        return not (family.known and given < own * (1 - 1e-9)) and fit.stays_at(ours)

    link = type(model.family.link).__name__.lower()
    return fit.describe(
        estimator,
        estimate,
        name=f"GLM ({type(model.family).__name__}, {link} link)",
        classes=binary_classes(fit),
        stopped_short=stopped_short,
        confirm=confirm,
    )
