"""The calibration slope."""

import numpy as np
from scipy import special

from cvkit import note
from cvkit.kit import Array, blocks

# An intercept for each fold inflates a logistic slope by about 1.4 / rows, so small folds use the
# likelihood conditional on their number of events.
_LARGEST_CONDITIONAL = 100
_LEAST_PROBABILITY = 1e-15


def logit(probabilities: Array) -> Array:
    """Finite even at 0 and 1."""
    least = _LEAST_PROBABILITY
    return np.log(np.maximum(probabilities, least) / np.maximum(1 - probabilities, least))


def _fold_means(values: Array, weights: Array, folds: Array) -> Array:
    return np.bincount(folds, weights * values) / np.maximum(np.bincount(folds, weights), 1e-300)


def calibration_slope(
    y: Array, yhat: Array, weights: Array, folds: Array, is_probability: bool
) -> float:
    """The slope of the response on its prediction, within folds.

    If the model predicts probabilities, it is logistic, on the logit of ``yhat``.
    """
    folds = (np.bincount(folds) > 0).cumsum()[folds] - 1
    x, unweighted = logit(yhat) if is_probability else yhat, (weights == weights[0]).all()
    if is_probability:
        rates = _fold_means(y, weights, folds)
        weights = weights * ((rates > 0) & (rates < 1))[folds]  # one class says nothing of slope
    size, x = weights @ x**2, x - _fold_means(x, weights, folds)[folds]
    if not weights @ x**2 > 1e-20 * size:
        raise ValueError(
            "The criterion 'calibration_slope' needs predictions and responses that vary within "
            "a fold, and these do not. Use 'brier' or 'mse'."
        )
    if not is_probability:
        return float(weights @ (x * y) / (weights @ x**2))
    sizes = np.bincount(folds)
    conditional = (sizes <= _LARGEST_CONDITIONAL) & (rates > 0) & (rates < 1)
    conditional &= len(sizes) > 1 and unweighted and bool((y == y.round()).all())
    return _logistic_slope(y, x, weights / weights.max(), folds, logit(rates), conditional)


def _logistic_slope(
    y: Array, x: Array, weights: Array, folds: Array, intercepts: Array, conditional: Array
) -> float:
    """Newton's method on the slope, with each fold's intercept profiled or conditioned out."""
    slope, small = 0.0, conditional[folds]
    profiled = weights * ~small
    for _ in range(100):
        fitted = special.expit((intercepts[folds] + slope * x).clip(-30, 30))
        curvature = fitted * (1 - fitted)
        x_means = _fold_means(x, weights * curvature, folds)
        within = x - x_means[folds]
        score, information = profiled @ (within * (y - fitted)), profiled @ (curvature * within**2)
        if small.any():
            mean, variance = _conditional_moments(y[small], x[small], fitted[small], folds[small])
            score, information = score + y[small] @ x[small] - mean, information + variance
        if not information > 0:
            break
        step = score / information
        working = _fold_means((y - fitted) / curvature, weights * curvature, folds)
        intercepts = intercepts + (working - step * x_means).clip(-3, 3)
        slope += step
        if abs(step) < 1e-10 * (1 + abs(slope)):
            return float(slope)
    note("The predictions separate the classes perfectly, so 'calibration_slope' has no limit.")
    return float(np.copysign(np.inf, slope))


def _conditional_moments(y: Array, x: Array, p: Array, folds: Array) -> tuple[float, float]:
    """The mean and variance of ``T = sum(x Y)``, given each fold's number of events.

    The ``Y`` are independent with probabilities ``p``. Adding one row at a time updates, for each
    count ``k`` of events so far, ``E[T^r; count = k]`` for ``r`` = 0, 1 and 2.
    """
    order = folds.argsort(kind="stable")
    _, first, owner = np.unique(folds[order], return_index=True, return_inverse=True)
    place = np.arange(len(order)) - first[owner]
    xs, ps = np.zeros((2, place.max() + 1, len(first)))
    xs[place, owner], ps[place, owner] = x[order], p[order]
    events = np.bincount(owner, y[order]).round().astype(np.intp)
    mean = variance = 0.0
    for part in blocks(len(first), events.max() + 1, 2**14):
        moments = np.zeros((3, events[part].max() + 1, part.stop - part.start))
        moments[0, 0] = 1
        for value, probability in zip(xs[:, part], ps[:, part], strict=True):
            added = moments[:, :-1] * probability
            added[2] += value * (2 * added[1] + value * added[0])
            added[1] += value * added[0]
            moments *= 1 - probability
            moments[:, 1:] += added
        total, linear, square = moments[:, events[part], np.arange(moments.shape[2])]
        mean += (linear / total).sum()
        variance += (square / total - (linear / total) ** 2).sum()
    return mean, variance
