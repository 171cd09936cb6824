# --8<-- [start:model]
"""A model: ridge regression, with a fixed penalty and a free intercept."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import cvkit


@dataclass
class Ridge:
    data: pd.DataFrame
    y: str
    xs: list[str]
    penalty: float

    def __post_init__(self) -> None:
        self.data = self.data.dropna(subset=[self.y, *self.xs])
        X = self.design(self.data)
        self.gram = X.T @ X + np.diag([0, *[self.penalty] * len(self.xs)])
        self.coefficients = np.linalg.solve(self.gram, X.T @ self.data[self.y].to_numpy(float))

    def design(self, data: pd.DataFrame) -> np.ndarray:
        return np.column_stack([np.ones(len(data)), data[self.xs].to_numpy(float)])


@cvkit.hookimpl
def cvkit_describe(model: object) -> cvkit.ModelInfo | None:
    if not isinstance(model, Ridge):
        return None
    return cvkit.ModelInfo(data=model.data, response=model.y, n_parameters=len(model.coefficients))


@cvkit.hookimpl
def cvkit_response(model: Ridge, data: pd.DataFrame) -> pd.Series:
    return data[model.y]


@cvkit.hookimpl
def cvkit_refit(model: Ridge, data: pd.DataFrame) -> Ridge:
    return Ridge(data, model.y, model.xs, model.penalty)


@cvkit.hookimpl
def cvkit_predict(model: Ridge, data: pd.DataFrame) -> np.ndarray:
    return model.design(data) @ model.coefficients


# --8<-- [end:model]
# --8<-- [start:solver]
class RidgeFolds(cvkit.FoldSolver):
    """Takes each split's held-out rows out of the normal equations."""

    method = "ridge downdate"

    def __init__(self, model: Ridge) -> None:
        self.X, self.gram = model.design(model.data), model.gram
        self.y = model.data[model.y].to_numpy(float)
        self.moments = self.X.T @ self.y

    def solve(self, folds: cvkit.Folds) -> cvkit.Solution:
        X, y = self.X, self.y
        grams = np.array([self.gram - X[rows].T @ X[rows] for rows in folds.held])
        moments = np.array([self.moments - X[rows].T @ y[rows] for rows in folds.held])

        scales = self.gram.diagonal() ** -0.5
        declined = np.linalg.eigvalsh(grams * np.outer(scales, scales))[:, 0] < 1e-8
        grams[declined] = self.gram  # cvkit refits these, and ignores what is given for them
        coefficients = np.linalg.solve(grams, moments[..., None])[..., 0]
        return cvkit.Solution(
            predict=lambda kind, block: coefficients @ X[block].T,
            held_out=lambda kind: (coefficients[folds.owner] * X[folds.rows]).sum(axis=1),
            declined=declined,
        )


@cvkit.hookimpl
def cvkit_fold_solver(model: Ridge, data: pd.DataFrame) -> RidgeFolds:
    return RidgeFolds(cvkit_refit(model, data))


# --8<-- [end:solver]
