"""Which folds hold out too little of anything to change the shape of the likelihood."""

import numpy as np

from cvkit import Folds
from cvkit.kit import Array
from cvkit_mixed.engine.design import RandomDesign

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
        residuals: (kinds, n), on the scale of the linear predictor.
    """

    def __init__(self, design: RandomDesign, X: Array, weights: Array, residuals: Array) -> None:
        self._weights, columns = weights / weights.sum(), np.ascontiguousarray(X.T)
        parts = [self._orthonormal(columns), residuals]
        for each in design.groupings:
            totals = np.bincount(each.codes, weights)
            means = np.array([np.bincount(each.codes, weights * x) / totals for x in columns])
            within = columns - means.reshape(-1, each.levels).take(each.codes, axis=1)
            parts += [self._orthonormal(within), each.columns.T]
        self._squares = np.concatenate(parts)
        self._squares **= 2
        self._squares *= self._weights
        self._limits = _LARGEST_FRACTION * self._squares.sum(axis=1, keepdims=True)

    def is_slight(self, held: Folds) -> Array:
        """Whether each split, which is not empty, holds out only a small fraction of every sum."""
        sums = np.add.reduceat(self._squares.take(held.rows, axis=1), held.bounds[:-1], axis=1)
        return (sums <= self._limits).all(axis=0)

    def _orthonormal(self, columns: Array) -> Array:
        """A basis for standardised columns, (p, n), without directions that hold only rounding."""
        values, vectors = np.linalg.eigh(np.nan_to_num((columns * self._weights) @ columns.T))
        kept = values > 1e-12
        return (vectors[:, kept] / np.sqrt(values[kept])).T @ columns
