"""A MixedLM's random-effect columns. Their formulas are lost, but their names spell them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cvkit import kit
from cvkit.kit import Array
from cvkit_mixed.terms import (
    Columns,
    FormulaColumns,
    RandomFactor,
    StoredColumns,
    columns_read,
    level_keys,
)


def effect_columns(values: Array, names: tuple[str, ...], sample: kit.Sample) -> Columns:
    """Columns of ``re_formula``. Those that call a function are evaluated again, if they can be."""
    calls = _calls(names)
    for predictors in _candidates(names, sample) if calls else ():
        matches = _same_columns(predictors.matrix, values)
        if matches.any(axis=0).all():
            chosen = predictors.with_columns([predictors.names[c] for c in matches.argmax(axis=0)])
            if np.array_equal(_same_columns(chosen.matrix, values), np.eye(len(names))):
                return FormulaColumns(chosen)
    return _stored(values, names, sample, unrecovered=calls)


def component_columns(values: Array, name: str, main: RandomFactor, sample: kit.Sample) -> Columns:
    """The slope of a term of ``vc_formula``, which statsmodels evaluates within each group."""
    calls = _calls([name])
    for predictors in _candidates([name], sample) if calls else ():
        if len(predictors.names) != 1:
            continue
        if predictors.learned:
            columns = GroupwiseColumns(predictors, main)
            if _same_columns(columns.on_rows(np.arange(len(values)), {}), values).all():
                return columns
        elif _same_columns(predictors.matrix, values).all():
            return FormulaColumns(predictors)
    return _stored(values, (name,), sample, unrecovered=calls)


class GroupwiseColumns:
    """Columns that learn from the training rows of each group; a new group learns from its own."""

    learned = True

    def __init__(self, predictors: kit.Predictors, factor: RandomFactor) -> None:
        self._predictors, self._factor = predictors, factor
        self.names, self.reads = predictors.names, columns_read(predictors)

    def learn(self, rows: Array) -> dict[int, Any]:
        codes, data = self._factor.codes[rows], self._predictors.sample.data
        return {c: self._predictors.learn(data, rows[codes == c]) for c in np.unique(codes)}

    def on_rows(self, rows: Array, learned: dict[int, Any]) -> Array:
        frame = self._predictors.sample.data.take(rows)
        return self._by_group(frame, self._factor.codes[rows], learned)

    def on_frame(self, frame: pd.DataFrame, learned: dict[int, Any]) -> Array:
        codes = self._factor.codes_on(frame)
        assert self._factor.groups is not None
        new = level_keys(frame, self._factor.groups).factorize()[0] + len(self._factor.labels)
        return self._by_group(frame, np.where(codes < 0, new, codes), learned)

    def _by_group(self, frame: pd.DataFrame, codes: Array, learned: dict[int, Any]) -> Array:
        predictors, columns = self._predictors, np.empty((len(frame), len(self.names)))
        for code in np.unique(codes):
            rows = frame[codes == code].reset_index(drop=True)
            states = learned[code] if code in learned else predictors.learn(rows)
            values = predictors.values(rows, states, new=True)
            columns[codes == code] = predictors.assemble(values, len(rows))
        return columns


def _calls(names: Sequence[str]) -> tuple[str, ...]:
    """The terms that call a function, which might learn from the rows. A factor's coding aside."""
    return tuple(term for term in _terms(names) if re.search(r"\b(?![CQ]\()\w+\(", term))


def _terms(names: Sequence[str]) -> list[str]:
    """A level or a spline's column is named by its term and a suffix in square brackets."""
    terms = (
        ":".join(part.rpartition("[")[0] if part.endswith("]") else part for part in parts)
        for parts in (kit.split(name, ":") for name in names)
    )
    return list(dict.fromkeys(terms))


def _candidates(names: Sequence[str], sample: kit.Sample) -> Iterator[kit.Predictors]:
    """The formulas that might have given these columns. The first name may be the intercept's."""
    terms = _terms(names)
    for right in (["1", *terms[1:]], ["0", *terms], ["1", *terms]):
        try:
            yield kit.Predictors.from_formula(f"~ {' + '.join(right)}", sample)
        except ValueError:
            continue


def _same_columns(left: Array, right: Array) -> Array:
    """Which columns of ``left`` equal which of ``right``, up to rounding in their own units."""
    gaps = abs(left[:, :, None] - right[:, None, :]).max(axis=0)
    return gaps <= 1e-9 * abs(right).max(axis=0)


def _stored(
    values: Array, names: tuple[str, ...], sample: kit.Sample, unrecovered: tuple[str, ...]
) -> StoredColumns:
    reads = frozenset(column for name in names for column in kit.names_in(name))
    return StoredColumns(values, names, _Rebuilder(values, names, sample), reads, unrecovered)


@dataclass(frozen=True, eq=False)
class _Rebuilder:
    """Evaluates stored columns on new rows."""

    values: Array
    names: tuple[str, ...]
    sample: kit.Sample

    def __call__(self, frame: pd.DataFrame) -> Array:
        pairs = zip(self.values.T, self.names, strict=True)
        return np.column_stack([self._column(values, name, frame) for values, name in pairs])

    def _column(self, values: Array, name: str, frame: pd.DataFrame) -> Array:
        if (values == values[0]).all():
            return np.full(len(frame), values[0])
        for found in _candidates([name], self.sample):
            if (same := _same_columns(found.matrix, values[:, None])).any():
                matrix = found.assemble(found.values(frame, found.states, True), len(frame))
                return matrix[:, np.argmax(same)]
        raise ValueError(
            f"The fit does not record how its random-effect column {name!r} was made, so it "
            "cannot be made for new rows. Fit the model with cvkit_mixed.lmm()."
        )
