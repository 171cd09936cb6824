"""Paths of least squares, from one matrix of cross-products for each training set."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import cvkit
from cvkit.kit import Array, Rows, blocks, take_rows
from cvkit_elastic_net.active_set import quadratic_path
from cvkit_elastic_net.problem import ONLY_FREE_COLUMNS, NullModel, Penalties, Problem, not_optimal

# Violations, as shares of the response's SD: what the solver aims for, and what it must reach.
_TOLERANCE, _LARGEST_VIOLATION = 1e-12, 1e-8
# A difference of sums of squares that is below this share of the total has lost too many digits.
_CANCELLATION = 1e-4


class Quadratic(NamedTuple):
    """A training set's objective, ``b' gram b / 2 - linear' b``, on standardised columns.

    Attributes:
        means: Those of the columns and, last, of the response.
        spread: The response's root mean square, about its mean if there is an intercept.
    """

    gram: Array
    linear: Array
    means: Array
    inverse_scales: Array
    spread: float


class LeastSquares:
    """A `Solver` in which a split's cross-products are the total less those of its test rows."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._y = problem.y if problem.offset is None else problem.y - problem.offset
        self._is_weighted = bool((problem.weights != 1).any())
        self._centre = np.append(problem.means, np.average(self._y, weights=problem.weights))
        self._total = np.zeros((len(self._centre) + 1,) * 2)
        for block in self._blocks(len(self._y)):
            self._total += self._products(block)
        self._whole = self._quadratic(self._total)

    def null_model(self) -> NullModel:
        whole = self._whole
        scores = whole.linear - whole.gram @ self._solve(whole, ONLY_FREE_COLUMNS)[0]
        largest_score = abs(scores * self._problem.penalised).max(initial=0)
        return NullModel(largest_score if largest_score > _TOLERANCE * whole.spread else 0.0, 1.0)

    def paths(self, penalties: Penalties, folds: cvkit.Folds | None = None) -> Iterator[Array]:
        yield self._path(self._whole, penalties)
        if folds is not None:
            for split in range(len(folds)):
                yield self._path(self._of_split(folds, split), penalties)

    def _blocks(self, count: int) -> Iterator[slice]:
        """Runs of rows that fit the cache, yet are long enough for a quick product."""
        return iter(blocks(count, min(len(self._centre), 128), 2**17))

    def _products(self, rows: Rows) -> Array:
        """Weighted cross-products of the centred columns, the centred response, and ones."""
        X = take_rows(self._problem.X, rows)
        joined = np.empty((len(X), X.shape[1] + 2))
        np.subtract(X, self._centre[:-1], out=joined[:, :-2])
        joined[:, -2], joined[:, -1] = self._y[rows] - self._centre[-1], 1
        if self._is_weighted:
            joined *= np.sqrt(self._problem.weights[rows])[:, None]
        return joined.T @ joined

    def _of_split(self, folds: cvkit.Folds, split: int) -> Quadratic:
        if folds.trains is None:
            test, left = folds.test(split), self._total.copy()
            for block in self._blocks(len(test)):
                left -= self._products(test[block])
            if left[-1, -1] > _CANCELLATION * self._total[-1, -1]:
                squares = left.diagonal()[:-1] - left[-1, :-1] ** 2 / left[-1, -1]
                cancelled = squares < _CANCELLATION * self._total.diagonal()[:-1]
                varies = self._whole.inverse_scales > 0
                if not cancelled[-1] and not (cancelled[:-1] & varies).any():
                    return self._quadratic(left)
        return LeastSquares(self._problem.on_rows(folds.train(split)))._whole

    def _quadratic(self, products: Array) -> Quadratic:
        shifts = products[-1, :-1] / products[-1, -1]
        moments = products[:-1, :-1] / products[-1, -1] - np.outer(shifts, shifts)
        means = self._centre + shifts
        inverse = self._problem.inverse_scales(means[:-1], moments.diagonal()[:-1])
        if self._problem.intercept is None:
            moments += np.outer(means, means)
        gram = moments[:-1, :-1] * inverse * inverse[:, None]
        # The second term is the rounding error that a constant response is left with.
        spread = np.sqrt(abs(moments[-1, -1])) + 1e-12 * abs(means[-1])
        return Quadratic(gram, moments[-1, :-1] * inverse, means, inverse, float(spread))

    def _solve(self, quadratic: Quadratic, penalties: Penalties) -> Array:
        gram, linear, _, _, spread = quadratic
        path, violations = quadratic_path(
            np.ascontiguousarray(gram),
            linear,
            self._problem.penalised,
            *penalties,
            _TOLERANCE * spread,
        )
        # Without an intercept the columns are not centred, and rounding grows with their length.
        if violations.max() > _LARGEST_VIOLATION * spread * np.sqrt(gram.diagonal().max(initial=1)):
            worst = violations.argmax()
            raise not_optimal(penalties.l1[worst], penalties.l2[worst], violations[worst])
        return path

    def _path(self, quadratic: Quadratic, penalties: Penalties) -> Array:
        path = self._solve(quadratic, penalties) * quadratic.inverse_scales
        return self._problem.uncentred(path, quadratic.means[:-1], quadratic.means[-1])
