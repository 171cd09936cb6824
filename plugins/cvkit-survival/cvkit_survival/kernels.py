"""Compiled sweeps over risk sets. `RiskSets` explains the slots that they go by.

With ``d`` events in a slot, whose risks total ``E`` out of the ``S`` of all rows at risk, the
``j``-th of them has the denominator ``S - f E``. Efron's ``f`` is ``j / d``; Breslow's is zero.
A row that counts twice is two rows, and a fraction of an event has that fraction of a term.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np

from cvkit.kit import Array

Function = TypeVar("Function", bound=Callable[..., Any])

_TIE = 1e-12  # relative: equal rows may get scores that differ by rounding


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


def _compiled(function: Function) -> Function:
    try:
        return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))
    except RuntimeError:  # no folder for the cache is writable
        return cast(Function, numba.njit(nogil=True, error_model="numpy")(function))


@_compiled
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


@_compiled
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


@_compiled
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


@_compiled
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


@_compiled
def to_residuals(slots: Slots, risks: Array, counts: Array, efron: bool) -> None:
    """Replace each row of ``risks`` by its martingale residuals, times ``counts``."""
    for split in range(len(risks)):
        own, weights = risks[split], counts[split]
        sums = reciprocals(totals(slots, own, weights), efron)
        hazards = accumulated(slots, sums[:, 0], sums[:, 1])
        for row in range(len(own)):
            own[row] = weights[row] * (slots.event[row] - own[row] * hazards[row])


@_compiled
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


@_compiled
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


@_compiled
def _add(tree: Array, slot: int, weight: float) -> None:
    """Add to one slot of a Fenwick tree."""
    place = slot + 1
    while place < len(tree):
        tree[place] += weight
        place += place & -place


@_compiled
def _up_to(tree: Array, slot: int) -> float:
    """The total of a Fenwick tree's slots up to and including one."""
    place, total = slot + 1, 0.0
    while place > 0:
        total += tree[place]
        place &= place - 1
    return total


@_compiled
def _end_of_ties(scores: Array, order: Array, start: int) -> int:
    stop, score = start + 1, scores[order[start]]
    while stop < len(order):
        other = scores[order[stop]]
        if other != score and not abs(other - score) < _TIE * abs(score):
            break
        stop += 1
    return stop


@_compiled
def _meet(slots: Slots, tree: Array, row: int, as_event: bool) -> float:
    """The weight in the tree that is comparable with a row."""
    start, stop = slots.first[row], slots.last[row] - slots.event[row]
    if as_event:
        return _up_to(tree, slots.last[row]) if slots.event[row] else 0.0
    if stop <= start:
        return 0.0
    return _up_to(tree, stop) - _up_to(tree, start)


@_compiled
def outranked(slots: Slots, scores: Array, order: Array, weights: Array, as_event: bool) -> Array:
    """For each row, the weight of comparable rows that come before it in ``order``.

    An event is comparable with the rows that are at risk in its slot and do not fail there. A row
    is taken as the event of its pairs if ``as_event``, and otherwise as the survivor. Tied scores
    count a half. It takes n log n time.
    """
    first, last, event, is_start = slots
    tree, found = np.zeros(len(is_start) + 1), np.zeros(len(scores))
    start = 0
    while start < len(order):
        stop = _end_of_ties(scores, order, start)
        for row in order[start:stop]:
            found[row] = _meet(slots, tree, row, as_event)
        for row in order[start:stop]:
            if as_event and first[row] < last[row] - event[row]:
                _add(tree, first[row] + 1, weights[row])
                _add(tree, last[row] - event[row] + 1, -weights[row])
            elif not as_event and event[row]:
                _add(tree, last[row], weights[row])
        if stop - start > 1:
            for row in order[start:stop]:
                found[row] = (found[row] + _meet(slots, tree, row, as_event)) / 2
        start = stop
    return found
