"""What is predicted, and how one kind of prediction follows from another."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array, Rows
from cvkit.contract.folds import Folds
from cvkit.contract.kinds import (
    DEVIANCE,
    LABEL,
    LOG_DENSITY,
    MEAN,
    PROBABILITY,
    SCORE,
    PredictionKind,
)

_TIE = 1e-9  # between probabilities: rounding error must not break a tie


@dataclass(frozen=True, eq=False)
class Response:
    """The response of each row. A plugin subclasses it, and returns one from `cvkit_response`.

    A subclass is a frozen dataclass. It must give its `types`, and usually its `main_kind` and
    `criterion`.

    Attributes:
        values: Numbers, with a row for each row of the data, and any number of columns.
        name: What a summary calls it.
    """

    values: Array
    name: str = "the response"

    @property
    def types(self) -> tuple[str, ...]:
        """What `Criterion.responses` may call it, the most specific first."""
        raise NotImplementedError(f"{type(self).__name__} must define the property types.")

    @property
    def description(self) -> str:
        """What it holds, to follow "which has" in an error."""
        return f"the type {self.types[0]!r}"

    @property
    def criterion(self) -> str:
        """The name of the default criterion."""
        return "mse"

    @property
    def main_kind(self) -> PredictionKind:
        """The kind of prediction that a result's ``predictions`` shows."""
        return MEAN

    @property
    def classes(self) -> pd.Index | None:
        """The labels that `values` numbers, if any."""
        return None

    def take(self, rows: Rows) -> Self:
        """The response of some rows."""
        return replace(self, values=self.values[rows])

    def observed(self, kind: PredictionKind) -> Array:
        """What a criterion that reads predictions of this kind takes as ``y``."""
        return self.values

    def weights(self, kind: PredictionKind) -> Array | None:
        """Weights that such a criterion must give the rows, as for censoring."""
        return None

    def strata(self) -> Array:
        """What ``stratify=True`` spreads evenly: a number for each row."""
        return self.values if self.values.ndim == 1 else self.values[:, -1]

    def matches(self, other: "Response", any_coding: bool) -> bool:
        """Whether scores against the two mean the same; with ``any_coding``, up to labels."""
        if self.types != other.types or self.values.shape != other.values.shape:
            return False
        ours, theirs = self.values, other.values
        return np.array_equal(ours, theirs) or np.allclose(ours, theirs, rtol=1e-9, atol=0)

    def measure(self, kind: PredictionKind) -> str | None:
        """How it scores this kind, if responses that match may differ in that.

        Models whose measures differ are not compared by that kind.
        """
        return None

    def as_fitted(self, fitted: "Response", data: pd.DataFrame) -> Self:
        """This response of ``data``, with what the fit that a function returned says of it.

        ``fitted`` is that fit's response. It is of the same type, but may have other rows.
        """
        return self

    def sources(self, kind: PredictionKind) -> tuple[PredictionKind, ...]:
        """The kinds from which `derive` can make ``kind``, the best first."""
        return (kind,)

    def derive(
        self, kind: PredictionKind, source: PredictionKind, predicted: Array, rows: Rows
    ) -> Array:
        """Predictions of ``kind`` from those of another. They may have a leading axis of splits."""
        raise NotImplementedError(f"{type(self).__name__} lists sources, so it must define derive.")

    def recoded(self, kind: PredictionKind, predicted: Array, other: "Response") -> Array:
        """Predictions made for ``other``, which `matches` this response, in this one's coding."""
        return predicted

    def baseline(self, folds: Folds, frequencies: Array) -> tuple[PredictionKind, Array] | None:
        """What a model with no predictors gives in each split, and the kind of that."""
        return None


@dataclass(frozen=True, eq=False)
class NumericResponse(Response):
    """One number for each row. Zeros and ones also count as two classes."""

    @cached_property
    def types(self) -> tuple[str, ...]:
        if any(part.min() < 0 or part.max() > 1 for part in (self.values[:16], self.values)):
            return ("numeric",)
        return ("binary",) if (self.values == self.values.round()).all() else ("proportion",)

    @property
    def description(self) -> str:
        known = {
            "numeric": "numbers outside 0 to 1",
            "proportion": "values between 0 and 1",
            "binary": "two classes",
            "classes": "three or more classes",
        }
        return known.get(self.types[0]) or super().description

    @cached_property
    def codes(self) -> Array:
        """Each row's class number."""
        return self.values.astype(np.intp)

    @property
    def labels(self) -> Array:
        """The response as the user knows it."""
        return self.values

    @property
    def _is_discrete(self) -> bool:
        return "binary" in self.types or "classes" in self.types

    def observed(self, kind: PredictionKind) -> Array:
        return self.codes if kind in (PROBABILITY, LABEL) else self.values

    def matches(self, other: Response, any_coding: bool) -> bool:
        if any_coding and self._is_discrete and self.types == other.types:
            return np.array_equal(pd.factorize(self.values)[0], pd.factorize(other.values)[0])
        return super().matches(other, any_coding)

    def sources(self, kind: PredictionKind) -> tuple[PredictionKind, ...]:
        if not self._is_discrete:
            return (SCORE, MEAN) if kind == SCORE else (kind,)
        if kind in (MEAN, SCORE):
            return kind, MEAN, PROBABILITY, LABEL
        if kind in (PROBABILITY, LABEL, LOG_DENSITY, DEVIANCE):
            return kind, PROBABILITY, MEAN
        return (kind,)

    def derive(
        self, kind: PredictionKind, source: PredictionKind, predicted: Array, rows: Rows
    ) -> Array:
        if kind in (MEAN, SCORE):
            return predicted[..., -1] if source == PROBABILITY else predicted
        if kind == LABEL:
            return predicted > 0.5 + _TIE if source == MEAN else most_probable(predicted)
        table = predicted if source == PROBABILITY else np.stack([1 - predicted, predicted], -1)
        if kind == PROBABILITY:
            return table
        of_outcome = table[..., np.arange(table.shape[-2]), self.codes[rows]]
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(of_outcome) * (1 if kind == LOG_DENSITY else -2)

    def recoded(self, kind: PredictionKind, predicted: Array, other: Response) -> Array:
        if other is self or kind.reads_response or np.allclose(self.values, other.values):
            return predicted
        if kind in (MEAN, SCORE):
            return 1 - predicted
        ours = np.empty(self.codes.max() + 1, dtype=np.intp)  # our number for each of its classes
        ours[other.values.astype(np.intp)] = self.codes
        return ours[predicted.astype(np.intp)] if kind == LABEL else predicted[..., ours.argsort()]

    def baseline(self, folds: Folds, frequencies: Array) -> tuple[PredictionKind, Array]:
        totals = folds.training_sums(np.column_stack([self.values * frequencies, frequencies]))
        return MEAN, totals[:, 0] / totals[:, 1]


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassResponse(NumericResponse):
    """`values` numbers the labels in ``levels``. With two, the event is the second."""

    levels: pd.Index

    @cached_property
    def types(self) -> tuple[str, ...]:
        return ("classes",) if len(self.levels) > 2 else ("binary",)

    @property
    def criterion(self) -> str:
        return "bayes_rule" if len(self.levels) > 2 else "mse"

    @property
    def classes(self) -> pd.Index:
        return self.levels

    @property
    def labels(self) -> Array:
        return self.levels.to_numpy()[self.codes]

    def observed(self, kind: PredictionKind) -> Array:
        return self.labels if kind == MEAN and len(self.levels) > 2 else super().observed(kind)

    def derive(
        self, kind: PredictionKind, source: PredictionKind, predicted: Array, rows: Rows
    ) -> Array:
        if kind == MEAN and len(self.levels) > 2:  # classes have no mean, so a label stands in
            codes = predicted.astype(np.intp) if source == LABEL else most_probable(predicted)
            return self.levels.to_numpy()[codes]
        return super().derive(kind, source, predicted, rows)

    def baseline(self, folds: Folds, frequencies: Array) -> tuple[PredictionKind, Array]:
        totals = folds.training_sums(np.eye(len(self.levels))[self.codes] * frequencies[:, None])
        return PROBABILITY, totals / totals.sum(axis=1, keepdims=True)


def most_probable(probabilities: Array) -> Array:
    """The first class of highest probability. Rounding error does not break a tie."""
    best = np.zeros(probabilities.shape[:-1], dtype=np.intp)
    highest = probabilities[..., 0]
    for column in range(1, probabilities.shape[-1]):  # far quicker than argmax along a short axis
        best[probabilities[..., column] > highest + _TIE] = column
        highest = np.maximum(highest, probabilities[..., column])
    return best
