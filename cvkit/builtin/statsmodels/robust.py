"""RLM."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.robust.robust_linear_model import RLM
from statsmodels.robust.scale import HuberScale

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

_NORMAL_QUARTILE = 0.6744897501960817


@dataclass(frozen=True, eq=False)
class Robust(Estimator):
    """Reweighted least squares. It always starts from OLS, as some norms have several minima.

    Attributes:
        scale: ``"mad"``, a function that statsmodels accepts, or a fixed number.
        rescaled: Whether the scale is estimated again at each step.
    """

    norm: Any
    scale: Any
    rescaled: bool = True

    def fit(self, basis: Basis, start: Estimate | None) -> Estimate:
        X, y = basis.matrix, self.y
        coefficients = basis.whitener @ (y @ X @ basis.whitener)
        residuals = y - X @ coefficients
        scale, noise = self.scale_of(residuals, basis.rank), 1e-14 * abs(y).max()
        for _ in range(500):
            if scale <= noise:  # half the rows are fitted perfectly
                return Estimate(coefficients, state=noise)
            weights = self.norm.weights(residuals / scale)
            step = solve_symmetric(gram(X, weights), (weights * residuals) @ X)
            coefficients, change = coefficients + step, X @ step
            residuals -= change
            if self.rescaled:
                scale = self.scale_of(residuals, basis.rank)
            if change @ change < len(y) * (1e-9 * scale) ** 2:
                return Estimate(coefficients, state=scale)
        return Estimate(coefficients, state=scale, converged=False)

    def scale_of(self, residuals: Array, rank: int) -> float:
        n = len(residuals)
        if isinstance(self.scale, str):
            sizes = abs(residuals)
            sizes.partition(n // 2)
            middle = sizes[n // 2] if n % 2 else (sizes[: n // 2].max() + sizes[n // 2]) / 2
            return middle / _NORMAL_QUARTILE
        if isinstance(self.scale, HuberScale):
            return self.scale(n - rank, n, residuals)
        if not callable(self.scale):
            return self.scale
        try:  # statsmodels offers a function the model first
            return self.scale(pd.Series({"nobs": n, "df_resid": n - rank}), residuals)
        except TypeError:
            return self.scale(residuals) * np.sqrt(n / (n - rank))

    def predict(self, X: Array, estimate: Estimate, kind: Kind, effects: Effects) -> Array:
        return X @ estimate.coefficients

    def resolution(self, estimate: Estimate) -> float:
        return 1e-4 * estimate.state + 1e-10 * abs(self.y).max()

    def native(self, X: pd.DataFrame, y: pd.Series, estimate: Estimate) -> Any:
        fixed = isinstance(self.scale, float)
        options = {"start_scale": self.scale} if fixed else {"scale_est": self.scale}
        return RLM(y, X, self.norm).fit(update_scale=self.rescaled, **options)


def describe(result: Any, data: pd.DataFrame | None) -> ModelInfo:
    fit, model = StatsmodelsFit.of(result, data), result.model
    params, y, scale = (
        np.asarray(result.params),
        fit.y,
        result.fit_options["scale_est"],
    )
    fixed = scale == "fixed"
    estimator = Robust({"y": y}, model.M, float(result.scale) if fixed else scale, not fixed)
    if not fixed:
        # update_scale is not recorded, but without it the scale is still that of the first step.
        X, rank = fit.predictors.fitted_matrix, round(model.df_model + 1)
        first, last = (
            estimator.scale_of(y - X @ b, rank) for b in (result.fit_history["params"][1], params)
        )
        if np.isclose(first, result.scale, 1e-9, 0) and not np.isclose(last, result.scale, 1e-9, 0):
            estimator = replace(estimator, rescaled=False)

    def stopped_short() -> str | None:
        *_, before, last = result.fit_history["params"]
        moved = np.sqrt(np.mean((fit.predictors.fitted_matrix @ (last - before)) ** 2))
        return STOPPED_SHORT if moved > 1e-6 * result.scale else None

    name = f"RLM ({type(model.M).__name__})"
    return fit.describe(estimator, Estimate(params), name=name, stopped_short=stopped_short)
