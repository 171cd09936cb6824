"""How well predictions tell events from non-events."""

from functools import partial

import numpy as np

from cvkit import Criterion, note
from cvkit.kit import Array

_TIE = 1e-12  # relative: equal rows may get predictions that differ by rounding


def _weight_below(ranked: Array, weights: Array, breaks: Array | None = None) -> Array:
    """For sorted values, the weight of those before each along the last axis; a tie counts half.

    ``breaks`` marks neighbours that are not tied, whatever their values.
    """
    total = weights.cumsum(axis=-1)
    rises = np.diff(ranked) > _TIE * abs(ranked[..., 1:])
    if breaks is not None:
        rises |= breaks
    if rises.all():
        return total - weights / 2
    ends = np.ones(ranked.shape, dtype=bool)
    ends[..., :-1] = rises
    last = np.flatnonzero(ends)
    first = np.r_[0, last[:-1] + 1]
    total, flat = (each.reshape(-1, ranked.size) for each in (total, weights))
    middle = (total[:, first] - flat[:, first] + total[:, last]) / 2
    return middle.repeat(last - first + 1, axis=1).reshape(weights.shape)


def _placements(y: Array, yhat: Array, weights: Array, folds: Array) -> tuple[Array, Array]:
    """The weight of the other class that each row outranks, or a non-event is outranked by.

    Also returned is the whole weight of the other class in the row's fold.
    """
    order = yhat.argsort()
    order = order[folds[order].astype(np.min_scalar_type(folds.max())).argsort(kind="stable")]
    by_class = np.array([weights * (1 - y), weights * y])
    totals = np.array([np.bincount(folds, each) for each in by_class])
    below = np.empty(by_class.shape)
    below[:, order] = _weight_below(yhat[order], by_class[:, order], np.diff(folds[order]) != 0)
    below -= (totals.cumsum(axis=1) - totals)[:, folds]
    others, events = totals[:, folds]
    return np.where(y > 0, below[0], events - below[1]), np.where(y > 0, others, events)


def auc(y: Array, yhat: Array, weights: Array, folds: Array) -> float:
    """The share of pairs, within folds, in which the event outranks the non-event."""
    concordant, comparable = _placements(y, yhat, weights, folds)
    pairs = np.bincount(folds, weights * comparable)
    if not pairs.any():
        raise ValueError(
            "The criterion 'auc' compares rows within a fold, but no fold holds both classes. "
            "Use fewer, larger folds."
            if folds.any()
            else "The criterion 'auc' compares events with non-events, but these rows hold only "
            "one class. Use 'brier', or rows with both."
        )
    for fold in np.flatnonzero((pairs == 0) & (np.bincount(folds) > 0)).tolist():
        note("A fold that holds only one class adds nothing to 'auc'.", warn=True, fold=fold)
    return float(weights @ concordant / pairs.sum())


def auc_influence(y: Array, yhat: Array, weights: Array, folds: Array, value: float) -> Array:
    """Each row's placement less the AUC (LeDell, Petersen and van der Laan, 2015).

    Each class's variance has its own divisor, so that one fold gives DeLong's standard error.
    """
    concordant, comparable = _placements(y, yhat, weights, folds)
    sizes = np.bincount(y[weights > 0].astype(np.intp), minlength=2)
    divisors = np.sqrt(sizes / np.maximum(sizes - 1, 1) * (sizes.sum() - 1) / sizes.sum())
    scale = 2 * weights.sum() / (weights @ comparable)
    return (concordant - value * comparable) * scale * divisors[y.astype(np.intp)]


def auc_batch(y: Array, yhat: Array, weights: Array) -> Array:
    """Each split's predictions are sorted once, for all its weightings."""
    order = yhat.argsort(axis=1)
    flat = order + yhat.shape[1] * np.arange(len(yhat))[:, None]
    ranked = weights.reshape(len(weights), -1).take(flat, axis=1)
    events = ranked * y.take(order)
    others = np.subtract(ranked, events, out=ranked)
    below = _weight_below(yhat.take(flat), others)
    return np.vecdot(events, below) / (events.sum(axis=2) * others.sum(axis=2))


AUC = Criterion(
    "auc",
    score=auc,
    kind="score",
    better="higher",
    responses=("binary",),
    within_folds=True,
    influence=auc_influence,
    bounds=(0, 1),
    no_information=0.5,
    batch=auc_batch,
)


def check_probability(name: str, value: float) -> None:
    if not 0 < value < 1:
        raise ValueError(
            f"The number in {name}@{value:g} is not a probability. Use one between 0 and 1, as in "
            f"{name}@0.2 for 20%."
        )


def _share_right(event: int, threshold: float, y: Array, yhat: Array, weights: Array) -> Array:
    """Of the rows of one class, the share that the threshold puts in that class."""
    weights = weights * (y == event)
    return np.vecdot(weights, (yhat >= threshold) == event) / weights.sum(axis=-1)


def _share_influence(
    event: int, threshold: float, y: Array, yhat: Array, weights: Array, value: float
) -> Array:
    return (
        (y == event)
        * (((yhat >= threshold) == event) - value)
        / np.average(y == event, weights=weights)
    )


def at_threshold(name: str, event: int, threshold: float) -> Criterion:
    """Sensitivity, for the event 1, or specificity, for 0."""
    check_probability(name, threshold)
    share = partial(_share_right, event, threshold)
    return Criterion(
        name,
        score=share,
        better="higher",
        responses=("binary",),
        influence=partial(_share_influence, event, threshold),
        bounds=(0, 1),
        of_probabilities=True,
        batch=share,
    )


def _benefit(threshold: float, y: Array, yhat: Array) -> Array:
    return (yhat >= threshold) * (y - (1 - y) * threshold / (1 - threshold))


def net_benefit(threshold: float) -> Criterion:
    """``TP / n - FP / n * t / (1 - t)``."""
    check_probability("net_benefit", threshold)
    return Criterion(
        "net_benefit",
        loss=partial(_benefit, threshold),
        better="higher",
        responses=("binary",),
        bounds=(-threshold / (1 - threshold), 1),
        of_probabilities=True,
    )
