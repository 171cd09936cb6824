"""The entry point. It leaves importing scikit-learn to whoever made the estimator."""

import sys
from typing import TYPE_CHECKING, Any

import pandas as pd

import cvkit

if TYPE_CHECKING:
    from cvkit.kit import Array
    from cvkit_sklearn.model import Fit, Recipe


@cvkit.hookimpl
def cvkit_describe(
    model: Any, data: pd.DataFrame | None, response: Any, reserved: tuple[str, ...]
) -> cvkit.ModelInfo | None:
    base = sys.modules.get("sklearn.base")
    if base is None:
        return None
    if isinstance(model, type) and issubclass(model, base.BaseEstimator):
        raise TypeError(f"The model is the class {model.__name__}. Pass {model.__name__}().")
    if not isinstance(model, base.BaseEstimator):
        return None
    from cvkit_sklearn.describing import describe

    return describe(model, data, response, reserved)


@cvkit.hookimpl
def cvkit_response(model: "Recipe", data: pd.DataFrame) -> pd.Series:
    return data[model.response]


@cvkit.hookimpl
def cvkit_refit(model: "Recipe", data: pd.DataFrame) -> "Fit":
    return model.fit(data[model.features], model.target(data))


@cvkit.hookimpl
def cvkit_predict(model: "Fit", data: pd.DataFrame) -> "Array":
    return model.predict_frame(data)


@cvkit.hookimpl
def cvkit_fold_solver(model: "Recipe", data: pd.DataFrame) -> cvkit.FoldSolver:
    from cvkit_sklearn.folds import CloneFolds

    return CloneFolds(model, data)
