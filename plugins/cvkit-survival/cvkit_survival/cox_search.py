"""Fitting Cox's model to many sets of columns at once, for stepwise selection."""

import numpy as np

from cvkit.kit import Array, ColumnSearch, IteratedSearch
from cvkit_survival.cox_folds import SortedDesign


class CoxSearch(IteratedSearch):
    bend = 2.0  # the information changes with the range of the rows' moves
    most_inflation = 1e6

    def __init__(self, design: SortedDesign, is_free: Array, one_by_one: ColumnSearch) -> None:
        super().__init__(design.matrix, one_by_one, is_free)
        self._sets, self._offset = design.sets, 0 if design.offset is None else design.offset

    def expand(self, X: Array, linear: Array | None) -> tuple[Array, Array]:
        linear = np.zeros(len(X)) if linear is None else linear
        # The last fit may have had other columns, so its linear predictor is one more.
        joined = np.column_stack([X, linear])
        score, information = self._sets.derivatives(joined, linear + self._offset, np.ones(len(X)))
        target, information = (score + information[-1])[:-1], information[:-1, :-1]
        # A column that is constant within strata has only rounding error for information.
        information[information.diagonal() <= 1e-8 * np.einsum("np,np->p", X, X)] = np.nan
        return information, target

    def scores(self, X: Array, coefficients: Array) -> Array:
        eta = coefficients @ X.T + self._offset
        return self._sets.residuals(eta, np.ones(eta.shape)) @ X

    def log_likelihoods(self, X: Array, coefficients: Array) -> Array:
        eta = coefficients @ X.T + self._offset
        return self._sets.log_likelihoods(eta, np.ones(eta.shape))
