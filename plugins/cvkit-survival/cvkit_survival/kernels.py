"""Compiled sweeps over risk sets. `RiskSets` explains the slots that they go by.

With ``d`` events in a slot, whose risks total ``E`` out of the ``S`` of all rows at risk, the
``j``-th of them has the denominator ``S - f E``. Efron's ``f`` is ``j / d``; Breslow's is zero.
A row that counts twice is two rows, and a fraction of an event has that fraction of a term.
"""

from typing import NamedTuple

import numpy as np

from cvkit.kit import Array, compiled


class Slots(NamedTuple):
    """Row ``i`` is at risk in the slots ``first[i] < k <= last[i]``.

    Attributes:
        event: Whether the row ends in an event, which is then in its last slot.
        is_start: Whether a slot is the empty one that opens a stratum.
    """

    first: Array
    last: Array
    event: Array
    is_start: Array


@compiled(nogil=True)
def totals(slots: Slots, risks: Array, counts: Array) -> Array:
    """(slots, 3): ``S``, ``E`` and ``d``."""
    first, last, event, is_start = slots
    table = np.zeros((len(is_start), 3))
    for row in range(len(risks)):
        slot, weighted = last[row], counts[row] * risks[row]
        if first[row] < slot:
            table[slot, 0] += weighted
            table[slot, 1] += weighted * event[row]
            table[slot, 2] += counts[row] * event[row]
            if not is_start[first[row]]:
                table[first[row], 0] -= weighted
    running = 0.0
    for slot in range(len(table) - 1, -1, -1):
        running = 0.0 if is_start[slot] else running + table[slot, 0]
        table[slot, 0] = max(running, table[slot, 1])  # subtracting late entrants loses digits
    return table


@compiled(nogil=True)
def log_denominators(slots: Slots, risks: Array, counts: Array, efron: bool) -> Array:
    """For each row of ``risks`` and ``counts``, the sum over events of ``log(S - f E)``."""
    sums = np.zeros(len(risks))
    for split in range(len(risks)):
        table, total = totals(slots, risks[split], counts[split]), 0.0
        for slot in range(len(table)):
            at_risk, failing, events = table[slot, 0], table[slot, 1], table[slot, 2]
            if efron and events > 1:
                for j in range(int(np.ceil(events))):
                    total += min(events - j, 1.0) * np.log(at_risk - j / events * failing)
            elif events > 0:
                total += events * np.log(at_risk)
        sums[split] = total
    return sums


@compiled(nogil=True)
def reciprocals(table: Array, efron: bool) -> Array:
    """(slots, 5): sums over events of ``1``, ``f`` over the denominator, and ``1``, ``f``, ``f^2``
    over its square."""
    sums = np.zeros((len(table), 5))
    for slot in range(len(table)):
        at_risk, failing, events = table[slot, 0], table[slot, 1], table[slot, 2]
        if efron and events > 1:
            for j in range(int(np.ceil(events))):
                fraction = j / events
                inverse = 1 / (at_risk - fraction * failing)
                term = min(events - j, 1.0) * inverse
                sums[slot, 0] += term
                sums[slot, 1] += term * fraction
                sums[slot, 2] += term * inverse
                sums[slot, 3] += term * inverse * fraction
                sums[slot, 4] += term * inverse * fraction**2
        elif events > 0:
            inverse = 1 / at_risk
            sums[slot, 0], sums[slot, 2] = events * inverse, events * inverse**2
    return sums


@compiled(nogil=True)
def accumulated(slots: Slots, steps: Array, spared: Array) -> Array:
    """Each row's total of ``steps`` while it is at risk, less what its own event is ``spared``."""
    first, last, event, is_start = slots
    cumulative, running = np.empty(len(steps)), 0.0
    for slot in range(len(steps)):
        running = 0.0 if is_start[slot] else running + steps[slot]
        cumulative[slot] = running
    found = np.empty(len(last))
    for row in range(len(last)):
        found[row] = cumulative[last[row]] - cumulative[first[row]] - event[row] * spared[last[row]]
    return found


@compiled(nogil=True)
def to_residuals(slots: Slots, risks: Array, counts: Array, efron: bool) -> None:
    """Replace each row of ``risks`` by its martingale residuals, times ``counts``."""
    for split in range(len(risks)):
        own, weights = risks[split], counts[split]
        sums = reciprocals(totals(slots, own, weights), efron)
        hazards = accumulated(slots, sums[:, 0], sums[:, 1])
        for row in range(len(own)):
            own[row] = weights[row] * (slots.event[row] - own[row] * hazards[row])


@compiled(nogil=True)
def slope_derivatives(
    slots: Slots, x: Array, risks: Array, counts: Array, efron: bool
) -> tuple[float, float]:
    """The score and information of one column: over events, the sums of ``x`` less its mean among
    those at risk, and of its variance there."""
    first, last, event, is_start = slots
    table, score, information = totals(slots, risks, counts), 0.0, 0.0
    moments = np.zeros((len(table), 4))  # the changes in S_x and S_xx, then E_x and E_xx
    for row in range(len(x)):
        if first[row] < last[row]:
            linear = counts[row] * risks[row] * x[row]
            for power, term in enumerate((linear, linear * x[row])):
                moments[last[row], power] += term
                moments[last[row], 2 + power] += term * event[row]
                if not is_start[first[row]]:
                    moments[first[row], power] -= term
            score += counts[row] * event[row] * x[row]
    linear = square = 0.0
    for slot in range(len(table) - 1, -1, -1):
        linear = 0.0 if is_start[slot] else linear + moments[slot, 0]
        square = 0.0 if is_start[slot] else square + moments[slot, 1]
        at_risk, failing, events = table[slot, 0], table[slot, 1], table[slot, 2]
        for j in range(int(np.ceil(events)) if efron else int(events > 0)):
            fraction, weight = j / events, min(events - j, 1.0) if efron else events
            inverse = 1 / (at_risk - fraction * failing)
            mean = (linear - fraction * moments[slot, 2]) * inverse
            score -= weight * mean
            information += weight * ((square - fraction * moments[slot, 3]) * inverse - mean**2)
    return score, information


@compiled(nogil=True)
def column_totals(slots: Slots, X: Array, weighted: Array) -> Array:
    """(slots, columns): the total of ``weighted`` times ``X`` over the rows at risk."""
    first, last, _, is_start = slots
    table = np.zeros((len(is_start), X.shape[1]))
    for row in range(len(X)):
        weight, start, stop = weighted[row], first[row], last[row]
        if start < stop:
            for column in range(X.shape[1]):
                table[stop, column] += weight * X[row, column]
            if not is_start[start]:
                for column in range(X.shape[1]):
                    table[start, column] -= weight * X[row, column]
    for slot in range(len(table) - 2, -1, -1):
        if not (is_start[slot] or is_start[slot + 1]):
            for column in range(X.shape[1]):
                table[slot, column] += table[slot + 1, column]
    return table


@compiled(nogil=True)
def event_totals(slots: Slots, X: Array, weighted: Array, wanted: Array) -> Array:
    """For each of the rising slots ``wanted``, the total of ``weighted`` times ``X`` that fails."""
    table, place = np.zeros((len(wanted), X.shape[1])), 0
    for row in range(len(X)):
        while place < len(wanted) and wanted[place] < slots.last[row]:
            place += 1
        if place < len(wanted) and wanted[place] == slots.last[row] and slots.event[row]:
            for column in range(X.shape[1]):
                table[place, column] += weighted[row] * X[row, column]
    return table
