"""Where glum's estimators differ from scikit-learn's."""

from typing import Any

import pandas as pd

from cvkit_sklearn.parts import module_of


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
