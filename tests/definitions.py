"""Criteria, standard errors and intervals, written from their definitions."""

import numpy as np
import statsmodels.api as sm
from scipy import optimize, special, stats
from sklearn import metrics


def logistic_fit(y, X, w=None, offset=None):
    return sm.GLM(y, X, sm.families.Binomial(), var_weights=w, offset=offset).fit(tol=1e-12)


def mean_of(loss):
    return lambda y, p, w: np.average(loss(y, p), weights=w)


# Each takes the responses, the predictions and the weights.
NUMERIC = {
    "mse": mean_of(lambda y, p: (y - p) ** 2),
    "rmse": lambda y, p, w: metrics.root_mean_squared_error(y, p, sample_weight=w),
    "mae": mean_of(lambda y, p: abs(y - p)),
    "r2": lambda y, p, w: metrics.r2_score(y, p, sample_weight=w),
    "calibration_slope": lambda y, p, w: np.polyfit(p, y, 1, w=np.sqrt(w))[0],
    "calibration_intercept": mean_of(lambda y, p: y - p),
    "oe_ratio": lambda y, p, w: (w @ y) / (w @ p),
}


BINARY = {
    "brier": NUMERIC["mse"],
    "log_score": mean_of(lambda y, p: -stats.bernoulli.logpmf(y, p)),
    "auc": lambda y, p, w: (
        (w * y) @ (1 + np.sign(np.subtract.outer(p, p))) @ (w * (1 - y))
        / (2 * (w @ y) * (w @ (1 - y)))
    ),
    "calibration_slope": lambda y, p, w: logistic_fit(
        y, sm.add_constant(special.logit(p)), w
    ).params[1],
    "calibration_intercept": lambda y, p, w: logistic_fit(
        y, np.ones(len(y)), w, special.logit(p)
    ).params[0],
    "oe_ratio": NUMERIC["oe_ratio"],
    "sensitivity@0.4": lambda y, p, w: np.average(p >= 0.4, weights=w * y),
    "specificity@0.4": lambda y, p, w: np.average(p < 0.4, weights=w * (1 - y)),
    "net_benefit@0.4": lambda y, p, w: (w * (p >= 0.4)) @ (y - (1 - y) * 0.4 / 0.6) / w.sum(),
}  # fmt: skip


def figure(definition, y, p, w=None):
    w = np.ones(len(y)) if w is None else w
    return definition(*(np.asarray(each, float) for each in (y, p, w)))


def placements(y, p, folds):
    """For each row, the share of its fold's other class that it is rightly ranked against."""
    y, p, folds = map(np.asarray, (y, p, folds))
    return np.array([
        np.mean(1 + np.sign(p[i] - p[(folds == folds[i]) & (y != y[i])]) * (2 * y[i] - 1)) / 2
        for i in range(len(y))
    ])  # fmt: skip


def delong(values, y):
    y = np.asarray(y)
    return np.sqrt(sum(values[y == c].var(ddof=1) / (y == c).sum() for c in (0, 1)))


def hall(centre, totals, level=0.95):
    """The corrected interval, by inverting Hall's transformation numerically."""
    count, skewness = len(totals), stats.skew(totals)
    se, t = (
        np.sqrt(count / (count - 1) * np.sum(totals**2)),
        stats.t.ppf((1 + level) / 2, count - 1),
    )

    def transformed(mean):
        w = (centre - mean) / se / np.sqrt(count)
        return np.sqrt(count) * (
            w + skewness * w**2 / 3 + skewness**2 * w**3 / 27 + skewness / 6 / count
        )

    return [
        optimize.brentq(lambda m, z=z: transformed(m) - z, centre - 99 * se, centre + 99 * se)
        for z in (t, -t)
    ]
