"""The criteria that read a log hazard ratio: the partial likelihood and the calibration slope."""

import numpy as np

from cvkit import SplitScores, note
from cvkit.kit import Array, blocks, maximise
from cvkit_survival.response import EVENT
from cvkit_survival.risk_sets import RiskSets


def partial_likelihood_batch(y: Array, yhat: Array, weights: Array) -> Array:
    """Minus the log partial likelihood, per event."""
    sets, found = RiskSets.of(y), np.empty(weights.shape[:-1])
    for part in blocks(*yhat.shape):  # a few splits at a time stay in the processor's cache
        counts = sets.sort(weights[..., part, :])
        found[..., part] = sets.log_likelihoods(sets.sort(yhat[part]), counts)
    return -found / (weights @ y[:, EVENT])


def partial_likelihood(y: Array, yhat: Array, weights: Array, folds: Array) -> float:
    """With a baseline for each fold, as each has a fit of its own; NaN if each is one row."""
    if len(np.unique(folds)) == len(y):
        return np.nan
    sets = RiskSets.of(y, folds)
    found = sets.log_likelihoods(sets.sort(yhat[None]), sets.sort(weights[None]))
    return float(-found[0] / (weights @ y[:, EVENT]))


def cross_validated_likelihood(scores: SplitScores) -> float:
    """What each split's test rows add to the partial likelihood of its training rows, per event.

    See Verweij and van Houwelingen (1993).
    """
    folds, events = scores.folds, scores.y[:, EVENT]
    if folds.trains is not None and not np.array_equal(folds.held.sizes, folds.sizes):
        raise ValueError(
            "The criterion 'partial_likelihood' scores all the rows that a split does not train "
            "on, but these splits test only some of them. Use 'c_index', or k-fold splits."
        )
    events = events if scores.weights is None else events * scores.weights
    tested = folds.sums(events[folds.rows])
    trained = events.sum() - tested
    # Training rows with no event have a partial likelihood of one.
    on_training = np.where(np.isnan(scores.on_training_rows), 0, scores.on_training_rows * trained)
    return float((scores.on_all_rows * events.sum() - on_training).sum() / tested.sum())


def _slope(sets: RiskSets, x: Array, weights: Array) -> float:
    """The Cox coefficient of ``x``: NaN if it is not determined, infinite under separation."""
    scale, x = np.ptp(x), x - x.mean()
    if not (weights @ sets.slots.event and 0 < scale < np.inf):
        return np.nan

    def log_likelihood(slope: Array) -> float:
        return float(sets.log_likelihoods(slope * x[None], weights[None])[0])

    def derivatives(slope: Array) -> tuple[Array, Array]:
        score, information = sets.slope_derivatives(x, slope[0], weights)
        return np.array([score]), np.array([[information]])

    # Start at perfect calibration, unless the hazard ratios are too extreme to be believed.
    found = maximise(log_likelihood, derivatives, np.array([1.0 if scale < 20 else 0.0]))
    # Both bounds are far from any finite estimate's, and far above rounding error.
    least = 1e-12 * scale**2 * (weights @ sets.slots.event)
    if found.converged and found.information[0, 0] > least and abs(found.step[0]) * scale < 1e-2:
        return float(found.parameters[0])
    score, information = derivatives(np.zeros(1))
    return float(np.copysign(np.inf, score[0])) if information[0, 0] > least else np.nan


def calibration_slope(y: Array, yhat: Array, weights: Array, folds: Array) -> float:
    """The Cox coefficient of the linear predictor, with a baseline for each fold and stratum."""
    sets = RiskSets.of(y, folds)
    slope = _slope(sets, sets.sort(yhat), sets.sort(weights))
    if np.isnan(slope):
        raise ValueError(
            "The criterion 'calibration_slope' needs predictions that vary among the rows at risk "
            "of an event, within a fold and stratum, and these do not. Use 'partial_likelihood'."
        )
    if np.isinf(slope):
        note(
            "There is separation: the predictions order the events perfectly, so "
            "'calibration_slope' is infinite. Use 'partial_likelihood', or fewer, larger folds."
        )
    return slope


def slope_influence(y: Array, yhat: Array, weights: Array, folds: Array, value: float) -> Array:
    """Each row's score residual, over the information per row (Lin and Wei, 1989)."""
    sets = RiskSets.of(y, folds)
    x, weights = sets.sort(yhat - yhat.mean()), sets.sort(weights)
    information = sets.slope_derivatives(x, value, weights)[1]
    return sets.unsort(sets.score_residuals(x, value * x, weights)) * (weights.sum() / information)


def slope_batch(y: Array, yhat: Array, weights: Array) -> Array:
    sets = RiskSets.of(y)
    x = sets.sort(yhat)
    return np.array(
        [
            [_slope(sets, *split) for split in zip(x, part, strict=True)]
            for part in sets.sort(weights)
        ]
    )
