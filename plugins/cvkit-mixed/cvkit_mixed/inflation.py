"""The model of the extra zeros: its formula, and its columns on any rows."""

from typing import Any, NamedTuple

import pandas as pd

from cvkit import kit, note
from cvkit.kit import Array
from cvkit_mixed.engine.grouping import standardiser
from cvkit_mixed.families import MixedFamily
from cvkit_mixed.terms import Columns


def inflation_formula(code: Any, family: MixedFamily) -> kit.Formula:
    """The argument ``zero_inflation``, checked and parsed."""
    advice = "Pass the right-hand side of a formula, such as '1' or 'height'."
    if not isinstance(code, str):
        raise TypeError(f"zero_inflation={code!r} is not text. {advice}")
    if not family.is_count:
        raise ValueError(
            f"zero_inflation={code!r} needs a count, and this family is {family.name}. Use "
            "family='poisson' or 'negative_binomial', or leave it out."
        )
    right = code.strip().removeprefix("~")
    if not right.strip() or len(kit.split(right, "~")) > 1:
        raise ValueError(f"zero_inflation={code!r} is not a right-hand side. {advice}")
    formula = kit.parse(f"~ {right}")
    if formula.random or len(kit.split(right, "|")) > 1:
        raise ValueError(f"zero_inflation={code!r} cannot have random effects. {advice}")
    if not (formula.intercept or formula.terms):
        raise ValueError(f"zero_inflation={code!r} has no columns. For none, pass None. {advice}")
    return formula


class InflationEstimate(NamedTuple):
    """The model of the extra zeros.

    Attributes:
        learned: What its columns learned from the training rows.
        transform: What they were multiplied by to standardise them.
        span: Projects a row of them onto the span of the training rows.
    """

    columns: Columns
    learned: Any
    transform: Array
    span: Array

    @classmethod
    def of(cls, columns: Columns, rows: Array) -> "InflationEstimate":
        """From the training rows at these positions."""
        learned = columns.learn(rows)
        matrix = columns.on_rows(rows, learned)
        transform = standardiser(matrix)
        if not transform.size:
            raise ValueError(
                "The columns of zero_inflation are zero in every row. Use '1' for a constant "
                "probability of an extra zero."
            )
        span = transform @ (matrix @ transform).T @ matrix / len(rows)
        return cls(columns, learned, transform, span)

    def design(self, rows: Array, frame: pd.DataFrame | None = None) -> Array:
        """The standardised columns on the model's own rows, or on a frame from elsewhere."""
        if frame is None:
            matrix = self.columns.on_rows(rows, self.learned)
        else:
            matrix = self.columns.on_frame(frame, self.learned)
        if self.transform.shape[1] < len(self.transform):
            gaps = abs(matrix @ self.span - matrix)
            if (gaps > 1e-6 * abs(matrix).max(initial=0)).any():
                note(
                    "Some rows have a level of zero_inflation, or a combination of values, that "
                    "no training row has. Their predictions use its coefficients of least norm.",
                    warn=True,
                )
        return matrix @ self.transform
