"""Expectile regression. It stands in for somebody else's library, and knows nothing of cvkit."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import patsy


def fit_arrays(X: np.ndarray, y: np.ndarray, level: float) -> np.ndarray:
    """Least squares, with the weight ``level`` above the fit and ``1 - level`` below it."""
    coefficients = np.linalg.lstsq(X, y)[0]
    for _ in range(100):
        roots = np.sqrt(np.where(y > X @ coefficients, level, 1 - level))
        previous, coefficients = coefficients, np.linalg.lstsq(X * roots[:, None], y * roots)[0]
        if np.allclose(X @ previous, X @ coefficients, rtol=0, atol=1e-10 * abs(y).max()):
            return coefficients
    raise ValueError(f"The fit at level={level} did not converge. Use a level nearer to 0.5.")


@dataclass
class ExpectileFit:
    """It keeps its coefficients and the way to code a row, but none of its data."""

    formula: str
    level: float
    codings: list[patsy.DesignInfo]
    coefficients: np.ndarray

    def predict(self, data: pd.DataFrame) -> pd.Series:
        [X] = patsy.build_design_matrices(self.codings[1:], data, return_type="dataframe")
        return X @ self.coefficients


def fit_expectile(formula: str, data: pd.DataFrame, level: float) -> ExpectileFit:
    y, X = patsy.dmatrices(formula, data, eval_env=1)  # which drops incomplete rows
    coefficients = fit_arrays(np.asarray(X), np.asarray(y)[:, 0], level)
    return ExpectileFit(formula, level, [y.design_info, X.design_info], coefficients)
