"""Who is at risk at each event, and Cox's partial likelihood on that."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cvkit.kit import Array, gram
from cvkit_survival import kernels
from cvkit_survival.response import EFRON, ENTRY, EVENT, STRATUM, TIME

_LOWEST_LOG_RISK = -300.0  # below the highest: the square of its reciprocal is still finite


def _less_largest(eta: Array) -> Array:
    """Linear predictors less their largest, so that no risk overflows."""
    shifted = eta - eta.max(axis=-1, keepdims=True)
    return np.maximum(shifted, _LOWEST_LOG_RISK, out=shifted)


class _Moments(NamedTuple):
    """A fit's sums in each slot: see `kernels.totals` and `kernels.reciprocals`."""

    risks: Array
    events: Array
    sums: Array
    hazards: Array
    at_risk: Array


@dataclass(frozen=True, eq=False)
class RiskSets:
    """Rows sorted by stratum and time. Every method takes its rows in that order.

    Each stratum has an empty opening slot, and then a slot for each time at which it has events.

    Attributes:
        order: The positions of the sorted rows.
        times: The time of each slot.
        strata: The stratum of each slot.
        efron: Whether ties follow Efron's rule, and not Breslow's.
    """

    order: Array
    slots: kernels.Slots
    times: Array
    strata: Array
    efron: bool

    @classmethod
    def of(cls, y: Array, folds: Array | None = None) -> "RiskSets":
        """From the table of a `SurvivalResponse`. Rows of different ``folds`` never meet."""
        groups = y[:, STRATUM].astype(np.intp)
        if folds is not None:
            groups = groups * (folds.max() + 1) + folds
        order = y[:, TIME].argsort()
        if highest := groups.max():  # a stable sort of narrow integers is a radix sort
            order = order[groups.astype(np.min_scalar_type(highest))[order].argsort(kind="stable")]
        groups, times, event = groups[order], y[:, TIME][order], y[:, EVENT][order] > 0

        opens = np.ones(len(order), dtype=bool)
        opens[1:] = groups[1:] != groups[:-1]
        is_new = opens.copy()
        is_new[1:] |= times[1:] != times[:-1]
        distinct, group = is_new.cumsum() - 1, opens.cumsum() - 1
        has_event = np.bincount(distinct, event) > 0
        last = has_event.cumsum()[distinct] + group
        starts = last[opens] - has_event[distinct[opens]]

        is_start, slot_times = np.zeros(last[-1] + 1, dtype=bool), np.full(last[-1] + 1, -np.inf)
        is_start[starts], slot_times[last[event]] = True, times[event]
        slot_groups, first = groups[opens][is_start.cumsum() - 1], starts[group]
        if y[:, ENTRY].max() > -np.inf:
            entries = _pairs(groups, y[:, ENTRY][order])
            first = _pairs(slot_groups, slot_times).searchsorted(entries, "right") - 1
        slots = kernels.Slots(first, last, event, is_start)
        return cls(order, slots, slot_times, slot_groups, bool(y[0, EFRON]))

    def sort(self, values: Array) -> Array:
        """Put the last axis in the order of these rows."""
        return values.take(self.order, axis=-1, mode="clip")  # which spares checking the bounds

    def unsort(self, values: Array) -> Array:
        """The inverse of `sort`."""
        found = np.empty(values.shape)
        found[..., self.order] = values
        return found

    def log_likelihoods(self, eta: Array, counts: Array) -> Array:
        """The log partial likelihood of each row of ``eta``, (m, n), given counts, (..., m, n)."""
        eta = _less_largest(eta)
        risks, of_events = np.exp(eta), eta * self.slots.event
        found = [
            np.vecdot(each, of_events)
            - kernels.log_denominators(self.slots, risks, each, self.efron)
            for each in counts.reshape(-1, *eta.shape)
        ]
        return np.reshape(found, counts.shape[:-1])

    def residuals(self, eta: Array, counts: Array) -> Array:
        """Martingale residuals times counts, (m, n). Their product with a design is its score."""
        risks = _less_largest(eta)
        kernels.to_residuals(self.slots, np.exp(risks, out=risks), counts, self.efron)
        return risks

    def _moments(self, X: Array, eta: Array, counts: Array) -> _Moments:
        risks = np.exp(_less_largest(eta))
        table = kernels.totals(self.slots, risks, counts)
        sums = kernels.reciprocals(table, self.efron)
        hazards = kernels.accumulated(self.slots, sums[:, 0], sums[:, 1])
        at_risk = kernels.column_totals(self.slots, X, risks * counts)
        return _Moments(risks, table[:, 2], sums, hazards, at_risk)

    def derivatives(self, X: Array, eta: Array, counts: Array) -> tuple[Array, Array]:
        """The score and the information.

        With ``m = (S_x - f E_x) / (S - f E)`` the mean of ``X`` at an event, the information is
        ``X' diag(expected events) X`` less the sum over events of ``m m'``.
        """
        risks, _, sums, hazards, at_risk = self._moments(X, eta, counts)
        expected = counts * risks * hazards
        information = gram(X, expected) - gram(at_risk, sums[:, 2])
        if len(tied := np.flatnonzero(sums[:, 3])):
            failing = kernels.event_totals(self.slots, X, risks * counts, tied)
            cross = (at_risk[tied].T * sums[tied, 3]) @ failing
            information += cross + cross.T - gram(failing, sums[tied, 4])
        return (counts * self.slots.event - expected) @ X, information

    def slope_derivatives(self, x: Array, slope: float, counts: Array) -> tuple[float, float]:
        """`derivatives` for one column, by a quicker kernel."""
        risks = np.exp(_less_largest(slope * x))
        return kernels.slope_derivatives(self.slots, x, risks, counts, self.efron)

    def score_residuals(self, x: Array, eta: Array, counts: Array) -> Array:
        """Each row's part in the score of one column: ``(x - m) dM``, summed over time."""
        risks, events, sums, hazards, at_risk = self._moments(x[:, None], eta, counts)
        slots = self.slots
        failing = np.bincount(slots.last, counts * risks * x * slots.event, len(events))
        means, steps, spared = (
            sums[:, ours] * at_risk[:, 0] - sums[:, theirs] * failing
            for ours, theirs in [(0, 1), (2, 3), (3, 4)]
        )
        means /= np.where(events > 0, events, 1)
        compensator = risks * (x * hazards - kernels.accumulated(slots, steps, spared))
        return slots.event * (x - means[slots.last]) - compensator

    def log_hazards(self, eta: Array, counts: Array, horizon: float) -> Array:
        """(m, strata): the log of Breslow's cumulative hazard at the horizon, where eta is 0."""
        starts, risks = np.flatnonzero(self.slots.is_start), np.exp(_less_largest(eta))
        found, is_due = np.empty((len(eta), len(starts))), self.times <= horizon
        for split, weights in enumerate(counts):
            at_risk, _, events = kernels.totals(self.slots, risks[split], weights).T
            steps = np.divide(events, at_risk, out=np.zeros(len(events)), where=events > 0)
            found[split] = np.add.reduceat(steps * is_due, starts)
        with np.errstate(divide="ignore"):
            return np.log(found) - eta.max(axis=1, keepdims=True)


def event_probability(log_hazard: Array) -> Array:
    """One minus the survival function, from the log of the cumulative hazard."""
    with np.errstate(over="ignore"):
        return -np.expm1(-np.exp(log_hazard))


def _pairs(groups: Array, times: Array) -> Array:
    """Complex numbers, which numpy orders by group and then by time."""
    return np.column_stack([groups, times]).view(complex).ravel()
