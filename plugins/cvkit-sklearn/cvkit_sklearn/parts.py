"""Looking inside an estimator that is made of others."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline

_PLAIN = (type(None), str, int, float, range, slice, np.ndarray, np.generic, np.dtype)


def is_estimator(part: Any) -> bool:
    return hasattr(part, "get_params") and not isinstance(part, type)


def is_search(part: Any) -> bool:
    return isinstance(part, BaseSearchCV)


def module_of(part: Any) -> str:
    return getattr(part, "__module__", None) or ""


def is_from_sklearn(part: Any) -> bool:
    return module_of(part).startswith("sklearn.")


def parts_of(thing: Any) -> Iterator[Any]:
    """An estimator, and each estimator, splitter, function or other object in its parameters.

    It goes to any depth, and through the candidates of a search.
    """
    if isinstance(thing, dict | list | tuple):
        for each in thing.values() if isinstance(thing, dict) else thing:
            yield from parts_of(each)
    elif not (isinstance(thing, _PLAIN) or (isinstance(thing, type) and issubclass(thing, _PLAIN))):
        yield thing
        if is_estimator(thing):
            yield from parts_of(thing.get_params(deep=False))
        elif isinstance(thing, partial):
            yield from parts_of([thing.func, thing.args, thing.keywords])


def last_step(estimator: Any) -> Any:
    return last_step(estimator.steps[-1][1]) if isinstance(estimator, Pipeline) else estimator


def first_step(estimator: Any) -> Any:
    """The part of a fitted estimator that receives the data."""
    if isinstance(estimator, Pipeline):
        steps = [step for _, step in estimator.steps if is_estimator(step)]
        return first_step(steps[0]) if steps else estimator
    if is_search(estimator) and hasattr(estimator, "best_estimator_"):
        return first_step(estimator.best_estimator_)
    return estimator


def is_fitted(estimator: Any) -> bool:
    """Whether it holds something learned, which by convention has a name that ends in ``_``."""
    attributes = getattr(last_step(estimator), "__dict__", {})
    return any(
        name.endswith("_") and not name.startswith("__") and value is not None
        for name, value in attributes.items()
    )


def name_of_estimator(estimator: Any) -> str:
    last = type(last_step(estimator)).__name__
    return f"Pipeline ({last})" if isinstance(estimator, Pipeline) else last
