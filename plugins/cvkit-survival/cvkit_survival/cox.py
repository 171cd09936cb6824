"""Cox's model on arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from cvkit import Design, FoldSolver, note
from cvkit.kit import (
    Array,
    Basis,
    ColumnSearch,
    Effects,
    Estimate,
    Estimator,
    Kind,
    maximise,
    take_rows,
)
from cvkit_survival.cox_folds import CoxFolds, SortedDesign
from cvkit_survival.cox_search import CoxSearch
from cvkit_survival.kinds import EVENT_BY, LOG_HAZARD, horizon_of
from cvkit_survival.response import ENTRY, EVENT, STRATUM, Columns, SurvivalResponse
from cvkit_survival.risk_sets import RiskSets, event_probability

INTERCEPT = "Intercept"
_DIVERGING_STEP = 1e-2  # a last step that still moves some log hazard ratio this far


class Trained(NamedTuple):
    """What a fit keeps of its rows.

    Attributes:
        eta: Their linear predictors.
        has_intercept: Whether the design's first column is the constant.
        information: On the basis, if the rows determine every coefficient.
    """

    estimator: "Cox"
    eta: Array
    has_intercept: bool
    design: SortedDesign | None = None
    information: Array | None = None

    def event_by(self, horizon: float, eta: Array, strata: Array) -> Array:
        """A stratum that had no training rows gets the average over those that had."""
        sets, counts = self.estimator.sets, np.ones((1, len(self.eta)))
        hazards = sets.log_hazards(sets.sort(self.eta)[None], counts, horizon)[0]
        seen = pd.Index(sets.strata[sets.slots.is_start])
        places = seen.get_indexer(strata)
        found = event_probability(eta + hazards[places])
        if (absent := places < 0).any():
            note(
                "Some rows are in a stratum that the training rows lack. Their risks are averaged "
                "over the other strata. Merge rare strata, or pass their column as stratify=.",
                warn=True,
                levels=self.estimator.labels_of(strata[absent]),
            )
            sizes = np.bincount(seen.get_indexer(self.estimator.strata))
            found[absent] = event_probability(eta[absent, None] + hazards) @ sizes / sizes.sum()
        return found


@dataclass(frozen=True, eq=False)
class Cox(Estimator):
    """Its cases are the times ``"y"``, the response's ``"table"``, and any ``"offset"``.

    The design keeps a constant column, whose coefficient is zero and is not reported. The baseline
    hazard stands in for it, so that is how columns that add up to a constant are found.

    Attributes:
        empty_response: The model's response with no rows, for its name and conventions.
        strata_labels: The label of each stratum number, if there are strata.
    """

    empty_response: SurvivalResponse = field(kw_only=True)
    strata_labels: pd.Index | None = field(default=None, kw_only=True)

    kinds: ClassVar[tuple[Kind, ...]] = (LOG_HAZARD, EVENT_BY)
    penalised: ClassVar[bool] = False

    @property
    def response(self) -> SurvivalResponse:
        return replace(self.empty_response, values=self.cases["table"])

    @property
    def strata(self) -> Array:
        return self.cases["table"][:, STRATUM].astype(np.intp)

    def labels_of(self, strata: Array) -> list[Any]:
        """The distinct labels of these strata. One that the model never saw has none."""
        assert self.strata_labels is not None
        return self.strata_labels[np.unique(strata[strata >= 0])].tolist()

    @cached_property
    def sets(self) -> RiskSets:
        return RiskSets.of(self.response.observed(LOG_HAZARD))

    def with_response(self, y: Array) -> Self:
        if not np.array_equal(y, self.y):
            raise ValueError(
                "A Cox model reads only the order of the times, so transforming them would change "
                "nothing. Transform the predictors alone, with response=False."
            )
        return self

    def fit(self, basis: Basis, start: Estimate | None) -> Estimate:
        constant = _constant(basis)
        design = self._sorted(basis.matrix)
        beta = np.zeros(basis.rank) if start is None else start.coefficients
        first = design.derivatives(beta)
        directions = design.determined_directions(first[1], basis)
        is_determined = directions.shape[1] == basis.rank - (constant is not None)
        if not is_determined and beta.any():  # near separation, information fades far from zero
            return self.fit(basis, None)

        def derivatives(step: Array) -> tuple[Array, Array]:
            moved = design.derivatives(beta + directions @ step) if step.any() else first
            return moved[0] @ directions, directions.T @ moved[1] @ directions

        found = maximise(
            lambda step: design.log_likelihood(beta + directions @ step),
            derivatives,
            np.zeros(directions.shape[1]),
        )
        beta, last = (
            _without_constant(constant, basis, each)
            for each in (beta + directions @ found.parameters, directions @ found.step)
        )
        diverging = last if np.ptp(design.matrix @ last) > _DIVERGING_STEP else None
        if not is_determined:
            note(
                "Some coefficients of the Cox model are not determined, as when a predictor is "
                "constant within strata or there are too few events. They are taken to be zero. "
                "Drop such predictors from the model."
            )
        trained = Trained(
            self,
            self.linear(basis.matrix, Estimate(beta)),
            constant is not None,
            design._replace(directions=directions),
            found.information if is_determined else None,
        )
        return Estimate(beta, state=trained, converged=found.converged, diverging=diverging)

    def _sorted(self, X: Array) -> SortedDesign:
        matrix = np.ascontiguousarray(take_rows(X, self.sets.order))
        matrix -= np.ones(len(matrix)) @ matrix / len(matrix)  # cross-products then keep digits
        offset = self.sets.sort(self.cases["offset"]) if "offset" in self.cases else None
        return SortedDesign(self.sets, matrix, offset)

    def completed(self, X: Array, estimate: Estimate) -> Estimate:
        has_intercept = bool(X.shape[1] and (X[:, 0] == 1).all())
        return estimate._replace(state=Trained(self, self.linear(X, estimate), has_intercept))

    def predict(self, X: Array, estimate: Estimate, kind: Kind, effects: Effects) -> Array:
        eta, horizon = self.linear(X, estimate), horizon_of(kind)
        if horizon is None:
            return eta
        if "table" not in self.cases:
            raise ValueError(
                "The model's strata are not a column of these rows, so their risks at a horizon "
                "are unknown. Put the strata in a column, and name it in the fit: strata='centre'."
            )
        return estimate.state.event_by(horizon, eta, self.strata)

    def log_likelihood(self, X: Array, estimate: Estimate) -> float:
        eta = self.sets.sort(self.linear(X, estimate))[None]
        return float(self.sets.log_likelihoods(eta, np.ones(eta.shape))[0])

    def search(self, design: Design) -> ColumnSearch:
        is_free = np.arange(len(design.names)) != design.intercept
        return CoxSearch(self._sorted(design.matrix), is_free, super().search(design))

    def solver(
        self, basis: Basis, estimate: Estimate, approximate: bool, effects: Effects
    ) -> FoldSolver | None:
        trained = estimate.state
        if trained.information is None or not len(trained.information):
            return None
        directions = _without_constant(_constant(basis), basis, trained.design.directions)
        return CoxFolds(basis, estimate, directions, self.strata, approximate)

    def parameter_names(self, columns: Sequence[str]) -> list[str]:
        return [name for name in columns if name != INTERCEPT]

    def parameters(self, estimate: Estimate) -> Array:
        return estimate.coefficients[int(estimate.state.has_intercept) :]

    def distance(self, basis: Basis, own: Estimate, other: Estimate) -> float:
        design = own.state.design
        change = design.matrix @ (own.coefficients - other.coefficients)
        if own.state.information is not None:
            return float(change.std())
        # Estimates may then differ freely in some directions, so compare their likelihoods.
        gap = design.log_likelihood(own.coefficients) - design.log_likelihood(other.coefficients)
        return float(np.sqrt(2 * abs(gap) / design.events))

    def for_new(self, frame: pd.DataFrame, **given: Any) -> Self:
        new, table = super().for_new(frame, **given), np.zeros((len(frame), 5))
        if self.strata_labels is not None:
            columns: Columns = self.empty_response.columns
            if not columns.strata or columns.strata[0] not in frame.columns:
                return new
            table[:, STRATUM] = self.strata_labels.get_indexer(frame[columns.strata[0]])
        return replace(new, cases={**new.cases, "table": table})

    def without_predictors(self) -> None:
        return None

    def native(self, X: pd.DataFrame, y: pd.Series, estimate: Estimate) -> Any:
        from statsmodels.duration.hazard_regression import PHReg

        table = self.cases["table"]
        model = PHReg(
            y,
            X[self.parameter_names(list(X.columns))],
            status=table[:, EVENT],
            entry=table[:, ENTRY].clip(0),
            strata=None if self.strata_labels is None else self.strata_labels[self.strata].array,
            offset=self.cases.get("offset"),
            ties="efron" if self.sets.efron else "breslow",
        )
        return model.fit(start_params=self.parameters(estimate))


def _constant(basis: Basis) -> Array | None:
    """The coefficients on the basis that give ones, if the design's first column is that."""
    if not len(basis.scales):
        return None
    first = basis.from_design(np.eye(len(basis.scales))[0])
    return first if abs(basis.matrix @ first - 1).max() < 1e-6 else None


def _without_constant(constant: Array | None, basis: Basis, coefficients: Array) -> Array:
    """The same hazard ratios, with nothing on the design's constant column."""
    if constant is None:
        return coefficients
    share = basis.to_design(coefficients)[0] / basis.to_design(constant)[0]
    return coefficients - np.multiply.outer(constant, share)
