"""Products of a tall matrix, taken in blocks of rows that fit the cache."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from cvkit.common.arrays import Array, Rows, blocks
from cvkit.contract.folds import Folds, Windows

_BLOCK_CELLS = 2**17
_KEPT_CELLS = 2**22
_SMALL_SPLIT = 2**11  # cells, below which splits are stacked and not visited
_FEWEST_ROWS = 1024  # below this, the matrix products of a wide design lose speed


def row_blocks(X: Array) -> list[slice]:
    """Blocks of rows of ``X``."""
    return list(blocks(len(X), min(X.shape[1], _BLOCK_CELLS // _FEWEST_ROWS), _BLOCK_CELLS))


def gram(X: Array, weights: Array | None = None) -> Array:
    """``X' diag(weights) X``. Weights may be negative."""
    if weights is None:
        return X.T @ X
    total = np.zeros((X.shape[1], X.shape[1]))
    positive = weights.min() >= 0
    for block in row_blocks(X):
        if positive:  # a product of an array with itself takes half the work
            scaled = X[block].T * np.sqrt(weights[block])
            total += scaled @ scaled.T
        else:
            total += (X[block].T * weights[block]) @ X[block]
    return total


def take_rows(X: Array, rows: Rows) -> Array:
    """``X[rows]``, gathered in the order of memory."""
    if isinstance(rows, slice):
        return X[rows]
    if X.flags.f_contiguous:
        return X.T.take(rows, axis=1, mode="clip").T
    return X.take(rows, axis=0, mode="clip") if X.flags.c_contiguous else X[rows]


def as_run(rows: Array) -> Rows:
    """A slice if the positions are consecutive, which spares a copy."""
    if len(rows) and rows[-1] - rows[0] == len(rows) - 1 and (rows[1:] > rows[:-1]).all():
        return slice(rows[0], rows[-1] + 1)
    return rows


def squared_norms(X: Array, whitener: Array) -> Array:
    """The squared length of each row of ``X @ whitener``: leverage, up to the row's weight."""
    norms = np.empty(len(X))
    for block in row_blocks(X):
        whitened = whitener.T @ X[block].T
        norms[block] = np.einsum("pn,pn->n", whitened, whitened)
    return norms


def padded(X: Array, folds: Folds, roots: Array | None = None) -> Array:
    """Each split's test rows, times ``roots``: (splits, largest size, p), filled with zeros."""
    picked = take_rows(X, folds.rows)
    if roots is not None:
        picked = picked * roots[folds.rows, None]
    return _stack(picked, folds)


def _stack(picked: Array, folds: Folds) -> Array:
    shape = (len(folds), int(folds.sizes.max()), picked.shape[1])
    if shape[0] * shape[1] == len(picked):
        return np.ascontiguousarray(picked).reshape(shape)
    stack = np.zeros(shape)
    stack[folds.owner, np.arange(len(picked)) - folds.bounds[folds.owner]] = picked
    return stack


class FoldRows:
    """Products of each split's test rows of a matrix.

    Splits that are few and large are visited in pieces. If the matrix is small enough, its
    pieces are gathered once and kept.
    """

    def __init__(self, X: Array, folds: Folds) -> None:
        self.X, self.folds = X, folds
        self._many = int(folds.sizes.max()) * X.shape[1] <= _SMALL_SPLIT
        self._kept = None
        if len(folds.rows) * X.shape[1] <= _KEPT_CELLS:
            self._kept = take_rows(X, folds.rows)

    def _pieces(self) -> Iterator[tuple[int, slice, Array]]:
        """A split, a run of entries of ``folds.rows``, and those rows of the matrix."""
        X, folds = self.X, self.folds
        if self._kept is not None:
            for split, (first, last) in enumerate(pairwise(folds.bounds.tolist())):
                yield split, slice(first, last), self._kept[first:last]
            return
        # Visit one stretch of X at a time, long enough to give each split a worthwhile product.
        stretch = max(512, 2 * X.shape[1]) * len(folds) * folds.n // len(folds.rows)
        starts = np.arange(folds.n // stretch + 2) * stretch
        cuts = [folds.bounds[j] + rows.searchsorted(starts) for j, rows in enumerate(folds)]
        for firsts, lasts in pairwise(np.transpose(cuts).tolist()):
            for split, (first, last) in enumerate(zip(firsts, lasts, strict=True)):
                yield split, slice(first, last), take_rows(X, folds.rows[first:last])

    def _picked(self, part: slice = slice(None)) -> Array:
        return take_rows(self.X, self.folds.rows[part]) if self._kept is None else self._kept[part]

    def sums(self, vector: Array) -> Array:
        """``X' vector`` in each of some small splits."""
        return self.folds.sums(self._picked() * vector[self.folds.rows, None])

    def grams(self, weights: Array | None, vector: Array) -> tuple[Array, Array]:
        """``X' diag(weights) X`` and ``X' vector`` in each split: (splits, p, p), (splits, p)."""
        folds, p = self.folds, self.X.shape[1]
        roots = None if weights is None else np.sqrt(weights[folds.rows])[:, None]
        if self._many:
            picked = self._picked()
            stack = _stack(picked if roots is None else picked * roots, folds)
            return stack.transpose(0, 2, 1) @ stack, self.sums(vector)
        grams, sums = np.zeros((len(folds), p, p)), np.zeros((len(folds), p))
        vector = vector[folds.rows]
        for split, entries, piece in self._pieces():
            sums[split] += vector[entries] @ piece
            piece = piece if roots is None else piece * roots[entries]
            grams[split] += piece.T @ piece
        return grams, sums

    def times(self, coefficients: Array) -> Array:
        """Each entry of ``folds.rows`` times its own split's row of ``coefficients``."""
        folds, X = self.folds, self.X
        products = np.empty(len(folds.rows))
        if self._many:
            for part in blocks(len(products), X.shape[1]):
                products[part] = np.vecdot(self._picked(part), coefficients[folds.owner[part]])
        elif self._kept is None and folds.is_partition:  # reading rows in order beats gathering
            owner = np.empty(folds.n, dtype=np.min_scalar_type(len(folds)))
            owner[folds.rows] = np.arange(len(folds), dtype=owner.dtype).repeat(folds.sizes)
            for block in blocks(len(X), X.shape[1], _BLOCK_CELLS):
                products[block] = np.vecdot(X[block], coefficients.take(owner[block], axis=0))
            return products[folds.rows]
        else:
            for split, entries, piece in self._pieces():
                products[entries] = piece @ coefficients[split]
        return products


def fold_grams(X: Array, folds: Folds, weights: Array | None = None) -> Array:
    """The weighted cross-products of each split's test rows: (splits, p, p)."""
    return FoldRows(X, folds).grams(weights, np.zeros(len(X)))[0]


def pair_products(columns: Array) -> Array:
    """The product of each pair of rows of ``columns``, (p, n), in the order of ``triu_indices``."""
    p = len(columns)
    products, start = np.empty((p * (p + 1) // 2, columns.shape[1]), columns.dtype), 0
    for first in range(p):
        np.multiply(columns[first], columns[first:], out=products[start : start + p - first])
        start += p - first
    return products


def weighted_grams(X: Array, weights: Array) -> Array:
    """``X' diag(w) X`` for each row ``w`` of ``weights``: (m, p, p)."""
    m, p = len(weights), X.shape[1]
    if m < 8 or p > 100:  # the columns' pairwise products would cost more than they save
        return np.array([gram(X, each) for each in weights])
    upper = np.zeros((m, p * (p + 1) // 2))
    for block in blocks(len(X), min(upper.shape[1], 256), _BLOCK_CELLS):
        upper += weights[:, block] @ pair_products(np.ascontiguousarray(X[block].T)).T
    grams, (rows, columns) = np.empty((m, p, p)), np.triu_indices(p)
    grams[:, rows, columns] = grams[:, columns, rows] = upper
    return grams


def training_products(
    X: Array, folds: Folds, weights: Array | None, vector: Array
) -> tuple[Array, Array]:
    """``X' diag(weights) X`` and ``X' vector`` over each split's own training rows."""
    windows = folds.trains
    if not isinstance(windows, Windows):
        counts = folds.counts
        return weighted_grams(X, counts if weights is None else counts * weights), (
            counts * vector
        ) @ X
    # Running totals over the stretches between the windows' ends give every window by a difference.
    ends = np.unique(np.r_[windows.starts, windows.stops])
    sizes, p = np.diff(ends), X.shape[1]
    grams, sums = np.zeros((len(ends), p, p)), np.zeros((len(ends), p))
    long = sizes > 4 * np.median(sizes)
    for stretches in filter(len, (np.flatnonzero(long), np.flatnonzero(~long))):
        bounds = np.r_[0, sizes[stretches].cumsum()]
        places = np.arange(bounds[-1]) + (ends[stretches] - bounds[:-1]).repeat(sizes[stretches])
        rows = windows.order[places]
        pieces = FoldRows(take_rows(X, rows), Folds(len(rows), np.arange(len(rows)), bounds))
        found = pieces.grams(None if weights is None else weights[rows], vector[rows])
        grams[stretches + 1], sums[stretches + 1] = found
    first, last = ends.searchsorted(windows.starts), ends.searchsorted(windows.stops)
    grams, sums = grams.cumsum(axis=0, out=grams), sums.cumsum(axis=0)
    return grams[last] - grams[first] if first.any() else grams[last], sums[last] - sums[first]


def own_products(X: Array, folds: Folds, coefficients: Array) -> Array:
    """The linear predictor of each entry of ``folds.rows``, by its own split's coefficients."""
    return FoldRows(X, folds).times(coefficients)
