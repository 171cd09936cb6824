"""The entry point. It leaves importing scikit-learn to whoever made the estimator or metric."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

import cvkit
from cvkit_sklearn.wrapper import WithColumns

if TYPE_CHECKING:
    from cvkit.kit import Array, Kind
    from cvkit_sklearn.model import Fit, Recipe


@cvkit.hookimpl
def cvkit_describe(
    model: Any, data: pd.DataFrame | None, response: Any, reserved: tuple[str, ...]
) -> cvkit.ModelInfo | None:
    is_wrapped = isinstance(model, WithColumns)
    estimator, columns = (model.estimator, model.columns) if is_wrapped else (model, {})
    base = getattr(sys.modules.get("sklearn.base"), "BaseEstimator", ())
    if isinstance(estimator, type) and issubclass(estimator, base):
        raise TypeError(
            f"The model is the class {estimator.__name__}. Pass {estimator.__name__}()."
        )
    if isinstance(estimator, base):
        from cvkit_sklearn.describing import describe

        return describe(estimator, columns, data, response, reserved)
    if is_wrapped:
        raise TypeError(
            f"WithColumns holds a {type(estimator).__name__}, which is not a scikit-learn "
            "estimator. Pass that model by itself."
        )
    return None


@cvkit.hookimpl
def cvkit_response(model: "Recipe", data: pd.DataFrame) -> "Array":
    return model.target(data)


@cvkit.hookimpl
def cvkit_refit(model: "Recipe", data: pd.DataFrame, clusters: "Array | None") -> "Fit":
    return model.fit_frame(data, clusters)


@cvkit.hookimpl
def cvkit_predict(model: "Fit", data: pd.DataFrame, kind: "Kind") -> "Array":
    return model.predict_frame(data, kind)


@cvkit.hookimpl
def cvkit_fold_solver(
    model: "Recipe", data: pd.DataFrame, clusters: "Array | None"
) -> cvkit.FoldSolver:
    from cvkit_sklearn.folds import CloneFolds

    return CloneFolds(model, data, clusters)


@cvkit.hookimpl
def cvkit_adapt_criterion(criterion: Any) -> cvkit.Criterion | None:
    if not isinstance(criterion, str) and "sklearn.metrics" not in sys.modules:
        return None
    from cvkit_sklearn.criteria import adapt

    return adapt(criterion)


@cvkit.hookimpl
def cvkit_worker_settings() -> Callable[[], AbstractContextManager[Any]] | None:
    sklearn = sys.modules.get("sklearn")
    return None if sklearn is None else partial(sklearn.config_context, **sklearn.get_config())
