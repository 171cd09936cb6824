"""The linear mixed model, by maximum likelihood or REML."""

from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np

from cvkit import Folds
from cvkit.kit import Array, Basis
from cvkit_mixed.engine.bfgs import Start
from cvkit_mixed.engine.design import Grouping
from cvkit_mixed.engine.linear import CrossProducts, LinearObjective
from cvkit_mixed.engine.pooled import Pool, PooledObjective, touched_levels
from cvkit_mixed.engine.search import BATCH_CELLS, hessian_at, lifted, positive_inverse, search
from cvkit_mixed.families import Family, Outcome
from cvkit_mixed.problems import Fits, FullFit, Problem, training_rows

_MOST_POOLED_CELLS = 2**23


class LinearProblem(Problem):
    """It fits the residuals of least squares, whose cross-products keep more digits."""

    def __init__(
        self, basis: Basis, groupings: Sequence[Grouping], outcome: Outcome, reml: bool
    ) -> None:
        super().__init__(basis, groupings, outcome, Family())
        self.reml = reml
        self.unit_weight = outcome.weights.mean()
        self._weights = outcome.weights[:, None] / self.unit_weight
        target = outcome.y - outcome.offset
        self._origin = target @ self.X / self.n
        self._response = (target - self.X @ self._origin)[:, None]
        if not abs(self._response).max() > 1e-12 * abs(target).max():
            raise ValueError(
                "The fixed effects reproduce the response exactly, so there is no variance to "
                "estimate. Check that the response varies and is not among the predictors."
            )
        self._products = CrossProducts.of(self.design, self.X, self._response, self._weights)
        self._all_rows = LinearObjective(self.design, self._products, np.array([self.n]), reml)

    @property
    def on_rows(self) -> bool:
        return bool(self.design.others)

    def _keeps_digits(self, scale: Array) -> Array:
        """Whether a residual variance stands clear of the rounding in the cross-products."""
        return scale * self.n > 1e-10 * self._products.fixed[0, -1, -1]

    def fit(self) -> FullFit:
        minima = search(self._all_rows)
        with np.errstate(all="ignore"):
            solution = self._all_rows.solution(minima.parameters)
        profile, effects = solution.profile, solution.effects
        if not self._keeps_digits(profile.scale)[0]:
            raise ValueError(
                "The random effects leave no residual variance (less than 1e-10 of the total), "
                "so the likelihood has no usable maximum. If the response is constant within "
                "groups, model one row per group."
            )
        deviance = solution.deviance[0] + profile.constant[0] - np.log(self._weights).sum()
        if self.reml:  # the restricted likelihood depends on the scale of the user's columns
            deviance -= 2 * np.log(abs(np.linalg.qr(self.to_design, mode="r").diagonal())).sum()
        coefficients = profile.coefficients + self._origin
        fits = Fits(coefficients, minima.parameters, profile.scale, minima.converged, effects.copy)
        return FullFit(fits, profile.scale[0] * profile.unscaled[0], -deviance / 2)

    @cached_property
    def _start(self) -> tuple[Array, Array]:
        parameters = lifted(self.design, self.full.fits.parameters)[0]
        steps = np.full(len(parameters), 1e-4)
        return parameters, hessian_at(self._all_rows, parameters, steps, central=False)

    @cached_property
    def _pool(self) -> Pool:
        joined = np.hstack([self.X, self._response])
        return Pool(self.design, self._products, joined, self._weights[:, 0])

    def _pooled_cells(self, folds: Folds) -> int | None:
        """About how many numbers a fold takes in the pool, if that is the cheaper route."""
        design, width = self.design, self.X.shape[1] + 1
        q, G, held = design.leader.width, design.leader.levels, folds.held
        if design.others or len(folds) < 4 or not held.sizes.all():
            return None
        touched = np.bincount(touched_levels(design, held)[0]).max()
        own = self._products.random.reshape(q * q, G)
        distinct = len(np.unique(np.sqrt(np.arange(2, 2 + q * q)) @ own))
        if 4 * touched > G or distinct * (q * width) ** 2 > _MOST_POOLED_CELLS:
            return None
        return int(distinct * q * q + (2 * touched * q + width) * width)

    def batch_size(self, folds: Folds) -> int:
        if (cells := self._pooled_cells(folds)) is not None:
            # Room is left for every fold's effects, should the adjustment ask for them.
            return max(4, min(BATCH_CELLS // cells, 2**22 // self.design.size))
        return max(1, 4 * BATCH_CELLS // self.design.footprint)

    def fit_folds(self, folds: Folds) -> Fits:
        counts = self.n - folds.held.sizes
        objective: LinearObjective | PooledObjective
        if self._pooled_cells(folds) is None:
            weights = training_rows(folds) * self._weights
            products = CrossProducts.of(self.design, self.X, self._response, weights)
            objective = LinearObjective(self.design, products, counts, self.reml)
        else:
            objective = PooledObjective(self._pool, folds.held, self.reml)
        parameters, hessian = self._start
        inverses = positive_inverse(hessian) * (self.n / counts)[:, None, None]
        minima = search(objective, Start(np.tile(parameters, (len(folds), 1)), inverses))
        solution = objective.solution(minima.parameters)
        profile = solution.profile
        return Fits(
            profile.coefficients + self._origin,
            minima.parameters,
            profile.scale,
            minima.converged & self._keeps_digits(profile.scale / 100),
            cache(lambda: solution.effects),
            getattr(solution, "held_effects", None),
        )
