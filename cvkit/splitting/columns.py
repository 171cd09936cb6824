"""Arguments that give a value for each row: names, lists, arrays and Series."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.common.frames import as_floats, is_positional, unknown_column
from cvkit.common.notes import counted, listing
from cvkit.contract.units import Groups
from cvkit.models.claimed import ClaimedModel


def names_among(*arguments: Any) -> tuple[str, ...]:
    """The column names that these arguments give."""
    names: list[Any] = []
    for value in arguments:
        if isinstance(value, list | tuple) and len(value) <= 16:
            names += value
        else:
            names.append(value.name if isinstance(value, pd.Series) else value)
    return tuple(name for name in names if isinstance(name, str))


def per_row(value: Any, argument: str, model: ClaimedModel) -> pd.Series:
    """One value for each row that the model used, none of them missing."""
    source, rows = model.source, model.info.rows
    if _is_key(value) and value not in source.columns and value in source.index.names:
        series = model.index.get_level_values(value).to_series()
    elif isinstance(value, str) or (_is_key(value) and value in source.columns):
        if value not in source.columns:
            error = unknown_column(value, source, argument)
            raise ValueError(f"{error} If the fit does not hold it, pass its frame as data=.")
        series = source[value] if rows is None else source[value].take(rows)
    else:
        series = _aligned(value, argument, model)
    missing = series.isna().to_numpy()
    if missing.any():
        named = argument if series.name is None else f"{argument}={series.name!r}"
        raise ValueError(
            f"{named} is missing for {counted(int(missing.sum()), 'row')} that the model used "
            f"({listing(model.index[missing])}). Give each a value, or drop them and fit again."
        )
    return series


def _is_key(value: Any) -> bool:
    return isinstance(value, Hashable) and not isinstance(value, tuple | range | None)


def _aligned(value: Any, argument: str, model: ClaimedModel) -> pd.Series:
    source, rows = model.source, model.info.rows
    if not hasattr(value, "__len__") or len(getattr(value, "shape", (0,))) != 1:
        raise ValueError(
            f"{argument} is a {type(value).__name__} of shape {np.shape(value)}. "
            "Give a column's name, or one value for each row."
        )
    if isinstance(value, pd.Series) and not value.index.equals(source.index):
        unique = value.index.is_unique and source.index.is_unique
        if unique and (places := value.index.get_indexer(model.index)).min() >= 0:
            return value.take(places)
        labelled = not (is_positional(value.index) or is_positional(source.index))
        if labelled and not value.index.equals(model.index):
            raise ValueError(
                f"{argument} is a Series whose index does not match that of the model's data. "
                "Take it from the same frame, or pass its values in the order of the rows."
            )
    series = value.to_pandas() if hasattr(value, "to_pandas") else pd.Series(value)
    if len(series) == model.n:
        return series
    if len(series) == len(source):
        return series.take(rows)
    raise ValueError(
        f"{argument} has length {len(series):,}, but the model's data has {len(source):,} rows. "
        "Give one value for each row, or a column's name. If the model was fitted to a subset, "
        "give a Series with the whole frame's index, or pass the whole frame as data=."
    )


def groups(value: Any, argument: str, model: ClaimedModel, sort: bool = False) -> Groups:
    """Groups from one or several columns, numbered by first appearance unless ``sort``."""
    several = [value]
    if isinstance(value, pd.DataFrame):
        several = [column for _, column in value.items()]
    elif isinstance(value, list | tuple) and value and isinstance(value[0], str):
        labels_per_row = len(value) in (model.n, len(model.source))
        if not labels_per_row and (
            len(value) <= 3 or value[0] in (*model.source.columns, *model.source.index.names)
        ):
            several = list(value)
    columns = [per_row(each, argument, model) for each in several]
    name = ", ".join(str(column.name) for column in columns if column.name is not None)
    keys = columns[0] if len(columns) == 1 else pd.MultiIndex.from_arrays(columns)
    try:
        codes, labels = keys.factorize(sort=sort)
    except TypeError:  # labels of mixed types have no order
        codes, labels = keys.factorize()
    return Groups(codes, pd.Index(labels, name=name or None, tupleize_cols=False), name)


def score_weights(value: Any, model: ClaimedModel) -> Array | None:
    """The weight of each row in the score."""
    if value is None:
        return model.info.frequencies
    column = per_row(value, "weights", model)
    try:
        weights = as_floats(column).copy()
    except (TypeError, ValueError):
        raise ValueError(f"weights holds {column.iloc[0]!r}. Weights must be numbers.") from None
    if (bad := ~np.isfinite(weights) | (weights < 0)).any():
        raise ValueError(
            f"weights holds {weights[bad][0]:g} in row {model.index[bad][0]}. "
            "Weights must be finite and not negative."
        )
    if not weights.any():
        raise ValueError("All weights are zero, so no row would be scored. Make some positive.")
    return weights


def strata(value: Any, model: ClaimedModel) -> Array | None:
    """A stratum number for each row. A continuous variable is cut at its deciles."""
    if value is None or value is False:
        return None
    if value is True:
        codes, found = pd.factorize(model.response.strata(), sort=True)
        continuous = model.response.classes is None
    else:
        codes, found, _ = groups(value, "stratify", model, sort=True)
        continuous = pd.api.types.is_float_dtype(found) and bool((as_floats(found) % 1).any())
    if continuous and len(found) > 10:
        counts = np.bincount(codes)
        return ((counts.cumsum() - counts) * 10 // len(codes))[codes]
    return codes
