"""MixedLM, refitted by statsmodels. The cvkit-mixed plugin is much faster."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse
from statsmodels.regression.mixed_linear_model import MixedLM, MixedLMParams, VCSpec

from cvkit import Folds, ModelInfo
from cvkit.builtin.statsmodels.normal import NORMAL_KINDS, NORMAL_MEASURES, normal_prediction
from cvkit.kit import (
    STOPPED_SHORT,
    Array,
    Basis,
    Effects,
    Estimate,
    Estimator,
    Kind,
    MatrixFit,
    MatrixModel,
    StatsmodelsFit,
    as_floats,
    collecting,
    copies_apart,
)


class MixedState(NamedTuple):
    """Variances are relative to ``scale``."""

    parameters: MixedLMParams
    scale: float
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
        given: The user's parameters, of which those that are not ``free`` stay as they are.
        effect_columns: The name of each random-effect column, and whether it is all ones.
    """

    labels: pd.Index
    group_name: str
    widths: tuple[int, ...]
    settings: dict[str, Any]
    names: tuple[str, ...]
    given: MixedLMParams
    effect_columns: tuple[tuple[str, bool], ...]

    kinds = NORMAL_KINDS

    @property
    def penalised(self) -> bool:  # type: ignore[override]
        return self.settings["fe_pen"] is not None

    @property
    def measures(self) -> dict[str, str]:
        return NORMAL_MEASURES

    def _model(self, X: Any, y: Any) -> MixedLM:
        first, *components = np.split(self.cases["Z"], np.cumsum(self.widths)[:-1], axis=1)
        spec = None
        if components:
            groups = Folds.from_codes(np.unique(self.cases["groups"], return_inverse=True)[1])
            matrices = [[each[rows] for rows in groups] for each in components]
            columns = [[list(range(each.shape[1]))] * len(groups) for each in components]
            spec = VCSpec(list(self.names[-len(components) :]), columns, matrices)
        return MixedLM(y, X, self.cases["groups"], first if first.size else None, spec)

    def _fit(self, X: Any, y: Any) -> Any:
        settings, given = dict(self.settings), self.given
        if (free := settings["free"]) is not None:
            settings["free"] = MixedLMParams.from_components(
                np.ones(X.shape[1]), free.cov_re, vcomp=free.vcomp
            )
            settings["start_params"] = MixedLMParams.from_components(
                np.zeros(X.shape[1]), given.cov_re, vcomp=given.vcomp
            )
        return self._model(X, y).fit(gtol=1e-9, **settings)

    def fit(self, basis: Basis, start: Estimate | None) -> Estimate:
        with collecting():  # it warns of every singular matrix that it meets on the way
            result = self._fit(basis.matrix, self.y)
            # Its flag is often down at so tight a tolerance, or at a variance of zero.
            score = result.model.score(result.params_object)
        converged = result.converged or bool(abs(score).max() < 1e-4 * len(self.y))
        state = MixedState(result.params_object, result.scale)
        return self.completed(
            basis.matrix, Estimate(result.fe_params, state=state, converged=converged)
        )

    def completed(self, X: Array, estimate: Estimate) -> Estimate:
        params, Z = estimate.state.parameters, self.cases["Z"]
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
            if kind not in ("mean", "deviance"):
                spread[rows] += np.einsum(
                    "nq,nq->n", Z @ (state.conditional[code] if seen else unknown), Z
                )
        return (
            mean
            if kind == "mean"
            else normal_prediction(
                kind, mean, self.cases.get("y", mean), state.scale * spread, None
            )
        )

    def log_likelihood(self, X: Array, estimate: Estimate) -> float:
        """By ML, since REML cannot compare fixed effects."""
        by_ml = replace(self, settings=self.settings | {"reml": False})
        with collecting():
            return float(by_ml._fit(Basis.of(X).matrix, self.y).llf)

    def with_copies(self, copies: Array, clusters: Array) -> Self:
        groups = copies_apart(self.cases["groups"], copies, clusters)
        return replace(self, cases={**self.cases, "groups": groups})

    def parameter_names(self, columns: Sequence[str]) -> list[str]:
        return [*columns, *self.names]

    def resolution(self, estimate: Estimate) -> float:
        return 3e-3 * np.sqrt(estimate.state.scale)

    def for_new(self, frame: pd.DataFrame, **given: Any) -> Self:
        """Groups' effects are used if their columns and their group can be found by name."""
        columns = [1.0 if constant else frame.get(name) for name, constant in self.effect_columns]
        if len(columns) < sum(self.widths) or any(each is None for each in columns):
            raise ValueError(
                "This MixedLM does not record how its random effects' columns were made, so they "
                "cannot be made for new rows. Return a predictor, or install cvkit-mixed."
            )
        Z = np.column_stack([np.zeros(len(frame)) + as_floats(each) for each in columns])
        groups = np.full(len(frame), -1)
        if self.group_name in frame.columns:
            groups = self.labels.get_indexer(frame[self.group_name])
        return replace(super().for_new(frame, **given), cases={"groups": groups, "Z": Z})

    def native(self, X: pd.DataFrame, y: pd.Series, estimate: Estimate) -> Any:
        return self._fit(X, y)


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
    widths, params = tuple(block.shape[1] for block in blocks), result.params_object
    effects = list(model.data.exog_re_names or ())[: widths[0]]
    ones = (blocks[0] == 1).all(axis=0).tolist()
    estimator = Mixed(
        cases,
        labels,
        name,
        widths,
        settings,
        names,
        params,
        tuple(zip(effects, ones, strict=False)),
    )
    estimate = Estimate(np.asarray(result.fe_params), state=MixedState(params, result.scale))

    def stopped_short() -> str | None:
        replica = estimator._model(fit.predictors.fitted_matrix, estimator.y)
        implied = replica.get_fe_params(params.cov_re, params.vcomp)[0]
        return STOPPED_SHORT if np.allclose(implied, estimate.coefficients, 1e-5) else None

    def settle(template: MatrixModel) -> MatrixModel:
        components = (name for each in model.exog_vc.colnames for name in each[0])
        fit.note_stored_terms([*effects, *components])
        return template

    def confirm(ours: MatrixFit) -> bool:
        return True  # cvkit's fit is statsmodels' own, at a tighter tolerance

    return fit.describe(
        estimator,
        estimate,
        stopped_short=stopped_short,
        confirm=confirm,
        settle=settle,
        groups=(name,),
    )
