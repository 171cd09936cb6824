"""GLS."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg
from statsmodels.regression.linear_model import GLS

from cvkit import ModelInfo
from cvkit.builtin.statsmodels.linear import LeastSquares, describe_weighted
from cvkit.builtin.statsmodels.normal import NORMAL_KINDS, NORMAL_MEASURES, normal_prediction
from cvkit.kit import (
    STOPPED_SHORT,
    Array,
    Basis,
    Effects,
    Estimate,
    Estimator,
    Kind,
    StatsmodelsFit,
)


@dataclass(frozen=True, eq=False)
class Covariance:
    """The errors' covariance on all rows, and its Cholesky factor's inverse."""

    sigma: Array
    whitener: Array

    @cached_property
    def precision(self) -> Array:
        return self.whitener.T @ self.whitener

    def whitened(self, columns: Array, rows: Array) -> tuple[Array, float]:
        """Columns whose cross-products are those under ``sigma[rows, rows]``, and its log det."""
        absent = np.bincount(rows, minlength=len(self.sigma)) == 0
        if absent.sum() + len(rows) > len(absent):
            raise ValueError("GLS cannot train on a row twice: its covariance would be singular.")
        if absent.sum() > len(rows) // 4:
            factor = np.linalg.cholesky(self.sigma.take(rows, 0).take(rows, 1))
            return linalg.solve_triangular(factor, columns, lower=True), _log_det(factor)
        # Leaving rows out is giving each a free parameter, which whitening all rows lets us
        # project away without factoring again.
        padded = np.zeros((len(absent), columns.shape[1]))
        padded[rows] = columns
        whitened, log_det = self.whitener @ padded, -_log_det(self.whitener)
        if not absent.any():
            return whitened, log_det
        free = self.whitener[:, absent]
        factor = np.linalg.cholesky(self.precision[absent][:, absent])
        whitened -= free @ linalg.cho_solve((factor, True), free.T @ whitened)
        return whitened, log_det + _log_det(factor)


def _log_det(factor: Array) -> float:
    return float(2 * np.log(abs(factor.diagonal())).sum())


class GLSState(NamedTuple):
    variance: float
    log_likelihood: float


@dataclass(frozen=True, eq=False)
class Generalized(Estimator):
    """The case ``"row"`` indexes the covariance. Predictions are marginal, as statsmodels' are."""

    covariance: Covariance

    kinds, penalised = NORMAL_KINDS, False

    @property
    def measures(self) -> dict[str, str]:
        return NORMAL_MEASURES

    def fit(self, basis: Basis, start: Estimate | None) -> Estimate:
        joined = np.column_stack([basis.matrix, self.y])
        whitened, log_det = self.covariance.whitened(joined, self.cases["row"])
        inner = Basis.of(whitened[:, :-1])
        found = LeastSquares({"y": whitened[:, -1]}).fit(inner, None)
        n, total = len(self.y), found.state.sum_of_squares
        with np.errstate(all="ignore"):
            log_likelihood = -(n * (np.log(2 * np.pi * total / n) + 1) + log_det) / 2
            state = GLSState(np.divide(total, n - inner.rank), log_likelihood)
        return Estimate(inner.to_design(found.coefficients), state=state)

    def completed(self, X: Array, estimate: Estimate) -> Estimate:
        return estimate._replace(state=self.fit(Basis.of(X), None).state)

    def predict(self, X: Array, estimate: Estimate, kind: Kind, effects: Effects) -> Array:
        mean = X @ estimate.coefficients
        if kind == "mean":
            return mean
        spread = self.covariance.sigma.diagonal()
        spread = spread[self.cases["row"]] if "row" in self.cases else spread.mean()
        return normal_prediction(
            kind, mean, self.cases.get("y", mean), estimate.state.variance * spread, None
        )

    def log_likelihood(self, X: Array, estimate: Estimate) -> float:
        return estimate.state.log_likelihood

    def resolution(self, estimate: Estimate) -> float:
        return 1e-5 * self.y.std()

    def native(self, X: pd.DataFrame, y: pd.Series, estimate: Estimate) -> Any:
        rows = self.cases["row"]
        return GLS(y, X, self.covariance.sigma[np.ix_(rows, rows)]).fit()


def describe(result: Any, data: pd.DataFrame | None) -> ModelInfo:
    model = result.model
    if model.sigma is None or np.ndim(model.sigma) < 2:
        return describe_weighted(result, data, None if model.sigma is None else 1 / model.sigma)
    fit = StatsmodelsFit.of(result, data)
    y = fit.y
    if len(getattr(model.data, "missing_row_idx", ())):
        raise ValueError(
            "This GLS dropped rows with missing values after it had factored sigma, so it is not "
            "the GLS fit of the rows that remain. Drop those rows from the data and from sigma, "
            "and fit again."
        )
    estimator = Generalized(
        {"y": y, "row": np.arange(len(y))}, Covariance(model.sigma, model.cholsigmainv)
    )
    estimate = Estimate(np.asarray(result.params))

    def stopped_short() -> str | None:
        pairs = [(model.endog, model.wendog), (model.exog, model.wexog)]
        unchanged = all(np.allclose(model.whiten(now), then, 1e-9, 0) for now, then in pairs)
        return STOPPED_SHORT if unchanged else None

    return fit.describe(
        estimator,
        estimate,
        stopped_short=stopped_short,
        confirm=lambda _: False,  # nothing iterates, so only ill conditioning excuses a gap
        independent=False,
    )
