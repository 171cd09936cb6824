"""Harrell's C-index."""

import numpy as np

from cvkit import note
from cvkit.kit import Array, compiled
from cvkit_survival.kernels import Slots
from cvkit_survival.risk_sets import RiskSets

_TIE = 1e-12  # relative: equal rows may get scores that differ by rounding


def _earlier_events(slots: Slots, weights: Array) -> Array:
    """For each row, the weight of the events that it is seen to outlive."""
    events = np.bincount(slots.last, weights * slots.event, len(slots.is_start)).cumsum()
    return events[np.maximum(slots.last - slots.event, slots.first)] - events[slots.first]


def _survivors(slots: Slots, weights: Array) -> Array:
    """For each row that is an event, the weight of the rows that are seen to outlive it."""
    size, stops = len(slots.is_start) + 1, np.maximum(slots.last - slots.event, slots.first)
    changes = np.bincount(slots.first + 1, weights, size) - np.bincount(stops + 1, weights, size)
    return changes.cumsum()[slots.last] * slots.event


def _descending(scores: Array) -> Array:
    return np.ascontiguousarray(scores.argsort()[..., ::-1])


def c_index(y: Array, yhat: Array, weights: Array, folds: Array) -> float:
    """Of the comparable pairs within folds and strata, the share whose event has more risk."""
    sets = RiskSets.of(y, folds)
    scores, weights, folds = sets.sort(yhat), sets.sort(weights), sets.sort(folds)
    pairs = np.bincount(folds, weights * _earlier_events(sets.slots, weights))
    if not pairs.any():
        raise ValueError(
            "The criterion 'c_index' compares rows within a fold and stratum, but in none is an "
            "event outlived by another row. Use fewer, larger folds, or 'partial_likelihood'."
        )
    for fold in np.flatnonzero((pairs == 0) & (np.bincount(folds) > 0)).tolist():
        note(
            "A fold in which no event is outlived by another row adds nothing to 'c_index'. "
            "stratify=True spreads the events over the folds.",
            fold=fold,
        )
    concordant = _concordant(sets.slots, scores, _descending(scores), weights, False)
    return float(weights @ concordant / pairs.sum())


def c_index_influence(y: Array, yhat: Array, weights: Array, folds: Array, value: float) -> Array:
    """The infinitesimal jackknife: a row's concordant pairs, less C times all its pairs."""
    sets = RiskSets.of(y, folds)
    slots, scores, weights = sets.slots, sets.sort(yhat), sets.sort(weights)
    descending = _descending(scores)
    concordant = _concordant(slots, scores, descending, weights, False)
    concordant += _concordant(slots, scores, descending[::-1].copy(), weights, True)
    comparable = _earlier_events(slots, weights) + _survivors(slots, weights)
    pairs = weights @ comparable / 2
    return sets.unsort((concordant - value * comparable) * (weights.sum() / pairs))


def c_index_batch(y: Array, yhat: Array, weights: Array) -> Array:
    """The times are sorted once, and each split's scores once for all its weightings."""
    sets = RiskSets.of(y)
    slots, scores, weights = sets.slots, sets.sort(yhat), sets.sort(weights)
    descending, found = _descending(scores), np.full(weights.shape[:2], np.nan)
    for part, split in np.ndindex(found.shape):
        own = weights[part, split]
        if pairs := own @ _earlier_events(slots, own):
            concordant = _concordant(slots, scores[split], descending[split], own, False)
            found[part, split] = own @ concordant / pairs
    return found


@compiled(nogil=True)
def _add(tree: Array, slot: int, weight: float) -> None:
    """Add to one slot of a Fenwick tree."""
    place = slot + 1
    while place < len(tree):
        tree[place] += weight
        place += place & -place


@compiled(nogil=True)
def _up_to(tree: Array, slot: int) -> float:
    """The total of a Fenwick tree's slots up to and including one."""
    place, total = slot + 1, 0.0
    while place > 0:
        total += tree[place]
        place &= place - 1
    return total


@compiled(nogil=True)
def _end_of_ties(scores: Array, order: Array, start: int) -> int:
    stop, score = start + 1, scores[order[start]]
    while stop < len(order):
        other = scores[order[stop]]
        if other != score and not abs(other - score) < _TIE * abs(score):
            break
        stop += 1
    return stop


@compiled(nogil=True)
def _comparable_weight(slots: Slots, tree: Array, row: int, as_event: bool) -> float:
    """The weight in the tree that is comparable with a row."""
    start, stop = slots.first[row], slots.last[row] - slots.event[row]
    if as_event:
        return _up_to(tree, slots.last[row]) if slots.event[row] else 0.0
    if stop <= start:
        return 0.0
    return _up_to(tree, stop) - _up_to(tree, start)


@compiled(nogil=True)
def _concordant(slots: Slots, scores: Array, order: Array, weights: Array, as_event: bool) -> Array:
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
            found[row] = _comparable_weight(slots, tree, row, as_event)
        for row in order[start:stop]:
            if as_event and first[row] < last[row] - event[row]:
                _add(tree, first[row] + 1, weights[row])
                _add(tree, last[row] - event[row] + 1, -weights[row])
            elif not as_event and event[row]:
                _add(tree, last[row], weights[row])
        if stop - start > 1:
            for row in order[start:stop]:
                found[row] = (found[row] + _comparable_weight(slots, tree, row, as_event)) / 2
        start = stop
    return found
