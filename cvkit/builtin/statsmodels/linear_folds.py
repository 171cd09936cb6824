"""Exact least squares for many splits at once, as changes from the full fit."""

from functools import cache, cached_property
from typing import Any

import numpy as np

from cvkit import Folds, FoldSolver, Solution
from cvkit.builtin.statsmodels.normal import normal_prediction, weighted
from cvkit.kit import (
    Array,
    Basis,
    Downdates,
    FoldRows,
    Kind,
    as_run,
    blocks,
    gram,
    largest_growth,
    squared_norms,
    stacked_least_squares,
    take_rows,
)

# If a split's own rows hold all but this share of the residual sum of squares, they are so
# extreme that removing them from the full fit would cancel away the digits.
_LEAST_REMAINING = 1e-8
_SMALL_TRAINING = 2**13  # cells; a refit of a larger one costs little beyond its arithmetic


class LinearFolds(FoldSolver):
    """With residuals ``e``, holding out the rows ``H`` changes the coefficients by

        d = -(X'WX - X_H' W_H X_H)^-1 X_H' W_H e_H

    and the residual sum of squares over all rows from ``e'We`` to ``e'We + d' X'WX d``.
    """

    method, closed_form, takes_counts = "exact update", True, True

    def __init__(
        self, basis: Basis, y: Array, weights: Array | None, coefficients: Array, residuals: Array
    ) -> None:
        self._basis, self._y, self._weights = basis, y, weights
        self._coefficients, self._residuals = coefficients, residuals
        self._total = float(weighted(residuals, weights) @ residuals)
        self._scored: tuple[Array | None, tuple[float, Array, Array]] | None = None

    def batch_size(self, folds: Folds) -> int:
        return Downdates.batch_size(folds, self._basis.rank)

    def fitted(self, kind: Kind) -> Array | None:
        return self._y - self._residuals if kind == "mean" else None

    def solve(self, folds: Folds) -> Solution:
        single = folds.trains is None and len(folds.rows) == len(folds)
        return self._leave_one_out(folds) if single else self._leave_many_out(folds)

    def _leave_many_out(self, folds: Folds) -> Solution:
        basis, weights, e = self._basis, self._weights, self._residuals
        weighted_errors, X = weighted(e, weights), basis.matrix
        tests = cache(lambda: FoldRows(X, folds))
        if folds.trains is None:
            downdates, scores = Downdates.with_sums(
                tests(), weights, basis.gram, basis.whitener, weighted_errors
            )
        else:
            downdates, scores = Downdates.of(
                X, weights, basis.gram, basis.whitener, folds, weighted_errors
            )
        changes = -downdates.solve(scores)
        remaining = folds.training_sums(weighted_errors * e) + np.einsum(
            "mp,mp->m", changes, scores
        )
        unsafe = downdates.unsafe.copy()
        if folds.trains is not None and unsafe.any():
            # A short window of a long trend is a tiny share of the totals, so use its own rows.
            sizes = folds.training_sums(np.ones(folds.n))
            short = np.flatnonzero(unsafe & (sizes * basis.rank <= _SMALL_TRAINING))
            for part in blocks(len(short), _SMALL_TRAINING, 2**21):
                splits = short[part]
                changes[splits], remaining[splits], unsafe[splits] = stacked_least_squares(
                    X, e, weights, [folds.train(split) for split in splits.tolist()]
                )

        def squared_error(score_weights: Array | None) -> Array:
            total, score, root = self._score_terms(score_weights)
            return total - 2 * changes @ score + ((changes @ root) ** 2).sum(axis=1)

        def errors() -> Array:
            return e[folds.rows] - tests().times(changes)

        return self._solution(
            folds, lambda: changes, cache(errors), remaining, unsafe, squared_error
        )

    def _leave_one_out(self, folds: Folds) -> Solution:
        """With leverage ``h``, a row's own error is ``e / (1 - h)``."""
        basis, rows = self._basis, as_run(folds.rows)
        X, e = take_rows(basis.matrix, rows), self._residuals[rows]
        weights = None if self._weights is None else self._weights[rows]
        norms = squared_norms(X, basis.whitener)
        slack = 1 - weighted(norms, weights)
        unsafe = ~(slack * largest_growth(basis.gram, basis.whitener) > 1)
        errors = e / np.where(unsafe, 1, slack)
        weighted_errors = weighted(errors, weights)

        def squared_error(score_weights: Array | None) -> Array:
            if score_weights is None and weights is None:
                return (self._total + norms * weighted_errors**2) / folds.n
            total, score, root = self._score_terms(score_weights)
            linear, quadratic = X @ (self._inverse @ score), squared_norms(X, self._inverse @ root)
            return total + 2 * weighted_errors * linear + weighted_errors**2 * quadratic

        changes = cache(lambda: X @ self._inverse * -weighted_errors[:, None])
        return self._solution(
            folds, changes, lambda: errors, self._total - weighted_errors * e, unsafe, squared_error
        )

    def _solution(
        self,
        folds: Folds,
        changes: Any,
        errors: Any,
        remaining: Array,
        unsafe: Array,
        squared_error: Any,
    ) -> Solution:
        basis, y, weights = self._basis, self._y, self._weights

        @cache
        def variances() -> Array:
            return remaining / (folds.training_sums(np.ones(folds.n)) - basis.rank)

        def mean(kind: Kind, score_weights: Array | None) -> Array | None:
            if kind == "deviance":
                return squared_error(score_weights)
            if weights is not None:
                return None
            return (
                -(np.log(2 * np.pi * variances()) + squared_error(score_weights) / variances()) / 2
            )

        def predicted(kind: Kind, errors: Array, rows: Any, splits: Any) -> Array:
            if kind == "mean":
                return y[rows] - errors
            own = None if weights is None else weights[rows]
            return normal_prediction(kind, y[rows] - errors, y[rows], variances()[splits], own)

        def predict(kind: Kind, block: slice) -> Array:
            errors = self._residuals[block] - changes() @ basis.matrix[block].T
            return predicted(kind, errors, block, np.s_[:, None])

        return Solution(
            predict,
            lambda kind: predicted(
                kind, errors(), folds.rows, None if kind == "mean" else folds.owner
            ),
            lambda: basis.to_design((self._coefficients + changes()).T).T,
            unsafe | (remaining < _LEAST_REMAINING * self._total),
            squared_error,
            mean=mean,
        )

    @cached_property
    def _inverse(self) -> Array:
        return self._basis.whitener @ self._basis.whitener.T

    def _score_terms(self, score_weights: Array | None) -> tuple[float, Array, Array]:
        """``e'Ve``, ``X'Ve`` and a root of ``X'VX``, for the score's weights ``V``."""
        if self._scored is None or self._scored[0] is not score_weights:
            basis, e, n = self._basis, self._residuals, len(self._y)
            if score_weights is None and self._weights is None:
                root = basis.gram @ basis.whitener / np.sqrt(n)
                self._scored = None, (self._total / n, np.zeros(basis.rank), root)
            else:
                even = np.full(n, 1 / n) if score_weights is None else score_weights
                whitened = basis.whitener.T @ gram(basis.matrix, even) @ basis.whitener
                sizes, directions = np.linalg.eigh(whitened)
                root = basis.gram @ basis.whitener @ directions * np.sqrt(sizes.clip(0))
                self._scored = score_weights, (float(even @ e**2), (even * e) @ basis.matrix, root)
        return self._scored[1]
