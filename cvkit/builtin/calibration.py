"""Whether predictions are too extreme, or too high or low on average."""

import numpy as np
from scipy import special

from cvkit import Criterion, note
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
    rates = _fold_means(y, weights, folds)
    if is_probability:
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


def slope_influence(
    y: Array, yhat: Array, weights: Array, folds: Array, is_probability: bool, value: float
) -> Array:
    """Each row's score for the slope, with the folds' intercepts profiled out, over information."""
    x = logit(yhat) if is_probability else yhat
    x, rates = x - _fold_means(x, weights, folds)[folds], _fold_means(y, weights, folds)
    if is_probability:
        intercepts, varies = logit(rates), ((rates > 0) & (rates < 1))[folds]
        for _ in range(50):
            fitted = special.expit((intercepts[folds] + value * x).clip(-30, 30))
            curvature = fitted * (1 - fitted)
            step = _fold_means((y - fitted) / curvature, weights * curvature * varies, folds)
            intercepts += step.clip(-2, 2)
            if abs(step).max() < 1e-8:
                break
        x = varies * (x - _fold_means(x, weights * curvature, folds)[folds])
    else:
        fitted, curvature = rates[folds] + value * x, 1.0
    return x * (y - fitted) / np.average(curvature * x**2, weights=weights)


def _logistic_lines(y: Array, x: Array, weights: Array, free_slope: bool) -> tuple[Array, Array]:
    """The intercept and slope of ``y`` on each row of ``x``, (m, n); NaN where there is no maximum.

    Newton's method starts at perfect calibration. Unless the slope is free, it stays at one.
    """
    intercepts, slopes = np.zeros(len(x)), np.ones(len(x))
    active, total = np.arange(len(x)), weights.sum(axis=1)
    mean, square = np.vecdot(weights, x) / total, np.vecdot(weights * x, x) / total
    for _ in range(60):
        fitted = x * -slopes[active, None]
        fitted -= intercepts[active, None]
        np.exp(fitted, out=fitted)
        fitted += 1
        np.reciprocal(fitted, out=fitted)
        residuals = (y - fitted) * weights
        curvature = fitted * weights
        curvature *= np.subtract(1, fitted, out=fitted)
        g0, h00, d1 = residuals.sum(axis=1), curvature.sum(axis=1), np.zeros(len(active))
        d0 = g0 / h00
        if free_slope:
            curvature *= x
            h01 = curvature.sum(axis=1)
            d1 = (np.vecdot(residuals, x) - h01 * d0) / (np.vecdot(curvature, x) - h01**2 / h00)
            d0 = d0 - h01 / h00 * d1
        # The root mean square change in the logits. Far from the maximum, a long step overshoots.
        size = np.sqrt(abs(d0**2 + 2 * d0 * d1 * mean[active] + d1**2 * square[active]))
        intercepts[active] += d0 / np.maximum(size, 1)
        slopes[active] += d1 / np.maximum(size, 1)
        going = size > 1e-5  # what remains is about its square
        if not going.all():
            active, x, weights = active[going], x[going], weights[going]
        if not len(active):
            break
    intercepts[active] = slopes[active] = np.nan
    return intercepts, slopes


def slope_batch(y: Array, yhat: Array, weights: Array, is_probability: bool) -> Array:
    x, slopes = logit(yhat) if is_probability else yhat, []
    for each in weights:
        centred = x - (np.vecdot(each, x) / each.sum(axis=1))[:, None]
        weighted = each * centred
        variation = np.vecdot(weighted, centred)
        slope = _logistic_lines(y, x, each, True)[1] if is_probability else weighted @ y / variation
        slopes.append(np.where(variation > 1e-20 * np.vecdot(x, x), slope, np.nan))
    return np.array(slopes)


def calibration_intercept(y: Array, yhat: Array, weights: Array, is_probability: bool) -> Array:
    """The intercept with the logit of ``yhat`` as an offset; else the mean of ``y - yhat``.

    ``yhat`` and ``weights`` may have leading axes of splits.
    """
    if not is_probability:
        return np.vecdot(weights, y - yhat) / weights.sum(axis=-1)
    x = np.broadcast_to(logit(yhat), weights.shape).reshape(-1, len(y))
    return _logistic_lines(y, x, weights.reshape(x.shape), False)[0].reshape(weights.shape[:-1])


def intercept_influence(
    y: Array, yhat: Array, weights: Array, is_probability: bool, value: float
) -> Array:
    if not is_probability:
        return y - yhat
    fitted = special.expit(logit(yhat) + value)
    return (y - fitted) / np.average(fitted * (1 - fitted), weights=weights)


def oe_ratio(y: Array, yhat: Array, weights: Array) -> Array:
    """Observed over expected."""
    return weights @ y / np.vecdot(weights, yhat)


def oe_influence(y: Array, yhat: Array, weights: Array, value: float) -> Array:
    return (y - value * yhat) / np.average(yhat, weights=weights)


_NUMBERS = ("numeric", "proportion", "binary")
CRITERIA = (
    Criterion(
        "calibration_slope",
        score=calibration_slope,
        better=1.0,
        responses=_NUMBERS,
        within_folds=True,
        influence=slope_influence,
        of_probabilities=True,
        batch=slope_batch,
    ),
    Criterion(
        "calibration_intercept",
        score=calibration_intercept,
        better=0.0,
        responses=_NUMBERS,
        influence=intercept_influence,
        of_probabilities=True,
        batch=calibration_intercept,
    ),
    Criterion(
        "oe_ratio",
        score=oe_ratio,
        better=1.0,
        responses=_NUMBERS,
        influence=oe_influence,
        bounds=(0, np.inf),
        of_probabilities=True,
        batch=oe_ratio,
    ),
)
