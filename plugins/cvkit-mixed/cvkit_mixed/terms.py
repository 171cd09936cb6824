"""Grouping factors, and the columns of their random effects on any rows."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from cvkit import kit
from cvkit.kit import Array
from cvkit_mixed.syntax import Term

# The covariances' parameters grow as the square of this, and the work for them as its fourth power.
MOST_EFFECTS_PER_ROW = 40


class Columns(Protocol):
    """The columns of one term, which may learn from the training rows."""

    @property
    def names(self) -> Sequence[str]: ...

    @property
    def reads(self) -> Collection[str]:
        """The columns of the frame that they are made from."""

    @property
    def learned(self) -> bool: ...

    def learn(self, rows: Array) -> Any:
        """What the columns learn from the model's rows at these positions."""

    def on_rows(self, rows: Array, learned: Any) -> Array:
        """The columns on the model's own rows."""

    def on_frame(self, frame: pd.DataFrame, learned: Any) -> Array:
        """The columns on rows from elsewhere."""


def columns_read(predictors: kit.Predictors) -> set[str]:
    """The columns of the frame that a design is made from."""
    factors = predictors.layout.factors.values()
    return {column for factor in factors for column in factor.expression.columns}


class FormulaColumns:
    """A term's columns from a formula. A spline or a centring is learned from training rows."""

    def __init__(self, predictors: kit.Predictors) -> None:
        self.predictors, self.names, self.learned = predictors, predictors.names, predictors.learned
        self.reads = columns_read(predictors)

    def learn(self, rows: Array) -> Any:
        return self.predictors.learn(self.predictors.sample.data, rows)

    def on_rows(self, rows: Array, learned: Any) -> Array:
        return self.predictors.build(self.predictors.sample.data, learned)[rows]

    def on_frame(self, frame: pd.DataFrame, learned: Any) -> Array:
        return self.predictors.assemble(self.predictors.values(frame, learned, True), len(frame))


@dataclass(frozen=True, eq=False)
class StoredColumns:
    """A term's columns as plain values.

    Attributes:
        rebuild: Gives them on rows from elsewhere.
        unrecovered: Terms that may have learned from all rows, and cannot be evaluated again.
    """

    values: Array
    names: tuple[str, ...]
    rebuild: Callable[[pd.DataFrame], Array]
    reads: frozenset[str] = frozenset()
    unrecovered: tuple[str, ...] = ()
    learned = False

    def learn(self, rows: Array) -> None:
        return None

    def on_rows(self, rows: Array, learned: None) -> Array:
        return self.values[rows]

    def on_frame(self, frame: pd.DataFrame, learned: None) -> Array:
        return self.rebuild(frame)


@dataclass(frozen=True, eq=False)
class RandomFactor:
    """A grouping factor and its terms, on all the rows of a model.

    Attributes:
        groups: The columns whose combinations are its levels, or None if they are unknown.
        codes: Each row's place in ``labels``.
    """

    name: str
    groups: tuple[str, ...] | None
    codes: Array
    labels: pd.Index
    terms: Sequence[Columns]

    @property
    def names(self) -> list[str]:
        """The name of each of a level's effects."""
        return [name for term in self.terms for name in term.names]

    def codes_on(self, frame: pd.DataFrame) -> Array:
        """The level of each row from elsewhere; -1 if it is unknown or missing."""
        if self.groups is None:
            raise ValueError(
                f"The fit does not record which columns define {self.name}, so the effects of "
                "new rows cannot be looked up. Fit the model with cvkit_mixed.lmm()."
            )
        for column in self.groups:
            if column not in frame.columns:
                raise ValueError(
                    f"The rows to predict lack the grouping column {column!r}. Add it, or pass "
                    "random_effects=False to predict for new groups."
                )
        return self.labels.get_indexer(level_keys(frame, self.groups))


def level_keys(frame: pd.DataFrame, groups: Sequence[str]) -> pd.Index:
    """Each row's combination of the grouping columns."""
    if len(groups) > 1:
        return pd.MultiIndex.from_frame(frame[list(groups)])
    return pd.Index(frame[groups[0]], tupleize_cols=False)


def _ones(frame: pd.DataFrame) -> Array:
    return np.ones((len(frame), 1))


def term_columns(formula: kit.Formula, sample: kit.Sample) -> Columns:
    """The columns of one term."""
    if not formula.terms:
        return StoredColumns(_ones(sample.data), ("Intercept",), _ones)
    return FormulaColumns(kit.Predictors.from_formula(str(formula), sample))


def random_factors(terms: Sequence[Term], sample: kit.Sample) -> tuple[RandomFactor, ...]:
    """Gather the terms by grouping factor."""
    gathered: dict[frozenset[str], list[Term]] = {}
    for term in terms:
        gathered.setdefault(frozenset(term.groups), []).append(term)
    factors: list[RandomFactor] = []
    for same_groups in gathered.values():
        groups = tuple(dict.fromkeys(same_groups[0].groups))
        codes, labels = level_keys(sample.data, groups).factorize(sort=True)
        columns = [term_columns(term.columns, sample) for term in same_groups]
        factor = RandomFactor(":".join(groups), groups, codes, labels.set_names(groups), columns)
        _check_width([*factors, factor])
        if repeated := {name for name in factor.names if factor.names.count(name) > 1}:
            raise ValueError(
                f"{repeated.pop()} is in two random-effect terms of {factor.name}, so its "
                f"variance cannot be split between them. A term has an intercept unless it "
                f"starts with 0: write (1 | {factor.name}) + (0 + x | {factor.name})."
            )
        factors.append(factor)
    return tuple(factors)


def _check_width(factors: Sequence[RandomFactor]) -> None:
    if (count := sum(len(factor.names) for factor in factors)) > MOST_EFFECTS_PER_ROW:
        widest = max(factors, key=lambda factor: len(factor.names))
        raise ValueError(
            f"Each row has at least {count:,} random effects ({len(widest.names):,} for "
            f"{widest.name}), each with a variance to estimate; the limit is "
            f"{MOST_EFFECTS_PER_ROW}. Use fewer slopes or grouping factors. For the levels of a "
            f"factor f to share a variance, write (1 | {widest.name}:f), not (f | {widest.name})."
        )
