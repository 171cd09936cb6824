"""The rows of each table in docs/coverage.md."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import cvkit
from benchmarks.coverage.samples import Rng, Sample, linear, logistic
from benchmarks.coverage.trials import (
    NUMERIC,
    Trial,
    criteria,
    curve,
    external,
    groups,
    methods,
    paired,
    rolling,
)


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
