"""Which rows of a frame a statsmodels model used."""

from typing import Any

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.formulas import syntax
from cvkit.formulas.predictors import edited_error


def has_the_rows(model: Any, frame: pd.DataFrame) -> bool:
    """Whether a frame has just the rows that the model was given, in their order."""
    dropped = recorded_drops(model)
    same_length = len(frame) == len(model.endog) + len(dropped)
    return same_length and frame.index.delete(dropped).equals(model.data.row_labels)


def with_groups(model: Any, frame: pd.DataFrame) -> pd.DataFrame:
    """With ``missing="drop"``, MixedLM keeps only the columns of its formulas."""
    names = getattr(model.data, "exog_re_names", None)
    name = names[0].removesuffix(" Var") if names else "Group"
    lost = name != "Group" and name not in frame.columns and len(frame) == len(model.groups)
    return frame.assign(**{name: model.groups}) if lost and name.isidentifier() else frame


def recorded_drops(model: Any) -> list[int]:
    return getattr(model.data, "missing_row_idx", None) or []


def dropped_from(model: Any, frame: pd.DataFrame, formula: str) -> list[int]:
    """The incomplete rows. GEE does not record them, but keeps the labels of the others."""
    if len(frame) <= len(model.endog) + len(recorded_drops(model)):
        return recorded_drops(model)
    if frame.index.is_unique:
        return np.flatnonzero(~frame.index.isin(model.data.row_labels)).tolist()
    names = {name for code in syntax.split(formula, "~+*:") for name in syntax.names_in(code)}
    return np.flatnonzero(
        frame[frame.columns.intersection(list(names))].isna().any(axis=1)
    ).tolist()


def rows_used(model: Any, length: int, dropped: list[int]) -> Array | None:
    if length - len(dropped) != len(model.endog):
        raise edited_error(f"it has {length:,} rows, and had {len(model.endog) + len(dropped):,}")
    return np.delete(np.arange(length), dropped) if len(dropped) else None
