"""A linear model with one grouping factor, for many folds that each touch few of its levels.

The deviance is a sum over levels. Every fold shares the sum over all of them, in which levels
with equal ``Z'WZ`` count as one. It then takes away the levels it touches, and adds what it
leaves of them. With a random intercept, a fold costs as much as there are distinct group sizes.
"""

import numpy as np

from cvkit import Folds, kit
from cvkit.kit import Array
from cvkit_mixed.engine import blocks
from cvkit_mixed.engine.design import RandomDesign, outer_rows, rows_matrix
from cvkit_mixed.engine.linear import CrossProducts, Profile
from cvkit_mixed.engine.search import Objective


class Pool:
    """What all folds share.

    Args:
        design: A design with one grouping factor.
        products: The cross-products of all rows.
        joined: ``X`` with the response appended.
        weights: The precision weight of each row.

    Attributes:
        own: ``Z'WZ`` for each level, (q, q, G).
        mixed: ``T'WZ`` for each level, (p + 1, q, G).
        distinct: The ``K`` distinct members of `own`, (1, q, q, K).
        kind: Which of them each level has.
        outer: For each, the sum over its levels of `mixed` times itself, (q q K, (p + 1)^2).
    """

    def __init__(
        self, design: RandomDesign, products: CrossProducts, joined: Array, weights: Array
    ) -> None:
        q, G, width = design.leader.width, design.leader.levels, joined.shape[1]
        self.design, self.joined, self.weights = design, joined, weights
        self.own, self.fixed = products.random.reshape(q, q, G), products.fixed[0]
        self.mixed = products.mixed.reshape(width, q, G)
        self.sizes = np.bincount(design.leader.codes)
        distinct, kind = np.unique(self.own.reshape(-1, G), axis=1, return_inverse=True)
        self.distinct, self.kind = distinct.reshape(1, q, q, -1).copy(), kind.ravel()
        self.multiplicity = np.bincount(self.kind).astype(float)

        K, by_level = len(self.multiplicity), self.mixed.T
        outer = np.zeros((K, (q * width) ** 2))
        for part in kit.blocks(G, outer.shape[1], 2**22):
            flat = by_level[part].reshape(-1, q * width)
            members = rows_matrix(self.kind[part, None], np.ones((len(flat), 1)), K)
            outer += members.T @ outer_rows(flat, flat)
        self.outer = outer.reshape(K, q, width, q, width).transpose(1, 3, 0, 2, 4)
        self.outer = self.outer.reshape(q * q * K, -1)


def touched_levels(design: RandomDesign, held: Folds) -> tuple[Array, Array, Array]:
    """The pairs of a fold and a leading level that it holds rows of, and each held row's pair."""
    G = design.leader.levels
    pairs, pair = np.unique(held.owner * G + design.leader.codes[held.rows], return_inverse=True)
    return pairs // G, pairs % G, pair


class PooledObjective(Objective):
    """The profiled deviance of each training set that lacks the rows in ``held``."""

    def __init__(self, pool: Pool, held: Folds, reml: bool) -> None:
        self.design, self.m, self._pool, self._reml = pool.design, len(held), pool, reml
        self._fold, self._level, self._pair = fold, level, pair = touched_levels(pool.design, held)
        self._place = place = np.arange(len(fold)) - fold.searchsorted(fold)
        self._counts = held.n - held.sizes
        self._fixed = pool.fixed - kit.fold_grams(pool.joined, held, pool.weights)

        remains = np.bincount(pair) < pool.sizes[level]
        self._most = most = place.max() + 1
        (width, q, _), cells = pool.mixed.shape, most * (1 + remains.any())
        self._own, self._mixed = (
            np.zeros((self.m, q, q, cells)),
            np.zeros((self.m, width, q, cells)),
        )
        self._signs = np.repeat([-1.0, 1.0], most)[:cells]
        self._own[fold, ..., place] = own = np.moveaxis(pool.own[..., level], -1, 0)
        self._mixed[fold, ..., place] = mixed = np.moveaxis(pool.mixed[..., level], -1, 0)
        if remains.any():
            Z = self.design.leader.columns[held.rows]
            sums = rows_matrix(pair[:, None], pool.weights[held.rows, None], len(fold)).T
            own = own - (sums @ outer_rows(Z, Z)).reshape(own.shape)
            mixed = mixed - (sums @ outer_rows(pool.joined[held.rows], Z)).reshape(mixed.shape)
            self._own[fold[remains], ..., most + place[remains]] = own[remains]
            self._mixed[fold[remains], ..., most + place[remains]] = mixed[remains]

    def _solve(self, root: Array, folds: Array) -> tuple[blocks.Blocks, blocks.Blocks, Profile]:
        pool, m, mixed = self._pool, len(folds), self._mixed[folds]
        shared, own = blocks.Blocks(pool.distinct, root), blocks.Blocks(self._own[folds], root)
        reduced = self._fixed[folds]
        reduced -= (shared.covariance.reshape(m, -1) @ pool.outer).reshape(reduced.shape)
        fitted = blocks.times(own.covariance * self._signs, mixed).reshape(m, len(pool.mixed), -1)
        reduced -= fitted @ mixed.reshape(fitted.shape).mT
        return shared, own, Profile(reduced, self._counts[folds], self._reml)

    def __call__(self, parameters: Array, folds: Array) -> tuple[Array, Array]:
        pool, signs, mixed = self._pool, self._signs, self._mixed[folds]
        shared, own, profile = self._solve(self.design.roots(parameters)[0], folds)
        deviance = shared.log_determinants @ pool.multiplicity + own.log_determinants @ signs
        sensitivity = profile.sensitivity
        spread = (sensitivity.reshape(len(folds), -1) @ pool.outer.T).reshape(shared.inverse.shape)
        gradient = shared.gradient(spread, pool.multiplicity)
        pulled = (sensitivity @ mixed.reshape(*mixed.shape[:2], -1)).reshape(mixed.shape)
        gradient += own.gradient(np.einsum("miag,mibg->mabg", mixed * signs, pulled), signs)
        return deviance + profile.deviance, self.design.pull_back([gradient], parameters)

    def solution(self, parameters: Array) -> "PooledSolution":
        """The model of every training set."""
        shared, own, profile = self._solve(self.design.roots(parameters)[0], np.arange(self.m))
        touched = np.zeros((len(self._fold), self.design.leader.width))
        if len(self._signs) > self._most:
            totals = np.einsum("mi,miag->mag", profile.residual, self._mixed)
            effects = blocks.times(own.covariance, totals[:, None])[:, 0]
            touched = effects[self._fold, :, self._most + self._place]
        places = (self._fold, self._level)
        return PooledSolution(self._pool, profile, shared.covariance, places, touched, self._pair)


class PooledSolution:
    """The models of a batch. Only `effects` costs as much as folds times levels.

    Attributes:
        held_effects: The effects of each held-out row's own level, (rows, q).
    """

    def __init__(
        self,
        pool: Pool,
        profile: Profile,
        covariance: Array,
        places: tuple[Array, Array],
        touched: Array,
        pair: Array,
    ) -> None:
        self.profile, self.held_effects = profile, touched[pair]
        self._pool, self._covariance, self._places, self._touched = (
            pool,
            covariance,
            places,
            touched,
        )

    @property
    def effects(self) -> Array:
        """The modes of the random effects, (m, 1, Q)."""
        pool, residual = self._pool, self.profile.residual
        totals = residual @ pool.mixed.reshape(len(pool.mixed), -1)
        totals = totals.reshape(len(residual), 1, *pool.mixed.shape[1:])
        effects = blocks.times(self._covariance.take(pool.kind, axis=-1), totals)
        effects[self._places[0], 0, :, self._places[1]] = self._touched
        return effects.reshape(len(residual), 1, -1)
