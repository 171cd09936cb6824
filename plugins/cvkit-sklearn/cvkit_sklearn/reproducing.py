"""Checking that a fitted estimator, which is only a recipe, gives the user's fit again."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import NotFittedError

from cvkit import note
from cvkit.kit import Array, collecting
from cvkit_sklearn.features import unnamed_count
from cvkit_sklearn.glum_arguments import refuse_lost_arguments
from cvkit_sklearn.model import Fit, Recipe

_MOST_ROWS = 2000  # that are compared, as predicting may cost more than fitting
_SOLVER_TOLERANCE = 1e-3  # of the residuals' size: about where scikit-learn's solvers stop
_ROUNDING = 1e-6  # of the predictions' size, for fits in single precision
_SEED_GAPS = 5  # a gap this many times that between two seeds is not chance


def check_reproduced(
    given: Recipe,
    named: list[Any] | None,
    ours: Fit,
    data: pd.DataFrame,
    reseeded: Callable[[], Fit],
) -> None:
    """Compare the user's fit with ours.

    Args:
        named: The features that the user's fit had, if it knows their names.
        reseeded: Makes ours again from another seed.
    """
    on_arrays = named is None and unnamed_count(given.estimator) is not None
    theirs = given.as_fit(given.estimator, features=named or given.features, on_arrays=on_arrays)
    if named not in (None, given.features):  # `check_features` has warned that the fits differ
        refuse_lost_arguments(theirs, data)
    elif not _agree(theirs, ours, data, reseeded):
        refuse_lost_arguments(theirs, data)
        note(
            "The estimator was already fitted, and fitting it again to these rows gives other "
            "predictions. The result describes the new fit. If yours had weights or an offset, "
            "name their columns: cvkit_sklearn.WithColumns(estimator, sample_weight='w', "
            "offset='o'). If it was fitted to other rows or columns, pass "
            "sklearn.clone(estimator).",
            warn=True,
        )


def _agree(theirs: Fit, ours: Fit, data: pd.DataFrame, reseeded: Callable[[], Fit]) -> bool:
    data = data.iloc[:: 1 + len(data) // _MOST_ROWS]
    recipe = ours.recipe
    observed, predicted = recipe.target(data), _predictions(ours, data)
    if recipe.classes is not None:
        observed = observed[:, None] == recipe.classes.to_numpy()
    with collecting():  # the warnings of these extra steps say nothing new
        try:
            gap = _rms(_predictions(theirs, data) - predicted)
        except NotFittedError:
            return True
        except (ValueError, TypeError, KeyError):  # as for a level or class of other rows
            return False
        allowed = _SOLVER_TOLERANCE * _rms(observed - predicted) + _ROUNDING * _rms(predicted)
        if gap <= allowed:
            return True
        return gap <= allowed + _SEED_GAPS * _rms(_predictions(reseeded(), data) - predicted)


def _predictions(fit: Fit, data: pd.DataFrame) -> Array:
    """Means, or for each class its probability, or failing that whether it is the one predicted."""
    classes = fit.recipe.classes
    if classes is None:
        return fit.predict_frame(data, "mean")
    if fit.recipe.labels_only:
        return np.eye(len(classes))[fit.predict_frame(data, "label").astype(np.intp)]
    return fit.predict_frame(data, "probability")


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))
