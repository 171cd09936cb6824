"""Linear systems whose matrix is a total over rows, less each split's own share."""

import numpy as np
from scipy.linalg import lapack

from cvkit.common.arrays import Array
from cvkit.contract.folds import Folds
from cvkit.numerics import products
from cvkit.numerics.basis import inflation

# Solutions have a relative error of about the machine's precision times the inverse's size.
_LARGEST_INVERSE = 1e8
_LARGEST_GROWTH = 1e6
_WIDEST_INVERTED = 64


class Downdates:
    """Solves ``(G - G_j) x_j = v_j`` for each split ``j``, where ``G = X' diag(weights) X``.

    ``G_j`` is the part of ``G`` from the rows that split ``j`` holds out. Small splits go by
    the Woodbury identity, large ones by inverting the difference.

    Args:
        X: (n, p), of full column rank.
        weights: (n,), not negative, or None.
        gram: ``G``.
        whitener: ``W`` with ``W' G W = I``.
        held: The rows of ``X`` that each split holds out.
        grams: Each ``G_j``, if known. They are overwritten.

    Attributes:
        unsafe: True for each split that loses rank or too many digits.
    """

    def __init__(
        self,
        X: Array,
        weights: Array | None,
        gram: Array,
        whitener: Array,
        held: Folds,
        grams: Array | None = None,
    ) -> None:
        self._whitener = whitener
        self._rows: Array | None = None
        self._scales: Array | None = None  # if set, the inverses are kept as Cholesky factors
        if grams is None and self.by_rows(held, len(gram)):
            rows = products.padded(X, held, None if weights is None else np.sqrt(weights))
            self._rows = (rows.reshape(-1, len(gram)) @ whitener).reshape(rows.shape)
            leverage = self._rows @ self._rows.transpose(0, 2, 1)
            self._inverses = _invert(np.eye(leverage.shape[1]) - leverage)
            size = abs(self._inverses).max(axis=(1, 2), initial=0)
            self.unsafe = ~(size < largest_growth(gram, whitener))
        else:
            grams = products.fold_grams(X, held, weights) if grams is None else grams
            scales = np.outer(*[gram.diagonal() ** -0.5] * 2)
            self._inverses = np.subtract(gram, grams, out=grams)
            self._inverses *= scales
            if len(gram) > _WIDEST_INVERTED:
                self._scales, size = gram.diagonal() ** -0.5, _factorise(self._inverses)
            else:
                self._inverses = _invert(self._inverses)
                size = abs(np.diagonal(self._inverses, axis1=1, axis2=2)).sum(axis=1)
                self._inverses *= scales
            limit = min(_LARGEST_INVERSE, _LARGEST_GROWTH * inflation(gram, whitener))
            self.unsafe = ~(size < limit)
        self._inverses[self.unsafe] = 0

    @classmethod
    def of(
        cls,
        X: Array,
        weights: Array | None,
        gram: Array,
        whitener: Array,
        folds: Folds,
        vector: Array | None = None,
    ) -> tuple["Downdates", Array]:
        """For any training sets, with what each lacks of ``X' vector``. Rows may repeat."""
        vector = np.zeros(len(X)) if vector is None else vector
        if folds.trains is None:
            return cls.with_sums(products.FoldRows(X, folds), weights, gram, whitener, vector)
        grams, sums = products.training_products(X, folds, weights, vector)
        return cls(X, weights, gram, whitener, folds, gram - grams), vector @ X - sums

    @classmethod
    def with_sums(
        cls,
        rows: products.FoldRows,
        weights: Array | None,
        gram: Array,
        whitener: Array,
        vector: Array,
    ) -> tuple["Downdates", Array]:
        """Also each split's share of ``X' vector``, from the same pass over its rows."""
        if cls.by_rows(rows.folds, len(gram)):
            return cls(rows.X, weights, gram, whitener, rows.folds), rows.sums(vector)
        grams, sums = rows.grams(weights, vector)
        return cls(rows.X, weights, gram, whitener, rows.folds, grams), sums

    @staticmethod
    def by_rows(held: Folds, p: int) -> bool:
        """Whether the splits are small enough for the Woodbury identity to pay."""
        return int(held.sizes.max()) <= max(1, p // 2)

    @staticmethod
    def batch_size(held: Folds, p: int) -> int:
        """How many splits keep the work arrays to some tens of megabytes."""
        by_rows = held.trains is None and Downdates.by_rows(held, p)
        rows = max(int(held.sizes.max()), 1) if by_rows else p
        return max(1, 2**20 // max(rows * p, 1), min(10, 2**22 // max(p * p, 1)))

    def solve(self, vectors: Array, splits: Array | slice = slice(None)) -> Array:
        """The solution for each row of ``vectors``, (len(splits), p)."""
        if self._scales is not None:
            solutions = np.zeros(vectors.shape)
            for row, split in enumerate(np.arange(len(self.unsafe))[splits]):
                if not self.unsafe[split]:
                    solutions[row] = lapack.dpotrs(
                        self._inverses[split].T, vectors[row] * self._scales
                    )[0]
            return solutions * self._scales
        inverses = self._inverses[splits]
        if self._rows is None:
            return np.einsum("mpq,mq->mp", inverses, vectors)
        rows, whitened = self._rows[splits], vectors @ self._whitener
        corrections = np.einsum("mst,mt->ms", inverses, np.einsum("msp,mp->ms", rows, whitened))
        return (whitened + np.einsum("msp,ms->mp", rows, corrections)) @ self._whitener.T


def largest_growth(gram: Array, whitener: Array) -> float:
    """The largest ``1 / (1 - leverage)`` at which a row can be removed accurately."""
    return min(_LARGEST_GROWTH, _LARGEST_INVERSE / max(inflation(gram, whitener), 1))


def _factorise(matrices: Array) -> Array:
    """Replace each matrix by its Cholesky factor, and estimate the norm of its inverse."""
    sizes = np.full(len(matrices), np.inf)
    for place, matrix in enumerate(matrices):
        matrix.T[:], failed = lapack.dpotrf(matrix.T, clean=False, overwrite_a=True)
        if not failed and (reciprocal := lapack.dpocon(matrix.T, 1.0)[0]):
            sizes[place] = 1 / reciprocal
    return sizes


def _invert(matrices: Array) -> Array:
    """Inverses of symmetric matrices; infinite or huge where one is singular."""
    size = matrices.shape[1]
    if size == 1:
        with np.errstate(divide="ignore"):
            return 1 / matrices
    if size <= 16:
        try:
            return np.linalg.inv(matrices)
        except np.linalg.LinAlgError:
            pass  # one of them is exactly singular: take them one at a time
    for matrix in matrices:
        factor, failed = lapack.dpotrf(matrix.T)
        matrix[:] = np.inf if failed else lapack.dpotri(factor, overwrite_c=True)[0]
    matrices += matrices.transpose(0, 2, 1)
    matrices[:, np.arange(size), np.arange(size)] /= 2
    return matrices
