"""The named criteria."""

from typing import Any

import numpy as np

from cvkit import Criterion, hookimpl, note, squared_error
from cvkit.kit import Array, most_probable


def absolute_error(y: Array, yhat: Array) -> Array:
    return abs(y - yhat)


def root(mean: float) -> float:
    return max(mean, 0) ** 0.5


def median_absolute_error(y: Array, yhat: Array, weights: Array) -> float:
    errors = abs(y - yhat)
    if (weights == weights[0]).all():
        return float(np.median(errors))
    order = errors.argsort()
    errors, reached = errors[order], weights[order].cumsum()
    # Where exactly half the weight lies on each side, take the midpoint, as the plain median does.
    halves = reached[-1] / 2 * np.array([1 - 1e-12, 1 + 1e-12])
    return float(errors[reached.searchsorted(halves)].mean())


def r2(y: Array, yhat: Array, weights: Array) -> float:
    spread = weights @ (y - weights @ y / weights.sum()) ** 2
    return float(1 - weights @ (y - yhat) ** 2 / spread) if np.ptp(y) else np.nan


def misclassified(y: Array, yhat: Array) -> Array:
    return (yhat > 0.5 + 1e-9) != y  # rounding error does not lift a tie above a half


def wrong_class(y: Array, chances: Array) -> Array:
    return most_probable(chances) != y


def class_brier(y: Array, chances: Array) -> Array:
    return np.einsum("nk,nk->n", chances, chances) - 2 * chances[np.arange(len(y)), y] + 1


def negated(y: Array, log_density: Array) -> Array:
    return -log_density


def itself(y: Array, deviance: Array) -> Array:
    return deviance


def auc(y: Array, yhat: Array, weights: Array, folds: Array) -> float:
    """The mean over folds of the chance that an event outranks a non-event; a tie is a half."""
    order = yhat.argsort()
    order = order[folds[order].astype(np.min_scalar_type(folds.max())).argsort(kind="stable")]
    yhat, folds, events = yhat[order], folds[order], (weights * y)[order]
    starts = np.flatnonzero(np.r_[True, (np.diff(yhat) > 1e-12) | (np.diff(folds) != 0)])
    others = np.add.reduceat(weights[order] - events, starts)
    events, folds = np.add.reduceat(events, starts), folds[starts]
    totals = np.bincount(folds, others)
    below = others.cumsum() - others / 2 - (totals.cumsum() - totals)[folds]
    pairs = totals * np.bincount(folds, events)
    if not pairs.any():
        raise ValueError(
            "The criterion 'auc' compares rows within a fold, but no fold holds both classes. "
            "Use fewer folds, with stratify=True."
        )
    if np.count_nonzero(pairs) < np.count_nonzero(np.bincount(folds)):
        note(
            "Some folds hold only one class, so 'auc' is the mean over the others. "
            "stratify=True may avoid that.",
            warn=True,
        )
    return float((np.bincount(folds, events * below)[pairs > 0] / pairs[pairs > 0]).mean())


def calibration_slope(y: Array, yhat: Array, weights: Array, folds: Array) -> float:
    """The slope of the response on its prediction, with an intercept for each fold.

    For a response and predictions between 0 and 1, it is logistic, on the logit of ``yhat``.
    """
    folds = np.unique(folds, return_inverse=True)[1]

    def centred(values: Array, by: Array) -> tuple[Array, Array]:
        means = np.bincount(folds, by * values) / np.maximum(np.bincount(folds, by), 1e-300)
        return values - means[folds], means

    logistic = min(y.min(), yhat.min()) >= 0 and max(y.max(), yhat.max()) <= 1
    x = yhat
    if logistic:
        x = np.log(np.maximum(yhat, 1e-15)) - np.log(np.maximum(1 - yhat, 1e-15))
        rates = centred(y, weights)[1]
        weights = weights * ((rates > 0) & (rates < 1))[folds]  # one class says nothing of slope
    size, (x, _) = weights @ x**2, centred(x, weights)
    if not weights @ x**2 > 1e-20 * size:
        raise ValueError(
            "The criterion 'calibration_slope' needs predictions and responses that vary within "
            "a fold, and these do not. Use 'brier' or 'mse'."
        )
    if not logistic:
        return float(weights @ (x * y) / (weights @ x**2))
    rates = rates.clip(1e-9, 1 - 1e-9)
    intercepts, slope = np.log(rates / (1 - rates)), 0.0
    for _ in range(100):
        chance = 1 / (1 + np.exp(-(intercepts[folds] + slope * x).clip(-30, 30)))
        curvature = chance * (1 - chance)
        (within, x_means), working = centred(x, weights * curvature), (y - chance) / curvature
        step = weights @ (within * (y - chance)) / (weights @ (curvature * within**2))
        intercepts += (centred(working, weights * curvature)[1] - step * x_means).clip(-3, 3)
        slope += step
        if abs(step) < 1e-10 * (1 + abs(slope)):
            return float(slope)
    return float(np.copysign(np.inf, slope))  # the predictions separate the classes


_NUMBERS: dict[str, Any] = {"responses": ("numeric", "proportion", "binary")}
_CRITERIA = (
    Criterion("mse", loss=squared_error, **_NUMBERS),
    Criterion("rmse", loss=squared_error, finish=root, **_NUMBERS),
    Criterion("mae", loss=absolute_error, **_NUMBERS),
    Criterion("median_absolute_error", score=median_absolute_error, **_NUMBERS),
    Criterion("r2", score=r2, better="higher", **_NUMBERS),
    Criterion(
        "bayes_rule",
        loss=misclassified,
        responses=("binary", "classes"),
        for_classes=Criterion("bayes_rule", loss=wrong_class, kind="probability"),
    ),
    Criterion(
        "brier",
        loss=squared_error,
        responses=("proportion", "binary", "classes"),
        for_classes=Criterion("brier", loss=class_brier, kind="probability"),
    ),
    Criterion("log_score", loss=negated, kind="log_density"),
    Criterion("deviance", loss=itself, kind="deviance"),
    Criterion("auc", score=auc, better="higher", responses=("binary",), within_folds=True),
    Criterion(
        "calibration_slope", score=calibration_slope, better=1.0, within_folds=True, **_NUMBERS
    ),
)


@hookimpl(trylast=True)
def cvkit_criteria() -> dict[str, Criterion]:
    return {criterion.name: criterion for criterion in _CRITERIA}
