"""Exact GLM fits for many splits at once, iterated together from the full fit."""

from functools import cache, partial
from typing import Any

import numpy as np

from cvkit import Folds, Solution
from cvkit.builtin.statsmodels.glm_rows import GLMRows
from cvkit.builtin.statsmodels.glm_series import TotalSeries, exact_totals, score_series
from cvkit.kit import (
    Array,
    Basis,
    Downdates,
    Estimate,
    IteratedSolver,
    Kind,
    Preconditioner,
    Rows,
    Series,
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
        self.closed_form = not approximate
        self._totals: dict[str, tuple[Array | None, TotalSeries]] = {}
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

    def series(self) -> Series | None:
        return score_series(self._rows, self.basis.matrix, self._estimate.state.eta)

    def alike(self, rows: Array) -> Array:
        cases = [values[rows] for values in self._rows.cases.values()]
        return np.column_stack([self.basis.matrix[rows], *cases])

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
        for block in blocks(len(X), min(max(len(splits), 32), 256)):  # read twice, from the cache
            scores = rows.scores(rows.etas(parameters, X, block), block)
            total += folds.weigh(scores, block, splits) @ X[block]
        return total

    def maximise(self, folds: Folds) -> tuple[Array, Array]:
        coefficients, converged = super().maximise(folds)
        if not (self._rows.family.concave or self.approximate):
            change = coefficients - self.parameters
            converged &= np.vecdot(change @ self.information, change) < _NEAR**2 * self.dispersion
        return coefficients, converged

    def _total(self, name: str, weights: Array | None, parts: Any) -> TotalSeries:
        """The series of a total, made once for all the batches that weigh their rows alike."""
        if name not in self._totals or self._totals[name][0] is not weights:
            eta = self._estimate.state.eta
            self._totals[name] = weights, TotalSeries(parts, self._rows, self.basis, eta)
        return self._totals[name][1]

    def _dispersions(self, folds: Folds, changes: Array) -> Array:
        rows, X = self._rows, self.basis.matrix
        if rows.known_dispersion is not None:
            return np.full(len(folds), rows.known_dispersion)
        if self.series_pays(folds):
            misfit = self._total("misfit", None, rows.misfit).totals(changes, folds)
        else:
            misfit = exact_totals(rows.misfit, X, self._estimate.state.eta, changes, folds)
        counts = folds.training_sums(rows.per_row("frequencies") * np.ones(len(X)))
        return misfit / (counts - X.shape[1])

    def _mean_loss(self, kind: Kind, changes: Array, weights: Array | None) -> Array:
        """Each split's mean over all rows of a kind of prediction; of a mean, its squared error."""
        rows = self._rows
        sign = -1 if kind == "log_density" else 1  # a series is checked against a positive total

        def parts(eta: Array, block: Rows) -> Array:
            values = rows.from_linear(kind, eta, block, rows.known_dispersion)
            losses = (rows.y[block] - values) ** 2 if kind == "mean" else sign * values
            return losses / len(rows.y) if weights is None else losses * weights[block]

        return sign * self._total(kind, weights, parts).totals(changes)

    def solution(self, folds: Folds, coefficients: Array, declined: Array) -> Solution:
        rows, X = self._rows, self.basis.matrix
        changes = coefficients - self.parameters
        dispersions = cache(lambda: self._dispersions(folds, changes))

        def predict(kind: Kind, block: slice) -> Array:
            dispersion = None if kind in ("mean", "deviance") else dispersions()[:, None]
            return rows.from_linear(kind, rows.etas(coefficients, X, block), block, dispersion)

        def held_out(kind: Kind) -> Array:
            eta = own_products(X, folds, coefficients) + rows.per_row("offset", folds.rows, 0)
            dispersion = None if kind in ("mean", "deviance") else dispersions()[folds.owner]
            return rows.from_linear(kind, eta, folds.rows, dispersion)

        def mean(kind: Kind, weights: Array | None) -> Array | None:
            is_fixed = kind == "deviance" or rows.known_dispersion is not None
            return self._mean_loss(kind, changes, weights) if is_fixed else None

        has_series = self.series_pays(folds)
        return Solution(
            predict,
            held_out,
            lambda: self.basis.to_design(coefficients.T).T,
            declined,
            partial(self._mean_loss, "mean", changes) if has_series else None,
            mean=mean if has_series else None,
        )
