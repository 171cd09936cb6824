"""Paths of GLMs, and of least squares with too many columns for their cross-products."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

import numpy as np

import cvkit
from cvkit.kit import Array, blocks
from cvkit_elastic_net.newton import Fits
from cvkit_elastic_net.problem import ONLY_FREE_COLUMNS, NullModel, Penalties, Problem

# A training set's variance that is below this share of its squared distance from the mean of all
# rows has lost too many digits.
_CANCELLATION = 1e-6
_MOST_FITS, _MOST_CELLS = 12, 10**7  # of one batch; the cells are 80 MB


class Iterated:
    """A `Solver` that treats each split as a weighting of all the rows."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._centred = problem, problem
        if problem.intercept is not None:
            X = np.subtract(problem.X, problem.means, order="C" if problem.is_wide else "F")
            X[:, problem.intercept] = 1
            self._centred = replace(problem, X=X)

    def null_model(self) -> NullModel:
        weights = self._problem.weights[None] / self._problem.weights.sum()
        with np.errstate(all="ignore"):
            fits = Fits(self._centred, weights, self._inverse_scales(weights)[0])
            fits.solve(ONLY_FREE_COLUMNS.l1[0], 0.0)
            curvature = fits.curvatures(0).sum()
        largest_score = abs(fits.scores[0] * self._problem.penalised).max(initial=0)
        # Allow for what the iteration leaves over, so that no slope enters at the first penalty.
        margin = 1e-7 * fits.spreads[0]
        return NullModel(largest_score + margin if largest_score > margin else 0.0, curvature)

    def paths(self, penalties: Penalties, folds: cvkit.Folds | None = None) -> Iterator[Array]:
        rows, width = self._problem.X.shape
        cells = 2 * rows + len(penalties.l1) * width + 2 * min(width, rows + 100) ** 2
        together = int(np.clip(max(_MOST_CELLS, rows * width) // cells, 1, _MOST_FITS))
        splits = () if folds is None else map(folds.train, range(len(folds)))
        trains = chain([np.arange(rows)], splits)
        while batch := list(islice(trains, together)):
            yield from self._batch(batch, penalties)

    def _batch(self, trains: list[Array], penalties: Penalties) -> Iterator[Array]:
        problem = self._problem
        weights = np.array([np.bincount(rows, minlength=len(problem.y)) for rows in trains], float)
        weights *= problem.weights
        with np.errstate(invalid="ignore"):
            weights /= weights.sum(axis=1, keepdims=True)
        inverse_scales, precise = self._inverse_scales(weights)
        together = self._together(weights[precise], inverse_scales[precise], penalties)
        for rows, is_precise in zip(trains, precise, strict=True):
            yield next(together if is_precise else Iterated(problem.on_rows(rows)).paths(penalties))

    def _together(
        self, weights: Array, inverse_scales: Array, penalties: Penalties
    ) -> Iterator[Array]:
        problem = self._problem
        paths = np.empty((len(weights), len(penalties.l1), problem.X.shape[1]))
        with np.errstate(all="ignore"):
            fits = Fits(self._centred, weights, inverse_scales)
            for place, (l1, l2) in enumerate(zip(*penalties, strict=True)):
                fits.solve(l1, l2)
                np.multiply(fits.coefficients, inverse_scales, out=paths[:, place])
        for path in paths:
            yield problem.uncentred(path, problem.means)

    def _inverse_scales(self, weights: Array) -> tuple[Array, Array]:
        """What standardises the columns under each weighting, and whether it kept its digits."""
        problem = self._problem
        shifts, squares = np.zeros((2, len(weights), problem.X.shape[1]))
        for block in blocks(len(problem.X), problem.X.shape[1], 2**20):
            deviations = problem.X[block] - problem.means
            shifts += weights[:, block] @ deviations
            squares += weights[:, block] @ np.square(deviations, out=deviations)
        variances = squares - shifts**2
        inverse_scales = problem.inverse_scales(problem.means + shifts, variances)
        cancelled, precise = variances < _CANCELLATION * shifts**2, np.isfinite(weights[:, 0])
        for fit in np.flatnonzero(cancelled.any(axis=1)):
            values = problem.X[:, cancelled[fit]][weights[fit] > 0]
            precise[fit] = (np.ptp(values, axis=0) <= 1e-13 * abs(values[0])).all()
            inverse_scales[fit, cancelled[fit]] = 0
        if problem.intercept is not None:
            inverse_scales[:, problem.intercept] = 1
        return inverse_scales, precise
