"""What any factor of a formula can do, and the two kinds that need no code evaluated."""

from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.common.frames import Sample
from cvkit.formulas import transforms

State: TypeAlias = dict[str, Callable[..., Any]]


class Column:
    """A factor that is just a column of the data."""

    learns = False
    reads_other_rows = False
    meaning: Hashable = None  # if set, factors with an equal one have the same values

    def __init__(self, name: Any) -> None:
        self.columns: tuple[Any, ...] = (name,)
        self.meaning = self.columns

    def learn(self, frame: pd.DataFrame, rows: Array | None = None) -> State:
        """Learn from ``rows`` of ``frame``; by default from all of them."""
        return {}

    def learn_from_source(self, sample: Sample) -> State:
        """Learn as the engines do: from the whole frame, before incomplete rows are dropped."""
        return {}

    def evaluate(self, frame: pd.DataFrame, state: State, new: bool = False) -> Any:
        """The values on a frame indexed by position or, if ``new``, on rows never seen."""
        return frame[self.columns[0]]

    def knots(self, frame: pd.DataFrame, state: State) -> list[transforms.Knots] | None:
        """Its splines' knots; None unless it is a polynomial in what else it learns."""
        return []


class Stored(Column):
    """A factor known only by its values on the rows of the fit."""

    def __init__(self, code: str, values: Array) -> None:
        self.columns, self._code, self._values = (), code, values

    def evaluate(self, frame: pd.DataFrame, state: State, new: bool = False) -> Any:
        if new:
            raise ValueError(
                f"{self._code} cannot be evaluated on new rows, because it uses a name that is "
                "no longer in scope. Compute it as a column of the data, and fit again."
            )
        return self._values[frame.index]


def unwrapped(values: Any) -> Any:
    """Values without the wrappers that the engines put round them."""
    if type(values) in (pd.Series, np.ndarray):
        return values
    values = getattr(values, "__wrapped__", values)
    if type(values).__name__ == "_CategoricalBox":
        return values.data
    if isinstance(values, dict):
        columns = [column for key, column in values.items() if not str(key).startswith("__")]
        return np.column_stack(columns)
    return values
