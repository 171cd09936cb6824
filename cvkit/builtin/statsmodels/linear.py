"""OLS and WLS."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import OLS, WLS

from cvkit import Design, FoldSolver, ModelInfo
from cvkit.builtin.statsmodels.linear_folds import LinearFolds
from cvkit.builtin.statsmodels.normal import (
    NORMAL_KINDS,
    NORMAL_MEASURES,
    normal_prediction,
    weighted,
)
from cvkit.kit import (
    STOPPED_SHORT,
    Array,
    Basis,
    ColumnSearch,
    Effects,
    Estimate,
    Estimator,
    Kind,
    StatsmodelsFit,
    blocks,
    collecting,
    inflation,
    whiten,
)


class Residuals(NamedTuple):
    values: Array
    score: Array
    sum_of_squares: float
    variance: float


@dataclass(frozen=True, eq=False)
class LeastSquares(Estimator):
    """Ordinary or weighted least squares."""

    kinds = NORMAL_KINDS
    least_squares, penalised = True, False

    @property
    def measures(self) -> dict[str, str]:
        return NORMAL_MEASURES

    def fit(self, basis: Basis, start: Estimate | None) -> Estimate:
        X, whitener = basis.matrix, basis.whitener
        if start is None:
            coefficients = whitener @ (weighted(self.y, self.weights) @ X @ whitener)
        else:
            coefficients = start.coefficients
        # Solving again for what the residuals still hold wins back the normal equations' digits.
        for _ in range(2):
            residuals = self._residuals(X, coefficients)
            step = residuals.score @ whitener
            if step @ step <= 1e-20 * residuals.sum_of_squares:
                return Estimate(coefficients, state=residuals)
            coefficients = coefficients + whitener @ step
        return Estimate(coefficients, state=self._residuals(X, coefficients))

    def _residuals(self, X: Array, coefficients: Array) -> Residuals:
        values, score = np.empty(len(X)), np.zeros(X.shape[1])
        for block in blocks(len(X), X.shape[1], 2**19):  # each block is read twice, from the cache
            part = np.subtract(self.y[block], X[block] @ coefficients, out=values[block])
            score += (part if self.weights is None else part * self.weights[block]) @ X[block]
        total = float(weighted(values, self.weights) @ values)
        return Residuals(
            values, score, total, total / (len(X) - X.shape[1]) if len(X) > X.shape[1] else np.nan
        )

    def completed(self, X: Array, estimate: Estimate) -> Estimate:
        return estimate._replace(state=self._residuals(X, estimate.coefficients))

    def predict(self, X: Array, estimate: Estimate, kind: Kind, effects: Effects) -> Array:
        mean = X @ estimate.coefficients
        if kind == "mean":
            return mean
        return normal_prediction(
            kind, mean, self.cases.get("y", mean), estimate.state.variance, self.weights
        )

    def log_likelihood(self, X: Array, estimate: Estimate) -> float:
        return -self._deviance(estimate.state.sum_of_squares) / 2

    def _deviance(self, sum_of_squares: Any) -> Any:
        weights = np.ones(len(self.y)) if self.weights is None else self.weights[self.weights > 0]
        # Below rounding error, one perfect fit is no better than another.
        floor = 1e-28 * (weighted(self.y, self.weights) @ self.y) + 1e-300
        variance = np.maximum(sum_of_squares, floor) / len(weights)
        return len(weights) * (np.log(2 * np.pi * variance) + 1) - np.log(weights).sum()

    def search(self, design: Design) -> ColumnSearch:
        # The triangular factor has the same cross-products as the rows, and far fewer of them.
        joined = np.column_stack([design.matrix, self.y])
        if self.weights is not None:
            joined *= np.sqrt(self.weights)[:, None]
        triangle: Any = np.linalg.qr(joined, mode="r")
        reduced = LeastSquares({"y": triangle[:, -1]})

        def fit_each(sets: Sequence[Sequence[int]]) -> tuple[Array, Array]:
            bases = [Basis.of(triangle[:, list(columns)]) for columns in sets]
            totals = [reduced.fit(basis, None).state.sum_of_squares for basis in bases]
            return self._deviance(np.array(totals)), np.array([basis.rank for basis in bases])

        return fit_each

    def resolution(self, estimate: Estimate) -> float:
        total = len(self.y) if self.weights is None else self.weights.sum()
        return (
            1e-6 * np.sqrt(estimate.state.sum_of_squares / total) + 1e-10 * abs(self.y[:99]).max()
        )

    def solver(
        self, basis: Basis, estimate: Estimate, approximate: bool, effects: Effects
    ) -> FoldSolver | None:
        if not basis.rank:
            return None
        return LinearFolds(
            basis, self.y, self.weights, estimate.coefficients, estimate.state.values
        )

    def native(self, X: pd.DataFrame, y: pd.Series, estimate: Estimate) -> Any:
        return (OLS(y, X) if self.weights is None else WLS(y, X, self.weights)).fit()


def describe(result: Any, data: pd.DataFrame | None) -> ModelInfo:
    model = result.model
    # OLS keeps a weights argument that it ignores.
    return describe_weighted(result, data, model.weights if type(model) is WLS else None)


def describe_weighted(result: Any, data: pd.DataFrame | None, weights: Any) -> ModelInfo:
    fit = StatsmodelsFit.of(result, data)
    y, params = fit.y, fit.params
    cases = {"y": y}
    if weights is not None and (np.asarray(weights) != 1).any():
        cases["weights"] = np.broadcast_to(np.asarray(weights, dtype=float), y.shape).copy()
    estimator = LeastSquares(cases)

    def stopped_short() -> str | None:
        X, weights = fit.predictors.fitted_matrix, estimator.weights
        with collecting():
            replica = WLS(y, X, 1.0 if weights is None else weights)
            again = replica.fit(method="qr" if hasattr(result.model, "exog_Q") else "pinv")
        unchanged = abs(X @ (again.params - params)).max() <= 1e-6 * abs(y).max()
        return STOPPED_SHORT if unchanged else None

    return fit.describe(
        estimator,
        Estimate(params),
        gram=_known_gram(result),
        stopped_short=stopped_short,
        # Nothing iterates, but the pseudo-inverse can miss an aliased column, and magnify rounding.
        confirm=lambda ours: ours.basis.null is not None,
    )


def _known_gram(result: Any) -> Array | None:
    """``X'WX`` from the inverse that the fit already holds, if that keeps enough digits."""
    inverse = getattr(result.model, "normalized_cov_params", None)
    if inverse is None or len(result.model.endog) < 5000:
        return None
    root = whiten(np.asarray(inverse))
    return root @ root.T if root is not None and inflation(inverse, root) < 1e5 else None
