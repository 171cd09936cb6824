"""Which folds hold out too little of anything to change the shape of the likelihood."""

import numpy as np
from scipy import sparse

from cvkit import Folds
from cvkit.kit import Array
from cvkit_mixed.engine.design import RandomDesign, rows_matrix

# A scan accepts a deviance only if its slopes could halve without turning. A fold may take away
# half of that margin.
_LARGEST_FRACTION = 0.25


class Influence:
    """Each row's fraction of the sums of squares that shape the deviance.

    Those are the sums for the fixed effects, overall and within the levels of each factor, for
    the random effects' columns, and for the residuals.

    Args:
        design: The random-effects design.
        X: The fixed-effects design.
        weights: Each row's information on its linear predictor.
        residuals: (n, kinds), on the scale of the linear predictor.
    """

    def __init__(self, design: RandomDesign, X: Array, weights: Array, residuals: Array) -> None:
        root = np.sqrt(weights / weights.sum())[:, None]
        columns = [_orthonormal(root * X), root * residuals]
        for each in design.groupings:
            members = rows_matrix(each.codes[:, None], weights[:, None], each.levels).T
            means = members @ X / np.bincount(each.codes, weights)[:, None]
            columns += [_orthonormal(root * (X - means.take(each.codes, axis=0)))]
            columns += [root * each.columns]
        self._squares = np.hstack(columns)
        self._squares **= 2
        self._totals = np.ones(len(X)) @ self._squares

    def is_slight(self, held: Folds) -> Array:
        """Whether each split holds out only a small fraction of every sum."""
        starts = np.append(0, np.cumsum(held.sizes))
        rows = sparse.csr_array((np.ones(len(held.rows)), held.rows, starts), (len(held), held.n))
        return (rows @ self._squares <= _LARGEST_FRACTION * self._totals).all(axis=1)


def _orthonormal(columns: Array) -> Array:
    """A basis for standardised columns, without the directions that hold only rounding."""
    values, vectors = np.linalg.eigh(np.nan_to_num(columns.T @ columns))
    kept = values > 1e-12
    return columns @ (vectors[:, kept] / np.sqrt(values[kept]))
