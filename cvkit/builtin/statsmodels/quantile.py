"""QuantReg."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.regression.quantile_regression import QuantReg

from cvkit import ModelInfo
from cvkit.kit import (
    STOPPED_SHORT,
    Array,
    Basis,
    Effects,
    Estimate,
    Estimator,
    Kind,
    StatsmodelsFit,
    gram,
    solve_symmetric,
)

_TOLERANCE = 1e-6  # on residuals and on coefficients, as in statsmodels


@dataclass(frozen=True, eq=False)
class Quantile(Estimator):
    """Reweighted least squares from OLS. The minimum is often not unique, so the path matters."""

    q: float

    def fit(self, basis: Basis, start: Estimate | None) -> Estimate:
        X = np.asfortranarray(basis.matrix)
        coefficients = basis.whitener @ (self.y @ X @ basis.whitener)
        for _ in range(999):
            residuals = self.y - X @ coefficients
            weights = 1 / self.spread(residuals)
            step = solve_symmetric(gram(X, weights), (weights * residuals) @ X)
            coefficients = coefficients + step
            if abs(basis.to_design(step)).max(initial=0) <= _TOLERANCE:
                return Estimate(coefficients)
        return Estimate(coefficients, converged=False)

    def spread(self, residuals: Array) -> Array:
        """The reciprocals of the weights."""
        sizes = np.maximum(abs(residuals), _TOLERANCE)
        sizes *= 0.5 if self.q == 0.5 else 1 - self.q + (residuals < 0) * (2 * self.q - 1)
        return sizes

    def predict(self, X: Array, estimate: Estimate, kind: Kind, effects: Effects) -> Array:
        return X @ estimate.coefficients

    def resolution(self, estimate: Estimate) -> float:
        return 1e-3 * self.y.std()

    def native(self, X: pd.DataFrame, y: pd.Series, estimate: Estimate) -> Any:
        return QuantReg(y, X).fit(self.q)


def describe(result: Any, data: pd.DataFrame | None) -> ModelInfo:
    fit, params = StatsmodelsFit.of(result, data), np.asarray(result.params)
    estimator = Quantile({"y": fit.y}, result.q)

    def stopped_short() -> str | None:
        spread = estimator.spread(estimator.y - fit.predictors.fitted_matrix @ params)
        return (
            STOPPED_SHORT
            if np.isclose(np.mean(spread**2), result.history["mse"][-1], 1e-7, 0)
            else None
        )

    name = f"QuantReg (q = {result.q:g})"
    return fit.describe(estimator, Estimate(params), name=name, stopped_short=stopped_short)
