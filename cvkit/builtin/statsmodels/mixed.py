"""MixedLM, through statsmodels' own likelihood. The cvkit-mixed plugin is much faster."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import optimize, sparse
from statsmodels.regression.mixed_linear_model import MixedLM, MixedLMParams, VCSpec

from cvkit import Folds, ModelInfo
from cvkit.builtin.statsmodels.linear_folds import normal_prediction
from cvkit.kit import (
    STOPPED_SHORT,
    Array,
    Basis,
    Effects,
    Estimate,
    Estimator,
    Kind,
    StatsmodelsFit,
    collecting,
    made_positive,
    solve_together,
)


class Fitted(NamedTuple):
    """Variances are relative to ``scale``."""

    theta: Array
    inverse_information: Array | None = None  # per row
    scale: float = np.nan
    prior: Any = None  # the covariance of one group's effects
    modes: Any = None  # by group
    conditional: Any = None  # their covariance, by group


@dataclass(frozen=True, eq=False)
class Mixed(Estimator):
    """The case ``"Z"`` holds each row's random-effect columns, then each variance component's.

    Attributes:
        labels: Of the groups that the case ``"groups"`` numbers.
        widths: The number of columns of the random effects, then of each component.
        settings: ``reml``, ``free``, ``fe_pen`` and ``cov_pen``.
        names: Of the variance parameters.
    """

    labels: pd.Index
    group_name: str
    widths: tuple[int, ...]
    settings: dict[str, Any]
    names: tuple[str, ...]

    kinds = ("mean", "log_density", "deviance")

    def _model(self, X: Any, y: Any) -> MixedLM:
        first, *components = np.split(self.cases["Z"], np.cumsum(self.widths)[:-1], axis=1)
        spec = None
        if components:
            groups = Folds.from_codes(np.unique(self.cases["groups"], return_inverse=True)[1])
            matrices = [[each[rows] for rows in groups] for each in components]
            columns = [[list(range(each.shape[1]))] * len(groups) for each in components]
            spec = VCSpec(list(self.names[-len(components) :]), columns, matrices)
        return MixedLM(y, X, self.cases["groups"], first if first.size else None, spec)

    def _unpacked(self, theta: Array, rank: int) -> MixedLMParams:
        return MixedLMParams.from_packed(theta, rank, self.widths[0], True, has_fe=False)

    def fit(self, basis: Basis, start: Estimate | None) -> Estimate:
        X, model = basis.matrix, self._model(basis.matrix, self.y)
        # fit() would set these, but it also computes a Hessian that costs as much as the search.
        model.reml, model._freepat, model._cov_sing = (
            self.settings["reml"],
            self.settings["free"],
            0,
        )
        model.fe_pen, model.cov_pen = self.settings["fe_pen"], self.settings["cov_pen"]
        if model._freepat is not None:
            model._freepat = model._freepat.copy()
            model._freepat.fe_params = np.ones(basis.rank)
        with collecting():  # it warns of every singular matrix that it meets on the way
            state, converged = self._search(model, None if start is None else start.state)
            params = self._unpacked(state.theta, basis.rank)
            coefficients = model.get_fe_params(params.cov_re, params.vcomp)[0]
            scale = model.get_scale(coefficients, params.cov_re, params.vcomp)
        estimate = Estimate(coefficients, state=state._replace(scale=scale), converged=converged)
        return self.completed(X, estimate)

    def _search(self, model: MixedLM, start: Fitted | None) -> tuple[Fitted, bool]:
        n, lower = len(self.y), np.tril_indices(self.widths[0])
        diagonal = np.r_[lower[0] == lower[1], np.ones(len(self.widths) - 1, dtype=bool)]
        if start is not None and start.inverse_information is not None:
            inverse = start.inverse_information / n
            found, converged = solve_together(
                lambda thetas, _: model.score(thetas[0])[None],
                lambda vectors, _: vectors @ inverse,
                start.theta[None],
                tolerance=1e-5,
                most_passes=12,
            )
            if converged[0] and (abs(found[0]) > 0.3 * abs(start.theta))[diagonal].all():
                return Fitted(found[0]), True
        theta = diagonal * 1.0 if start is None else start.theta
        free = np.ones(len(theta), dtype=bool)
        if model._freepat is not None:
            free = model._freepat.get_packed(use_sqrt=False, has_fe=False) != 0
        # A variance of zero is a stationary point, from which no search would move.
        floor = 0.1 / np.sqrt(np.mean(self.cases["Z"] ** 2))
        theta = np.where(diagonal & free & (abs(theta) < floor / 10), floor, theta)
        best = optimize.minimize(
            lambda t: -model.loglike(t) / n,
            theta,
            jac=lambda t: -model.score(t) / n,
            options={"gtol": 1e-7},
        )
        kept_inverse = None
        if start is None or start.prior is None:  # this is the fit that the folds will start from
            hessian = optimize.approx_fprime(best.x, lambda t: -model.score(t) / n, 1e-6).reshape(
                len(theta), -1
            )
            if (abs(best.x) > floor / 10)[diagonal].all() and np.isfinite(hessian).all():
                kept = np.outer(free, free)
                kept_inverse = kept * np.linalg.inv(
                    made_positive(np.where(kept, (hessian + hessian.T) / 2, np.eye(len(theta))))
                )
        return Fitted(best.x, kept_inverse), bool(abs(best.jac).max() < 1e-4)

    def completed(self, X: Array, estimate: Estimate) -> Estimate:
        params, Z = self._unpacked(estimate.state.theta, X.shape[1]), self.cases["Z"]
        prior = np.diag(np.r_[np.zeros(self.widths[0]), params.vcomp.repeat(self.widths[1:])])
        prior[: self.widths[0], : self.widths[0]] = params.cov_re
        residuals, modes, conditional = self.y - X @ estimate.coefficients, {}, {}
        for group, rows in enumerate(Folds.from_codes(self.cases["groups"])):
            if len(rows):
                own = Z[rows]
                conditional[group] = np.linalg.solve(
                    prior @ (own.T @ own) + np.eye(len(prior)), prior
                )
                modes[group] = conditional[group] @ (residuals[rows] @ own)
        state = estimate.state._replace(prior=prior, modes=modes, conditional=conditional)
        return estimate._replace(
            others=np.r_[params.cov_re[np.tril_indices(self.widths[0])], params.vcomp], state=state
        )

    def predict(self, X: Array, estimate: Estimate, kind: Kind, effects: Effects) -> Array:
        state, mean, spread = estimate.state, X @ estimate.coefficients, np.ones(len(X))
        unknown = state.prior * (effects.new_groups == "average")
        for code, rows in enumerate(Folds.from_codes(self.cases["groups"] + 1), start=-1):
            Z, seen = self.cases["Z"][rows], effects.random_effects and code in state.modes
            if seen:
                mean[rows] += Z @ state.modes[code]
            if kind == "log_density":
                spread[rows] += np.einsum(
                    "nq,nq->n", Z @ (state.conditional[code] if seen else unknown), Z
                )
        return (
            mean
            if kind == "mean"
            else normal_prediction(kind, self.y - mean, state.scale * spread, None)
        )

    def log_likelihood(self, X: Array, estimate: Estimate) -> float:
        """By ML, since REML cannot compare fixed effects."""
        basis = Basis.of(X)
        if self.settings["reml"]:
            estimate = replace(self, settings=self.settings | {"reml": False}).fit(basis, estimate)
        model = self._model(basis.matrix, self.y)
        model.reml, model.cov_pen, model._cov_sing = False, None, 0
        return float(model.loglike(estimate.state.theta))

    def parameter_names(self, columns: Sequence[str]) -> list[str]:
        return [*columns, *self.names]

    def resolution(self, estimate: Estimate) -> float:
        return 3e-3 * np.sqrt(estimate.state.scale)

    def for_new(self, frame: pd.DataFrame, **given: Any) -> Self:
        """Groups' effects are used where they can be found: intercepts, by a named column."""
        groups, Z = np.full(len(frame), -1), np.zeros((len(frame), sum(self.widths)))
        if (self.cases["Z"] == 1).all():
            Z += 1
            if self.group_name in frame.columns:
                groups = self.labels.get_indexer(frame[self.group_name])
        return replace(super().for_new(frame, **given), cases={"groups": groups, "Z": Z})

    def native(self, X: pd.DataFrame, y: pd.Series, estimate: Estimate) -> Any:
        return self._model(X, y).fit(estimate.state.theta, **self.settings)


def describe(result: Any, data: pd.DataFrame | None) -> ModelInfo:
    model = result.model
    fit = StatsmodelsFit.of(result, data, names=model.exog_names[: model.k_fe])
    labels, n = pd.Index(model.group_labels), len(model.endog)
    blocks = [np.empty((n, 0)) if model.exog_re is None else np.asarray(model.exog_re, dtype=float)]
    for matrices in model.exog_vc.mats:  # stored by group, each with columns of its own
        blocks.append(np.zeros((n, max(each.shape[1] for each in matrices))))
        for label, each in zip(model.group_labels, matrices, strict=True):
            blocks[-1][model.row_indices[label], : each.shape[1]] = (
                each.toarray() if sparse.issparse(each) else each
            )
    cases = {
        "y": fit.y,
        "Z": np.hstack(blocks),
        "groups": labels.get_indexer(model.groups),
    }
    frame = fit.predictors.sample.data
    name = next(
        (str(c) for c in frame.columns if np.array_equal(frame[c].to_numpy(), model.groups)),
        "its groups",
    )
    settings = {
        "reml": result.method == "REML",
        "free": getattr(result, "freepat", None),
        "fe_pen": model.fe_pen,
        "cov_pen": result.cov_pen,
    }
    names = tuple(model.data.param_names[model.k_fe :])
    estimator = Mixed(
        cases, labels, name, tuple(block.shape[1] for block in blocks), settings, names
    )
    theta = result.params_object.get_packed(use_sqrt=True, has_fe=False)
    estimate = Estimate(np.asarray(result.fe_params), state=Fitted(theta, scale=result.scale))

    def stopped_short() -> str | None:
        params = result.params_object
        replica = estimator._model(fit.predictors.fitted_matrix, estimator.y)
        implied = replica.get_fe_params(params.cov_re, params.vcomp)[0]
        return STOPPED_SHORT if np.allclose(implied, estimate.coefficients, 1e-5) else None

    return fit.describe(estimator, estimate, stopped_short=stopped_short, groups=(name,))
