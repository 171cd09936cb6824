"""A linear model with one grouping factor, for many folds that each touch few of its levels.

The deviance is a sum over levels. Every fold shares the sum over all of them, in which levels
with equal ``Z'WZ`` count as one. It then takes away the levels it touches, and adds what it
leaves of them. With a random intercept, a fold costs as much as there are distinct group sizes.
Where very many levels are distinct, a polynomial in the parameters stands in for the shared sum.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from cvkit import Folds, kit
from cvkit.kit import Array
from cvkit_mixed.engine import blocks
from cvkit_mixed.engine.design import RandomDesign, outer_rows, summing_matrix
from cvkit_mixed.engine.linear import CrossProducts, Profile
from cvkit_mixed.engine.objective import BATCH_CELLS, Objective
from cvkit_mixed.engine.polynomial import LocalPolynomial, points_needed
from cvkit_mixed.engine.touched import touched_levels

_MANY_DISTINCT = 400
_MOST_ERROR = 1e-6  # of the polynomial, in units of deviance

# The sums over all levels, (m, 1 + (p + 1)^2): of log det M, then of U' C U. With them comes the
# function that turns weights on those sums into the gradient of the weighted total.
Sums: TypeAlias = tuple[Array, Callable[[Array], Array]]


class Pool:
    """What all folds share.

    Args:
        design: A design with one grouping factor.
        products: The cross-products of all rows.
        joined: ``X`` with the response appended.
        weights: The precision weight of each row.

    Attributes:
        random: ``Z'WZ`` for each level, (q, q, G).
        mixed: ``T'WZ`` for each level, (p + 1, q, G).
        distinct: The ``K`` distinct members of `random`, (1, q, q, K).
        distinct_of: Which of them each level has.
        outer: For each, the sum over its levels of `mixed` times itself, (q q K, (p + 1)^2).
    """

    def __init__(
        self, design: RandomDesign, products: CrossProducts, joined: Array, weights: Array
    ) -> None:
        q, G, width = design.leader.width, design.leader.levels, joined.shape[1]
        self.design, self.joined, self.weights = design, joined, weights
        self.random, self.fixed = products.random.reshape(q, q, G), products.fixed[0]
        self.mixed = products.mixed.reshape(width, q, G)
        self.sizes = np.bincount(design.leader.codes)
        distinct, kind = np.unique(self.random.reshape(-1, G), axis=1, return_inverse=True)
        self.distinct, self.distinct_of = distinct.reshape(1, q, q, -1).copy(), kind.ravel()
        self.multiplicity = np.bincount(self.distinct_of).astype(float)

        K, by_level = len(self.multiplicity), self.mixed.T
        outer = np.zeros((K, (q * width) ** 2))
        for part in kit.blocks(G, outer.shape[1], 2**22):
            flat = by_level[part].reshape(-1, q * width)
            outer += summing_matrix(self.distinct_of[part], K) @ outer_rows(flat, flat)
        self.outer = outer.reshape(K, q, width, q, width).transpose(1, 3, 0, 2, 4)
        self.outer = self.outer.reshape(q * q * K, -1)
        self.polynomial: LocalPolynomial | None = None

    def expand(self, centre: Array, scale: float) -> None:
        """Fit a polynomial to the sums near the full fit, if that pays and is accurate."""
        if len(self.multiplicity) > max(_MANY_DISTINCT, points_needed(len(centre))):
            # A fold moves the parameters by a few times 1 / G.
            reach = min(0.015, 0.5 / np.sqrt(len(self.distinct_of)))
            polynomial = LocalPolynomial(self._exact_values, centre, reach)
            if max(polynomial.errors[0], polynomial.errors[1:].max() / scale) < _MOST_ERROR:
                self.polynomial = polynomial

    def _parts(self, count: int) -> list[slice]:
        return list(kit.blocks(count, self.distinct.size, BATCH_CELLS))

    def _exact_values(self, parameters: Array) -> Array:
        return np.vstack(
            [self._exact(parameters[part])[0] for part in self._parts(len(parameters))]
        )

    def _exact(self, parameters: Array) -> Sums:
        shared = blocks.Blocks(self.distinct, self.design.roots(parameters)[0])
        quadratic = shared.covariance.reshape(len(parameters), -1) @ self.outer

        def gradient(weights: Array) -> Array:
            spread = (weights[:, 1:] @ -self.outer.T).reshape(shared.inverse.shape)
            return self.design.parameter_gradient(
                [shared.gradient(spread, self.multiplicity)], parameters
            )

        return np.column_stack([shared.log_determinants @ self.multiplicity, quadratic]), gradient

    def sums(self, parameters: Array) -> Sums:
        """The sums over all levels. The weight on the first must be one."""
        if (polynomial := self.polynomial) is None:
            return self._exact(parameters)
        values, outside = polynomial(parameters), np.flatnonzero(~polynomial.covers(parameters))
        if len(outside):
            values[outside] = self._exact_values(parameters[outside])

        def gradient(weights: Array) -> Array:
            slopes = polynomial.gradient(parameters, weights)
            for part in self._parts(len(outside)):  # evaluated again, to bound the memory
                slopes[outside[part]] = self._exact(parameters[outside[part]])[1](
                    weights[outside[part]]
                )
            return slopes

        return values, gradient


class PooledObjective(Objective):
    """The profiled deviance of each training set that lacks the rows in ``held``."""

    def __init__(self, pool: Pool, held: Folds, reml: bool) -> None:
        self.design, self.m, self._pool, self._reml = pool.design, len(held), pool, reml
        self._fold, self._level, self._pair = fold, level, pair = touched_levels(pool.design, held)
        self._place = place = np.arange(len(fold)) - fold.searchsorted(fold)
        self._counts, self._held_rows = held.n - held.sizes, held.rows
        self._fixed = pool.fixed - kit.fold_grams(pool.joined, held, pool.weights)

        # A touched level takes one cell that subtracts it whole, and one that adds what is left.
        remains = np.bincount(pair) < pool.sizes[level]
        self._most = most = place.max() + 1
        (width, q, _), cells = pool.mixed.shape, 2 * most if remains.any() else most
        self._random = np.zeros((self.m, q, q, cells))
        self._mixed = np.zeros((self.m, width, q, cells))
        self._signs = np.repeat([-1.0, 1.0], most)[:cells]
        self._random[fold, ..., place] = random = np.moveaxis(pool.random[..., level], -1, 0)
        self._mixed[fold, ..., place] = mixed = np.moveaxis(pool.mixed[..., level], -1, 0)
        if remains.any():
            Z = self.design.leader.columns[held.rows]
            sums = summing_matrix(pair, len(fold), pool.weights[held.rows])
            random = random - (sums @ outer_rows(Z, Z)).reshape(random.shape)
            mixed = mixed - (sums @ outer_rows(pool.joined[held.rows], Z)).reshape(mixed.shape)
            self._random[fold[remains], ..., most + place[remains]] = random[remains]
            self._mixed[fold[remains], ..., most + place[remains]] = mixed[remains]

    def _solve(self, parameters: Array, sums: Array, folds: Array) -> tuple[blocks.Blocks, Profile]:
        mixed, fixed = self._mixed[folds], self._fixed[folds]
        touched = blocks.Blocks(self._random[folds], self.design.roots(parameters)[0])
        fitted = blocks.times(touched.covariance * self._signs, mixed).reshape(*mixed.shape[:2], -1)
        reduced = fixed - sums[:, 1:].reshape(fixed.shape) - fitted @ mixed.reshape(fitted.shape).mT
        return touched, Profile(reduced, self._counts[folds], self._reml)

    def __call__(self, parameters: Array, folds: Array) -> tuple[Array, Array]:
        signs, mixed = self._signs, self._mixed[folds]
        sums, shared_gradient = self._pool.sums(parameters)
        touched, profile = self._latest = self._solve(parameters, sums, folds)
        sensitivity = profile.sensitivity
        weighted = (sensitivity @ mixed.reshape(*mixed.shape[:2], -1)).reshape(mixed.shape)
        in_root = touched.gradient(np.einsum("miag,mibg->mabg", mixed * signs, weighted), signs)
        weights = np.column_stack([np.ones(len(folds)), -sensitivity.reshape(len(folds), -1)])
        gradient = shared_gradient(weights) + self.design.parameter_gradient([in_root], parameters)
        return sums[:, 0] + touched.log_determinants @ signs + profile.deviance, gradient

    def solution(self) -> "PooledSolution":
        """The models at the latest evaluation, which must have been of every training set."""
        pool, (touched, profile) = self._pool, self._latest
        leader, fold, level = self.design.leader, self._fold, self._level
        touched_modes, covariances = (
            np.zeros((len(fold), leader.width)),
            (touched.root @ touched.root.mT)[fold],
        )
        if len(self._signs) > self._most:
            totals = np.einsum("mi,miag->mag", profile.residual, self._mixed)
            modes = blocks.times(touched.covariance, totals[:, None])[:, 0]
            touched_modes = modes[fold, :, self._most + self._place]
            covariances = touched.covariance[fold, ..., self._most + self._place]

        @cache
        def covariance() -> Array:
            every = blocks.Blocks(pool.distinct, touched.root).covariance.take(
                pool.distinct_of, axis=-1
            )
            every[fold, ..., level] = covariances
            return every

        @cache
        def effects() -> Array:
            totals = np.tensordot(profile.residual, pool.mixed, 1)
            modes = blocks.times(covariance(), totals[:, None])
            modes[fold, 0, :, level] = touched_modes
            return modes.reshape(self.m, 1, -1)

        def uncertainty(block: slice) -> Array:
            Z, by_row = leader.columns[block], covariance().take(leader.codes[block], axis=-1)
            return np.einsum("na,mabn,nb->mn", Z, by_row, Z)

        Z = leader.columns[self._held_rows]
        held = np.einsum("na,nab,nb->n", Z, covariances[self._pair], Z)
        return PooledSolution(profile, effects, touched_modes[self._pair], uncertainty, held)


class PooledSolution(NamedTuple):
    """The models of a batch, in the terms of `Fits`. Only the functions visit every level."""

    profile: Profile
    effects: Callable[[], Array]
    held_effects: Array
    uncertainty: Callable[[slice], Array]
    held_uncertainty: Array
