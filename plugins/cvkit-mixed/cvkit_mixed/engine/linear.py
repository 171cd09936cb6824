"""The linear mixed model, with coefficients and residual variance profiled out.

With ``V = inv(W) + Z L L' Z'`` and ``r`` the generalised residual sum of squares, the deviance is
``log det M + n log r`` up to a constant. REML adds ``log det X' inv(V) X``, and has ``n - p``.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from cvkit import Folds, kit
from cvkit.kit import Array
from cvkit_mixed.engine.design import RandomDesign, summing_matrix
from cvkit_mixed.engine.objective import Objective, Profiled
from cvkit_mixed.engine.stacks import inverse_of
from cvkit_mixed.engine.system import System, factorise


class CrossProducts(NamedTuple):
    """All that the deviance needs from the rows. ``T`` is ``X`` with the response appended.

    Attributes:
        random: `RandomDesign.products`.
        mixed: ``T'WZ``, (m, p + 1, Q).
        fixed: ``T'WT``, (m, p + 1, p + 1).
    """

    random: Array
    mixed: Array
    fixed: Array

    @classmethod
    def of(cls, design: RandomDesign, X: Array, response: Array, weights: Array) -> "CrossProducts":
        """From (n, m) weights, and a response of (n, m) or (n, 1)."""
        m, p = weights.shape[1], X.shape[1]
        mixed, fixed = np.empty((m, p + 1, design.size)), np.empty((m, p + 1, p + 1))
        if m < p:
            for fold in range(m):
                mixed[fold, :p] = (design.transposed @ (X * weights[:, [fold]])).T
        else:
            for column in range(p):
                mixed[:, [column]] = design.totals(weights * X[:, [column]])
        fixed[:, :p, :p] = kit.weighted_grams(X, weights.T)
        weighted = weights * response
        mixed[:, [p]] = design.totals(weighted)
        fixed[:, p, :p] = fixed[:, :p, p] = weighted.T @ X
        fixed[:, p, p] = np.einsum("nm,nm->m", weighted, np.broadcast_to(response, weights.shape))
        return cls(design.products(weights), mixed, fixed)

    def without(
        self, design: RandomDesign, joined: Array, weights: Array, held: Folds
    ) -> "CrossProducts":
        """From those of all rows, for one factor: each split's, less the rows that it holds out.

        Args:
            design: The design on all rows.
            joined: ``T``.
            weights: (n,).
            held: The rows that each split leaves out.
        """
        m, leader, rows = len(held), design.leader, held.rows
        cells = held.owner * leader.levels + leader.codes[rows]
        Z, T = leader.columns.take(rows, axis=0), joined.take(rows, axis=0)
        random = np.empty((m, leader.width, leader.width, leader.levels))
        mixed = np.empty((m, joined.shape[1], leader.width, leader.levels))
        for place, column in enumerate(Z.T * weights[rows]):
            sums = summing_matrix(cells, m * leader.levels, column)
            random[:, :, place] = (sums @ Z).reshape(m, leader.levels, -1).mT
            mixed[:, :, place] = (sums @ T).reshape(m, leader.levels, -1).mT
        # A level with no rows left is exactly zero, which a difference would not be.
        counts = np.bincount(cells, minlength=m * leader.levels).reshape(m, 1, 1, -1)
        remains = counts < np.bincount(leader.codes)
        random = (self.random.reshape(random.shape[1:]) - random) * remains
        mixed = (self.mixed.reshape(mixed.shape[1:]) - mixed) * remains
        fixed = self.fixed - kit.fold_grams(joined, held, weights)
        return CrossProducts(random.reshape(m, -1), mixed.reshape(m, -1, design.size), fixed)

    def take(self, folds: Array) -> "CrossProducts":
        """Those of some training sets."""
        return CrossProducts(*(each[folds] for each in self))


class Profile:
    """The best coefficients and residual variance, given ``T' inv(V) T``.

    Attributes:
        coefficients: (m, p).
        unscaled: The inverse of ``X' inv(V) X``.
        scale: The residual variance.
        deviance: The deviance, less ``log det M`` and the terms of `constant`.
        residual: (m, p + 1): the combination of ``T`` that gives the residuals.
    """

    def __init__(self, reduced: Array, counts: Array, reml: bool) -> None:
        p = reduced.shape[1] - 1
        self._reml, self.freedom = reml, counts - p * reml
        self.unscaled = inverse_of(reduced[:, :p, :p])
        self.coefficients = np.einsum("mij,mj->mi", self.unscaled, reduced[:, p, :p])
        self.residual = np.hstack([-self.coefficients, np.ones((len(reduced), 1))])
        self.scale = np.einsum("mi,mi->m", reduced[:, p], self.residual) / self.freedom
        self.deviance = self.freedom * np.log(self.scale)
        if reml:
            sign, size = np.linalg.slogdet(reduced[:, :p, :p])
            self.deviance += np.where(sign > 0, size, np.nan)

    @property
    def constant(self) -> Array:
        """What completes minus twice the log-likelihood, apart from the weights' logarithms."""
        return self.freedom * (1 + np.log(2 * np.pi))

    @property
    def sensitivity(self) -> Array:
        """The gradient of `deviance` in ``T' inv(V) T``."""
        gradient = self.residual[:, :, None] * (self.residual / self.scale[:, None])[:, None, :]
        if self._reml:
            gradient[:, :-1, :-1] += self.unscaled
        return gradient


class LinearSolution:
    """The model at given covariance parameters.

    Args:
        design: The random-effects design.
        products: The cross-products of each training set.
        counts: The number of rows in each.
        parameters: (m, k).
        reml: Whether the likelihood is the restricted one.
    """

    def __init__(
        self,
        design: RandomDesign,
        products: CrossProducts,
        counts: Array,
        parameters: Array,
        reml: bool,
    ) -> None:
        self._mixed, self.parameters = products.mixed, parameters.copy()
        self.system = factorise(design, products.random, design.roots(parameters))
        self._spherical, reduced = eliminate(self.system, products)
        self.profile = Profile(reduced, counts, reml)
        self.deviance = self.system.log_determinant + self.profile.deviance
        self._reml = reml

    @cached_property
    def effects(self) -> Array:
        """The modes of the random effects, (m, 1, Q)."""
        return self.system.to_effects(self.profile.residual[:, None] @ self._spherical)

    @cached_property
    def _variances(self) -> Array:
        return self.system.variances()

    def uncertainty(self, block: slice) -> Array:
        """The relative variance of some rows' effects given the training rows, (m, rows)."""
        return self._variances[block].T

    def gradient(self) -> Array:
        """The deviance's gradient in the covariance parameters."""
        system, profile = self.system, self.profile
        if self._reml:
            spherical, mixed = profile.sensitivity @ self._spherical, self._mixed
            left = mixed - system.multiply(system.to_effects(self._spherical))
        else:
            residual = profile.residual[:, None]
            spherical = residual @ self._spherical / profile.scale[:, None, None]
            left = residual @ self._mixed - system.multiply(self.effects)
        parts = zip(system.gradient(), system.design.outer(left, spherical), strict=True)
        return system.design.parameter_gradient(
            [determinant - 2 * fit for determinant, fit in parts], self.parameters
        )


def eliminate(system: System, products: CrossProducts) -> tuple[Array, Array]:
    """The spherical effects that fit each column of ``T``, and ``T' inv(V) T``."""
    scaled = system.to_spherical(products.mixed)
    spherical = system.solve(scaled)
    return spherical, products.fixed - spherical @ scaled.mT


class LinearObjective(Objective):
    """The profiled deviance. Arguments are those of `LinearSolution`."""

    def __init__(
        self, design: RandomDesign, products: CrossProducts, counts: Array, reml: bool
    ) -> None:
        self.design, self.m = design, len(counts)
        self.products, self.counts, self.reml = products, counts, reml
        self._latest: LinearSolution | None = None  # of all training sets

    def solution(self, parameters: Array, folds: Array | None = None) -> LinearSolution:
        """The model of some training sets, by default all."""
        if folds is None or np.array_equal(folds, np.arange(self.m)):
            if self._latest is None or not np.array_equal(parameters, self._latest.parameters):
                self._latest = None  # frees its arrays first
                self._latest = LinearSolution(
                    self.design, self.products, self.counts, parameters, self.reml
                )
            return self._latest
        products, counts = self.products.take(folds), self.counts[folds]
        return LinearSolution(self.design, products, counts, parameters, self.reml)

    def __call__(self, parameters: Array, folds: Array) -> tuple[Array, Array]:
        solution = self.solution(parameters, folds)
        return solution.deviance, solution.gradient()

    def profiles(self, parameters: Array, folds: Array) -> list[Profiled]:
        return [lambda points, places: self.solution(points, folds[places]).deviance]
