"""Algebra on many small matrices, one per level of a grouping factor.

Matrices are stored as (m, q, q, G) and vectors as (m, k, q, G), so that every operation runs
along the levels and none loops over them.
"""

from functools import cached_property

import numpy as np

from cvkit.kit import Array


def product(left: Array, right: Array) -> Array:
    """``left @ right`` for each level."""
    if left.shape[1] == 1:
        return left * right
    return np.einsum("mabg,mbcg->macg", left, right)


def times(matrices: Array, vectors: Array) -> Array:
    """``matrix @ vector`` for each level."""
    if matrices.shape[1] == 1:
        return matrices * vectors
    return np.einsum("mabg,mkbg->mkag", matrices, vectors)


def transform(matrix: Array, vectors: Array) -> Array:
    """One matrix for each training set, (m, q, q), times the vectors of every level."""
    return matrix[:, None] * vectors if matrix.shape[1] == 1 else matrix[:, None] @ vectors


def congruence(left: Array, blocks: Array, right: Array | None = None) -> Array:
    """``left @ block @ right.T``, where ``right`` is by default ``left``.

    Blocks that all training sets share may be (1, q, r, G).
    """
    right = left if right is None else right
    (m, q, _), r = left.shape, right.shape[1]
    if q == r == 1:
        return (left * right)[..., None] * blocks
    kronecker = (left[:, :, None, :, None] * right[:, None, :, None, :]).reshape(m, q * r, -1)
    return (kronecker @ blocks.reshape(len(blocks), q * r, -1)).reshape(m, q, r, -1)


def invert(blocks: Array) -> Array:
    """Invert positive definite blocks in place, by sweeping. Returns the determinants, (m, G)."""
    q = blocks.shape[1]
    determinant = np.ones(blocks[:, 0, 0].shape)
    for pivot in range(q):
        determinant *= blocks[:, pivot, pivot]
        reciprocal = 1 / blocks[:, pivot, pivot]
        blocks[:, pivot, pivot] = 1
        blocks[:, pivot] *= reciprocal[:, None]
        for row in range(q):
            if row != pivot:
                multiple = blocks[:, row, pivot].copy()
                blocks[:, row, pivot] = 0
                blocks[:, row] -= multiple[:, None] * blocks[:, pivot]
    return determinant


class Blocks:
    """``M = I + L' A L`` for each level, where ``A = Z'WZ`` and ``L`` is the covariance's root.

    Attributes:
        inverse: The inverse of ``M``.
        log_determinants: (m, G).
    """

    def __init__(self, products: Array, root: Array) -> None:
        self.products, self.root = products, root
        self.inverse = congruence(root.mT, products)
        for place in range(root.shape[1]):
            self.inverse[:, place, place] += 1
        self.log_determinants = np.log(invert(self.inverse))

    @cached_property
    def covariance(self) -> Array:
        """``C = L inv(M) L'``: the relative covariance of a level's effects, given the data."""
        return congruence(self.root, self.inverse)

    def gradient(self, spread: Array | None = None, counts: Array | float = 1.0) -> Array:
        """The gradient in ``L``, (m, q, q), of ``sum(counts * log det M - trace(C spread))``.

        It is ``2 sum((counts A - (I - A C) spread) L inv(M))``.
        """
        m, q, _ = self.root.shape
        A = np.broadcast_to(self.products, self.inverse.shape)
        left = A * counts
        if spread is not None:
            left += product(A, product(self.covariance, spread)) - spread
        sums = left.reshape(m, q * q, -1) @ self.inverse.reshape(m, q * q, -1).mT
        return 2 * np.einsum("mabcd,mbc->mad", sums.reshape(m, q, q, q, q), self.root)
