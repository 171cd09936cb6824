"""Which columns an estimator reads."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import get_tags

from cvkit import ModelInfo, note
from cvkit.kit import as_floats, counted, listing, unknown_column
from cvkit_sklearn.glum_fits import glum_features, is_glum
from cvkit_sklearn.parts import first_step, is_estimator


def named_features(estimator: Any, data: pd.DataFrame) -> list[Any] | None:
    """The columns that a fitted estimator was given, if they had names."""
    first = first_step(estimator)
    names = getattr(first, "feature_names_in_", None)
    if names is None and is_glum(first):
        names = glum_features(first, data)
    for name in () if names is None else names:
        if name not in data.columns:
            raise unknown_column(name, data, "The fitted estimator")
    return None if names is None else list(names)


def unnamed_count(estimator: Any) -> int | None:
    """How many columns a fitted estimator was given."""
    return getattr(first_step(estimator), "n_features_in_", None)


def check_features(estimator: Any, named: list[Any] | None, features: list[Any]) -> None:
    if not features:
        raise ValueError(
            "The data has no column for the estimator to read, besides the response and any "
            "that an argument names. Pass a frame that holds the features too."
        )
    count = unnamed_count(estimator)
    if named is None and count not in (None, len(features)):
        raise ValueError(
            f"The estimator was fitted to {counted(count or 0, 'unnamed column')}, but the data "
            f"offers {len(features)}: {listing(features, 12)}. Pass only those that it should "
            "read, and the response."
        )
    if withheld := [column for column in named or () if column not in features]:
        note(
            f"The estimator was fitted with {listing(withheld)} among its features. It was "
            "cross-validated without, as the response and any column that an argument names are "
            "withheld. To keep one as a feature, give that argument its values, not its name.",
            warn=True,
        )


def pairwise_features(
    parts: Sequence[Any], info: ModelInfo, features: list[Any]
) -> list[Any] | None:
    """For a precomputed kernel or distance, the column of each row that is used; otherwise None."""
    n = len(info.data)
    is_square = len(features) in (n, n if info.source is None else len(info.source))
    # Not every meta-estimator passes the tag on.
    tagged = [p for p in (parts if is_square else parts[:1]) if hasattr(p, "__sklearn_tags__")]
    if not any(get_tags(part).input_tags.pairwise for part in tagged if is_estimator(part)):
        return None
    if not is_square:
        raise ValueError(
            f"The estimator takes a precomputed kernel or distance, which needs a column for each "
            f"of the {n:,} rows, but the data offers {counted(len(features), 'column')}. Pass the "
            "pairwise matrix, with its columns in the order of the rows, and the response."
        )
    if len(features) > n and info.rows is not None:
        features = [features[row] for row in info.rows]
    matrix = as_floats(info.data[features])
    # The tolerance allows for a matrix that was computed in single precision.
    if not np.allclose(matrix, matrix.T, rtol=0, atol=1e-5 * abs(matrix).max()):
        note(
            "The precomputed kernel or distance is not symmetric. Its columns were taken to be in "
            "the order of the rows: if the rows have been reordered, reorder the columns too.",
            warn=True,
        )
    return features
