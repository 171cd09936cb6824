"""How often each 95% interval covers the error of the model in hand.

Run ``python -m benchmarks.coverage``. Every data set and every partition is seeded.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
from joblib import Parallel, delayed
from scipy import special, stats

import cvkit


class Draw(NamedTuple):
    """A fit, the options for cvkit, and the true error as a function of the final parameters."""

    fit: Any
    options: dict[str, Any]
    error: Callable[[Any], float]


def design(rng: np.random.Generator, n: int, p: int) -> tuple[pd.DataFrame, pd.Series]:
    """Standard normal predictors, of which four have a coefficient of a half."""
    X = sm.add_constant(pd.DataFrame(rng.normal(size=(n, p)), columns=[f"x{j}" for j in range(p)]))
    return X, 0.5 * X.columns.to_series().isin(["x0", "x1", "x2", "x3"])


def linear(
    rng: np.random.Generator, n: int, p: int, errors: str = "normal", **options: Any
) -> Draw:
    X, truth = design(rng, n, p)
    noise = rng.normal(size=n)
    if errors == "lognormal":
        noise = (np.exp(noise) - np.exp(0.5)) / np.sqrt(np.e * (np.e - 1))
    elif errors == "clustered":
        noise = np.sqrt(0.7) * noise + np.sqrt(0.3) * rng.normal(size=n)[options["clusters"]]
    fit = sm.OLS(X @ truth + noise, X).fit()
    return Draw(fit, options, lambda params: 1 + (truth.sub(params, fill_value=0) ** 2).sum())


def logistic(rng: np.random.Generator, n: int, p: int) -> Draw:
    X, truth = design(rng, n, p)
    fit = sm.GLM(rng.binomial(1, special.expit(X @ truth)), X, sm.families.Binomial()).fit()

    def error(params: Any) -> float:
        """Given the true linear predictor, the fitted one is normal: integrate over the first."""
        z, weights = special.roots_hermitenorm(80)
        along = params @ truth / np.linalg.norm(truth)
        across = np.sqrt(params.iloc[1:] @ params.iloc[1:] - along**2)
        says_one = stats.norm.cdf((params.iloc[0] + along * z) / across)
        is_one = special.expit(np.linalg.norm(truth) * z)
        return float(np.average(says_one * (1 - is_one) + (1 - says_one) * is_one, weights=weights))

    return Draw(fit, {"criterion": "bayes_rule"}, error)


def clustered(count: int) -> Callable[[np.random.Generator], Draw]:
    return partial(
        linear, n=20 * count, p=5, errors="clustered", clusters=np.arange(20 * count) // 20
    )


SETTINGS: dict[str, tuple[int, Callable[[np.random.Generator], Draw]]] = {
    "OLS, n = 40, p = 5": (1000, partial(linear, n=40, p=5)),
    "OLS, n = 100, p = 20": (1000, partial(linear, n=100, p=20)),
    "OLS, n = 400, p = 5": (1000, partial(linear, n=400, p=5)),
    "OLS, n = 400, p = 5, lognormal errors": (
        1000,
        partial(linear, n=400, p=5, errors="lognormal"),
    ),
    "Logistic, n = 200, p = 5, misclassification": (500, partial(logistic, n=200, p=5)),
    "Stepwise AIC, OLS, n = 100, p = 10": (150, partial(linear, n=100, p=10, select="stepwise")),
    "OLS, 10 clusters of 20, ICC 0.3": (1000, clustered(10)),
    "OLS, 30 clusters of 20, ICC 0.3": (1000, clustered(30)),
}


def trial(setting: Callable[[np.random.Generator], Draw], seed: int) -> list[float]:
    """Whether each interval covers, and its width."""
    with warnings.catch_warnings(action="ignore"):
        fit, options, error = setting(np.random.default_rng([2, seed]))
        results = [
            cvkit.cv(fit, seed=seed, interval=each, **options) for each in ("normal", "nested")
        ]
    truth, limits = error(results[0].model.params), [each.confint for each in results]
    return [*(low <= truth <= high for low, high in limits), *(high - low for low, high in limits)]


def main() -> None:
    print("| Setting | Runs | Normal or cluster t | Nested | Nested width / normal width |")
    print("|---" * 5 + "|")
    for name, (runs, setting) in SETTINGS.items():
        trials = Parallel(-1)(delayed(trial)(setting, seed) for seed in range(runs))
        normal, nested, narrow, wide = np.mean(trials, axis=0)
        print(
            f"| {name} | {runs:,} | {normal:.1%} | {nested:.1%} | {wide / narrow:.2f} |", flush=True
        )


if __name__ == "__main__":
    main()
