"""RLM."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.robust import norms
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
    MatrixFit,
    MatrixModel,
    StatsmodelsFit,
    collecting,
    gram,
    solve_symmetric,
)

_NORMAL_QUARTILE = 0.6744897501960817
_CONVEX_NORMS = (norms.HuberT, norms.LeastSquares)


@dataclass(frozen=True, eq=False)
class Robust(Estimator):
    """Reweighted least squares. It always starts from OLS, as some norms have several minima.

    Attributes:
        scale: ``"mad"``, a ``HuberScale`` or a fixed number; or any other function that
            statsmodels accepts, which then does the fitting.
        rescaled: Whether the scale is estimated again at each step.
    """

    norm: Any
    scale: Any
    rescaled: bool = True

    penalised = False

    @property
    def predicts_probability(self) -> bool:
        return False

    def fit(self, basis: Basis, start: Estimate | None) -> Estimate:
        X, y = basis.matrix, self.y
        if callable(self.scale) and type(self.scale) is not HuberScale:
            with collecting():  # standardised residuals make its tolerance free of units
                result = self._native(X, y, conv="sresid", maxiter=500)
            converged = result.fit_history["iteration"] < 500
            return Estimate(result.params, state=result.scale, converged=converged)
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
        return self.scale(n - rank, n, residuals) if callable(self.scale) else self.scale

    def predict(self, X: Array, estimate: Estimate, kind: Kind, effects: Effects) -> Array:
        return X @ estimate.coefficients

    def resolution(self, estimate: Estimate) -> float:
        return 1e-4 * estimate.state + 1e-10 * abs(self.y).max()

    def native(self, X: pd.DataFrame, y: pd.Series, estimate: Estimate) -> Any:
        return self._native(X, y)

    def _native(self, X: Any, y: Any, **options: Any) -> Any:
        return RLM(y, X, self.norm).fit(**self.settings, **options)

    @property
    def settings(self) -> dict[str, Any]:
        """As `RLM.fit` takes them."""
        name = "start_scale" if isinstance(self.scale, float) else "scale_est"
        return {name: self.scale, "update_scale": self.rescaled}


def describe(result: Any, data: pd.DataFrame | None) -> ModelInfo:
    fit, model = StatsmodelsFit.of(result, data), result.model
    params, y, X = np.asarray(result.params), fit.y, fit.predictors.fitted_matrix
    scale, start = result.fit_options["scale_est"], result.fit_history["params"][1]
    if scale == "fixed":
        estimator = Robust({"y": y}, model.M, float(result.scale), rescaled=False)
    else:
        # update_scale is not recorded, but without it the scale is still that of the first step.
        first, last = (model._estimate_scale(y - X @ b, scale) for b in (start, params))
        same_as_first, same_as_last = np.isclose([first, last], result.scale, 1e-9, 0)
        estimator = Robust({"y": y}, model.M, scale, bool(same_as_last or not same_as_first))

    def settle(template: MatrixModel) -> MatrixModel:
        harmless = type(model.M) in _CONVEX_NORMS and (estimator.rescaled or scale == "fixed")
        if not harmless and not np.allclose(
            X @ start, X @ (model.pinv_wexog @ y), 0, 1e-6 * np.ptp(y)
        ):
            raise ValueError(
                f"This RLM began from start_params, as an MM-estimator does, and with "
                f"{type(model.M).__name__} its answer depends on them. cvkit cannot choose them "
                "again in each fold. Pass a function of the training rows."
            )
        return template

    def stopped_short() -> str | None:
        count = result.fit_history["iteration"]
        same = fit.replays(start_params=start, maxiter=count, tol=-1, **estimator.settings)
        return STOPPED_SHORT if same else None

    def confirm(ours: MatrixFit) -> bool:
        return fit.stays_at(ours, **estimator.settings | {"start_scale": ours.estimate.state})

    return fit.describe(
        estimator,
        Estimate(params),
        name=f"RLM ({type(model.M).__name__})",
        stopped_short=stopped_short,
        confirm=confirm,
        settle=settle,
    )
