"""The model without random effects, which gives a search its start."""

import numpy as np

from cvkit.kit import Array, weighted_grams
from cvkit_mixed.engine.observations import AtPredictor, Observations
from cvkit_mixed.engine.stacks import solve_each

MOST_STEPS = 100
SAFE_STEP = 1.0  # a Newton step that moves no linear predictor further than this descends


def weighted_sum(weights: Array, values: Array) -> Array:
    """The weighted sum over the rows of each training set."""
    return np.einsum("nm,nm->m", weights, values)


def largest_move(change: Array, used: Array) -> float:
    """The largest change in a training row's predictor, ignoring training sets that failed."""
    moved = change * used
    return max(np.fmax.reduce(moved, axis=None), -np.fmin.reduce(moved, axis=None))


def fit_glm(
    rows: Observations,
    weights: Array,
    start: Array | None = None,
    likelihood: AtPredictor | None = None,
) -> Array:
    """The coefficients without random effects, (m, p), for (n, m) weights.

    ``likelihood`` is `Observations.given`, if the model has nuisance parameters.
    """
    X, y, m = rows.X, rows.y, weights.shape[1]
    likelihood = likelihood or rows.likelihood
    if start is None:
        eta = rows.saturated()
        working = weights * rows.likelihood(eta, y).weight
        target = eta if rows.offset is None else eta - rows.offset
        start = solve_each(weighted_grams(X, working.T), (working * target).T @ X)
    coefficients = np.broadcast_to(start, (m, X.shape[1])).copy()
    used = weights > 0
    with np.errstate(all="ignore"):
        for _ in range(MOST_STEPS):
            point = likelihood(rows.predictor(coefficients), y)
            score = (weights * point.score).T @ X
            curvature = point.curvature if point.concave else point.weight
            step = np.nan_to_num(solve_each(weighted_grams(X, (weights * curvature).T), score))
            if largest_move(X @ step.T, used) > SAFE_STEP:
                before = weighted_sum(weights, point.log_likelihood)
                for _ in range(40):
                    trial = likelihood(rows.predictor(coefficients + step), y)
                    worse = ~(weighted_sum(weights, trial.log_likelihood) >= before - 1e-9)
                    if not worse.any():
                        break
                    step[worse] /= 2
            coefficients += step
            if np.einsum("mp,mp->m", step, score).max() < 1e-9:
                break
    return coefficients
