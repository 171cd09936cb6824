"""The binary outcome "event by the horizon", with weights for censoring."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from cvkit import Folds, NumericResponse, PredictionKind, Response
from cvkit.kit import Array, Rows
from cvkit_survival.kinds import EXPECTED, LOG_HAZARD, MEAN, RISK
from cvkit_survival.response import EVENT, TIME, SurvivalResponse

_OF_TIMES = (RISK, LOG_HAZARD)


def censoring_weights(times: Array, events: Array, horizon: float) -> Array:
    """``1 / G(min(T, horizon)-)`` for a row whose outcome is known, and otherwise zero.

    ``G`` is the reverse Kaplan-Meier estimate, in which events leave before censorings at a tie.
    """
    distinct, place, ending = np.unique(times, return_inverse=True, return_counts=True)
    failed = np.bincount(place, events)
    exposed = ending[::-1].cumsum()[::-1] - failed
    followed = np.r_[1, np.cumprod(1 - (ending - failed) / np.maximum(exposed, 1))]
    is_known = (events > 0) | (times >= horizon)
    return is_known / followed[distinct.searchsorted(np.minimum(times, horizon))]


@dataclass(frozen=True, eq=False, kw_only=True)
class HorizonResponse(NumericResponse):
    """`values` is one for an event by the horizon. Criteria of times read ``survival``."""

    survival: SurvivalResponse
    horizon: float
    censoring: Array

    @classmethod
    def of(cls, survival: SurvivalResponse, horizon: float) -> Self:
        times, events = survival.values[:, TIME], survival.values[:, EVENT]
        return cls(
            events * (times <= horizon),
            f"{survival.name} by {horizon:g}",
            survival=survival,
            horizon=horizon,
            censoring=censoring_weights(times, events, horizon),
        )

    def check(self) -> None:
        """Refuse a horizon about which these rows say nothing."""
        survival, horizon = self.survival, self.horizon
        times = survival.values[:, TIME]
        if survival.has_entry:
            raise ValueError(
                f"The horizon {horizon:g} cannot be used with delayed entry, because the weights "
                "for censoring assume that every row is followed from time zero. Use 'c_index', "
                "'partial_likelihood' or 'calibration_slope' on the model itself."
            )
        if horizon > times.max():
            raise ValueError(
                f"The horizon {horizon:g} is past the end of follow-up, which is {times.max():g}. "
                "Use an earlier horizon, in the units of the response."
            )
        if not self.values.any():
            first = times[survival.values[:, EVENT] > 0].min()
            raise ValueError(
                f"There are no events by the horizon {horizon:g}: the first is at {first:g}. Use a "
                "later horizon, in the units of the response."
            )

    @cached_property
    def types(self) -> tuple[str, ...]:
        return "horizon", "binary", "survival"

    @property
    def description(self) -> str:
        return "two classes, and censoring"

    @property
    def criterion(self) -> str:
        return "brier"

    def take(self, rows: Rows) -> Self:
        survival, censoring = self.survival.take(rows), self.censoring[rows]
        return replace(self, values=self.values[rows], survival=survival, censoring=censoring)

    def observed(self, kind: PredictionKind) -> Array:
        if kind in _OF_TIMES:
            return self.survival.observed(kind)
        return self.values * self.censoring if kind == EXPECTED else super().observed(kind)

    def weights(self, kind: PredictionKind) -> Array | None:
        return None if kind in (*_OF_TIMES, EXPECTED) else self.censoring

    def matches(self, other: Response, any_coding: bool) -> bool:
        return (
            isinstance(other, HorizonResponse)
            and self.horizon == other.horizon
            and self.survival.matches(other.survival, any_coding)
        )

    def measure(self, kind: PredictionKind) -> str | None:
        return self.survival.measure(kind) if kind in _OF_TIMES else None

    def sources(self, kind: PredictionKind) -> tuple[PredictionKind, ...]:
        if kind == RISK:
            return *self.survival.sources(kind), MEAN
        return (MEAN,) if kind == EXPECTED else super().sources(kind)

    def derive(
        self, kind: PredictionKind, source: PredictionKind, predicted: Array, rows: Rows
    ) -> Array:
        if kind in (RISK, EXPECTED):
            return predicted
        return super().derive(kind, source, predicted, rows)

    def baseline(self, folds: Folds, frequencies: Array) -> tuple[PredictionKind, Array]:
        return super().baseline(folds, frequencies * self.censoring)
