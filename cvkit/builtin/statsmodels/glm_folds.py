"""Exact GLM fits for many splits at once, iterated together from the full fit."""

from functools import cache, cached_property

import numpy as np

from cvkit import Folds, Solution
from cvkit.builtin.statsmodels.glm_rows import GLMRows
from cvkit.builtin.statsmodels.glm_series import Series
from cvkit.kit import (
    Array,
    Basis,
    Downdates,
    Estimate,
    IteratedSolver,
    Kind,
    Preconditioner,
    blocks,
    gram,
    own_products,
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


class GLMFolds(IteratedSolver):
    """Each split is preconditioned by the curvature of its own training rows at the full fit."""

    def __init__(
        self,
        rows: GLMRows,
        basis: Basis,
        estimate: Estimate,
        curvature: Array,
        information: Array,
        approximate: bool,
    ) -> None:
        dispersion = rows.precision_scale(estimate.state.eta)
        super().__init__(basis, estimate.coefficients, information, approximate, dispersion)
        self._rows, self._estimate, self._curvature = rows, estimate, curvature
        self._scores = rows.scores(estimate.state.eta.copy(), slice(None))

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
    def _series(self) -> Series | None:
        return Series.of(self._rows, self.basis.matrix, self._estimate)

    def _series_for(self, folds: Folds) -> Series | None:
        single = folds.trains is None and len(folds.rows) == len(folds)
        pays = single and not self.approximate and Series.pays(*self.basis.matrix.shape)
        return self._series if pays else None

    def batch_size(self, folds: Folds) -> int:
        if self._series_for(folds) is None:
            return super().batch_size(folds)
        return Downdates.batch_size(folds, self.basis.rank)

    def fitted(self, kind: Kind) -> Array:
        state = self._estimate.state
        with np.errstate(all="ignore"):
            return self._rows.from_linear(kind, state.eta, slice(None), state.dispersion)

    def preconditioner(self, folds: Folds) -> Preconditioner:
        downdates, removed = Downdates.of(
            self.basis.matrix, self._curvature, self.information, self.whitener, folds, self._scores
        )
        return Preconditioner(
            downdates.solve, downdates.unsafe, self._scores @ self.basis.matrix - removed
        )

    def scores(self, folds: Folds, parameters: Array, splits: Array) -> Array:
        rows, X, total = self._rows, self.basis.matrix, np.zeros(parameters.shape)
        for block in blocks(len(X), min(max(len(splits), 16), 256)):
            scores = rows.scores(rows.etas(parameters, X, block), block)
            total += folds.weigh(scores, block, splits) @ X[block]
        return total

    def solve(self, folds: Folds) -> Solution:
        with np.errstate(all="ignore"):
            series = self._series_for(folds)
            coefficients, converged = (
                self.iterate(folds) if series is None else self._leave_one_out(folds, series)
            )
            if not (self._rows.family.concave or self.approximate):
                change = coefficients - self.parameters
                converged &= (
                    np.vecdot(change @ self.information, change) < _NEAR**2 * self.dispersion
                )
        return self.solution(folds, coefficients, ~converged)

    def _leave_one_out(self, folds: Folds, series: Series) -> tuple[Array, Array]:
        """Take the series where its error is bounded, and iterate on the few rows left."""
        coefficients, settled = series.leave_out(folds.rows)
        hard = (~settled).nonzero()[0]
        if len(hard):
            rows = folds.rows[hard]
            # Rows that are alike in everything have one leave-one-out fit.
            alike = np.column_stack(
                [self.basis.matrix[rows], *(v[rows] for v in self._rows.cases.values())]
            )
            _, first, twin = np.unique(alike, True, True, axis=0)
            found = [
                self.iterate(folds.take(hard[first[part]]), coefficients[hard[first[part]]])
                for part in blocks(len(first), 1, super().batch_size(folds))
            ]
            coefficients[hard], settled[hard] = (
                np.concatenate(each)[twin.ravel()] for each in zip(*found, strict=True)
            )
        return coefficients, settled

    def solution(self, folds: Folds, coefficients: Array, declined: Array) -> Solution:
        rows, X = self._rows, self.basis.matrix

        @cache
        def dispersions() -> Array:
            if rows.known_dispersion is not None:
                return np.full(len(folds), rows.known_dispersion)
            misfit = np.zeros(len(folds))
            for block in blocks(len(X), min(len(folds), 2**10)):
                parts = rows.misfit(rows.etas(coefficients, X, block), block)
                misfit += folds.weigh(parts, block).sum(axis=1)
            counts = folds.training_sums(rows.per_row("frequencies") * np.ones(len(X)))
            return misfit / (counts - X.shape[1])

        def predict(kind: Kind, block: slice) -> Array:
            dispersion = None if kind in ("mean", "deviance") else dispersions()[:, None]
            return rows.from_linear(kind, rows.etas(coefficients, X, block), block, dispersion)

        def held_out(kind: Kind) -> Array:
            eta = own_products(X, folds, coefficients) + rows.per_row("offset", folds.rows, 0)
            dispersion = None if kind in ("mean", "deviance") else dispersions()[folds.owner]
            return rows.from_linear(kind, eta, folds.rows, dispersion)

        return Solution(predict, held_out, lambda: self.basis.to_design(coefficients.T).T, declined)
