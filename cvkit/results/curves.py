"""Calibration tables and curves, and decision curves."""

from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.common.checks import is_whole
from cvkit.common.notes import collecting
from cvkit.contract.folds import Folds
from cvkit.results.breakdowns import Pairs
from cvkit.scoring.intervals import symmetric_interval


def _counted(pairs: Pairs) -> tuple[Pairs, Array]:
    """The rows that have any weight, and their weights."""
    if pairs.units.weights is None:
        return pairs, np.ones(len(pairs.observed))
    kept = np.flatnonzero(pairs.units.weights > 0)
    counted = Pairs(pairs.observed[kept], pairs.predicted[kept], pairs.units.take(kept), *pairs[3:])
    return counted, pairs.units.weights[kept]


def calibration_table(pairs: Pairs, bins: int, level: float) -> pd.DataFrame:
    """Means within quantile bins of the predictions. Equal predictions share a bin.

    The limits are Wilson's for a binary response, on the number of independent rows that would be
    as precise as these; otherwise they come from the standard error.
    """
    if not is_whole(bins, least=1):
        raise ValueError(f"bins={bins!r} is not a number of bins. Use a whole number from 1 up.")
    (observed, predicted, units, is_binary, _), weights = _counted(pairs)
    below = np.sort(predicted).searchsorted(predicted)
    part = np.unique(below * bins // len(predicted), return_inverse=True)[1]
    table = []
    for rows in Folds.from_codes(part):
        mean = np.average(observed[rows], weights=weights[rows])
        spread = units.spread(observed[rows], rows)
        limits: Any = np.nan, np.nan
        if is_binary:
            size = weights[rows].sum() ** 2 / (weights[rows] @ weights[rows])
            if units.clusters is not None and spread is not None and spread.se > 0:
                size = min(size, mean * (1 - mean) / spread.se**2)
            limits = _wilson(mean, size, level)
        elif spread is not None:
            limits = symmetric_interval(mean, spread, level)
        table.append(
            [len(rows), np.average(predicted[rows], weights=weights[rows]), mean, *limits[:2]]
        )
    return pd.DataFrame(
        table, columns=["n", "predicted", "observed", "lower", "upper"]
    ).rename_axis("bin")


def _wilson(mean: float, size: float, level: float) -> tuple[float, float]:
    z = NormalDist().inv_cdf((1 + level) / 2)
    centre = (mean * size + z**2 / 2) / (size + z**2)
    half = z * np.sqrt(mean * (1 - mean) * size + z**2 / 4) / (size + z**2)
    return centre - half, centre + half


def calibration_curve(pairs: Pairs, points: int, level: float) -> pd.DataFrame:
    """The regression of the response on a natural cubic spline of its prediction.

    For probabilities it is logistic, on their logits. The knots are at the 5th, 35th, 65th and
    95th percentiles, and the pointwise limits come from the sandwich estimator.
    """
    from scipy.interpolate import CubicSpline
    from statsmodels.genmod import families
    from statsmodels.genmod.generalized_linear_model import GLM

    if not is_whole(points, least=2):
        raise ValueError(f"points={points!r} is too few for a curve. Use a whole number from 2 up.")
    (observed, predicted, units, _, is_probability), weights = _counted(pairs)
    family = families.Binomial() if is_probability else families.Gaussian()
    predicted = predicted.clip(1e-6, 1 - 1e-6) if is_probability else predicted
    lowest, highest = np.quantile(predicted, [0.005, 0.995])
    grid = np.linspace(lowest, highest, points)
    knots = np.unique(
        np.quantile(family.link(predicted), [0.05, 0.35, 0.65, 0.95], method="nearest")
    )

    def basis(values: Array) -> Array:
        x = family.link(values)
        if len(knots) == 1:
            return np.ones((len(x), 1))
        spline = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
        inside = x.clip(*knots[[0, -1]])
        return spline(inside) + spline(inside, 1) * (x - inside)[:, None]

    X, on_grid = basis(predicted), basis(grid)
    with collecting():
        fit = GLM(observed, X, family, var_weights=weights / weights.mean()).fit()
    scores = X * (weights * (observed - fit.fittedvalues))[:, None]
    if units.clusters is not None:
        members = Folds.from_codes(units.clusters.codes)
        scores = members.sums(scores[members.rows])
    bread = np.linalg.pinv(X.T * (weights * family.variance(fit.fittedvalues)) @ X)
    covariance = bread @ (scores.T @ scores) @ bread * len(scores) / max(len(scores) - 1, 1)
    half = NormalDist().inv_cdf((1 + level) / 2) * np.sqrt(
        abs(np.vecdot(on_grid @ covariance, on_grid))
    )
    signs = {"observed": 0, "lower": -1, "upper": 1}
    with np.errstate(over="ignore"):
        curves = {
            name: family.link.inverse(on_grid @ fit.params + sign * half)
            for name, sign in signs.items()
        }
    return pd.DataFrame({"predicted": grid} | curves)


def decision_curve(pairs: Pairs, thresholds: Any) -> pd.DataFrame:
    """``TP / n - FP / n * t / (1 - t)``, where a probability of at least ``t`` is positive."""
    if not (pairs.is_binary and pairs.is_probability):
        raise ValueError(
            "A decision curve needs a binary response and a model that predicts its probability. "
            "Use calibration() or by() for this one."
        )
    thresholds = (
        np.arange(1, 100) / 100 if thresholds is None else np.array(thresholds, float, ndmin=1)
    )
    if (outside := ~((thresholds > 0) & (thresholds < 1))).any():
        raise ValueError(
            f"The threshold {thresholds[outside][0]:g} is not a probability. Use thresholds "
            "between 0 and 1, such as 0.2 for 20%."
        )
    (observed, predicted, *_), weights = _counted(pairs)
    order = predicted.argsort()
    outcomes = np.array([observed, 1 - observed])[:, order] * weights[order] / weights.sum()
    above = np.pad(outcomes[:, ::-1].cumsum(axis=1)[:, ::-1], [(0, 0), (0, 1)])
    true, false = above[:, predicted[order].searchsorted(thresholds)]
    odds = thresholds / (1 - thresholds)
    table = {"model": true - false * odds, "all": above[0, 0] - above[1, 0] * odds, "none": 0.0}
    return pd.DataFrame(table, pd.Index(thresholds, name="threshold"))
