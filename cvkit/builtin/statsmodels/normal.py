"""What every model with normal errors predicts."""

from statistics import NormalDist
from typing import Any

import numpy as np

from cvkit.kit import (
    Array,
    Kind,
    at_quantiles,
)

NORMAL_KINDS = ("mean", "log_density", "deviance", "quantile")
NORMAL_MEASURES = {"deviance": "Gaussian", "log_density": "density"}


def weighted(values: Array, weights: Array | None) -> Array:
    return values if weights is None else values * weights


def normal_prediction(
    kind: Kind, mean: Array, y: Array, variance: Any, weights: Array | None
) -> Array:
    """The unit deviance, the log density or quantiles, under normal errors."""
    if kind == "deviance":
        return (y - mean) ** 2
    variance = variance if weights is None else variance / weights
    if kind == "log_density":
        return -(np.log(2 * np.pi * variance) + (y - mean) ** 2 / variance) / 2
    return at_quantiles(kind, lambda q: mean + np.sqrt(variance) * NormalDist().inv_cdf(q))
