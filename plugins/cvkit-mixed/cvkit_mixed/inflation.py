"""The model of the extra zeros: its formula, and its columns on any rows."""

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from cvkit import kit, note
from cvkit.kit import Array
from cvkit_mixed.engine.grouping import standardiser
from cvkit_mixed.families import MixedFamily
from cvkit_mixed.terms import Columns, FormulaColumns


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
        shares: For each categorical factor, the share of the training rows at each level.
    """

    columns: Columns
    learned: Any
    transform: Array
    span: Array
    shares: Mapping[str, Array]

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
        shares = {}
        if isinstance(columns, FormulaColumns):
            predictors = columns.predictors
            for code, factor in predictors.layout.factors.items():
                if factor.levels is not None:
                    codes = predictors.value(code, predictors.sample.data, learned)[rows]
                    shares[code] = np.bincount(codes, minlength=len(factor.levels)) / len(rows)
        return cls(columns, learned, transform, span, shares)

    def design(self, rows: Array, frame: pd.DataFrame | None = None) -> Array:
        """The standardised columns on the model's own rows, or on a frame from elsewhere."""
        if frame is None:
            matrix = self.columns.on_rows(rows, self.learned)
        else:
            matrix = self.columns.on_frame(frame, self.learned)
        is_deficient = self.transform.shape[1] < len(self.transform)
        if self.shares and (is_deficient or np.isnan(matrix).any()):
            matrix = self._with_absent_levels(rows, frame)
        if is_deficient:
            gaps = abs(matrix @ self.span - matrix)
            if (gaps > 1e-6 * abs(matrix).max(initial=0)).any():
                note(
                    f"Some rows combine values of {kit.listing(sorted(self.columns.reads))} that "
                    "no training row does, so their zero inflation is not determined, and uses "
                    "the coefficients of least norm. Drop an interaction from zero_inflation.",
                    warn=True,
                )
        return matrix @ self.transform

    def _with_absent_levels(self, rows: Array, frame: pd.DataFrame | None) -> Array:
        """The columns, where a level absent from training is coded as the mean of those seen.

        So its logit does not depend on which level is the reference.
        """
        predictors, is_new = cast(FormulaColumns, self.columns).predictors, frame is not None
        frame = predictors.sample.data.take(rows) if frame is None else frame
        values = predictors.values(frame, self.learned, is_new)
        for code, shares in self.shares.items():
            labels = np.asarray(predictors.labels(code, frame, self.learned, is_new))
            absent = ((values[code] < 0) | (shares[values[code]] == 0)) & pd.notna(labels)
            if absent.any():
                values[code] = np.where(absent, len(shares), values[code])
                note(
                    f"Where a level of {code} is absent from the training rows, the logit of an "
                    "extra zero is averaged over the levels seen.",
                    warn=True,
                    levels=pd.unique(labels[absent]).tolist(),
                )
        return _with_mean_level(predictors, self.shares).assemble(values, len(frame))


def _with_mean_level(predictors: kit.Predictors, shares: Mapping[str, Array]) -> kit.Predictors:
    """Each factor's contrasts get one more row: their mean, weighted by ``shares``."""

    def extended(product: Any) -> Any:
        parts = [
            (code, None if rows is None else np.vstack([rows, shares[code] @ rows]))
            for code, rows in product.parts
        ]
        return product._replace(parts=tuple(parts))

    terms = [
        term._replace(products=tuple(map(extended, term.products)))
        for term in predictors.layout.terms
    ]
    return kit.Predictors(predictors.sample, predictors.layout._replace(terms=terms))
