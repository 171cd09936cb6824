"""A fit to transformed columns, as the user gets it."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from cvkit.common.frames import as_floats, as_frame
from cvkit.fitting.on_rows import Edit, edit


class TransformedFit:
    """A fit to transformed columns that predicts from raw data, on the response's own scale.

    Attributes:
        fit: The fit to the transformed columns. Its attributes can be read here too.
        powers: The power of each transformed column.
    """

    def __init__(self, fit: Any, edits: Sequence[Edit], powers: Mapping[str, float] | None) -> None:
        self.fit, self._edits, self.powers = fit, edits, powers

    def predict(self, data: Any, **options: Any) -> Any:
        """Transform the predictors, predict, and transform back."""
        forward = [each for each in self._edits if each.inverse is None]
        frame = edit(as_frame(data, getattr(self.fit, "array_columns", None)), forward)
        values = as_floats(self.fit.predict(frame, **options))
        for each in reversed(self._edits):
            values = each.inverse(values) if each.inverse else values
        return pd.Series(values, frame.index) if values.ndim == 1 else values

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "fit":
            raise AttributeError(name)
        return getattr(self.fit, name)

    def __repr__(self) -> str:
        return f"TransformedFit({self.fit!r}, powers={self.powers})"
