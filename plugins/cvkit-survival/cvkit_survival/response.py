"""A time to an event that may be censored."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from cvkit import Folds, PredictionKind, Response
from cvkit.kit import Array, Rows, as_floats, counted, is_numbers, listing, unknown_column
from cvkit_survival.kinds import LOG_HAZARD, RISK

# The columns of a response's table. A row is at risk when ENTRY < t <= TIME.
TIME, EVENT, ENTRY, STRATUM, EFRON = range(5)


class Columns(NamedTuple):
    """The columns of a frame that hold a response. Each is None if no column is known to."""

    time: Any = None
    event: Any = None
    entry: Any = None
    strata: tuple[Any, ...] | None = None

    @classmethod
    def named(cls, response: Any) -> "Columns":
        """From the user's ``response=``."""
        if not (isinstance(response, tuple | list) and len(response) in (2, 3)):
            raise ValueError(
                f"response={response!r} does not name a time and an event, which a survival model "
                "needs. Use response=('time', 'event'), or with delayed entry "
                "response=('time', 'event', 'entry')."
            )
        return cls(*response)

    @property
    def names(self) -> list[Any]:
        return [name for name in (*self[:3], *(self.strata or ())) if name is not None]

    def check(self, frame: pd.DataFrame, argument: str = "response") -> None:
        for name in self.names:
            if name not in frame.columns:
                raise unknown_column(name, frame, argument)


@dataclass(frozen=True, eq=False)
class SurvivalResponse(Response):
    """`values` has the columns `TIME`, `EVENT`, `ENTRY`, `STRATUM` and `EFRON`.

    Attributes:
        columns: Where it came from, so that it can be read from other rows.
        at_risk_on_entry: Whether the model's likelihood has a row at risk at its entry time.
        is_bare: Whether no fit says what the predictions are, so that a risk score is taken for a
            log hazard ratio where a criterion needs one.
    """

    columns: Columns = Columns()  # noqa: RUF009
    at_risk_on_entry: bool = False
    is_bare: bool = False

    @classmethod
    def of(
        cls,
        time: Any,
        event: Any,
        entry: Any = None,
        strata: Array | None = None,
        *,
        efron: bool = True,
        **fields: Any,
    ) -> Self:
        """Check the times and events. ``strata`` are numbered from zero."""
        table = np.zeros((len(time), 5), order="F")
        table[:, TIME], table[:, EVENT] = _times(time, "time"), _events(event)
        table[:, ENTRY], table[:, EFRON] = -np.inf, efron
        if entry is not None:
            entry = _times(entry, "entry time")
            if late := int((entry > table[:, TIME]).sum()):
                raise ValueError(
                    f"The entry time is after the time in {counted(late, 'row')}. Check the order "
                    "in response=('time', 'event', 'entry'), or drop those rows."
                )
            table[:, ENTRY] = np.where(entry > 0, entry, -np.inf)
        if strata is not None:
            table[:, STRATUM] = strata
        return cls(table, **fields)

    @classmethod
    def read(cls, frame: pd.DataFrame, columns: Columns, **fields: Any) -> Self:
        """From the columns of a frame. Without one for the event, no row is censored."""
        columns.check(frame)
        event = np.ones(len(frame)) if columns.event is None else frame[columns.event]
        entry = None if columns.entry is None else frame[columns.entry]
        strata = None if not columns.strata else _strata(frame, columns.strata)
        name = f"({', '.join(str(each) for each in columns[:2] if each is not None)})"
        return cls.of(
            frame[columns.time], event, entry, strata, name=name, columns=columns, **fields
        )

    @property
    def types(self) -> tuple[str, ...]:
        return ("survival",)

    @property
    def description(self) -> str:
        return (
            "times that may be censored (cvkit_survival.at_horizon makes a binary outcome of them)"
        )

    @property
    def criterion(self) -> str:
        return "c_index"

    @property
    def main_kind(self) -> PredictionKind:
        return RISK

    @property
    def has_entry(self) -> bool:
        return bool(self.values[:, ENTRY].max() > -np.inf)

    @property
    def has_strata(self) -> bool:
        return bool(np.ptp(self.values[:, STRATUM]))

    def check_events(self) -> None:
        if not self.values[:, EVENT].any():
            raise ValueError(
                f"The response {self.name} has no events: all {len(self.values):,} rows are "
                "censored, so no model can be scored. Check that 1 or True marks an event."
            )

    def take(self, rows: Rows) -> Self:
        return replace(self, values=self.values.T[:, rows].T)

    def observed(self, kind: PredictionKind) -> Array:
        if kind != LOG_HAZARD or not (self.at_risk_on_entry and self.has_entry):
            return self.values
        table = self.values.copy(order="F")
        table[:, ENTRY] = np.nextafter(table[:, ENTRY], -np.inf)
        return table

    def strata(self) -> Array:
        return self.values[:, EVENT]

    def matches(self, other: Response, any_coding: bool) -> bool:
        return (
            isinstance(other, SurvivalResponse)
            and self.values.shape == other.values.shape
            and np.allclose(self.values[:, :ENTRY], other.values[:, :ENTRY], rtol=1e-9, atol=0)
        )

    def measure(self, kind: PredictionKind) -> str:
        """Strata and entry times decide which rows are compared; a likelihood also reads ties."""
        table, parts = self.observed(kind), ["no strata"]
        if self.has_strata:
            codes, found = pd.factorize(table[:, STRATUM])
            parts = [f"{len(found):,} strata, checksum {_checksum(codes)}"]
        if self.has_entry:
            entry = table[:, ENTRY]
            if kind == LOG_HAZARD:  # only the events that a row misses matter
                entry = np.sort(table[table[:, EVENT] > 0, TIME]).searchsorted(entry, "right")
            parts.append(f"delayed entry, checksum {_checksum(entry)}")
        if kind == LOG_HAZARD and pd.Index(table[table[:, EVENT] > 0, TIME]).has_duplicates:
            parts.append("Efron's ties" if table[0, EFRON] else "Breslow's ties")
        return "; ".join(parts)

    def as_fitted(self, fitted: Response, data: pd.DataFrame) -> Self:
        assert isinstance(fitted, SurvivalResponse)
        entry = fitted.columns.entry if self.columns.entry is None else self.columns.entry
        columns = self.columns._replace(entry=entry, strata=fitted.columns.strata)
        lost = (fitted.has_strata and not columns.strata) or (fitted.has_entry and entry is None)
        if lost and self.matches(fitted, False):
            return replace(self, values=fitted.values, **_conventions(fitted))
        if lost:
            raise ValueError(
                "The function's fit has strata or entry times that are not columns of the data, "
                "so held-out rows cannot be given theirs. Put them in columns, and name those in "
                "the fit."
            )
        efron = bool(fitted.values[0, EFRON])
        return self.read(data, columns, efron=efron, **_conventions(fitted))

    def sources(self, kind: PredictionKind) -> tuple[PredictionKind, ...]:
        if kind == RISK or (kind == LOG_HAZARD and self.is_bare):
            return LOG_HAZARD, RISK
        return (kind,)

    def derive(
        self, kind: PredictionKind, source: PredictionKind, predicted: Array, rows: Rows
    ) -> Array:
        return predicted

    def baseline(self, folds: Folds, frequencies: Array) -> tuple[PredictionKind, Array]:
        return LOG_HAZARD, np.zeros(len(folds))


def _conventions(fitted: SurvivalResponse) -> dict[str, Any]:
    return {"at_risk_on_entry": fitted.at_risk_on_entry, "is_bare": False}


def _checksum(values: Array) -> str:
    return f"{zlib.crc32(values.tobytes()):08x}"


def _subject(values: Any, noun: str) -> str:
    name = getattr(values, "name", None)
    return f"The {noun}" if name is None else f"The {noun} {name!r}"


def _times(values: Any, noun: str) -> Array:
    column = pd.Series(values, copy=False)
    if not is_numbers(column):
        raise ValueError(
            f"{_subject(values, noun)} is of type {column.dtype}, and not a number. Give it as a "
            "duration, such as a number of days."
        )
    times = as_floats(column)
    if missing := int((~np.isfinite(times)).sum()):
        raise ValueError(
            f"{_subject(values, noun)} is missing or infinite in {counted(missing, 'row')}, which "
            "cannot be scored. Drop those rows, or censor them when they were last seen."
        )
    if times.min() < 0:
        raise ValueError(
            f"{_subject(values, noun)} is negative in {counted(int((times < 0).sum()), 'row')}, "
            f"down to {times.min():g}. Count time from the start of follow-up, or drop those rows."
        )
    return times


def _events(values: Any) -> Array:
    column = pd.Series(values, copy=False)
    if missing := int(column.isna().sum()):
        raise ValueError(
            f"{_subject(values, 'event')} is missing in {counted(missing, 'row')}, which cannot be "
            "scored. Drop those rows."
        )
    if not set(found := column.unique().tolist()) <= {0, 1}:
        raise ValueError(
            f"{_subject(values, 'event')} has the values {listing(sorted(found, key=str))}, but "
            "cvkit scores one kind of event. Code that as 1 or True, and censoring as 0 or False. "
            "With competing risks, censoring the other kinds gives the cause-specific hazard."
        )
    return as_floats(column)


def _strata(frame: pd.DataFrame, names: Sequence[Any]) -> Array:
    if missing := int(frame[list(names)].isna().any(axis=1).sum()):
        raise ValueError(
            f"The stratum ({listing(names)}) is missing in {counted(missing, 'row')}. Fill it in, "
            "or drop those rows."
        )
    return frame.groupby([frame[name] for name in names], observed=True).ngroup().to_numpy()
