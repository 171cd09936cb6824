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
    MatrixFit,
    StatsmodelsFit,
    gram,
    solve_symmetric,
)

_TOLERANCE = 1e-6  # on residuals and on coefficients, as in statsmodels


@dataclass(frozen=True, eq=False)
class Quantile(Estimator):
    """Reweighted least squares from OLS. The minimum is often not unique, so the path matters.

    Attributes:
        tolerance: On the change in the coefficients, for a response of ordinary size.
    """

    q: float
    tolerance: float = _TOLERANCE

    penalised = False

    @property
    def kinds(self) -> tuple[Kind, ...]:  # type: ignore[override]
        return "mean", f"quantile@{self.q:.12g}"

    @property
    def predicts_probability(self) -> bool:
        return False

    def fit(self, basis: Basis, start: Estimate | None) -> Estimate:
        X = np.asfortranarray(basis.matrix)
        coefficients = basis.whitener @ (self.y @ X @ basis.whitener)
        size = float(abs(self.y - X @ coefficients).mean()) or 1.0
        # statsmodels' tolerances are absolute. They are kept where they suit, to follow its path.
        unit = 1.0 if 0.05 < size < 1000 else size / 1000
        for _ in range(5000):
            residuals = self.y - X @ coefficients
            weights = 1 / self.spread(residuals, _TOLERANCE * unit)
            step = solve_symmetric(gram(X, weights), (weights * residuals) @ X)
            coefficients = coefficients + step
            moved = np.sqrt(abs(step @ basis.gram @ step) / len(X)) / size
            small = abs(basis.to_design(step)).max(initial=0) <= self.tolerance * unit
            if moved <= (1e-5 if small else 1e-10):  # whatever the predictors' units
                return Estimate(coefficients)
        return Estimate(coefficients, converged=False)

    def spread(self, residuals: Array, floor: float = _TOLERANCE) -> Array:
        """The reciprocals of the weights."""
        sizes = np.maximum(abs(residuals), floor)
        sizes *= 0.5 if self.q == 0.5 else 1 - self.q + (residuals < 0) * (2 * self.q - 1)
        return sizes

    def loss(self, y: Array, predicted: Array) -> Array:
        """The pinball loss, which the fit minimises."""
        return (y - predicted) * (self.q - (y < predicted))

    def predict(self, X: Array, estimate: Estimate, kind: Kind, effects: Effects) -> Array:
        return X @ estimate.coefficients

    def resolution(self, estimate: Estimate) -> float:
        return 1e-3 * self.y.std()

    def native(self, X: pd.DataFrame, y: pd.Series, estimate: Estimate) -> Any:
        return QuantReg(y, X).fit(self.q)


def describe(result: Any, data: pd.DataFrame | None) -> ModelInfo:
    fit, params = StatsmodelsFit.of(result, data), np.asarray(result.params)
    # p_tol is not recorded, but a fit that went on past the default must have had a smaller one.
    steps = abs(np.diff(result.history["params"][-3:], axis=0)).max(axis=1)
    tolerance = float(steps[-1]) if len(steps) == 2 and steps[0] <= _TOLERANCE else _TOLERANCE
    estimator = Quantile({"y": fit.y}, result.q, tolerance)

    def stopped_short() -> str | None:
        spread = estimator.spread(estimator.y - fit.predictors.fitted_matrix @ params)
        return (
            STOPPED_SHORT
            if np.isclose(np.mean(spread**2), result.history["mse"][-1], 1e-7, 0)
            else None
        )

    def confirm(ours: MatrixFit) -> bool:
        """It takes no starting values. But the loss is convex, so no higher is no further off."""
        own, given = (
            estimator.loss(estimator.y, ours.X @ each).sum()
            for each in (ours.estimate.coefficients, params)
        )
        return bool(own <= given * (1 + 1e-6))

    return fit.describe(
        estimator,
        Estimate(params),
        name=f"QuantReg (q = {result.q:g})",
        stopped_short=stopped_short,
        confirm=confirm,
        criterion=f"pinball@{result.q:.12g}",
    )
