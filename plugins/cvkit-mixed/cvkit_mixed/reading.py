"""From a formula and a frame to a mixed model."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cvkit import kit
from cvkit.kit import Array
from cvkit_mixed.estimator import MixedEstimator, per_row
from cvkit_mixed.families import MixedFamily
from cvkit_mixed.inflation import inflation_formula
from cvkit_mixed.model import MixedModel
from cvkit_mixed.response import read_response, response_cases, warn_of_fractions
from cvkit_mixed.syntax import read_terms
from cvkit_mixed.terms import (
    Columns,
    FormulaColumns,
    RandomFactor,
    columns_read,
    random_factors,
    term_columns,
)


class ModelRows(NamedTuple):
    """A formula evaluated on the complete rows of a frame."""

    formula: str
    response: str
    predictors: kit.Predictors
    factors: tuple[RandomFactor, ...]
    family: MixedFamily
    cases: dict[str, Array]
    sources: dict[str, str | None]
    classes: tuple[Any, ...] | None
    inflation: Columns | None = None

    def model(self, estimator: Callable[..., MixedEstimator], **settings: Any) -> MixedModel:
        """The model that an estimator class, with its own settings, makes of these rows."""
        success = None if self.classes is None else self.classes[1]
        settings |= {"sources": self.sources, "success": success, "inflation": self.inflation}
        made = estimator(self.cases, self.factors, self.family, **settings)
        return MixedModel(
            kit.Specification(self.predictors, made, self.formula, self.response, self.classes)
        )


def read_rows(
    formula: str,
    data: Any,
    family: MixedFamily,
    *,
    zero_inflation: str | None = None,
    whole_counts: bool = False,
    **per_row_values: Any,
) -> ModelRows:
    """Evaluate a mixed-model formula, leaving out the rows in which anything is missing.

    Args:
        formula: With at least one random-effect term.
        data: A frame.
        family: The response's family.
        zero_inflation: The right-hand side of the formula of an extra zero's logit.
        whole_counts: Whether to warn of counts that are not whole, which have no likelihood.
        **per_row_values: ``weights``, ``offset``, ``exposure``, or any other number per row
            that should follow its row into every fold. Each is None, a column's name or values.
    """
    if not isinstance(formula, str):
        raise TypeError(
            f"The formula is a {type(formula).__name__}. Pass text such as 'y ~ x + (1 | group)', "
            "and then the data."
        )
    frame, sides = kit.as_frame(data), kit.split(formula, "~")
    if len(sides) != 2 or not all(sides):
        raise ValueError(
            f"The formula {formula!r} needs a response, one ~, balanced brackets and some terms, "
            "as in 'y ~ x + (1 | group)'."
        )
    terms, given = read_terms(formula), {k: v for k, v in per_row_values.items() if v is not None}
    extra_zeros = None if zero_inflation is None else inflation_formula(zero_inflation, family)
    values = {name: per_row(value, frame, name) for name, value in given.items()}
    complete = np.ones(len(frame), dtype=bool)
    for column in {column for term in terms for column in term.groups}:
        if column not in frame.columns:
            raise kit.unknown_column(column, frame, "A random-effect term")
        complete &= frame[column].notna().to_numpy()
    response, responses, classes = read_response(sides[0], kit.Sample.of(frame), family)
    for name, numbers in [*values.items(), (response, responses)]:
        complete &= _present(numbers, [name] * 2, frame.index)

    while True:  # what a term learns, and so where it is missing, depends on the rows
        rows = complete.nonzero()[0]
        if not len(rows):
            raise ValueError(
                f"None of the {len(frame):,} rows has a value for everything in {formula!r}. "
                "Fill or drop the columns that are missing."
            )
        sample = kit.Sample.of(frame, rows)
        predictors = kit.Predictors.from_formula(formula, sample)
        factors = random_factors(terms, sample)
        inflation = None if extra_zeros is None else term_columns(extra_zeros, sample)
        others = [*(term for factor in factors for term in factor.terms), inflation]
        for each in (predictors, *(t.predictors for t in others if isinstance(t, FormulaColumns))):
            complete[rows] &= _usable(each, frame.index[rows])
        if complete.sum() == len(rows):
            break

    cases = response_cases(
        response, responses[rows], family, {k: v[rows] for k, v in values.items()}
    )
    if inflation is not None and "trials" in cases:
        raise ValueError(
            f"The response {response} is a rate, but zero inflation needs counts. Model the "
            "counts, and pass exposure= in place of weights=."
        )
    if whole_counts:
        warn_of_fractions(response, responses[rows], cases.get("trials"), family)
    sources = {name: value if isinstance(value, str) else None for name, value in given.items()}
    if responses.shape[1] == 2:  # the trials of new rows are not their weights
        sources.pop("weights", None)
    return ModelRows(
        formula, response, predictors, factors, family, cases, sources, classes, inflation
    )


def _usable(predictors: kit.Predictors, index: pd.Index) -> Array:
    """The rows to keep. One missing value can spoil all that a term learns, so those go first."""
    present = _present(predictors.matrix, predictors.names, index)
    if present.all():
        return present
    usable = (
        present
        | predictors.sample.data[list(columns_read(predictors))].notna().all(axis=1).to_numpy()
    )
    return present if usable.all() else usable


def _present(values: Array, names: Any, index: pd.Index) -> Array:
    """Which rows have no NaN. An infinite value is an error."""
    values = values.reshape(len(index), -1) if values.size else np.empty((len(index), 0))
    if np.isinf(values).any():
        row, column = np.argwhere(np.isinf(values))[0]
        raise ValueError(
            f"{names[column]} is infinite in row {index[row]}, so the model cannot be fitted. "
            "Mend or drop that row."
        )
    return np.isnan(values).sum(axis=1) == 0
