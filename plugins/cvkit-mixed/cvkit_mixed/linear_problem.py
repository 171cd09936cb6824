"""The linear mixed model, by maximum likelihood or REML."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from cvkit import Folds
from cvkit.kit import Array, Basis
from cvkit_mixed.engine.bfgs import Minima, Start
from cvkit_mixed.engine.design import RandomDesign
from cvkit_mixed.engine.grouping import Grouping
from cvkit_mixed.engine.linear import CrossProducts, LinearObjective, Profile
from cvkit_mixed.engine.objective import BATCH_CELLS, Objective, hessian_at, positive_inverse
from cvkit_mixed.engine.pooled import Pool, PooledObjective
from cvkit_mixed.engine.search import lifted, search
from cvkit_mixed.engine.system import factorise
from cvkit_mixed.engine.touched import most_touched
from cvkit_mixed.families import MixedFamily, Responses
from cvkit_mixed.problems import Fits, FullFit, Problem, training_rows

_MOST_POOLED_CELLS = 2**23


class LinearProblem(Problem):
    """It fits the residuals of least squares, whose cross-products keep more digits."""

    def __init__(
        self, basis: Basis, groupings: Sequence[Grouping], responses: Responses, reml: bool
    ) -> None:
        super().__init__(basis, groupings, responses, MixedFamily())
        self.reml = reml
        self.unit_weight = responses.weights.mean()
        self._weights = responses.weights[:, None] / self.unit_weight
        target = responses.y - responses.offset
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
        objective = copy.copy(self._all_rows)  # so that its last solution is not kept for ever
        minima = search(objective)
        with np.errstate(all="ignore"):
            solution = objective.solution(minima.parameters)
        profile, effects = solution.profile, solution.effects
        if not self._keeps_digits(profile.scale)[0]:
            raise ValueError(
                "The random effects leave no residual variance (less than 1e-10 of the total), "
                "so the likelihood has no usable maximum. If the response is constant within "
                "groups, model one row per group."
            )
        deviance = solution.deviance[0] + profile.constant[0] - np.log(self._weights).sum()
        if self.reml:  # the restricted likelihood depends on the scale of the user's columns
            deviance -= 2 * np.log(abs(np.linalg.qr(self.to_design).R.diagonal())).sum()
        fits = self._fits(minima, profile, effects.copy, None, self._uncertainty_of_all)
        covariance = profile.scale[0] * profile.unscaled[0]
        return FullFit(fits, covariance, -deviance / 2, unimodal=minima.unimodal[0])

    def _uncertainty_of_all(self, block: slice) -> Array:
        return self._all_rows.solution(self.full.fits.parameters).uncertainty(block)

    @cached_property
    def _start(self) -> tuple[Array, Array]:
        parameters = lifted(self.design, self.full.fits.parameters)[0]
        steps = np.full(len(parameters), 1e-4)
        return parameters, hessian_at(self._all_rows, parameters, steps, central=False)

    @cached_property
    def _pool(self) -> Pool:
        pool = Pool(self.design, self._products, self._joined, self._weights[:, 0])
        pool.expand(self.full.fits.parameters[0], self.full.fits.scale[0])
        return pool

    @cached_property
    def _distinct_levels(self) -> int:
        """How many levels differ in ``Z'WZ``, judged by a combination of its entries."""
        entries = self._products.random.reshape(-1, self.design.leader.levels)
        return len(np.unique(np.sqrt(2 + np.arange(len(entries))) @ entries))

    def _pooled_cells(self, folds: Folds) -> int | None:
        """About how many numbers a fold takes in the pool, if that is the cheaper route."""
        design, width, held = self.design, self.X.shape[1] + 1, folds.held
        if design.others or len(folds) < 4 or not held.sizes.all():
            return None
        q, touched = design.leader.width, most_touched(design, held)
        if 4 * touched > design.leader.levels:
            return None
        if self._distinct_levels * (q * width) ** 2 > _MOST_POOLED_CELLS:
            return None
        shared = self._distinct_levels if self._pool.polynomial is None else 20
        return int(shared * q * q + (2 * touched * q + width) * width + q**4)

    def batch_size(self, folds: Folds) -> int:
        if (cells := self._pooled_cells(folds)) is not None:
            # Room is left for every fold's effects, should the adjustment ask for them.
            room = 2**21 // (self.design.size * self.design.leader.width)
            return max(8, min(BATCH_CELLS // cells, room if self.uses_effects else len(folds)))
        return max(1, 4 * BATCH_CELLS // self.design.footprint)

    def _search(self, objective: Objective, folds: Folds) -> Minima:
        counts = self.n - folds.held.sizes
        parameters, hessian = self._start
        inverses = positive_inverse(hessian) * (self.n / counts)[:, None, None]
        start = Start(np.tile(parameters, (len(counts), 1)), inverses)
        return search(objective, start, self.unimodal_folds(folds))

    def fit_folds(self, folds: Folds) -> Fits:
        counts = self.n - folds.held.sizes
        if self._pooled_cells(folds) is not None:
            pooled = PooledObjective(self._pool, folds.held, self.reml)
            minima = self._search(pooled, folds)
            fits = self._fits(minima, *pooled.solution())
        else:
            objective = LinearObjective(self.design, self._fold_products(folds), counts, self.reml)
            minima = self._search(objective, folds)
            found = objective.solution(minima.parameters)
            fits = self._fits(minima, found.profile, lambda: found.effects, None, found.uncertainty)
        return fits._replace(converged=fits.converged & self._keeps_digits(fits.scale / 100))

    def _fold_products(self, folds: Folds) -> CrossProducts:
        design, weights, held = self.design, self._weights, folds.held
        if not design.others and 2 * held.sizes.max() <= self.n and self._is_even:
            return self._products.without(design, self._joined, weights[:, 0], held)
        return CrossProducts.of(design, self.X, self._response, training_rows(folds) * weights)

    @cached_property
    def _is_even(self) -> bool:
        """Whether the weights let a difference of sums keep ten digits."""
        return bool(self._weights.max() < 1e4 * self._weights.min())

    @cached_property
    def _joined(self) -> Array:
        return np.hstack([self.X, self._response])

    def moments(self) -> CrossProducts | None:
        if self.design.others or np.ptp(self._weights) > 0:
            return None
        # From the residuals of least squares to those of the full fit.
        shift = np.eye(self.X.shape[1] + 1)
        shift[-1, :-1] = self._origin - self.full.fits.coefficients[0]
        random, mixed, fixed = self._products
        return CrossProducts(random, shift @ mixed, shift @ fixed @ shift.T)

    def _fits(self, minima: Minima, profile: Profile, *effects: Any) -> Fits:
        coefficients = profile.coefficients + self._origin
        return Fits(coefficients, minima.parameters, profile.scale, minima.converged, *effects)

    def uncertainty(self, codes: Sequence[Array], columns: Sequence[Array]) -> Array:
        """The variance of other rows' effects, given all rows, over the levels that were seen.

        Args:
            codes: For each factor, the rows' levels, or -1 for a level not seen.
            columns: For each factor, the rows' columns, as the user's formula gives them.
        """
        design, groupings = self.design, self.design.groupings
        # An unseen level borrows a code from a related row, so that nested factors stay nested.
        related = np.zeros(len(codes[0]), dtype=np.intp)
        for place in np.argsort([each.levels for each in groupings]):
            first_rows = np.unique(groupings[place].codes, return_index=True)[1]
            related = np.where(codes[place] < 0, related, first_rows[codes[place]])
        extended = []
        for each, level, Z in zip(groupings, codes, columns, strict=True):
            new_columns = np.where(level[:, None] < 0, 0, np.nan_to_num(Z) @ each.transform)
            all_codes = np.append(each.codes, np.where(level < 0, each.codes[related], level))
            extended.append(
                each._replace(codes=all_codes, columns=np.vstack([each.columns, new_columns]))
            )
        # The rows join the design with no weight.
        joint, fits = RandomDesign(extended, like=design), self.full.fits
        products = joint.products(np.pad(self._weights, [(0, len(related)), (0, 0)]))
        system = factorise(joint, products, joint.roots(fits.parameters))
        return system.variances()[self.n :, 0] * fits.scale[0]
