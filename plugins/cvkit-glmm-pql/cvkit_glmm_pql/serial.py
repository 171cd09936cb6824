"""The linear mixed model with AR(1) errors, as a weighted model on extra rows.

Let a training row ``i`` follow row ``j`` of its cluster after ``h`` steps, and ``rho = phi ** h``.
With ``a = rho^2 / (1 - rho^2)`` and ``c = sqrt(w_i w_j) rho / (1 - rho^2)``, the pair adds

    (a w_i - c) e_i^2 + (a w_j - c) e_j^2 + c (e_i - e_j)^2

to the weighted sum of squared errors, and ``log(1 - rho^2)`` to the log determinant. So each pair
is one more row, the difference of the two, and ``phi`` changes nothing but weights.
"""

import numpy as np
from scipy import sparse

from cvkit.kit import Array
from cvkit_mixed.kit import (
    CrossProducts,
    Evaluate,
    LinearSolution,
    Minima,
    Objective,
    RandomDesign,
    Start,
    descend,
)

_CORRELATIONS = np.array([0.1, 0.4, 0.8])  # at a typical gap; each is tried with both signs
_CLEAR_LEAD = 10.0  # in deviance: more than the grid and a change of variances could make up
_ROUGH = 1e-4  # standard errors: near enough to tell which of two minima is lower


class Neighbours:
    """The pairs of rows that are adjacent in time in some training set.

    Args:
        design: The random-effects design. Its factors are constant within clusters.
        X: The fixed-effects design.
        clusters: Each row's cluster.
        times: Each row's time, a whole number of steps.
        trained: (n, m), true for each set's training rows.

    Attributes:
        adjacent: (pairs, m): whether a pair is adjacent in a training set.
        design: The random-effects design of the rows and then of the pairs' differences.
        X: Likewise.
    """

    def __init__(
        self, design: RandomDesign, X: Array, clusters: Array, times: Array, trained: Array
    ) -> None:
        n, order = len(X), np.lexsort([times, clusters])
        latest = np.maximum.accumulate(np.where(trained[order], np.arange(n)[:, None], -1))
        place, fold = np.nonzero(trained[order][1:] & (latest[:-1] >= 0))
        later, earlier = order[place + 1], order[latest[place, fold]]
        within = clusters[later] == clusters[earlier]
        pairs, pair = np.unique(later[within] * n + earlier[within], return_inverse=True)
        self.later, self.earlier = np.divmod(pairs, n)
        self.adjacent = np.zeros((len(pairs), trained.shape[1]), dtype=bool)
        self.adjacent[pair, fold[within]] = True
        self.gaps = (times[self.later] - times[self.earlier]).astype(int)[:, None]

        ends = np.concatenate([self.later, self.earlier])
        self.to_rows = sparse.csr_array(
            (np.ones(len(ends)), (ends, np.arange(len(ends)))), (n, len(ends))
        )
        self.X = self.extended(X)
        groupings = [
            each._replace(
                codes=np.append(each.codes, each.codes[self.later]),
                columns=self.extended(each.columns),
            )
            for each in design.groupings
        ]
        self.design = RandomDesign(groupings, like=design)

    def extended(self, values: Array) -> Array:
        """The rows, and then each pair's difference."""
        return np.vstack([values, values[self.later] - values[self.earlier]])


class SerialObjective(Objective):
    """The deviance by maximum likelihood. The last parameter is ``arctanh(phi)``.

    Args:
        neighbours: The pairs.
        folds: Which of their training sets to fit.
        response: (n, len(folds)).
        weights: Likewise; zero outside a training set.
        counts: The number of rows in each.
    """

    def __init__(
        self, neighbours: Neighbours, folds: Array, response: Array, weights: Array, counts: Array
    ) -> None:
        self.design, self.m, self._pairs = neighbours.design, len(folds), neighbours
        self._adjacent, self._counts = neighbours.adjacent[:, folds], counts
        self._response, self._weights = neighbours.extended(response), weights

    def _correlations(self, parameters: Array, folds: Array) -> tuple[Array, Array]:
        """Each pair's ``rho`` and its derivative; both zero where the pair is not adjacent."""
        phi = np.tanh(parameters[:, -1])
        gaps, gap = np.unique(self._pairs.gaps, return_inverse=True)
        lower = (phi ** (gaps[:, None] - 1))[gap.ravel()] * self._adjacent[:, folds]
        return lower * phi, lower * self._pairs.gaps * (1 - phi**2)

    def _pair_weights(self, a: Array, unit_c: Array, folds: Array) -> Array:
        """What the pairs add to the weights of all rows, given ``a`` and ``c / sqrt(w_i w_j)``."""
        pairs, weights = self._pairs, self._weights[:, folds]
        later, earlier = weights[pairs.later], weights[pairs.earlier]
        cross = unit_c * np.sqrt(later * earlier)
        on_rows = pairs.to_rows @ np.vstack([a * later - cross, a * earlier - cross])
        return np.vstack([on_rows, cross])

    def solution(self, parameters: Array, folds: Array | None = None) -> LinearSolution:
        """The model of some training sets, by default all."""
        folds = np.arange(self.m) if folds is None else folds
        rho = self._correlations(parameters, folds)[0]
        shared = rho / (1 - rho**2)
        weights = self._pair_weights(rho * shared, shared, folds)
        weights[: len(self._weights)] += self._weights[:, folds]
        products = CrossProducts.of(self.design, self._pairs.X, self._response[:, folds], weights)
        return LinearSolution(self.design, products, self._counts[folds], parameters, reml=False)

    def _deviance(self, parameters: Array, folds: Array) -> tuple[Array, LinearSolution]:
        solution, rho = self.solution(parameters, folds), self._correlations(parameters, folds)[0]
        return solution.deviance + np.log1p(-(rho**2)).sum(axis=0), solution

    def __call__(self, parameters: Array, folds: Array) -> tuple[Array, Array]:
        deviance, solution = self._deviance(parameters, folds)
        rho, rho_slope = self._correlations(parameters, folds)
        fitted = self._pairs.X @ solution.profile.coefficients.T
        errors = self._response[:, folds] - fitted - self.design.on_rows(solution.effects)
        by_weight = solution.system.variances() + errors**2 / solution.profile.scale

        slack = 1 - rho**2
        rate = rho_slope / slack**2
        weight_slopes = self._pair_weights(2 * rho * rate, (1 + rho**2) * rate, folds)
        slope = (by_weight * weight_slopes).sum(axis=0) - (2 * rho * slack * rate).sum(axis=0)
        return deviance, np.column_stack([solution.gradient(), slope])

    def _on_grid(self, parameters: Array, folds: Array) -> tuple[Array, Array]:
        """Values of ``arctanh(phi)``, negative ones first, and the deviances there, (grid, m)."""
        typical = np.array([np.median(self._pairs.gaps[each]) for each in self._adjacent.T[folds]])
        sizes = np.arctanh(_CORRELATIONS[:, None] ** (1 / np.nan_to_num(typical, nan=1)))
        grid = np.vstack([-sizes, sizes])
        variances = parameters[:, : self.design.n_parameters]
        deviances = [self._deviance(np.column_stack([variances, z]), folds)[0] for z in grid]
        return grid, np.nan_to_num(deviances, nan=np.inf)

    def _has_two_signs(self, folds: Array) -> Array:
        """Where most gaps exceed a step, ``phi = 0`` is flat and each sign may have a minimum."""
        adjacent = self._adjacent[:, folds]
        return 2 * (adjacent & (self._pairs.gaps == 1)).sum(axis=0) < adjacent.sum(axis=0)

    def nuisance_doubts(self, minima: Minima) -> Array:
        """Whether the other sign of ``phi`` fits nearly as well."""
        doubts = self._has_two_signs(np.arange(self.m))
        if len(folds := np.flatnonzero(doubts)):
            parameters = minima.parameters[folds]
            grid, deviances = self._on_grid(parameters, folds)
            rival = np.where(grid * parameters[:, -1] <= 0, deviances, np.inf).min(axis=0)
            doubts[folds] = ~(rival > minima.deviance[folds] + _CLEAR_LEAD)
        return doubts

    def start_at(self, own: Array, folds: Array) -> tuple[Evaluate, Start]:
        """``phi`` trades against the variances, so each start takes the best on a grid."""
        evaluate, (_, inverse) = super().start_at(own, folds)
        inverse = np.pad(inverse, [(0, 0), (0, 1), (0, 1)])
        inverse[:, -1, -1] = 0.5 / np.maximum(self._adjacent[:, folds].sum(axis=0), 1)
        grid, deviances = self._on_grid(own, folds)

        def best_of(part: slice) -> Start:
            z = np.take_along_axis(grid[part], deviances[part].argmin(axis=0)[None], axis=0)
            return Start(np.column_stack([own, z[0]]), inverse)

        if not self._has_two_signs(folds).any():
            return evaluate, best_of(slice(None))
        negative, positive = (
            descend(evaluate, best_of(part), _ROUGH)
            for part in (slice(len(grid) // 2), slice(len(grid) // 2, None))
        )
        is_negative = negative.deviance < positive.deviance
        parameters = np.where(is_negative[:, None], negative.parameters, positive.parameters)
        return evaluate, Start(parameters, inverse)
