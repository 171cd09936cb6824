"""From many rows to a small matrix on which every subset has the same residual sum of squares."""

from typing import Any

import numpy as np
from scipy.linalg import lapack

import cvkit
from cvkit.kit import Array, blocks

# Columns have unit length. One that others explain to within this is aliased.
TOLERANCE = 1e-9
# Centring cannot recover variation below this fraction of a column's magnitude, times TOLERANCE.
_LEAST_VARIATION = 1e-5
# Cross-products lose about log10(inflation) digits. Past this, the rows are decomposed instead.
_MOST_INFLATION = 1e4


def compress(design: cvkit.Design) -> tuple[Array, float, bool]:
    """A triangular factor of the columns and, last, the response, centred and scaled.

    Also returns the response's scale, and whether the columns are far from any dependence.
    """
    weights = np.ones(len(design.response)) if design.weights is None else design.weights
    origin = weights.argmax()
    typical = np.append(design.matrix[origin], design.response[origin])
    least = np.maximum(_LEAST_VARIATION * abs(typical) * np.sqrt(weights.sum()), 1e-150)
    if design.intercept is None:
        least[:] = 1e-150

    if len(weights) > len(typical):
        gram = _finite(design.gram())
        scales = np.maximum(np.sqrt(gram.diagonal()), least)
        gram = gram / scales / scales[:, None]
        factor, failed = lapack.dpotrf(gram)
        if not failed and np.linalg.norm(lapack.dtrtri(factor)[0]) < _MOST_INFLATION**0.5:
            return factor, scales[-1], True

    triangle: Any = np.empty((0, len(typical)))
    for block in blocks(len(weights), 1, max(2048, 4 * len(typical))):
        rows = np.column_stack([design.matrix[block], design.response[block]])
        if design.intercept is not None:
            # Shifting by one row keeps digits, and makes a constant column exactly zero.
            rows = rows - typical
            rows[:, design.intercept] = 1
        rows = _finite(rows * np.sqrt(weights[block, None]))
        triangle = np.linalg.qr(np.vstack([triangle, rows]), mode="r")
    if design.intercept is not None:
        constant = triangle[:, [design.intercept]]
        triangle = residualised(triangle, constant / np.linalg.norm(constant))
    scales = np.maximum(np.linalg.norm(triangle, axis=0), least)
    return triangle / scales, scales[-1], False


def span(columns: Array) -> tuple[Array, Array]:
    """An orthonormal basis of the columns, and their singular values."""
    basis, singular, _ = np.linalg.svd(columns, full_matrices=False)
    return basis[:, singular > TOLERANCE], singular[singular > TOLERANCE]


def residualised(columns: Array, basis: Array) -> Array:
    """What an orthonormal basis leaves unexplained of each column."""
    return columns - basis @ (basis.T @ columns)


def distinct(columns: Array) -> Array:
    """The positions of the columns that are neither zero nor a multiple of an earlier one."""
    lengths = np.linalg.norm(columns, axis=0)
    is_distinct = lengths > TOLERANCE
    directions = columns / np.where(is_distinct, lengths, 1)
    # Multiples have the same projection on any line, so sorting by it brings them together.
    projections = abs(np.cos(np.arange(len(columns)) ** 2) @ directions)
    order = np.argsort(projections)
    for group in np.split(order, np.flatnonzero(np.diff(projections[order]) > 1e-7) + 1):
        group = np.sort(group[is_distinct[group]])
        while len(group) > 1:
            first, group = group[:1], group[1:]
            rest = residualised(directions[:, group], directions[:, first])
            is_distinct[group] = np.linalg.norm(rest, axis=0) > TOLERANCE
            group = group[is_distinct[group]]
    return np.flatnonzero(is_distinct)


def _finite(values: Array) -> Array:
    if not np.isfinite(values).all():
        raise ValueError(
            "The design or the response holds missing or infinite values, so no subset can be "
            "scored. Check the terms of the formula on these rows."
        )
    return values
