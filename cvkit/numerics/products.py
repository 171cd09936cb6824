"""Products of a tall matrix, taken in blocks of rows that fit the cache."""

import numpy as np

from cvkit.arrays import Array, Rows, blocks
from cvkit.folds import Folds

_BLOCK_CELLS = 2**17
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


def fold_grams(
    X: Array, folds: Folds, weights: Array | None = None, extra: Array | None = None
) -> Array:
    """The weighted cross-products of each split's test rows: (splits, p, p).

    ``extra`` is one more column, which adds a last row and column to each.
    """
    m, p = len(folds), X.shape[1]
    width = p + (extra is not None)

    def gathered(rows: Array) -> Array:
        """(width, rows), weighted."""
        columns = np.empty((width, len(rows)))
        if X.flags.f_contiguous:
            X.T.take(rows, axis=1, out=columns[:p], mode="clip")
        else:
            columns[:p] = take_rows(X, rows).T
        if extra is not None:
            extra.take(rows, out=columns[p], mode="clip")
        if weights is not None:
            columns *= np.sqrt(weights[rows])
        return columns

    cells = m * int(folds.sizes.max()) * width
    if cells <= 2**12 * m and cells <= 2**23:
        stack = _stack(gathered(folds.rows).T, folds)
        return stack.transpose(0, 2, 1) @ stack

    # Visit one stretch of X at a time, long enough to give each split a worthwhile product.
    piece_rows = max(400, 2 * width)
    stretch = max(piece_rows * m * folds.n // len(folds.rows), 1)
    count = folds.n // stretch + 1
    starts = np.arange(count + 1) * stretch
    cuts = [folds.bounds[j] + rows.searchsorted(starts) for j, rows in enumerate(folds)]
    grams = np.zeros((m, width, width))
    for first, last in zip(np.transpose(cuts)[:-1], np.transpose(cuts)[1:], strict=True):
        for splits in blocks(m, piece_rows * width, 2**19):
            pieces = [folds.rows[a:b] for a, b in zip(first[splits], last[splits], strict=True)]
            columns, start = gathered(np.concatenate(pieces)), 0
            for total, piece in zip(grams[splits], pieces, strict=True):
                part = columns[:, start : start + len(piece)]
                total += part @ part.T
                start += len(piece)
    return grams


def own_products(X: Array, folds: Folds, coefficients: Array) -> Array:
    """Each test row of ``X`` times its own split's coefficients, in the order of ``folds.rows``.

    coefficients : (splits, p).
    """
    products = np.empty(len(folds.rows))
    if len(folds) * folds.n > 32 * len(folds.rows) or folds.n < 500:
        for part in blocks(len(products), X.shape[1]):
            picked = take_rows(X, folds.rows[part])
            products[part] = np.einsum("np,np->n", picked, coefficients[folds.owner[part]])
        return products
    # With few splits, every split's product for every row costs less than gathering the rows.
    done = 0
    for block in row_blocks(X):
        owner, offset = folds.within(block)
        every = coefficients @ X[block].T
        products[folds.row_order[done : done + len(owner)]] = every.take(
            owner * every.shape[1] + offset
        )
        done += len(owner)
    return products
