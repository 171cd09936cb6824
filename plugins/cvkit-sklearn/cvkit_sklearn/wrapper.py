"""The way in for weights, offsets and other arguments that have a value for each row."""

from collections.abc import Hashable
from typing import Any


class WithColumns:
    """An estimator, with the columns that hold the arguments of its ``fit``.

    ``WithColumns(estimator, sample_weight="exposure")`` fits each fold with the training rows'
    values of that column, which is then not a feature. An argument goes to the last step of a
    Pipeline, also inside a search; write ``step__argument`` to choose another step. One that
    ``predict`` takes too, such as an ``offset``, also goes there, but ``sample_weight`` never does.

    Args:
        estimator: A regressor or classifier.
        **columns: For each argument, the name of its column.
    """

    def __init__(self, estimator: Any, /, **columns: Hashable) -> None:
        if isinstance(estimator, WithColumns):
            estimator, columns = estimator.estimator, estimator.columns | columns
        for argument, column in columns.items():
            if not isinstance(column, str | int | tuple):
                raise TypeError(
                    f"{argument} is a {type(column).__name__}, not the name of a column. Put the "
                    "values in the data, so that each fold takes those of its own rows."
                )
        self.estimator: Any = estimator
        self.columns: dict[str, Hashable] = columns

    def __repr__(self) -> str:
        named = "".join(f", {argument}={column!r}" for argument, column in self.columns.items())
        return f"WithColumns({self.estimator!r}{named})"
