"""Fitting a GLM to many sets of columns at once, for stepwise selection."""

import numpy as np

from cvkit.builtin.statsmodels.glm_rows import GLMRows
from cvkit.kit import Array, ColumnSearch, IteratedSearch, blocks, gram


class GLMSearch(IteratedSearch):
    def __init__(self, rows: GLMRows, X: Array, one_by_one: ColumnSearch) -> None:
        super().__init__(X, one_by_one)
        self._rows, self._offset = rows, rows.per_row("offset", default=0)
        self.bend = 1.0 if rows.family.self_concordant else None

    def _eta(self, linear: Array | None) -> Array:
        return (
            self._rows.family.starting_eta(self._rows.y)
            if linear is None
            else linear + self._offset
        )

    def expand(self, X: Array, linear: Array | None) -> tuple[Array, Array]:
        rows, eta = self._rows, self._eta(linear)
        weights = rows.weigh(rows.family.fisher(eta))
        working = weights * (eta - self._offset) + rows.scores(eta, slice(None))
        return gram(X, weights), working @ X

    def scores(self, X: Array, coefficients: Array) -> Array:
        rows, total = self._rows, np.zeros(coefficients.shape)
        for block in blocks(len(X), len(coefficients)):
            total += rows.scores(rows.etas(coefficients, X, block), block) @ X[block]
        return total

    def log_likelihoods(self, X: Array, coefficients: Array) -> Array:
        rows, parts = self._rows, blocks(len(coefficients), len(X))
        etas = (rows.etas(coefficients[part], X, slice(None)) for part in parts)
        return np.concatenate([rows.profile_log_likelihood(eta) for eta in etas])

    def dispersion(self, linear: Array | None) -> float:
        return self._rows.precision_scale(self._eta(linear))
