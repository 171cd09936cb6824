"""Best subsets, beside R's leaps on a few folds.

The targets are twice the speed of lmSubsets::lmSelect, restated as ratios to leaps, which is
easier to install. ``python -m benchmarks.workloads.subsets`` times the first search in a process.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

import cvkit
from benchmarks.harness import Race, Timed, r_loop, workload
from benchmarks.workloads.selection import correlated
from cvkit_best_subsets import BestSubsets

LEAPS = """
    library(leaps)
    function(train, test) {
        X <- model.matrix(y ~ ., train)
        n <- nrow(X)
        found <- regsubsets(X[, -1], train$y, nvmax = ncol(X) - 1, really.big = TRUE)
        rss <- c(found$nullrss, summary(found)$rss)
        size <- which.min(n * log(rss) + %s * seq_along(rss)) - 1
        b <- if (size) coef(found, size) else c("(Intercept)" = mean(train$y))
        model.matrix(y ~ ., test)[, names(b), drop = FALSE] %%*%% b
    }
"""
FIRST_SEARCH = """
import time, statsmodels.formula.api as smf, cvkit
from benchmarks.workloads.selection import correlated
data, formula = correlated(1000, 40)
fit = smf.ols(formula, data).fit()
started = time.process_time()
cvkit.cv(fit, select="best_subsets", seed=1)
print(time.process_time() - started)
"""


def against_leaps(data: pd.DataFrame, penalty: str = "bic", count: int = 1) -> Race:
    fit = smf.ols(f"y ~ {' + '.join(data.columns.drop('y'))}", data).fit()
    code = LEAPS % {"bic": "log(n)", "aic": "2"}[penalty]
    return Race(
        lambda: cvkit.cv(fit, select=BestSubsets(penalty), seed=1),
        "leaps loop",
        lambda result: r_loop(result, data, code, count),
        share=count / 10,
    )


@workload("Best subsets by BIC, 1,000 x 40, 10-fold", 2000)
def forty() -> Race:
    return against_leaps(correlated(1000, 40)[0], count=2)


@workload("Best subsets by BIC, 1,000 x 60, 10-fold", 260)
def sixty() -> Race:
    smaller = forty()

    def peer(result: Any) -> Callable[[], Timed]:
        return lambda: Timed(smaller.peer(result)().seconds)

    ours = against_leaps(correlated(1000, 60)[0]).ours
    return Race(ours, "leaps loop on 40", peer, smaller.share)


@workload("Best subsets by AIC, 1,000 x 40, 10-fold")
def light_penalty() -> Race:
    return against_leaps(correlated(1000, 40)[0], "aic")


@workload("Best subsets by BIC, 1,000 x 40 of pure noise, 10-fold")
def noise() -> Race:
    data, _ = correlated(1000, 40)
    return against_leaps(data.assign(y=np.random.default_rng(1).normal(size=1000)))


@workload("Best subsets by BIC, 1,000 x 40, neighbours correlated 0.9, 10-fold")
def chain() -> Race:
    rng, lags = np.random.default_rng(0), np.subtract.outer(range(40), range(40))
    X = rng.normal(size=(1000, 40)) @ np.linalg.cholesky(0.9 ** abs(lags)).T
    y = X[:, :36:3] @ np.linspace(0.05, 0.5, 12) + rng.normal(size=1000)
    return against_leaps(pd.DataFrame(X).add_prefix("x").assign(y=y))


@workload("Best subsets by BIC, 1,000 x 40 with 20 dummies of 5 factors, 10-fold")
def dummies() -> Race:
    data, _ = correlated(1000, 20)
    levels = np.random.default_rng(1).choice(list("abcde"), (1000, 5))
    data["y"] += 0.4 * (levels[:, :2] == "c").sum(axis=1)
    return against_leaps(data.join(pd.DataFrame(levels).add_prefix("f")))


def first_searches() -> None:
    """Print the CPU time of a process's first call, without and then with numba's cache."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache, "OPENBLAS_NUM_THREADS": "1"}
        for label in ("compiling", "from the cache"):
            seconds = subprocess.check_output([sys.executable, "-c", FIRST_SEARCH], env=environment)
            print(f"First call, {label}: {float(seconds):.2f} s")


if __name__ == "__main__":
    first_searches()
