"""From a formula and a frame to a mixed model."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cvkit import kit
from cvkit.kit import Array
from cvkit_mixed.estimator import MixedEstimator, per_row
from cvkit_mixed.families import MixedFamily
from cvkit_mixed.model import MixedModel, response_parts
from cvkit_mixed.terms import (
    Columns,
    FormulaColumns,
    RandomFactor,
    random_factors,
    read_terms,
    term_columns,
)


class Rows(NamedTuple):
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
    **per_row_values: Any,
) -> Rows:
    """Evaluate a mixed-model formula, leaving out the rows in which anything is missing.

    Args:
        formula: With at least one random-effect term.
        data: A frame.
        family: The response's family.
        zero_inflation: The right-hand side of the formula of an extra zero's logit.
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
    extra_zeros = None if zero_inflation is None else _inflation_formula(zero_inflation, family)
    values = {name: per_row(value, frame, name) for name, value in given.items()}
    complete = np.ones(len(frame), dtype=bool)
    for column in {column for term in terms for column in term.groups}:
        if column not in frame.columns:
            raise kit.unknown_column(column, frame, "A random-effect term")
        complete &= frame[column].notna().to_numpy()
    response, responses, classes = _response(sides[0], kit.Sample.of(frame), family)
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
        predictors, factors = (
            kit.Predictors.from_formula(formula, sample),
            random_factors(terms, sample),
        )
        inflation = None if extra_zeros is None else term_columns(extra_zeros, sample)
        others = [*(term for factor in factors for term in factor.terms), inflation]
        for each in (predictors, *(t.predictors for t in others if isinstance(t, FormulaColumns))):
            complete[rows] &= _usable(each, frame.index[rows])
        if complete.sum() == len(rows):
            break

    cases = _cases(response, responses[rows], family, {k: v[rows] for k, v in values.items()})
    if inflation is not None and "trials" in cases:
        raise ValueError(
            f"The response {response} is a rate, but zero inflation needs counts. Model the "
            "counts, and pass exposure= in place of weights=."
        )
    sources = {name: value if isinstance(value, str) else None for name, value in given.items()}
    if responses.shape[1] == 2:  # the trials of new rows are not their weights
        sources.pop("weights", None)
    return Rows(formula, response, predictors, factors, family, cases, sources, classes, inflation)


def _inflation_formula(code: Any, family: MixedFamily) -> kit.Formula:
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


def _usable(predictors: kit.Predictors, index: pd.Index) -> Array:
    """The rows to keep. One missing value can spoil all that a term learns, so those go first."""
    present = _present(predictors.matrix, predictors.names, index)
    if present.all():
        return present
    read = {c for factor in predictors.layout.factors.values() for c in factor.expression.columns}
    usable = present | predictors.sample.data[list(read)].notna().all(axis=1).to_numpy()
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


def _response(
    code: str, sample: kit.Sample, family: MixedFamily
) -> tuple[str, Array, tuple[Any, ...] | None]:
    """Its name, its one or two columns of numbers, and the labels of 0 and 1 if it has any."""
    parts = response_parts(code)
    if len(parts) > 1 + (family.name == "Binomial"):
        raise ValueError(
            f"The response {code!r} has {len(parts)} columns, but only a binomial model takes "
            "two, as 'successes + failures'. For a sum, write I(a + b)."
        )
    columns = [_evaluated(part, sample) for part in parts]
    name = code if len(parts) > 1 or columns[0].name is None else columns[0].name
    if all(column.dtype.kind in "biuf" for column in columns):
        return name, np.column_stack([kit.as_floats(column) for column in columns]), None
    codes, labels = pd.factorize(columns[0], sort=True)
    if family.name != "Binomial" or len(parts) > 1 or len(labels) != 2:
        raise ValueError(
            f"The response {code!r} is not numeric: it has the levels {kit.listing(list(labels))}. "
            "Only a binomial model takes labels, and exactly two. Recode it as numbers."
        )
    return name, np.where(codes < 0, np.nan, codes)[:, None], tuple(labels.tolist())


def _evaluated(code: str, sample: kit.Sample) -> pd.Series:
    names = kit.names_in(code)
    if code.isidentifier() and code not in sample.data.columns:
        raise kit.unknown_column(code, sample.data, "The response")
    plain = names and code in (names[0], f"Q('{names[0]}')", f'Q("{names[0]}")')
    if plain and names[0] in sample.data.columns:
        return sample.data[names[0]].infer_objects()
    whole = code if code.startswith("C(") else f"I({code})"
    predictors = kit.Predictors.from_formula(f"~ {whole}", sample)
    (factor,) = predictors.layout.factors
    values = predictors.labels(factor, sample.data, predictors.states)
    if np.size(values) != len(sample.data):
        raise ValueError(
            f"The response {code!r} has shape {np.shape(values)}, where one value for each row "
            "is needed. Write a two-column binomial response as 'successes + failures'."
        )
    return pd.Series(values if np.ndim(values) == 1 else np.ravel(values)).rename(None)


def _cases(
    response: str, y: Array, family: MixedFamily, values: Mapping[str, Array]
) -> dict[str, Array]:
    def require(holds: Array, name: str, shown: Array, advice: str) -> None:
        if not holds.all():
            raise ValueError(f"{name} has the value {shown[~holds].flat[0]:g}. {advice}")

    cases = {**values, "rows": np.arange(len(y)), "y": y[:, 0].copy()}
    for name in {"weights", "exposure"} & values.keys():
        require(values[name] > 0, name, values[name], "It must be positive: drop those rows.")
    if "exposure" in cases:
        if family.link not in ("Log", "CLogLog"):
            raise ValueError(
                f"exposure= needs the Log or CLogLog link, and this model has the {family.link} "
                "link. Use offset= to add a term to the linear predictor."
            )
        cases["offset"] = np.log(cases.pop("exposure")) + cases.get("offset", 0)
    if family.name == "Gamma":
        require(y > 0, response, y, "A Gamma response must be positive.")
    elif not family.is_gaussian:
        require(y >= 0, response, y, f"A {family.name} response cannot be negative.")
    trials = None
    if y.shape[1] == 2:
        trials = y.sum(axis=1)
        require(trials > 0, response, trials, "A row needs at least one trial: drop those rows.")
        cases["y"] = y[:, 0] / trials
    elif family.name == "Binomial":
        advice = "A binomial response lies from 0 to 1. Write counts as 'successes + failures'."
        require(y <= 1, response, y, advice)
    if "weights" in cases or trials is not None:
        read = family.shared.weight_cases(cases["y"], cases.get("weights"), trials=trials)
        cases |= {name: read[name] for name in ("weights", "trials") if name in read}
    return cases
