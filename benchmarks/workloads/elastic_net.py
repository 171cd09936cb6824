"""Cross-validated lasso paths, beside cv.glmnet and LassoCV on the same folds and penalties.

The gap is between the curves of mean squared error, relative to their lowest value. glmnet's
threshold is set for a gap of about 1e-5, the accuracy to which the tests hold cvkit. On the larger
least-squares problems it is left looser, which favours glmnet and keeps the run short.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import statsmodels.api as sm
from sklearn.linear_model import LassoCV

import cvkit
from benchmarks.harness import Race, Timed, run_r, workload
from benchmarks.workloads.selection import correlated
from cvkit.kit import Array
from cvkit_elastic_net import ElasticNet, PenaltyPath

GLMNET = """
    suppressMessages(library(glmnet))
    glmnet.control(fdev = 0, devmax = 1, thresh = %g)
    read <- function(name) readBin(name, "double", file.size(name) / 8)
    y <- read("y"); X <- matrix(read("X"), length(y), byrow = TRUE)
    fold <- read("fold"); lambda <- read("lambda")
    seconds <- c()
    while (sum(seconds) < 2) {
        spent <- system.time(found <- cv.glmnet(
            X, y, family = "%s", lambda = lambda, foldid = fold, type.measure = "mse"))
        seconds <- c(seconds, spent[[1]] + spent[[2]])
    }
    writeBin(c(min(seconds), found$cvm), "answer")
"""


def made(n: int, p: int, family: str) -> Any:
    data, _ = correlated(n, p)
    X, y = sm.add_constant(data.drop(columns="y").to_numpy()), data["y"].to_numpy()
    if family == "gaussian":
        return sm.OLS(y, X).fit()
    return sm.GLM(
        (y / 2 + np.random.default_rng(1).logistic(size=n) > 0) * 1.0, X, sm.families.Binomial()
    ).fit()


def relative(values: Array, path: PenaltyPath) -> Array:
    return values / path.to_frame()["value"].min()


def curve(path: PenaltyPath) -> Array:
    return relative(path.to_frame()["value"].to_numpy(), path)


def glmnet(fit: Any, family: str, threshold: float, path: PenaltyPath) -> Callable[[], Timed]:
    arrays = {
        "X": fit.model.exog[:, 1:],
        "y": fit.model.endog,
        "fold": path.folds.owner[path.folds.row_order] + 1,
        "lambda": path.penalties,
    }

    def run() -> Timed:
        files = {name: values.astype(float).tobytes() for name, values in arrays.items()}
        answer = run_r(GLMNET % (threshold, family), files)
        classes = 2 if family == "binomial" else 1  # it adds up the errors of both classes
        return Timed(answer.item(0), relative(answer[1:] / classes, path))

    return run


def lasso_cv(fit: Any, path: PenaltyPath) -> Callable[[], Array]:
    """It cannot standardise within folds, so it solves a slightly different problem."""
    X, folds = fit.model.exog[:, 1:], path.folds
    X = X / X.std(axis=0)
    splits = [(folds.train(split), folds.test(split)) for split in range(len(folds))]
    peer = LassoCV(alphas=path.penalties, cv=splits, tol=1e-6, max_iter=100_000)
    return lambda: relative(peer.fit(X, fit.model.endog).mse_path_.mean(axis=1), path)


def against_glmnet(n: int, p: int, family: str, threshold: float) -> Race:
    fit = made(n, p, family)
    return Race(
        lambda: ElasticNet().path(fit, seed=1),
        f"cv.glmnet, thresh {threshold:g}",
        partial(glmnet, fit, family, threshold),
        read=curve,
    )


def against_lasso_cv(n: int, p: int) -> Race:
    fit = made(n, p, "gaussian")
    return Race(
        lambda: ElasticNet().path(fit, seed=1), "LassoCV", partial(lasso_cv, fit), read=curve
    )


for n, p, family, threshold, target in [
    (1000, 40, "gaussian", 1e-10, 5),
    (100_000, 100, "gaussian", 1e-7, 10),
    (1000, 40, "binomial", 1e-9, 2),
    (50_000, 50, "binomial", 1e-9, 4),
    (2000, 500, "gaussian", 1e-9, 2),
    (200, 5000, "gaussian", 1e-11, 2),
]:
    label = "Lasso" if family == "gaussian" else "Logistic lasso"
    race = partial(against_glmnet, n, p, family, threshold)
    workload(f"{label} path, {n:,} x {p:,}, 10-fold", target)(race)

for n, p in [(1000, 40), (100_000, 100)]:
    race = partial(against_lasso_cv, n, p)
    workload(f"Lasso path, {n:,} x {p:,}, 10-fold, beside scikit-learn", 5)(race)


@workload("Lasso tuned in each of 10 folds, 100,000 x 100", 1)
def nested() -> Race:
    fit = made(100_000, 100, "gaussian")

    def tuned_once(_: Any) -> Callable[[], Timed]:
        run = glmnet(fit, "gaussian", 1e-7, ElasticNet().path(fit, seed=1))
        return lambda: Timed(run().seconds)

    return Race(lambda: cvkit.cv(fit, select="lasso", seed=1), "one cv.glmnet", tuned_once)
