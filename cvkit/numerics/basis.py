"""Coordinates in which a design has full rank and is well conditioned."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import lapack

from cvkit.common.arrays import Array, blocks
from cvkit.numerics import products

# Cross-products lose about log10(inflation) digits. Past this, the design is whitened first.
_MOST_INFLATION = 1e6
_RANK_TOLERANCE = 1e-12  # of singular values: some thousands of times the rounding error
_WIDEST_WITH_NULL = 200


@dataclass(frozen=True, eq=False)
class Basis:
    """A matrix with the same column space as a design, safe for normal equations.

    Usually it is the design itself. Aliased columns are dropped, and nearly aliased ones give way
    to an orthonormal basis. Coefficients map back to the design's coefficients of least norm.

    Attributes:
        matrix: (n, r), of full column rank.
        gram: (r, r), its weighted cross-products.
        whitener: (r, r), with ``whitener.T @ gram @ whitener`` the identity.
        back: (p, r) with ``matrix = design @ back``, or None if it is the design.
        forth: (r, p), which undoes ``back``.
        null: (p, p - r), directions in which the design does not vary.
        scales: The length of each of the design's columns.
    """

    matrix: Array
    gram: Array
    whitener: Array
    scales: Array
    back: Array | None = None
    forth: Array | None = None
    null: Array | None = None

    @classmethod
    def of(cls, X: Array, weights: Array | None = None, gram: Array | None = None) -> "Basis":
        """The basis of ``X``. Give ``gram`` if its weighted cross-products are known."""
        if X.shape[1] > max(len(X), _WIDEST_WITH_NULL) and np.isfinite(X).all():
            return cls._of_wide(X, weights)
        gram = products.gram(X, weights) if gram is None else gram
        if not np.isfinite(gram).all():
            raise ValueError(
                "The design holds missing or infinite values, so the model cannot be fitted. "
                "Check the terms of the formula on these rows."
            )
        scales = np.sqrt(gram.diagonal())
        whitener = whiten(gram)
        if whitener is not None and inflation(gram, whitener) < _MOST_INFLATION:
            return cls(X, gram, whitener, scales)
        scales = np.where(scales > 0, scales, 1)
        return cls._by_dropping(X, weights, gram, scales) or cls._by_decomposition(
            X, weights, scales
        )

    @classmethod
    def _of_wide(cls, X: Array, weights: Array | None) -> "Basis":
        """With far more columns than rows, the null directions are too many to list."""
        rooted = X if weights is None else X * np.sqrt(weights)[:, None]
        _, singular, directions = np.linalg.svd(rooted, full_matrices=False)
        rank = int((singular > _RANK_TOLERANCE * singular[0]).sum())
        back = directions[:rank].T / singular[:rank]
        forth = directions[:rank] * singular[:rank, None]
        scales, identity = np.linalg.norm(rooted, axis=0), np.eye(rank)
        return cls(X @ back, identity, identity, np.where(scales > 0, scales, 1), back, forth)

    @classmethod
    def _by_dropping(
        cls, X: Array, weights: Array | None, gram: Array, scales: Array
    ) -> "Basis | None":
        """Drop aliased columns, if they are exactly so and the rest are well conditioned."""
        _, pivots, rank, _ = lapack.dpstrf(gram / scales / scales[:, None], tol=1 / _MOST_INFLATION)
        kept, dropped = np.sort(pivots[:rank] - 1), pivots[rank:] - 1
        own = gram[kept][:, kept]
        whitener = whiten(own)
        if (
            not 0 < rank < len(gram)
            or whitener is None
            or inflation(own, whitener) > _MOST_INFLATION
        ):
            return None
        matrix, forth = X[:, kept], np.zeros((rank, len(gram)))
        forth[np.arange(rank), kept] = 1
        if len(live := dropped[gram.diagonal()[dropped] > 0]):
            left, each = X[:, live], np.ones(len(X)) if weights is None else weights
            for _ in range(2):
                change = whitener @ (whitener.T @ ((left.T * each) @ matrix).T)
                forth[:, live] += change
                left = left - matrix @ change
            if (np.sqrt(each @ left**2) > _RANK_TOLERANCE * scales[live]).any():
                return None
            forth[abs(forth) * scales[kept, None] < _RANK_TOLERANCE * scales] = 0
            forth[np.arange(rank), kept] = 1
        null = np.eye(len(gram))[:, dropped]
        null[kept] = -forth[:, dropped]
        back = _least_norm(np.eye(len(gram))[:, kept], null)
        return cls(matrix, own, whitener, scales, back, forth, null / scales[dropped])

    @classmethod
    def _by_decomposition(cls, X: Array, weights: Array | None, scales: Array) -> "Basis":
        p = X.shape[1]
        triangle: Any = np.empty((0, p))
        for block in blocks(len(X), 1, max(4 * p, 2**16 // p)):
            scaled = X[block] / scales
            if weights is not None:
                scaled *= np.sqrt(weights[block, None])
            triangle = np.linalg.qr(np.vstack([triangle, scaled]), mode="r")
        _, singular, directions = np.linalg.svd(triangle)
        rank = int((singular > _RANK_TOLERANCE * singular[0]).sum())
        back = directions[:rank].T / singular[:rank] / scales[:, None]
        forth = directions[:rank] * singular[:rank, None] * scales
        null = None
        if rank < p:
            # Rounding noise would be magnified where the columns' scales differ widely.
            aliases = np.where(abs(directions[rank:]) > _RANK_TOLERANCE, directions[rank:], 0)
            null = aliases.T / scales[:, None]
            back = _least_norm(back, null)
        matrix = (back.T @ X.T).T
        gram = products.gram(matrix, weights)
        whitener = whiten(gram)
        if whitener is None:
            raise ValueError(
                "The design's columns differ too much in scale to be solved accurately. "
                "Rescale the predictors."
            )
        return cls(matrix, gram, whitener, scales, back, forth, null)

    def on_design(self, X: Array) -> "Basis":
        """Coordinates in which coefficients are the design's own, as a penalty needs.

        ``gram`` may then be singular.
        """
        if self.back is None or self.forth is None:
            return self
        gram = self.forth.T @ self.gram @ self.forth
        return Basis(X, gram, self.back @ self.whitener, self.scales, null=self.null)

    @property
    def rank(self) -> int:
        """The design's rank."""
        return self.matrix.shape[1]

    @property
    def condition_number(self) -> float:
        """That of the weighted design as it is scaled, apart from any aliased columns."""
        root = self.whitener if self.back is None else self.back @ self.whitener
        return float(np.linalg.cond(root)) if root.size else 1.0

    def to_design(self, coefficients: Array) -> Array:
        """Coefficients on `matrix`, (r, ...), as coefficients on the design, (p, ...)."""
        return coefficients if self.back is None else self.back @ coefficients

    def from_design(self, coefficients: Array) -> Array:
        """The inverse of `to_design`."""
        return coefficients if self.forth is None else self.forth @ coefficients


def outside_row_space(X: Array, null: Array, scales: Array) -> Array:
    """Which rows of ``X`` are no combination of the rows of a design with these null directions."""
    return ((X @ null) ** 2).sum(axis=1) > 1e-14 * np.einsum("np,np,p->n", X, X, scales**-2.0)


def _least_norm(coefficients: Array, null: Array) -> Array:
    orthonormal = np.linalg.qr(null)[0]
    return coefficients - orthonormal @ (orthonormal.T @ coefficients)


def whiten(gram: Array) -> Array | None:
    """``W`` with ``W' gram W = I``, or None if ``gram`` is not positive definite."""
    if not len(gram):
        return gram
    factor, failed = lapack.dpotrf(gram)
    return None if failed else lapack.dtrtri(factor)[0]


def solve_symmetric(matrix: Array, vectors: Array) -> Array:
    """``matrix^-1 vectors``; the solution of least norm if it is not positive definite."""
    if not len(matrix):
        return vectors
    _, solution, failed = lapack.dposv(matrix, vectors)
    return np.linalg.pinv(matrix, hermitian=True) @ vectors if failed else solution


def made_positive(matrix: Array) -> Array:
    """A symmetric matrix with each eigenvalue's sign dropped, so that Newton steps go uphill."""
    if whiten(matrix) is not None or not np.isfinite(matrix).all():
        return matrix
    scales = np.sqrt(abs(matrix.diagonal())).clip(1e-150)
    sizes, directions = np.linalg.eigh(matrix / scales / scales[:, None])
    directions *= scales[:, None]
    return directions * abs(sizes).clip(1e-12) @ directions.T


def inflation(gram: Array, whitener: Array) -> float:
    """The sum of the columns' uncentred variance inflation factors."""
    return float(gram.diagonal() @ np.einsum("ij,ij->i", whitener, whitener))
