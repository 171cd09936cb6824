"""Exact GLM fits for many splits at once, iterated together from the full fit."""

from functools import cache, cached_property
from typing import Any

import numpy as np

from cvkit import Folds, FoldSolver, Solution
from cvkit.builtin.statsmodels.glm_rows import GLMRows
from cvkit.builtin.statsmodels.glm_series import Series
from cvkit.kit import (
    Array,
    Basis,
    Downdates,
    Estimate,
    FoldRows,
    Kind,
    blocks,
    gram,
    own_products,
    solve_together,
    squared_norms,
    whiten,
)

# Where the likelihood may have several peaks, a split may skip the search of a fresh fit only if
# rows of negative curvature count for little, no row has much leverage, and it ends near the
# full fit.
_MOST_NEGATIVE, _MOST_LEVERAGE, _NEAR = 0.25, 0.2, 4


def _has_one_peak(X: Array, curvature: Array) -> bool:
    whitener = whiten(gram(X, curvature.clip(0)))
    if whitener is None:
        return False
    negative = np.linalg.eigvalsh(whitener.T @ gram(X, (-curvature).clip(0)) @ whitener)[-1]
    leverage = abs(curvature) * squared_norms(X, whitener)
    return bool(negative < _MOST_NEGATIVE and leverage.max() < _MOST_LEVERAGE)


class GLMFolds(FoldSolver):
    """Each split starts at the full fit, preconditioned by its Hessian less the split's share."""

    def __init__(
        self,
        rows: GLMRows,
        basis: Basis,
        estimate: Estimate,
        curvature: Array,
        information: Array,
        approximate: bool,
    ) -> None:
        self._rows, self._basis, self._estimate = rows, basis, estimate
        self._curvature, self._information = curvature, information
        self._approximate = approximate
        self._scores = rows.scores(estimate.state.eta.copy(), slice(None))
        self.method = "approximate" if approximate else "exact iteration"

    @classmethod
    def of(
        cls, rows: GLMRows, basis: Basis, estimate: Estimate, approximate: bool
    ) -> "GLMFolds | None":
        eta, information = estimate.state.eta, estimate.state.information
        with np.errstate(all="ignore"):
            curvature = rows.weigh(rows.family.curvature(eta, rows.y))
            if not rows.family.canonical:
                if not (rows.family.concave or _has_one_peak(basis.matrix, curvature)):
                    return None
                if not (curvature >= 0).all():
                    curvature = rows.weigh(rows.family.fisher(eta))
                information = gram(basis.matrix, curvature)
            if not np.isfinite(information).all() or whiten(information) is None:
                return None
            return cls(rows, basis, estimate, curvature, information, approximate)

    @cached_property
    def _whitener(self) -> Any:
        return whiten(self._information)

    @cached_property
    def _series(self) -> Series | None:
        return Series.of(self._rows, self._basis.matrix, self._estimate)

    def _by_series(self, folds: Folds) -> bool:
        single = folds.trains is None and len(folds.rows) == len(folds)
        return single and not self._approximate and Series.pays(*self._basis.matrix.shape)

    def batch_size(self, folds: Folds) -> int:
        most = Downdates.batch_size(folds.held, self._basis.rank)
        if self._approximate or (self._by_series(folds) and self._series is not None):
            return most
        return min(most, self._iterated_together)

    @property
    def _iterated_together(self) -> int:
        return min(1024, max(16, 2**24 // len(self._scores)))

    def fitted(self, kind: Kind) -> Array:
        state = self._estimate.state
        with np.errstate(all="ignore"):
            return self._rows.from_linear(kind, state.eta, slice(None), state.dispersion)

    def solve(self, folds: Folds) -> Solution:
        with np.errstate(all="ignore"):
            if self._by_series(folds) and self._series is not None:
                coefficients, converged = self._leave_one_out(folds, self._series)
            else:
                coefficients, converged = self._iterate(folds)
            if not (self._rows.family.concave or self._approximate):
                converged &= self._stay_near(coefficients)
        return self._solution(folds, coefficients, ~converged)

    def _stay_near(self, coefficients: Array) -> Array:
        """Which splits are within `_NEAR` standard errors of the full fit."""
        change = coefficients - self._estimate.coefficients
        distances = np.vecdot(change @ self._information, change) / self._precision_scale
        return distances < _NEAR**2

    def _iterate(self, folds: Folds, start: Array | None = None) -> tuple[Array, Array]:
        rows, X, held = self._rows, self._basis.matrix, folds.held
        downdates, removed = Downdates.with_sums(
            FoldRows(X, held), self._curvature, self._information, self._whitener, self._scores
        )
        if self._approximate:
            return self._estimate.coefficients - downdates.solve(removed), ~downdates.unsafe

        def score(coefficients: Array, splits: Array) -> Array:
            total = np.zeros(coefficients.shape)
            for block in blocks(len(X), min(max(len(splits), 16), 256)):
                scores = rows.scores(rows.etas(coefficients, X, block), block)
                total += folds.zero_held(scores, block, splits) @ X[block]
            return total

        return solve_together(
            score,
            downdates.solve,
            np.tile(self._estimate.coefficients, (len(folds), 1)) if start is None else start,
            first_score=-removed if start is None else None,
            skip=downdates.unsafe,
            dispersion=self._precision_scale,
            tolerance=self._tolerance,
        )

    @cached_property
    def _precision_scale(self) -> float:
        return self._rows.precision_scale(self._estimate.state.eta)

    @property
    def _tolerance(self) -> float:
        """In standard errors, which shrink as the rows grow."""
        return 2e-8 * max(1, min(50, np.sqrt(len(self._scores) / self._basis.rank) / 10))

    def _leave_one_out(self, folds: Folds, series: Series) -> tuple[Array, Array]:
        """Take the series where its error is bounded, and iterate on the few rows left."""
        coefficients, settled = series.leave_out(folds.rows)
        hard = (~settled).nonzero()[0]
        if len(hard):
            rows = folds.rows[hard]
            # Rows that are alike in everything have one leave-one-out fit.
            alike = np.column_stack(
                [self._basis.matrix[rows], *(v[rows] for v in self._rows.cases.values())]
            )
            _, first, twin = np.unique(alike, True, True, axis=0)
            found = [
                self._iterate(folds.take(hard[first[part]]), coefficients[hard[first[part]]])
                for part in blocks(len(first), 1, self._iterated_together)
            ]
            coefficients[hard], settled[hard] = (
                np.concatenate(each)[twin.ravel()] for each in zip(*found, strict=True)
            )
        return coefficients, settled

    def _solution(self, folds: Folds, coefficients: Array, declined: Array) -> Solution:
        rows, X = self._rows, self._basis.matrix

        @cache
        def dispersions() -> Array:
            if rows.known_dispersion is not None:
                return np.full(len(folds), rows.known_dispersion)
            misfit = np.zeros(len(folds))
            for block in blocks(len(X), min(len(folds), 2**10)):
                parts = rows.misfit(rows.etas(coefficients, X, block), block)
                misfit += folds.zero_held(parts, block).sum(axis=1)
            held = folds.held
            gone = held.sums(
                np.broadcast_to(rows.per_row("frequencies", held.rows), held.rows.shape)
            )
            return misfit / (rows.count - gone - X.shape[1])

        def predict(kind: Kind, block: slice) -> Array:
            dispersion = dispersions()[:, None] if kind == "log_density" else None
            return rows.from_linear(kind, rows.etas(coefficients, X, block), block, dispersion)

        def held_out(kind: Kind) -> Array:
            eta = own_products(X, folds, coefficients) + rows.per_row("offset", folds.rows, 0)
            dispersion = dispersions()[folds.owner] if kind == "log_density" else None
            return rows.from_linear(kind, eta, folds.rows, dispersion)

        return Solution(
            predict, held_out, lambda: self._basis.to_design(coefficients.T).T, declined
        )
