"""Taking per-row arguments through Pipelines and searches to the estimator that reads them."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from sklearn import get_config
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline

from cvkit.kit import Array
from cvkit_sklearn.parts import is_estimator, is_search, parts_of


def is_routing() -> bool:
    """Whether scikit-learn itself routes arguments, by the requests that the user has set."""
    return bool(get_config()["enable_metadata_routing"])


def for_fit(estimator: Any, arguments: Mapping[str, Array]) -> dict[str, Array]:
    """The arguments under the names that the estimator's ``fit`` knows them by."""
    prefix = "" if is_routing() else _path_to_last_step(estimator)
    return {name if "__" in name else prefix + name: values for name, values in arguments.items()}


def _path_to_last_step(estimator: Any) -> str:
    if isinstance(estimator, Pipeline):
        name, step = estimator.steps[-1]
        return f"{name}__{_path_to_last_step(step)}"
    if isinstance(estimator, TransformedTargetRegressor):
        return _path_to_last_step(estimator.regressor)
    return _path_to_last_step(estimator.estimator) if is_search(estimator) else ""


def needed_to_predict(estimator: Any, names: Iterable[str]) -> dict[str, str]:
    """Those arguments of ``fit`` that ``predict`` takes too, each with its name there.

    Weights are left out: given them, glum predicts totals and not means.
    """
    wanted = {name: name.rpartition("__")[2] for name in names}
    wanted = {name: short for name, short in wanted.items() if short != "sample_weight"}
    if not wanted:
        return {}
    predictors = [p for p in parts_of(estimator) if is_estimator(p) and hasattr(p, "predict")]
    taken = {name for each in predictors for name in inspect.signature(each.predict).parameters}
    return {name: short for name, short in wanted.items() if short in taken}


def innermost(fitted: Any, X: Any) -> tuple[Any, Any]:
    """The estimator that predicts, inside any searches and Pipelines, and what it gets of ``X``."""
    if is_search(fitted):
        return innermost(fitted.best_estimator_, X)
    if isinstance(fitted, Pipeline):
        return innermost(fitted[-1], fitted[:-1].transform(X) if len(fitted) > 1 else X)
    return fitted, X
