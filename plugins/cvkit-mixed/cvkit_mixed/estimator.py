"""Mixed models as cvkit's matrix estimators: fitting any rows, and predicting any others."""

import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from cvkit import FoldSolver, kit
from cvkit.kit import Array, Basis, Effects, Estimate, Kind
from cvkit_mixed.engine.grouping import Grouping
from cvkit_mixed.families import MixedFamily, Responses, is_of_distribution
from cvkit_mixed.inference import Inference
from cvkit_mixed.inflation import InflationEstimate
from cvkit_mixed.problems import Problem
from cvkit_mixed.solver import MixedSolver
from cvkit_mixed.state import FactorEstimate, State
from cvkit_mixed.terms import Columns, RandomFactor


class Request(NamedTuple):
    """Any rows from elsewhere, and what the user's own call to ``predict`` asked for."""

    frame: pd.DataFrame | None
    effects: Mapping[str, Any]
    linear: bool


@dataclass(frozen=True, eq=False)
class MixedEstimator(kit.Estimator):
    """Besides the usual cases: ``"rows"``, each row's position, and ``"trials"``.

    In a bootstrap of clusters there are also ``"copies"`` and ``"clusters"``: see `with_copies`.

    Attributes:
        sources: The column that each of ``weights``, ``offset`` and ``exposure`` came from,
            or None for one that was given as values.
        success: The label whose probability is modelled, if the response has labels.
        inflation: The columns of an extra zero's logit, if the model has them.
    """

    factors: tuple[RandomFactor, ...]
    family: MixedFamily
    sources: Mapping[str, str | None] = field(default_factory=dict, kw_only=True)
    success: Any = field(default=None, kw_only=True)
    inflation: Columns | None = field(default=None, kw_only=True)
    request: Request | None = field(default=None, kw_only=True)

    penalised = False

    @property
    def kinds(self) -> tuple[Kind, ...]:  # type: ignore[override]
        # A deviance that changes with an estimated parameter would reward the wider distribution.
        varies = self.family.name == "NegativeBinomial" or self.inflation is not None
        return ("mean", "log_density", "quantile") + (() if varies else ("deviance",))

    @property
    @abstractmethod
    def method(self) -> str:
        """The name of the way of estimating."""

    @property
    def title(self) -> str:
        """What to call the model."""
        name, link = self.family
        if self.family.is_gaussian:
            return f"Linear mixed model ({self.method})"
        name = name if self.inflation is None else f"zero-inflated {name}"
        return f"GLMM ({name}, {link.lower()} link, {self.method})"

    @property
    def measures(self) -> Mapping[str, str]:
        measures = self.family.shared.measures
        return {kind: measure for kind, measure in measures.items() if kind in self.kinds}

    @property
    def predicts_probability(self) -> bool:
        return self.family.name == "Binomial"

    @property
    def terms(self) -> list[Columns]:
        """All the columns that are not those of the fixed effects."""
        random = [term for factor in self.factors for term in factor.terms]
        return random if self.inflation is None else [*random, self.inflation]

    @property
    def n_variance_parameters(self) -> int:
        """How many there are. As in other models, a residual variance is not counted."""
        widths = [len(term.names) for factor in self.factors for term in factor.terms]
        return sum(width * (width + 1) // 2 for width in widths)

    @property
    def n_other_parameters(self) -> int:
        """Those of the inflation, and a negative binomial's dispersion, which a Poisson lacks."""
        inflation = 0 if self.inflation is None else len(self.inflation.names)
        return inflation + (self.family.name == "NegativeBinomial")

    def parameters(self, estimate: Estimate) -> Array:
        return estimate.coefficients  # users find the variances in cov_re, in their own units

    @abstractmethod
    def problem(self, basis: Basis, groupings: Sequence[Grouping]) -> Problem:
        """The model on these rows."""

    @property
    def responses(self) -> Responses:
        """The cases, with defaults filled in."""
        n = len(self.cases["rows"])
        defaults = {"y": np.nan, "weights": 1.0, "trials": 1.0, "offset": 0.0}
        return Responses(**{k: self.cases.get(k, np.full(n, v)) for k, v in defaults.items()})

    outcome = responses  # its name in version 0.1.0

    def with_copies(self, copies: Array, clusters: Array) -> Self:
        return replace(self, cases={**self.cases, "copies": copies, "clusters": clusters})

    def fit(self, basis: Basis, start: Estimate | None) -> Estimate:
        rows, groupings, levels, learned = self.cases["rows"], [], [], []
        for factor in self.factors:
            apart = original = factor.codes[rows]
            if "copies" in self.cases:
                apart = kit.copies_apart(original, self.cases["copies"], self.cases["clusters"])
            codes = np.cumsum(np.bincount(apart) > 0)[apart] - 1
            seen = np.empty(codes.max() + 1, dtype=np.intp)
            seen[codes] = original
            states = [term.learn(rows) for term in factor.terms]
            columns = [t.on_rows(rows, s) for t, s in zip(factor.terms, states, strict=True)]
            groupings.append(Grouping.of(factor.name, codes, columns))
            levels.append(seen)
            learned.append(states)
        estimator, inflation = self, None
        if self.inflation is not None:
            inflation = InflationEstimate.of(self.inflation, rows)
            estimator = replace(self, cases={**self.cases, "inflation": inflation.design(rows)})
        problem = estimator.problem(basis, groupings)
        fitted = [
            FactorEstimate.of(problem, place, *parts)
            for place, parts in enumerate(zip(self.factors, levels, learned, strict=True))
        ]
        fits, direction = problem.full.fits, problem.diverging()
        return Estimate(
            problem.transform @ fits.coefficients[0],
            others=fits.parameters[0, : problem.n_variance_parameters + problem.n_nuisance],
            state=State(problem, fitted, inflation),
            converged=bool(fits.converged[0]),
            diverging=None if direction is None else problem.transform @ direction,
        )

    def predict(self, X: Array, estimate: Estimate, kind: Kind, effects: Effects) -> Array:
        request, state, rows = self.request, estimate.state, self.cases["rows"]
        effects = effects._replace(**request.effects) if request else effects
        averages = effects.new_groups == "average" and self.family.needs_variance(kind)
        eta, variance = self.linear(X, estimate), np.zeros(len(X))
        frame = None if request is None or request.frame is None else request.frame.take(rows)
        places, columns = [], []
        for each in state.factors if effects.random_effects or averages else ():
            Z, place = each.columns(rows, frame), np.full(len(X), -1)
            if effects.random_effects:
                codes = each.factor.codes[rows] if frame is None else each.factor.codes_on(frame)
                place = each.place[codes]
                eta += np.where(place < 0, 0, np.einsum("nq,nq->n", Z, each.effects[place]))
            if averages:
                variance += np.where(place < 0, ((Z @ each.root) ** 2).sum(axis=1), 0)
            places.append(place)
            columns.append(Z)
        if request is not None and request.linear:
            return eta
        if is_of_distribution(kind) and effects.random_effects and self.family.is_gaussian:
            variance += state.problem.uncertainty(places, columns)
        spread = variance if variance.any() else None
        logit = state.logit(rows, frame)
        return self.family.predict(kind, eta, spread, self.responses, state.scale, logit)

    def solver(
        self, basis: Basis, estimate: Estimate, approximate: bool, effects: Effects
    ) -> FoldSolver | None:
        if any(term.learned for term in self.terms) or estimate.state.problem.needs_fresh_fits:
            return None
        # What cross-validation caches goes on a copy, and not into the user's fit.
        return MixedSolver(copy.copy(estimate.state.problem), *effects)

    def log_likelihood(self, X: Array, estimate: Estimate) -> float | None:
        return estimate.state.problem.full.log_likelihood

    def resolution(self, estimate: Estimate) -> float:
        return 1e-3 * (1 if self.family.has_dispersion else np.sqrt(estimate.state.scale))

    def for_request(self, frame: pd.DataFrame | None, which: str = "mean", **effects: Any) -> Self:
        """The estimator that answers a user's own call to ``predict``."""
        kit.check_choice("which", which, ("mean", "linear"))
        kit.check_choice("new_groups", effects.get("new_groups", "zero"), ("average", "zero"))
        return replace(self, request=Request(frame, effects, which == "linear"))

    def for_new(self, frame: pd.DataFrame, **given: Any) -> Self:
        options = {name: given.pop(name) for name in (*Effects._fields, "which") if name in given}
        for name in ("offset", "exposure"):
            value = self.sources.get(name) if given.get(name) is None else given[name]
            if value is None and name in self.sources:
                raise ValueError(
                    f"The model's {name} was given as values, which new rows need too. Call "
                    f"predict(rows, {name}=...), or fit with {name}= a column's name."
                )
            given[name] = None if value is None else per_row(value, frame, name)
        cases = dict(super().for_new(frame, **given).cases) | {"rows": np.arange(len(frame))}
        if (column := self.sources.get("weights")) in frame.columns:
            cases["trials" if "trials" in self.cases else "weights"] = kit.as_floats(frame[column])
        return replace(self, cases=cases).for_request(frame, **options)

    def for_validation(self) -> Self:
        """The estimator for `cvkit.validate`, which traces an offset to its columns.

        An offset must be made once: here if its columns were named, and otherwise by cvkit.
        """
        parts = self.sources.keys() & {"offset", "exposure"}
        if all(self.sources[name] is not None for name in parts):
            return replace(self, cases={k: v for k, v in self.cases.items() if k != "offset"})
        return replace(self, sources={k: v for k, v in self.sources.items() if k not in parts})

    def without_predictors(self) -> None:
        return None  # the baseline knows nothing of groups either

    def native(self, X: pd.DataFrame, y: pd.Series, estimate: Estimate) -> Inference:
        return Inference(self, X, y, estimate)


def per_row(value: Any, frame: pd.DataFrame, argument: str) -> Array:
    """A number for each row, from a column's name, a Series, an array or one number."""
    if isinstance(value, str):
        if value not in frame.columns:
            raise kit.unknown_column(value, frame, argument)
        value = frame[value]
    elif isinstance(value, pd.Series) and value.index.is_unique:
        value = value.reindex(frame.index) if frame.index.isin(value.index).all() else value
    if getattr(getattr(value, "dtype", None), "kind", "") in ("M", "m"):
        raise ValueError(
            f"{argument} has the type {value.dtype}, which does not say what its unit is. Convert "
            "it to numbers, as in (dates - dates.min()).dt.days."
        )
    try:
        return np.broadcast_to(kit.as_floats(value), len(frame)).copy()
    except (TypeError, ValueError):
        raise ValueError(
            f"{argument} must hold a number for each of the {len(frame):,} rows, but it has "
            f"shape {np.shape(value)} and type {np.asarray(value).dtype}. Pass a numeric "
            "column's name, or that many numbers."
        ) from None
