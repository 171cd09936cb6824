"""Finding what an estimator has already learned, and a clone would keep.

Fitted attributes and warm starts need no check, because a clone has neither.
"""

import inspect
from collections.abc import Sequence
from typing import Any

from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator

from cvkit import UnsupportedModelError, note
from cvkit.kit import name_of
from cvkit_sklearn.parts import is_estimator, is_fitted, is_from_sklearn

_ADVICE = (
    "Pass the unfitted estimator in its place, or a function of the training rows that fits each "
    "stage and returns the result. Such a function may also use a part fitted to other data."
)


def check_nothing_is_kept(parts: Sequence[Any]) -> None:
    """Refuse a part that would bring what it learned from all rows into every fold."""
    for part in parts:
        if kept := _kept_by(part):
            raise UnsupportedModelError(
                f"{kept} keeps what it has already learned, so no row would be held out from it. "
                f"{_ADVICE}"
            )
        if inspect.isfunction(part) and not is_from_sklearn(part):
            _warn_of_fits_named_by(part)


def _kept_by(part: Any) -> str | None:
    name = type(part).__name__
    if isinstance(part, FrozenEstimator):
        return "A FrozenEstimator"
    if inspect.ismethod(part) and is_estimator(part.__self__) and is_fitted(part.__self__):
        return f"The method {part.__name__} of a fitted {type(part.__self__).__name__}"
    if not is_estimator(part):
        return None
    if isinstance(cv := getattr(part, "cv", None), str) and cv == "prefit":
        return f"{name}(cv='prefit')"
    if getattr(part, "prefit", False):
        return f"{name}(prefit=True)"
    cloning = getattr(type(part), "__sklearn_clone__", BaseEstimator.__sklearn_clone__)
    if cloning is not BaseEstimator.__sklearn_clone__:
        copy = clone(part)
        if copy is part or is_fitted(copy):
            return f"A clone of {name}"
    return None


def _warn_of_fits_named_by(function: Any) -> None:
    """Only a warning, as what the function does with such a fit cannot be known."""
    scope = inspect.getclosurevars(function)
    for name, value in {**scope.globals, **scope.nonlocals}.items():
        if isinstance(value, BaseEstimator) and is_fitted(value):
            note(
                f"The function {name_of(function)} in the estimator uses {name}, a fitted "
                f"{type(value).__name__} that no fold refits. If it was fitted to these rows, the "
                "result is too good: make it a step of the Pipeline.",
                warn=True,
            )
