"""Proximal Newton iteration for several weightings of the same rows, all at once."""

import numpy as np

from cvkit.kit import Array, blocks, gram
from cvkit_elastic_net.active_set import largest_violations, newton_steps
from cvkit_elastic_net.problem import Problem, not_optimal

# A solution's violation must be below the first share of the response's SD. Under a light
# penalty it must also be below the second share of that, as far as rounding, the third, allows.
_OF_RESPONSE, _OF_PENALTY, _ROUNDING = 1e-8, 1e-5, 1e-11
_SLOW = 0.1  # a step that leaves more than this share of the violation calls for a new Hessian
_DOUBTFUL = 0.5  # one that leaves more than this may have overshot
_LONG_STEP = 1.0  # in a standardised coefficient
_LEAST_CURVATURE = 1e-13  # keeps a step finite where fitted probabilities have reached 0 or 1
_SPARE_COLUMNS = 100
_MOST_STEPS, _MOST_HALVINGS = 300, 60


class Fits:
    """Fits that move down the penalties together, so that one product gives all their scores.

    Each keeps a Hessian for as long as it gives quick steps. The Hessian covers a working set:
    the columns in the fit, and those nearest to entering. Scores cover every column.

    Args:
        problem: With centred columns, if it has an intercept.
        weights: (fits, rows), each summing to one.
        inverse_scales: (fits, columns), which standardise the columns.

    Attributes:
        coefficients: (fits, columns), on the standardised columns.
        scores: Minus the gradient of ``deviance / (2 n)`` at those coefficients.
        spreads: The scale of each fit's scores: the SD of its response.
    """

    def __init__(self, problem: Problem, weights: Array, inverse_scales: Array) -> None:
        self._problem, self._weights, self._inverse_scales = problem, weights, inverse_scales
        count, width = inverse_scales.shape
        self._every = np.arange(count)
        self._blocks = list(blocks(len(problem.y), min(width + count, 2**11), 2**15))
        self.coefficients, self.scores = np.zeros((count, width)), np.zeros((count, width))
        self._drift, self._l2 = np.zeros((count, width)), 0.0
        self._sizes, self._counts = np.zeros(count, np.intp), np.zeros(count, np.intp)
        self._working, self._active = np.zeros((2, count, width), np.intp)
        self._hessians, self._factors = np.empty((2, count, 0, 0))
        self._start()
        self._update_scores(self._every)
        for fit in range(count):
            self._update_hessian(fit)

    def _start(self) -> None:
        problem, weights = self._problem, self._weights
        offset = np.zeros(len(problem.y)) if problem.offset is None else problem.offset
        y = problem.y - offset if problem.is_least_squares else problem.y
        means = weights @ y
        self.spreads = np.sqrt(np.vecdot(weights, (y - means[:, None]) ** 2)) + 1e-4 * abs(means)
        self.spreads[self.spreads == 0] = 1
        if problem.intercept is None:
            return
        if not problem.is_least_squares:
            highest = 1 - 1e-6 if problem.family.binomial else np.inf
            means = problem.family.native.link(means.clip(1e-6, highest)) - weights @ offset
        self.coefficients[:, problem.intercept] = means

    def solve(self, l1: float, l2: float) -> None:
        """Move every fit to its optimum under this penalty."""
        penalty = l1 * self._problem.penalised, l2 * self._problem.penalised
        tolerances = np.clip(
            _OF_PENALTY * (l1 or np.inf), _ROUNDING * self.spreads, _OF_RESPONSE * self.spreads
        )
        if l2 != self._l2:  # the factors hold the ridge part
            self._counts[:], self._l2 = 0, l2
        b, predicted = self.coefficients, None
        violations = largest_violations(b, self.scores, *penalty)
        renewed = np.zeros(len(b), dtype=bool)
        for _ in range(_MOST_STEPS):
            fits = (violations > tolerances).nonzero()[0]
            if not len(fits):
                break
            before, previous = violations, b.copy()
            newton_steps(
                fits,
                b,
                self.scores,
                *penalty,
                tolerances,
                self._working,
                self._sizes,
                self._hessians,
                self._factors,
                self._active,
                self._counts,
            )
            if predicted is None:
                # The first step misses by much the same as it did at the last penalty.
                predicted = b.copy()
                b[fits] += np.where(abs(self._drift) < abs(b), self._drift, 0)[fits]
            self._update_scores(fits)
            violations = largest_violations(b, self.scores, *penalty)
            slow = violations > np.maximum(_SLOW * before, tolerances)
            doubtful = slow & (violations > _DOUBTFUL * before)
            if not self._problem.is_least_squares:
                # A long step can lower the violation, yet land where the deviance is far higher.
                doubtful |= abs(b - previous).max(axis=1, initial=0) > _LONG_STEP
            for fit in (slow | doubtful).nonzero()[0].tolist():
                if doubtful[fit] and self._backtrack(fit, previous[fit], *penalty):
                    violations = largest_violations(b, self.scores, *penalty)
                self._update_hessian(fit)
                renewed[fit] = True
        else:
            raise not_optimal(l1, l2, violations.max())
        if predicted is not None and not self._problem.is_least_squares:
            self._drift = np.where(renewed[:, None], 0, b - predicted)

    def curvatures(self, fit: int) -> Array:
        """Each row's weighted second derivative."""
        problem, weights = self._problem, self._weights[fit]
        curvatures = problem.family.curvature(self._linear(fit, self.coefficients[fit]), problem.y)
        return np.where(weights > 0, weights * np.fmax(curvatures, _LEAST_CURVATURE), 0)

    def _linear(self, fit: int, coefficients: Array) -> Array:
        problem = self._problem
        unscaled, used = coefficients * self._inverse_scales[fit], np.flatnonzero(coefficients)
        is_sparse = 4 * len(used) < len(unscaled)
        eta = problem.X[:, used] @ unscaled[used] if is_sparse else problem.X @ unscaled
        return eta if problem.offset is None else eta + problem.offset

    def _update_scores(self, fits: Array) -> None:
        problem = self._problem
        chosen = slice(None) if len(fits) == len(self._every) else fits
        unscaled, total = self.coefficients[chosen] * self._inverse_scales[chosen], 0.0
        for block in self._blocks:
            X, weights = problem.X[block], self._weights[chosen, block]
            eta = unscaled @ X.T
            if problem.offset is not None:
                eta += problem.offset[block]
            scores = problem.family.score(eta, problem.y[block])
            scores *= weights
            part = scores @ X
            if not np.isfinite(part[:, :1]).all():  # a held-out row's overflow must not count
                part = np.where(weights > 0, scores, 0) @ X
            total = total + part
        self.scores[chosen] = total * self._inverse_scales[chosen]

    def _update_hessian(self, fit: int) -> None:
        X, width = self._problem.X, self.scores.shape[1]
        needed = (self.coefficients[fit] != 0) | (self._problem.penalised == 0)
        count = int(needed.sum())
        size = min(width, count + max(count // 2, _SPARE_COLUMNS))
        columns = np.arange(width)
        if size < width:
            priority = np.where(needed, np.inf, abs(self.scores[fit]))
            columns = np.sort(np.argpartition(-priority, size - 1)[:size])
            X = X[:, columns]
        if size > (room := self._hessians.shape[1]):
            larger = np.empty((2, len(self._every), *[min(width, size + size // 4)] * 2))
            larger[0, :, :room, :room], larger[1, :, :room, :room] = self._hessians, self._factors
            self._hessians, self._factors = larger
        inverse = self._inverse_scales[fit, columns]
        self._hessians[fit, :size, :size] = gram(X, self.curvatures(fit)) * np.outer(
            inverse, inverse
        )
        self._working[fit, :size], self._sizes[fit], self._counts[fit] = columns, size, 0

    def _backtrack(self, fit: int, previous: Array, l1: Array, l2: Array) -> bool:
        """Halve a fit's last step until it does not raise the objective. Say if that was needed."""
        problem, weights, b = self._problem, self._weights[fit], self.coefficients[fit]

        def objective(coefficients: Array) -> float:
            deviances = problem.family.deviance(self._linear(fit, coefficients), problem.y)
            penalty = l1 @ abs(coefficients) + l2 @ coefficients**2 / 2
            return np.where(weights > 0, deviances, 0) @ weights / 2 + penalty

        limit = objective(previous) * (1 + 1e-12)  # allowing for rounding
        if objective(b) <= limit and np.isfinite(self.scores[fit]).all():
            return False
        for _ in range(_MOST_HALVINGS):
            b[:] = (b + previous) / 2
            if objective(b) <= limit:
                self._update_scores(np.array([fit]))
                if np.isfinite(self.scores[fit]).all():
                    return True
        b[:] = previous
        self._update_scores(np.array([fit]))
        return True
