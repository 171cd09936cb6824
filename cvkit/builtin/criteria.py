"""The named criteria."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from cvkit import Criterion, hookimpl, squared_error
from cvkit.builtin import calibration, discrimination
from cvkit.builtin.discrimination import check_probability
from cvkit.kit import Array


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


def r2(y: Array, yhat: Array, weights: Array) -> Array:
    """``yhat`` and ``weights`` may have leading axes of splits."""
    means = (weights @ y / weights.sum(axis=-1))[..., None]
    variation = np.vecdot(weights, (y - means) ** 2)
    # Rounding leaves a constant response a little variation.
    varies = variation > 1e-28 * (weights @ y**2)
    return np.where(varies, 1 - np.vecdot(weights, (y - yhat) ** 2) / variation, np.nan)


def r2_influence(y: Array, yhat: Array, weights: Array) -> Array:
    squares, errors = (y - np.average(y, weights=weights)) ** 2, (y - yhat) ** 2
    variance = np.average(squares, weights=weights)
    return (squares * np.average(errors, weights=weights) / variance - errors) / variance


def misclassified(y: Array, label: Array) -> Array:
    return label != y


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


def pinball(q: float) -> Criterion:
    """The loss that the quantile at ``q`` minimises."""
    check_probability("pinball", q)

    def loss(y: Array, quantile: Array) -> Array:
        return (y - quantile) * (q - (y < quantile))

    return Criterion("pinball", loss=loss, kind=f"quantile@{q}", bounds=_POSITIVE, **_NUMBERS)


def coverage(level: float) -> Criterion:
    """The share of rows inside their central prediction interval."""
    check_probability("coverage", level)

    def covered(y: Array, limits: Array) -> Array:
        return (limits[:, 0] <= y) & (y <= limits[:, 1])

    kind = f"quantile@{(1 - level) / 2:.12g},{(1 + level) / 2:.12g}"
    return Criterion("coverage", loss=covered, kind=kind, better=level, bounds=(0, 1), **_NUMBERS)


def tweedie(power: float) -> Criterion:
    """The unit deviance of the Tweedie distribution whose variance is ``mean^power``."""
    if 0 < power < 1 or not np.isfinite(power):
        raise ValueError(
            f"No Tweedie distribution has the power {power:g}. Use 0, or a power from 1 up."
        )
    if power == 0:
        return Criterion("tweedie", loss=squared_error, bounds=_POSITIVE, **_NUMBERS)

    def deviance(y: Array, mean: Array) -> Array:
        if y.min() < 0 or (power >= 2 and y.min() <= 0):
            raise ValueError(
                f"The criterion tweedie@{power:g} is not defined for the response {y.min():g}. "
                "Use a lower power, or 'mse'."
            )
        if power == 1:
            half = special.xlogy(y, y / mean) - y + mean
        elif power == 2:
            half = np.log(mean / y) + y / mean - 1
        else:
            one, two = 1 - power, 2 - power
            half = y.clip(0) ** two / (one * two) - y * mean**one / one + mean**two / two
        return np.where(mean > 0, 2 * half, np.where((mean == 0) & (y == 0), 0, np.inf))

    return Criterion("tweedie", loss=deviance, bounds=_POSITIVE, **_NUMBERS)


_POSITIVE = (0, np.inf)
_NUMBERS: dict[str, Any] = {"responses": ("numeric", "proportion", "binary")}
_CRITERIA = (
    Criterion("mse", loss=squared_error, bounds=_POSITIVE, **_NUMBERS),
    Criterion("rmse", loss=squared_error, finish=root, bounds=_POSITIVE, **_NUMBERS),
    Criterion("mae", loss=absolute_error, bounds=_POSITIVE, **_NUMBERS),
    Criterion("median_absolute_error", score=median_absolute_error, **_NUMBERS),
    Criterion(
        "r2",
        score=r2,
        better="higher",
        influence=r2_influence,
        bounds=(-np.inf, 1),
        batch=r2,
        **_NUMBERS,
    ),
    Criterion(
        "bayes_rule",
        loss=misclassified,
        kind="label",
        responses=("binary", "classes"),
        bounds=(0, 1),
    ),
    Criterion(
        "brier",
        loss=squared_error,
        responses=("proportion", "binary", "classes"),
        for_classes=Criterion("brier", loss=class_brier, kind="probability", bounds=(0, 2)),
        bounds=(0, 1),
        of_probabilities=True,
    ),
    Criterion("log_score", loss=negated, kind="log_density", is_linear=True),
    Criterion("deviance", loss=itself, kind="deviance", bounds=_POSITIVE, is_linear=True),
    discrimination.AUC,
    *calibration.CRITERIA,
)


@hookimpl(trylast=True)
def cvkit_criteria() -> dict[str, Criterion | Callable[[float], Criterion]]:
    return {
        **{criterion.name: criterion for criterion in _CRITERIA},
        "pinball@q": pinball,
        "coverage@level": coverage,
        "tweedie@power": tweedie,
        "sensitivity@t": partial(discrimination.at_threshold, "sensitivity", 1),
        "specificity@t": partial(discrimination.at_threshold, "specificity", 0),
        "net_benefit@t": discrimination.net_benefit,
    }
