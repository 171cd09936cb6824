"""Where glum's estimators differ from scikit-learn's."""

from typing import Any

import numpy as np
import pandas as pd

from cvkit import note
from cvkit.kit import as_floats
from cvkit_sklearn.parts import module_of

_LARGEST_IMBALANCE = 0.01  # of the intercept's score; glum stops at a gradient near 1e-4


def is_glum(estimator: Any) -> bool:
    return module_of(estimator).startswith("glum.")


def glum_features(fit: Any, data: pd.DataFrame) -> list[Any] | None:
    """The columns that a fit was given, if they had names."""
    if hasattr(fit, "X_model_spec_"):  # a formula, which may also name things outside the frame
        return [name for name in data.columns if name in fit.X_model_spec_.required_variables]
    terms = getattr(fit, "term_names_", None)  # a categorical column's name, once for each level
    return None if terms is None or terms[0] == "_col_0" else list(dict.fromkeys(terms))


def right_hand_side(estimator: Any, response: Any) -> str | None:
    """A formula without its response, if it has one. glum takes that or ``y``, but not both."""
    if not (is_glum(estimator) and isinstance(estimator.formula, str)):
        return None
    left, tilde, right = estimator.formula.partition("~")
    if not tilde or not left.strip():
        return None
    if left.strip().strip("`") != response:
        raise ValueError(
            f"The formula {estimator.formula!r} models {left.strip()}, but the response is "
            f"{response!r}. Put what it models in a column, and name that column in both places."
        )
    return right.strip()


def warn_of_a_lost_offset(fit: Any, X: pd.DataFrame, y: pd.Series) -> None:
    """A fit keeps no record of its offset, but without it the intercept's score is not zero.

    That score is the sum of (y - mu) * (dmu / deta) / V(mu) over the rows of an unweighted fit.
    """
    if not (fit.fit_intercept and not getattr(fit, "alpha_search", False) and _has_means(fit, X)):
        return
    eta, link = fit.linear_predictor(X), fit.link_instance
    mean = link.inverse(eta)
    terms = (as_floats(y) - mean) * link.inverse_derivative(eta)
    terms /= fit.family_instance.unit_variance(mean)
    if abs(terms.sum()) > _LARGEST_IMBALANCE * abs(terms).sum() and not np.allclose(mean, y):
        note(
            "The glum fit's predictions do not balance its training rows' responses, as when it "
            "was fitted with an offset, which they leave out. If so, return "
            "cvkit_sklearn.WithColumns(fit, offset='column').",
            warn=True,
        )


def _has_means(fit: Any, X: pd.DataFrame) -> bool:
    """Whether the fit's record of its columns' means shows these very rows, with no weights."""
    means = {name: X[name].mean() for name in X.select_dtypes("number")}
    for name in X.select_dtypes("category"):
        for level, share in X[name].value_counts(normalize=True).items():
            means[fit.categorical_format.format(name=name, category=level)] = share
    recorded = dict(zip(fit.feature_names_, getattr(fit, "col_means_", ()), strict=False))
    shared = [name for name in recorded if name in means]
    return bool(shared) and np.allclose([recorded[n] for n in shared], [means[n] for n in shared])
