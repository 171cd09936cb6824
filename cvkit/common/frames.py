"""Data frames as users hold them."""

import difflib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.common.notes import listing
from cvkit.common.sharing import shared


def as_frame(data: Any, columns: Sequence[str] | None = None) -> pd.DataFrame:
    """A pandas frame from a pandas or polars frame, a mapping of columns or a record array.

    Given ``columns`` to name it by, a bare array will do too.
    """
    if isinstance(data, pd.DataFrame):
        return data
    if hasattr(data, "to_pandas"):
        return data.to_pandas()
    if hasattr(data, "keys") or getattr(getattr(data, "dtype", None), "names", None):
        return pd.DataFrame(data)
    if columns is not None:
        return pd.DataFrame(data, columns=list(columns))
    raise TypeError(
        f"data is a {type(data).__name__}, which has no named columns. "
        "Pass a pandas or polars data frame."
    )


def snapshot(frame: pd.DataFrame) -> pd.DataFrame:
    """A frame that later edits do not reach. Before pandas 3, that takes a copy of the data."""
    copy = shared(frame, "snapshot", lambda: frame.copy(deep=pd.__version__.startswith("2.")))
    return shared(copy, "snapshot", lambda: copy)  # a snapshot needs no snapshot of its own


def is_positional(index: pd.Index) -> bool:
    """Whether an index is the default one, 0 to n - 1."""
    return isinstance(index, pd.RangeIndex) and index.start == 0 and index.step == 1


def by_position(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with positions for its index."""
    if not is_positional(frame.index):
        frame = frame.copy(deep=False)  # reset_index would copy the data, before pandas 3
        frame.index = pd.RangeIndex(len(frame))
    return frame


def locate(index: pd.Index, data: pd.DataFrame, needed: Array | None = None) -> Array:
    """The positions in ``data`` of the rows with these labels; -1 for an absent, unneeded row."""
    if index.equals(data.index):
        return np.arange(len(data))
    if data.index.is_unique:
        places = data.index.get_indexer(index)
        if (places if needed is None else places[needed]).min() >= 0:
            return places
    raise ValueError(
        f"data has {len(data):,} rows, among which the {len(index):,} that the model was fitted "
        "to cannot be found by their index. Pass the frame that the model was fitted to."
    )


def unknown_column(name: Any, frame: pd.DataFrame, argument: str) -> ValueError:
    """The error for a column that a frame lacks."""
    names = [str(column) for column in frame.columns]
    close = difflib.get_close_matches(str(name), names, n=1)
    advice = f"Did you mean {close[0]!r}?" if close else f"Its columns are {listing(names, 12)}."
    return ValueError(f"{argument} names {name!r}, which is not a column of the data. {advice}")


def is_numbers(column: pd.Series) -> bool:
    """Whether a column holds numbers, be they decimals or objects, and not truth values."""
    numbers = ("floating", "integer", "mixed-integer-float", "decimal")
    return (
        not isinstance(column.dtype, pd.CategoricalDtype)
        and pd.api.types.infer_dtype(column) in numbers
    )


def as_floats(values: Any) -> Array:
    """Numbers of any numpy, nullable or Arrow type as floats, with NaN where missing."""
    if isinstance(values, pd.Series) and isinstance(values.dtype, np.dtype):
        values = values.to_numpy()
    elif isinstance(values, pd.Series | pd.DataFrame | pd.api.extensions.ExtensionArray):
        return values.to_numpy(dtype=float, na_value=np.nan)
    return np.asarray(values, dtype=float)


class Sample(NamedTuple):
    """The rows that a fit used.

    Attributes:
        source: The user's frame.
        rows: The positions in it of the rows used, or None for all.
        data: Those rows, indexed by position.
    """

    source: pd.DataFrame
    rows: Array | None
    data: pd.DataFrame

    @classmethod
    def of(cls, source: pd.DataFrame, rows: Array | None = None) -> "Sample":
        """Take ``rows`` from ``source``. Later edits to ``source`` do not reach the sample."""
        source = snapshot(source)
        if rows is None or len(rows) == len(source):
            return cls(source, None, shared(source, "all rows", lambda: by_position(source)))
        taken = shared(source, rows.tobytes(), lambda: by_position(source.take(rows)))
        return cls(source, rows, taken)
