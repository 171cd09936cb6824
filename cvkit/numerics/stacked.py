"""Least squares on many small sets of rows at once."""

from collections.abc import Sequence

import numpy as np

from cvkit.common.arrays import Array

_MOST_INFLATION = 1e10  # QR loses about half as many digits as cross-products do


def stacked_least_squares(
    X: Array, y: Array, weights: Array | None, sets: Sequence[Array]
) -> tuple[Array, Array, Array]:
    """Each set's coefficients, residual sum of squares, and whether it is too near aliased.

    With ``[X y] = QR`` on a set's rows, the coefficients solve the first ``p`` rows of ``R``, and
    the sum of squares is the square of its last entry. Memory is that of all the sets' rows.
    """
    sizes, p = np.array([len(rows) for rows in sets]), X.shape[1]
    rows = np.concatenate(sets)
    joined = np.column_stack([X[rows], y[rows]])
    stack = np.zeros((len(sets), max(sizes.max(), p + 1), p + 1))
    stack[np.arange(stack.shape[1]) < sizes[:, None]] = (
        joined if weights is None else joined * np.sqrt(weights[rows, None])
    )
    factors = np.asarray(np.linalg.qr(stack, mode="r"))
    triangles, lengths = factors[:, :p, :p], np.linalg.norm(factors[:, :, :p], axis=1)
    pivots = np.diagonal(triangles, axis1=1, axis2=2)
    unsafe = ~(pivots**2 * _MOST_INFLATION > lengths**2).all(axis=1)
    triangles[unsafe] = np.eye(p)
    inverses = np.linalg.inv(triangles)
    unsafe |= ((inverses * lengths[:, :, None]) ** 2).sum(axis=(1, 2)) > _MOST_INFLATION
    return np.einsum("mpq,mq->mp", inverses, factors[:, :p, p]), factors[:, p, p] ** 2, unsafe
