"""How often each 95% interval covers the true figure of the model in hand.

Run ``python -m benchmarks.coverage [TABLE ...]``. Every data set and every split is seeded.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
from joblib import Parallel, delayed
from scipy import optimize, signal, special

import cvkit

Rng = np.random.Generator
Trial = dict[str, tuple[Any, float]]  # for each column, the limits (or None) and the truth

NUMERIC = ["mse", "r2", "calibration_slope", "calibration_intercept"]
BINARY = [
    "brier", "auc", "calibration_slope", "calibration_intercept", "oe_ratio", "sensitivity@0.3",
    "net_benefit@0.3",
]  # fmt: skip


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


def methods(
    sample: Sample, seed: int, intervals: Any = ("auto", "normal", "nested"), **options: Any
) -> Trial:
    """Each kind of interval, for one criterion."""
    fit, trial = sample.fit(), {}
    for kind in intervals:
        result = cvkit.cv(fit, seed=seed, interval=kind, clusters=sample.clusters, **options)
        trial[kind] = result.confint, sample.truth(result.model.params)[result.criterion]
    return trial


def criteria(sample: Sample, seed: int, **options: Any) -> Trial:
    """Each criterion's interval."""
    options.setdefault("criterion", NUMERIC if sample.model is sm.OLS else BINARY)
    result = cvkit.cv(sample.fit(), seed=seed, clusters=sample.clusters, **options)
    truth = sample.truth(result.model.params)
    return {name: (result[name].confint, truth[name]) for name in result.criteria}


def external(sample: Sample, seed: int) -> Trial:
    """Fit 200 rows, and validate on the others."""
    fit, new = sample.fit(slice(200)), sample.X.assign(y=sample.y).iloc[200:]
    names, truth = NUMERIC if sample.model is sm.OLS else BINARY, sample.truth(fit.params)
    clusters = None if sample.clusters is None else sample.clusters[200:]
    result = cvkit.validate(fit, new, response="y", criterion=names, clusters=clusters)
    return {name: (result[name].confint, truth[name]) for name in names}


def groups(sample: Sample, seed: int, pooled: bool = False) -> Trial:
    """The first of eight like groups, or all of them pooled."""
    fit, labels = sample.fit(), np.arange(len(sample.y)) % 8
    names, truth = NUMERIC if sample.model is sm.OLS else BINARY, sample.truth(fit.params)
    result, trial = cvkit.cv(fit, seed=seed, criterion=names), {}
    for name in names:
        row = result[name].meta_analysis(labels) if pooled else result[name].by(labels).iloc[0]
        trial[name] = (row["lower"], row["upper"]) if row.notna()["lower"] else None, truth[name]
    return trial


def paired(sample: Sample, seed: int, **options: Any) -> Trial:
    """The whole model against one that lacks a real predictor, and one that lacks a useless one."""
    fits = {
        "whole": sample.fit(),
        "real": sample.fit(without=["x0"]),
        "useless": sample.fit(without=["x4"]),
    }
    names = ["mse"] if sample.model is sm.OLS else ["brier", "auc"]
    found = cvkit.compare(
        fits, reference="whole", criterion=names, seed=seed, clusters=sample.clusters, **options
    )
    truths, trial = {name: sample.truth(fit.params) for name, fit in fits.items()}, {}
    for name in names:
        for rival, row in found[name].differences.iloc[1:].iterrows():
            limits = (row["lower"], row["upper"]) if row.notna()["lower"] else None
            column = f"{'auc' if name == 'auc' else 'loss'}, {rival}"
            trial[column] = limits, truths[rival][name] - truths["whole"][name]
    return trial


def rolling(sample: Sample, seed: int) -> Trial:
    """Test the later half of the periods. Each run of rows that share an error is one period."""
    periods = np.arange(len(sample.y)) if sample.clusters is None else sample.clusters
    fit, scheme = sample.fit(), cvkit.Rolling("period", initial=int(periods[-1] + 1) // 2)
    result = cvkit.cv(
        fit, sample.X.assign(y=sample.y, period=periods), folds=scheme, criterion=NUMERIC[:2]
    )
    truth = sample.truth(fit.params)
    return {name: (result[name].confint, truth[name]) for name in result.criteria}


def curve(sample: Sample, seed: int) -> Trial:
    """The band of the cross-validated calibration curve, at the median prediction."""
    fit = sample.fit()
    table = cvkit.cv(fit, seed=seed, clusters=sample.clusters, k=10).calibration_curve()
    median = special.expit(fit.params["const"])
    limits = [np.interp(median, table["predicted"], table[side]) for side in ("lower", "upper")]
    return {"band": (limits, sample.truth(fit.params)["median risk"])}


class Setting(NamedTuple):
    """A row of a table: how to draw the data, and what to do with them."""

    name: str
    runs: int
    draw: Callable[[Rng], Sample]
    run: Callable[[Sample, int], Trial]


def ols(n: int, **options: Any) -> Callable[[Rng], Sample]:
    return partial(linear, n=n, **options)


def logit(n: int, **options: Any) -> Callable[[Rng], Sample]:
    return partial(logistic, n=n, **options)


OPTIMISM = partial(criteria, folds=cvkit.Bootstrap(100))
LOSS_632 = partial(criteria, folds=cvkit.Bootstrap(100, "632+"), criterion=["mse"])
BINARY_632 = partial(LOSS_632, criterion=["brier", "auc"])
PAIRED_OPTIMISM = partial(paired, folds=cvkit.Bootstrap(100))
UNNESTED = partial(methods, intervals=("auto", "normal"))
MISCLASSIFIED = partial(methods, criterion="bayes_rule")
NORMAL = partial(criteria, interval="normal")
POOLED = partial(groups, pooled=True)
STEPWISE = partial(criteria, select="stepwise", criterion=NUMERIC[:3])
STEPWISE_NORMAL = partial(STEPWISE, interval="normal")
STEPWISE_OPTIMISM = partial(STEPWISE, folds=cvkit.Bootstrap(40))
lognormal, exponential = partial(ols, errors="lognormal"), partial(ols, errors="exponential")

TABLES = {
    "methods": [
        Setting("400 rows, normal errors", 1000, ols(400), UNNESTED),
        Setting("400 rows, exponential", 1000, exponential(400), UNNESTED),
        Setting("400 rows, lognormal", 2000, lognormal(400), UNNESTED),
        Setting("10 clusters of 20", 1000, ols(200, size=20), UNNESTED),
        Setting("30 clusters of 20", 1000, ols(600, size=20), UNNESTED),
    ],
    "nested": [
        Setting("40 rows", 300, ols(40), methods),
        Setting("100 rows, 20 predictors", 200, ols(100, p=20), methods),
        Setting("100 rows, exponential", 200, exponential(100), methods),
        Setting("100 rows, lognormal", 200, lognormal(100), methods),
        Setting("400 rows, lognormal", 200, lognormal(400), methods),
        Setting("10 clusters of 20", 200, ols(200, size=20), methods),
        Setting("Logistic, 200 rows, misclassification", 100, logit(200), MISCLASSIFIED),
    ],
    "numeric": [
        Setting("10-fold, 400 rows", 500, ols(400), criteria),
        Setting("10-fold, 400 rows, lognormal", 500, lognormal(400), criteria),
        Setting("10-fold, 100 rows, normal interval", 500, ols(100), NORMAL),
        Setting("30 clusters of 20", 500, ols(600, size=20), criteria),
        Setting("Optimism, 40 rows", 300, ols(40), OPTIMISM),
        Setting("Optimism, 100 rows, 20 predictors", 300, ols(100, p=20), OPTIMISM),
        Setting("Optimism, 400 rows", 300, ols(400), OPTIMISM),
        Setting("Optimism, 400 rows, lognormal", 300, lognormal(400), OPTIMISM),
        Setting("Optimism, 30 clusters of 20", 300, ols(600, size=20), OPTIMISM),
        Setting(".632+, 100 rows, 20 predictors", 300, ols(100, p=20), LOSS_632),
        Setting(".632+, 400 rows", 300, ols(400), LOSS_632),
        Setting("`validate`, 50 new rows", 500, ols(250), external),
        Setting("`validate`, 400 new rows, lognormal", 500, lognormal(600), external),
        Setting("`by`, a group of 50 in 400 rows", 300, ols(400), groups),
        Setting("`meta_analysis`, 8 groups of 50", 200, ols(400), POOLED),
    ],
    "binary": [
        Setting("10-fold, 400 rows", 300, logit(400), criteria),
        Setting("10-fold, 1,000 rows", 300, logit(1000), criteria),
        Setting("10-fold, 1,000 rows, 4% events", 200, logit(1000, intercept=-3.6), criteria),
        Setting("10-fold, 100 rows, normal interval", 200, logit(100), NORMAL),
        Setting("10-fold, 3 repeats, 400 rows", 200, logit(400), partial(criteria, reps=3)),
        Setting("5-fold, 60 clusters of 10", 200, logit(600, size=10), partial(criteria, k=5)),
        Setting("Optimism, 100 rows", 200, logit(100), OPTIMISM),
        Setting("Optimism, 200 rows, 20 predictors", 200, logit(200, p=20), OPTIMISM),
        Setting("Optimism, 500 rows", 200, logit(500), OPTIMISM),
        Setting(".632+, 100 rows", 200, logit(100), BINARY_632),
        Setting(".632+, 500 rows", 200, logit(500), BINARY_632),
        Setting("`validate`, 100 new rows", 300, logit(300), external),
        Setting("`validate`, 1,000 new rows", 300, logit(1200), external),
        Setting("`validate`, 30 new clusters of 20", 300, logit(800, size=20), external),
        Setting("`by`, a group of 100 in 800 rows", 150, logit(800), groups),
        Setting("`meta_analysis`, 8 groups of 100", 150, logit(800), POOLED),
    ],
    "selection": [
        Setting("10-fold, normal interval", 200, ols(100, p=10), STEPWISE_NORMAL),
        Setting("Optimism", 150, ols(100, p=10), STEPWISE_OPTIMISM),
    ],
    "curve": [
        Setting("400 rows", 300, logit(400), curve),
        Setting("60 clusters of 10", 300, logit(600, size=10), curve),
    ],
    "paired": [
        Setting("Linear, 10-fold, 400 rows", 500, ols(400), paired),
        Setting("Linear, 10-fold, 400 rows, lognormal", 300, lognormal(400), paired),
        Setting("Linear, 10-fold, 100 rows", 100, ols(100), paired),
        Setting("Linear, 30 clusters of 20", 300, ols(600, size=20), paired),
        Setting("Logistic, 10-fold, 500 rows", 200, logit(500), paired),
        Setting("Logistic, optimism, 500 rows", 150, logit(500), PAIRED_OPTIMISM),
    ],
    "rolling": [
        Setting("60 periods, independent errors", 400, ols(60), rolling),
        Setting("400 periods, independent errors", 400, ols(400), rolling),
        Setting("400 periods, AR 0.5", 400, ols(400, rho=0.5), rolling),
        Setting("400 periods, AR 0.9", 400, ols(400, rho=0.9), rolling),
        Setting("100 periods, AR 0.8", 400, ols(100, rho=0.8), rolling),
        Setting("400 periods, lognormal", 400, lognormal(400), rolling),
        Setting("20 periods of 30 rows, AR 0.5", 400, ols(600, size=30, rho=0.5), rolling),
    ],
}


def covers(setting: Setting, seed: int) -> dict[str, float]:
    """For each column, whether the interval covers. One that is withheld does not count."""
    with warnings.catch_warnings(action="ignore"):
        trial = setting.run(setting.draw(np.random.default_rng([2, seed])), seed)
    return {
        column: np.nan if limits is None else float(limits[0] <= truth <= limits[1])
        for column, (limits, truth) in trial.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)}; by default all")
    parser.add_argument("--jobs", type=int, default=1, help="the number of workers")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of runs")
    options = parser.parse_args()
    for title in options.tables or TABLES:
        rows = {}
        for setting in TABLES[title]:
            seeds = range(max(1, round(setting.runs * options.scale)))
            trials = pd.DataFrame(
                Parallel(options.jobs)(delayed(covers)(setting, seed) for seed in seeds)
            )
            shares = trials.mean().map(lambda share: "none" if np.isnan(share) else f"{share:.1%}")
            rows[setting.name] = {"Runs": f"{len(seeds):,}", **shares}
        table = pd.DataFrame.from_dict(rows, orient="index").fillna("").reset_index(names="Setting")
        for cells in [table.columns, ["---"] * table.shape[1], *table.to_numpy()]:
            print(f"| {' | '.join(cells)} |")
        print(flush=True)


if __name__ == "__main__":
    main()
