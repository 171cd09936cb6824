"""Simulated data sets, on which the true criteria of any fit are known."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import optimize, signal, special

Rng = np.random.Generator


class Sample(NamedTuple):
    """Simulated rows, how to fit them, and the true criteria of any fitted coefficients."""

    X: pd.DataFrame
    y: pd.Series
    model: Callable[..., Any]
    truth: Callable[[pd.Series], dict[str, float]]
    clusters: Any = None

    def fit(self, rows: slice = slice(None), without: Any = ()) -> Any:
        return self.model(self.y.iloc[rows], self.X.iloc[rows].drop(columns=list(without))).fit()


def design(rng: Rng, n: int, p: int) -> tuple[pd.DataFrame, pd.Series]:
    """Standard normal predictors, of which four have a coefficient of a half."""
    names = ["const", *(f"x{j}" for j in range(p))]
    X = pd.DataFrame(np.c_[np.ones(n), rng.normal(size=(n, p))], columns=names)
    return X, pd.Series(np.r_[0, np.full(4, 0.5), np.zeros(p - 4)], names)


def linear(
    rng: Rng, n: int, p: int = 5, errors: str = "normal", size: int = 1, rho: float = 0.0
) -> Sample:
    """Errors of variance one. Runs of ``size`` rows share 30% of it; ``rho`` is their AR(1)."""
    X, beta = design(rng, n, p)
    noise, clusters = rng.normal(size=n), np.arange(n) // size
    if errors == "lognormal":
        noise = (np.exp(noise) - np.exp(0.5)) / np.sqrt(np.e * (np.e - 1))
    elif errors == "exponential":
        noise = rng.exponential(size=n) - 1
    shared = rng.normal(size=n // size)
    shared[1:] *= np.sqrt(1 - rho**2)
    shared = signal.lfilter([1], [1, -rho], shared)[clusters]
    if size > 1:
        noise = np.sqrt(0.7) * noise + np.sqrt(0.3) * shared
    elif rho:
        noise = shared
    y = pd.Series(X.to_numpy() @ beta.to_numpy() + noise, name="y")
    return Sample(X, y, sm.OLS, partial(linear_truth, beta), clusters if size > 1 else None)


def linear_truth(beta: pd.Series, params: pd.Series) -> dict[str, float]:
    true, fitted = beta.to_numpy(), params.reindex(beta.index, fill_value=0).to_numpy()
    mse = 1 + ((true - fitted) ** 2).sum()
    return {
        "mse": mse,
        "r2": 1 - mse / (1 + true @ true),
        "calibration_slope": true @ fitted / (fitted[1:] @ fitted[1:]),
        "calibration_intercept": -fitted[0],
    }


def logistic(rng: Rng, n: int, p: int = 5, intercept: float = -1.0, size: int = 1) -> Sample:
    """Runs of ``size`` rows share a random intercept, of variance one."""
    X, beta = design(rng, n, p)
    beta["const"], clusters, variance = intercept, np.arange(n) // size, float(size > 1)
    logits = X.to_numpy() @ beta.to_numpy() + np.sqrt(variance) * rng.normal(size=n)[clusters]
    y = pd.Series(rng.binomial(1, special.expit(logits)), name="y")
    model = partial(sm.GLM, family=sm.families.Binomial())
    return Sample(
        X, y, model, partial(logistic_truth, beta, variance), clusters if size > 1 else None
    )


NODES, NODE_WEIGHTS = special.roots_hermitenorm(24)
GRID = special.ndtri((np.arange(2000) + 0.5) / 2000)  # equally likely standard normal values


def logistic_truth(beta: pd.Series, variance: float, params: pd.Series) -> dict[str, float]:
    """The fitted logit is normal, and given it so is the true one: integrate over both."""
    true, fitted = beta.to_numpy(), params.reindex(beta.index, fill_value=0).to_numpy()
    scale = np.linalg.norm(fitted[1:])
    along = true[1:] @ fitted[1:] / scale
    across = np.sqrt(true[1:] @ true[1:] - along**2 + variance)
    risk = special.expit(true[0] + along * GRID[:, None] + across * NODES) @ NODE_WEIGHTS
    risk /= NODE_WEIGHTS.sum()
    logits = fitted[0] + scale * GRID
    predicted, line = special.expit(logits), np.array([np.ones_like(logits), logits])
    positive, below = predicted >= 0.3, (1 - risk).cumsum() - (1 - risk) / 2
    return {
        "brier": np.mean(risk * (1 - predicted) ** 2 + (1 - risk) * predicted**2),
        "bayes_rule": np.where(predicted > 0.5, 1 - risk, risk).mean(),
        "auc": risk @ below / (risk.sum() * (1 - risk).sum()),
        "calibration_slope": optimize.root(
            lambda b: line @ (risk - special.expit(b @ line)), [0, 1]
        ).x[1],
        "calibration_intercept": optimize.brentq(
            lambda a: (risk - special.expit(a + logits)).sum(), -5, 5
        ),
        "oe_ratio": risk.sum() / predicted.sum(),
        "sensitivity@0.3": risk @ positive / risk.sum(),
        "net_benefit@0.3": np.mean(positive * (risk - (1 - risk) * 0.3 / 0.7)),
        "median risk": risk[len(risk) // 2],
    }
