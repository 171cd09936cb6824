"""Exact Cox fits for many splits at once, iterated together from the full fit."""

from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from cvkit import Folds, Solution
from cvkit.kit import (
    Array,
    Basis,
    Estimate,
    IteratedSolver,
    Kind,
    blocks,
    own_products,
)
from cvkit_survival.cox_rank import LEAST_SHARE, RankCheck
from cvkit_survival.kinds import horizon_of
from cvkit_survival.risk_sets import RiskSets, event_probability

_FLAT = 1e-10  # information per event and unit of variance: below it, only rounding is left
_CELLS = 2**16  # splits times rows in one sweep, which then stays in the processor's cache
_FEWEST_TOGETHER = 16  # splits: with fewer, reading a large design takes longer than using it


class SortedDesign(NamedTuple):
    """A centred design and its offset, in the order of their risk sets.

    Attributes:
        directions: (columns, d): those in which the rows determine the coefficients.
    """

    sets: RiskSets
    matrix: Array
    offset: Array | None
    directions: Array | None = None

    @property
    def events(self) -> int:
        return int(self.sets.slots.event.sum())

    def linear(self, coefficients: Array) -> Array:
        """The linear predictors of one vector of coefficients, or of each row of them."""
        eta = coefficients @ self.matrix.T
        return eta if self.offset is None else np.add(eta, self.offset, out=eta)

    def log_likelihood(self, coefficients: Array) -> float:
        eta = self.linear(coefficients)[None]
        return float(self.sets.log_likelihoods(eta, np.ones(eta.shape))[0])

    def derivatives(self, coefficients: Array) -> tuple[Array, Array]:
        eta = self.linear(coefficients)
        return self.sets.derivatives(self.matrix, eta, np.ones(len(eta)))

    def determined_directions(self, information: Array, basis: Basis) -> Array:
        """Directions that have information, and keep the coefficients of least scaled norm."""
        sizes, directions = np.linalg.eigh(basis.whitener.T @ information @ basis.whitener)
        is_flat = sizes * len(self.matrix) <= _FLAT * max(self.events, 1)
        scales = np.sqrt(basis.gram.diagonal())[:, None]
        scaled = basis.whitener @ directions * scales
        flat, others = np.linalg.qr(scaled[:, is_flat])[0], scaled[:, ~is_flat]
        return (others - flat @ (flat.T @ others)) / scales


class CoxFolds(IteratedSolver):
    """A split's parameters are its steps from the full fit, along each of ``directions``."""

    def __init__(
        self, basis: Basis, estimate: Estimate, directions: Array, strata: Array, approximate: bool
    ) -> None:
        trained = estimate.state
        super().__init__(basis, np.zeros(directions.shape[1]), trained.information, approximate)
        self._design: SortedDesign = trained.design
        self._trained, self._full, self._directions = trained, estimate.coefficients, directions
        self._strata, self._offset = strata, trained.estimator.cases.get("offset")
        self._places = self._design.sets.unsort(np.arange(len(strata))).astype(np.intp)

    def fitted(self, kind: Kind) -> Array:
        eta, horizon = self._trained.eta, horizon_of(kind)
        return eta if horizon is None else self._trained.event_by(horizon, eta, self._strata)

    def _coefficients(self, parameters: Array) -> Array:
        return self._full + parameters @ self._directions.T

    def _parts(self, splits: int) -> list[slice]:
        n = len(self._places)
        return list(blocks(splits, n, max(_CELLS, min(_FEWEST_TOGETHER * n, 2**21))))

    def _counts(self, folds: Folds, splits: Array) -> Array:
        """How often these splits train on each of the sorted rows."""
        if folds.trains is not None:
            return self._design.sets.sort(folds.counts[splits])
        counts = np.ones((len(splits), folds.n))
        for own, split in zip(counts, splits.tolist(), strict=True):
            own[self._places[folds.rows[folds.bounds[split] : folds.bounds[split + 1]]]] = 0
        return counts

    def scores(self, folds: Folds, parameters: Array, splits: Array) -> Array:
        design, coefficients = self._design, self._coefficients(parameters)
        found = np.empty(coefficients.shape)
        for part in self._parts(len(splits)):
            eta, counts = design.linear(coefficients[part]), self._counts(folds, splits[part])
            found[part] = design.sets.residuals(eta, counts) @ design.matrix
        return found @ self._directions

    def loses_rank(self, folds: Folds) -> Array:
        """Which splits may leave a coefficient where the full fit put it, for lack of information.

        Most pass the `RankCheck`. For the others, the information is worked out.
        """
        check, unsafe = self._rank_check, np.ones(len(folds), dtype=bool)
        if check is not None:
            unsafe = ~check.passes(folds)
        for split in np.flatnonzero(unsafe).tolist():
            unsafe[split] = self._lacks_information(folds, split)
        return unsafe

    @cached_property
    def _rank_check(self) -> RankCheck | None:
        return RankCheck.of(self._design.sets, self.basis)

    def _lacks_information(self, folds: Folds, split: int) -> bool:
        design, whitened = self._design, self._directions @ self.whitener
        counts = self._counts(folds, np.array([split]))[0]
        information = design.sets.derivatives(design.matrix, design.linear(self._full), counts)[1]
        return bool(np.linalg.eigvalsh(whitened.T @ information @ whitened)[0] < LEAST_SHARE)

    def solution(self, folds: Folds, parameters: Array, declined: Array) -> Solution:
        X, coefficients = self.basis.matrix, self._coefficients(parameters)
        sets, offset = self._design.sets, np.zeros(len(X)) if self._offset is None else self._offset
        seen = sets.strata[sets.slots.is_start]
        strata = seen.searchsorted(self._strata)

        def linear(splits: slice, block: slice) -> Array:
            return coefficients[splits] @ X[block].T + offset[block]

        @cache
        def hazards(horizon: float) -> Array:
            """NaN for a stratum that a split lacks, so that the core refits it."""
            found, every = np.empty((len(folds), len(seen))), np.arange(len(folds))
            starts = np.flatnonzero(np.diff(sets.sort(strata), prepend=-1))
            for part in self._parts(len(folds)):
                counts = self._counts(folds, every[part])
                own = sets.log_hazards(sets.sort(linear(part, slice(None))), counts, horizon)
                found[part] = np.where(np.add.reduceat(counts, starts, axis=1) > 0, own, np.nan)
            return found

        def predict(kind: Kind, block: slice) -> Array:
            eta, horizon = linear(slice(None), block), horizon_of(kind)
            if horizon is None:
                return eta
            return event_probability(eta + hazards(horizon)[:, strata[block]])

        def held_out(kind: Kind) -> Array:
            eta = own_products(X, folds, coefficients) + offset[folds.rows]
            if (horizon := horizon_of(kind)) is None:
                return eta
            return event_probability(eta + hazards(horizon)[folds.owner, strata[folds.rows]])

        def reported() -> Array:
            return self.basis.to_design(coefficients.T).T[:, int(self._trained.has_intercept) :]

        return Solution(predict, held_out, reported, declined)
