"""Leaving out a few rows of a large model, by a series with a bound on its error.

Take coordinates in which the information is the identity, and let ``u_j = Z_j d`` be the move of
row ``j``'s linear predictors when the parameters move by ``d``. The score of all rows is then

    -d + T[d, d] / 2 + R,    T[d, d] = sum_j Z_j' s2_j[u_j, u_j]

where ``s2`` is the second derivative of a row's score and ``R`` is of third order. The fit without
the rows ``H`` makes that equal to their own score, which is cheap to find exactly:

    d = T[d, d] / 2 - score_H(d)

The tensor ``T`` is made once, so no split needs a pass over the data.
"""

from collections.abc import Callable
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from cvkit.common.arrays import Array, Rows, blocks
from cvkit.contract.folds import Folds
from cvkit.numerics.products import gram, pair_products, row_blocks, take_rows

_SAFETY = 1.2  # covers the orders beyond the third, given that each is at most a tenth of the last
_OUTLIERS = 64  # the longest rows are checked one by one, so that they do not loosen the bound


class Derivatives(NamedTuple):
    """What a `Series` needs of a likelihood in which each row has ``r`` linear predictors.

    The parameters are the coefficients of each predictor in turn.

    Attributes:
        eta: The predictors at the full fit, (r, n).
        scores: ``(eta, rows) -> scores``, both (r, len(rows)). It may overwrite ``eta``.
        second: ``(rows, k, l, m) -> (rows,)``: the second derivative of score ``k`` by the
            predictors ``l`` and ``m``.
        contrasts: (c, r). The largest of these contrasts of a row's predictors measures its move.
        curvatures: (n,). A row's information is at most this times the square of its move.
        bends: ``(order, k, l) -> (n,)``: an entry of a matrix for each row. Along a move of ``e``,
            the first or second derivative of its information is within ``e ** order`` times that.
        reach: The largest move for which that holds.
        allowed: (n,). The error that each row's move may have.
    """

    eta: Array
    scores: Callable[[Array, Rows], Array]
    second: Callable[[slice, int, int, int], Array]
    contrasts: Array
    curvatures: Array
    bends: Callable[[int, int, int], Array]
    reach: float
    allowed: Array


class Series:
    """The changes of the parameters when small sets of rows are left out.

    Args:
        X: The design, (n, p).
        orthogonaliser: (p, p). It makes the columns of ``X`` about orthonormal.
        whitener: ``W`` with ``W' information W = I``, for the observed information.
    """

    def __init__(
        self, X: Array, orthogonaliser: Array, whitener: Array, derivatives: Derivatives
    ) -> None:
        self._X, self._derivatives = X, derivatives
        self._orthogonaliser, self._whitener = orthogonaliser, whitener
        self._by_predictor = whitener.reshape(len(derivatives.eta), X.shape[1], -1)
        self._to_orthogonal = np.concatenate(np.linalg.solve(orthogonaliser, self._by_predictor))
        # T[d, d] is a small correction, so single precision is ample, and twice as fast.
        tensor = self._make_tensor()
        self._tensor_size = abs(tensor).max() or 1.0
        self._tensor = (tensor / self._tensor_size).astype(np.float32)

    @staticmethod
    def pays(folds: Folds, p: int, predictors: int = 1) -> bool:
        """Whether splits of this size are so many that the tensor costs less than iterating."""
        if folds.trains is not None or not len(folds.rows):
            return False
        q, count = p * predictors, folds.n * len(folds) / len(folds.rows)
        iterating = count * (2 * q + 150 * predictors)
        return folds.n > 1500 and count > max(200, 10 * q) and q**3 < iterating and q <= 250

    def _make_tensor(self) -> Array:
        """(q, pairs of q), on orthonormal columns. Each distinct product is summed only once."""
        X, (r, p, q) = self._X, self._by_predictor.shape
        triples = list(combinations_with_replacement(range(r), 3))
        sums = np.zeros((len(triples) * p, p * (p + 1) // 2))
        for block in _blocks(len(X), p):
            columns = self._orthogonaliser.T @ X[block].T
            weighted = [columns * self._derivatives.second(block, *each) for each in triples]
            sums += np.vstack(weighted) @ pair_products(columns).T
        triple, pair = np.zeros((r, r, r), dtype=int), np.zeros((p, p), dtype=int)
        triple[*np.transpose(triples)] = range(len(triples))
        pair[np.triu_indices(p)] = range(sums.shape[1])
        pair = np.maximum(pair, pair.T)
        first, second = np.triu_indices(q)
        tensor = np.empty((r, p, len(first)))
        for k in range(r):
            which = triple[*np.sort([np.full(len(first), k), first // p, second // p], axis=0)]
            tensor[k] = sums.reshape(len(triples), p, -1)[which, :, pair[first % p, second % p]].T
        tensor *= np.where(first == second, 1, 2)
        return tensor.reshape(q, -1)

    def _whitened(self, rows: Rows) -> Array:
        """``Z`` of these rows: (r, q, rows)."""
        return self._by_predictor.transpose(0, 2, 1) @ take_rows(self._X, rows).T

    @cached_property
    def _lengths(self) -> Array:
        """The furthest that a unit step can move each row."""
        sides = np.tensordot(self._derivatives.contrasts, self._by_predictor, 1)
        roots = np.linalg.qr(sides.transpose(0, 2, 1), mode="r")
        squares = [
            ((roots @ self._X[b].T) ** 2).sum(axis=1).max(axis=0) for b in row_blocks(self._X)
        ]
        return np.sqrt(np.concatenate(squares))

    @cached_property
    def _outliers(self) -> tuple[Array, Array, float]:
        """The longest rows, their contrasts, (c * rows, q), and the length of the next row."""
        order = np.argpartition(-self._lengths, _OUTLIERS)
        rows = order[:_OUTLIERS]
        sides = np.tensordot(self._derivatives.contrasts, self._whitened(rows), 1)
        return rows, np.concatenate(sides, axis=1).T, self._lengths[order[_OUTLIERS]]

    @cached_property
    def _bends(self) -> Array:
        """By order, how fast the information changes: by a unit step, and by an outlier's move."""
        outliers, predictors = self._outliers[0], range(len(self._by_predictor))
        ordinary = self._lengths.copy()
        ordinary[outliers] = 0

        def largest(order: int, rows: Rows, weights: Array | float) -> float:
            X, bends = take_rows(self._X, rows), self._derivatives.bends
            matrix = np.block(
                [
                    [gram(X, bends(order, k, m)[rows] * weights) for m in predictors]
                    for k in predictors
                ]
            )
            return np.linalg.eigvalsh(self._whitener.T @ matrix @ self._whitener)[-1]

        return np.array(
            [[largest(k, slice(None), ordinary**k), largest(k, outliers, 1.0)] for k in (1, 2)]
        )

    def leave_out(self, folds: Folds) -> tuple[Array, Array]:
        """Each split's change, (m, q), and whether its predictions are within the allowed error."""
        q = len(self._whitener)
        changes, settled = np.empty((len(folds), q)), np.empty(len(folds), dtype=bool)
        for part in _blocks(len(folds), q):
            changes[part], settled[part] = self._expand(folds.batch(part))
        return changes @ self._whitener.T, settled

    def _bend(self, changes: Array) -> Array:
        """``T[d, d] / 2`` for each column ``d``."""
        orthogonal = self._to_orthogonal @ changes
        size = np.maximum(_norms(orthogonal), np.finfo(float).tiny)
        products = self._tensor @ pair_products((orthogonal / size).astype(np.float32))
        return self._to_orthogonal.T @ (products * (self._tensor_size * size**2 / 2))

    def _expand(self, folds: Folds) -> tuple[Array, Array]:
        derivatives, rows = self._derivatives, folds.rows
        Z, eta, lengths = self._whitened(rows), derivatives.eta[:, rows], self._lengths[rows]
        single = bool((folds.sizes == 1).all())

        def own_score(change: Array | None) -> Array:
            moved = eta.copy()
            if change is not None:
                moved += np.einsum("rqn,qn->rn", Z, change if single else change[:, folds.owner])
            return folds.sums(np.einsum("rqn,rn->qn", Z, derivatives.scores(moved, rows)).T).T

        first = -own_score(-own_score(None))
        bend = self._bend(first)
        change = bend - own_score(first + bend)

        # What the change leaves of its equation: the third order, the tensor at `first` in place of
        # `change`, and the held rows' score at `first + bend`. Their information is the leverage.
        size, (_, outliers, longest_other) = _norms(change), self._outliers
        moves = np.array([size, abs(outliers @ change).max(axis=0)])
        leverage = folds.sums(derivatives.curvatures[rows] * lengths**2)
        left = (
            self._bends[1] @ moves**2 * size / 6
            + self._bends[0] @ moves * _norms(change - first)
            + leverage * _norms(change - first - bend)
        )
        trusted = (leverage < 0.5) & (
            np.maximum(longest_other * size, moves[1]) < derivatives.reach
        )
        errors = (_SAFETY * left / (1 - leverage))[folds.owner] * lengths
        misses = folds.sums(1.0 * ~(errors < derivatives.allowed[rows]))
        return np.where(trusted, change, 0).T, trusted & (misses == 0)


def _norms(vectors: Array) -> Array:
    return np.sqrt(np.einsum("qn,qn->n", vectors, vectors))


def _blocks(n: int, p: int) -> list[slice]:
    return list(blocks(n, min(p * p // 2 + 1, 2**9), 2**18))
