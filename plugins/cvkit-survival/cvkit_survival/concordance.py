"""Harrell's C-index."""

import numpy as np

from cvkit import note
from cvkit.kit import Array
from cvkit_survival import kernels
from cvkit_survival.risk_sets import RiskSets


def _earlier_events(slots: kernels.Slots, weights: Array) -> Array:
    """For each row, the weight of the events that it is seen to outlive."""
    events = np.bincount(slots.last, weights * slots.event, len(slots.is_start)).cumsum()
    return events[np.maximum(slots.last - slots.event, slots.first)] - events[slots.first]


def _survivors(slots: kernels.Slots, weights: Array) -> Array:
    """For each row that is an event, the weight of the rows that are seen to outlive it."""
    size, stops = len(slots.is_start) + 1, np.maximum(slots.last - slots.event, slots.first)
    changes = np.bincount(slots.first + 1, weights, size) - np.bincount(stops + 1, weights, size)
    return changes.cumsum()[slots.last] * slots.event


def _falling(scores: Array) -> Array:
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
        note("A fold with no comparable pair of rows adds nothing to 'c_index'.", fold=fold)
    concordant = kernels.outranked(sets.slots, scores, _falling(scores), weights, False)
    return float(weights @ concordant / pairs.sum())


def c_index_influence(y: Array, yhat: Array, weights: Array, folds: Array, value: float) -> Array:
    """The infinitesimal jackknife: a row's concordant pairs, less C times all its pairs."""
    sets = RiskSets.of(y, folds)
    slots, scores, weights = sets.slots, sets.sort(yhat), sets.sort(weights)
    falling = _falling(scores)
    concordant = kernels.outranked(slots, scores, falling, weights, False)
    concordant += kernels.outranked(slots, scores, falling[::-1].copy(), weights, True)
    comparable = _earlier_events(slots, weights) + _survivors(slots, weights)
    pairs = weights @ comparable / 2
    return sets.unsort((concordant - value * comparable) * (weights.sum() / pairs))


def c_index_batch(y: Array, yhat: Array, weights: Array) -> Array:
    """The times are sorted once, and each split's scores once for all its weightings."""
    sets = RiskSets.of(y)
    slots, scores, weights = sets.slots, sets.sort(yhat), sets.sort(weights)
    falling, found = _falling(scores), np.full(weights.shape[:2], np.nan)
    for part, split in np.ndindex(found.shape):
        own = weights[part, split]
        if pairs := own @ _earlier_events(slots, own):
            concordant = kernels.outranked(slots, scores[split], falling[split], own, False)
            found[part, split] = own @ concordant / pairs
    return found
