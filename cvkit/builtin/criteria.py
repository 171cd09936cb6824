"""The named criteria."""

from typing import Any

import numpy as np

from cvkit import Criterion, hookimpl, squared_error
from cvkit.builtin.calibration import calibration_slope
from cvkit.builtin.discrimination import auc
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


def wrong_class(y: Array, probabilities: Array) -> Array:
    return most_probable(probabilities) != y


def class_brier(y: Array, probabilities: Array) -> Array:
    return (
        np.einsum("nk,nk->n", probabilities, probabilities)
        - 2 * probabilities[np.arange(len(y)), y]
        + 1
    )


def negated(y: Array, log_density: Array) -> Array:
    return -log_density


def itself(y: Array, deviance: Array) -> Array:
    return deviance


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
    Criterion(
        "auc", score=auc, kind="score", better="higher", responses=("binary",), within_folds=True
    ),
    Criterion(
        "calibration_slope", score=calibration_slope, better=1.0, within_folds=True, **_NUMBERS
    ),
)


@hookimpl(trylast=True)
def cvkit_criteria() -> dict[str, Criterion]:
    return {criterion.name: criterion for criterion in _CRITERIA}
