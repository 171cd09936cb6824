"""Cox models. The R peers need the packages survival and rms."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from statsmodels.duration.hazard_regression import PHReg

import cvkit
from benchmarks.harness import Race, Timed, dataset, run_r, workload


def rotterdam() -> Any:
    formula = "dtime ~ age + meno + size + grade + np.log1p(nodes) + np.log1p(pgr) + hormon"
    return smf.phreg(formula, dataset("survival", "rotterdam"), "death", ties="efron").fit()


def simulated(n: int, p: int) -> Any:
    """PHReg takes minutes to fit this many rows, so it is given the optimum to start from."""
    survival = import_module("survival")  # its stubs lack these names

    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    times, ends = rng.exponential(np.exp(-X @ rng.normal(0, 0.2, p))), rng.exponential(2, n)
    time, status = np.minimum(times, ends), (times <= ends).astype(np.int32)
    start = survival.regression.coxph_fit_raw(time, status, X, resid=False).coefficients
    return PHReg(time, X, status, ties="efron").fit(start_params=start, maxiter=1)


def in_r(fit: Any, set_up: str, timed: str) -> Callable[[Any], Callable[[], Timed]]:
    """R code that sees ``y``, ``X``, ``start`` and each row's ``fold``, and may fill ``eta``."""

    def peer(result: Any) -> Callable[[], Timed]:
        model, fold = fit.model, np.zeros(len(fit.model.endog), dtype=int)
        if result.folds.is_partition:
            fold[result.folds.rows] = result.folds.owner
        script = f"""
            suppressMessages(library(survival))
            d <- matrix(readBin("data", "double", {model.exog.size + 3 * len(fold)}), {len(fold)})
            y <- Surv(d[, 1], d[, 2]); fold <- d[, 3]; X <- d[, -(1:3)]
            start <- c({", ".join(map(str, fit.params))}); eta <- rep(NA_real_, nrow(d))
            {set_up}
            spent <- system.time({{ {timed} }})
            writeBin(c(spent[[1]] + spent[[2]], eta), "answer")
        """

        def run() -> Timed:
            table = np.vstack([model.endog, model.status, fold, model.exog.T])
            seconds, *eta = run_r(script, {"data": table.tobytes()})
            return Timed(float(seconds), None if np.isnan(eta).all() else np.array(eta))

        return run

    return peer


def coxph_loop(folds: str, score: str = "") -> str:
    return f"""for (j in {folds}) {{
        test <- fold == j
        b <- coxph.fit(X[!test, ], y[!test], NULL, NULL, start, coxph.control(), NULL, "efron",
                       NULL, resid = FALSE)$coefficients
        eta[test] <- X[test, , drop = FALSE] %*% b
        {score}
    }}"""


def against_survival(fit: Any) -> Race:
    survival = import_module("survival")

    X, time, status = fit.model.exog, fit.model.endog, fit.model.status.astype(np.int32)

    def peer(result: Any) -> Callable[[], Any]:
        splits = [(result.folds.train(j), test) for j, test in enumerate(result.folds)]

        def run() -> Any:
            eta = np.empty(len(X))
            for train, test in splits:
                found = survival.regression.coxph_fit_raw(
                    time[train], status[train], X[train], init=list(fit.params), resid=False
                )
                eta[test] = X[test] @ found.coefficients
                held = survival.core.SurvivalData(time[test], status[test])
                scores = survival.core.CovariateMatrix(eta[test], len(test), 1)
                survival.core.concordancefit(held, scores, reverse=True)
            return eta

        return run

    return Race(lambda: cvkit.cv(fit, k=10, seed=1), "survival (PyPI), warm start", peer)


@workload("Cox, rotterdam, 10-fold", 3)
def ten_fold() -> Race:
    return against_survival(rotterdam())


@workload("Cox, 200,000 x 20, 10-fold", 3)
def large() -> Race:
    fit = simulated(200_000, 20)
    loop = coxph_loop("0:9", "concordancefit(y[test], eta[test], reverse = TRUE)")
    return Race(lambda: cvkit.cv(fit, k=10, seed=1), "R coxph.fit, warm start", in_r(fit, "", loop))


@workload("Cox, rotterdam, leave-one-out partial likelihood", 6)
def leave_one_out() -> Race:
    fit = rotterdam()
    return Race(
        lambda: cvkit.cv(fit, k="loo", criterion="partial_likelihood", progress=False),
        "R coxph.fit, warm start",
        in_r(fit, "", coxph_loop("unique(fold)")),
    )


def against_rms(select: str | None, resamples: int) -> Race:
    fit = rotterdam()
    X = pd.DataFrame(fit.model.exog).add_prefix("x")
    fit = PHReg(fit.model.endog, X, fit.model.status, ties="efron").fit()
    set_up = f"""suppressMessages(library(rms)); colnames(X) <- paste0("x", seq_len(ncol(X)) - 1)
        model <- cph(y ~ {" + ".join(X)}, data.frame(X), x = TRUE, y = TRUE)"""
    backward = "" if select is None else ", bw = TRUE, rule = 'aic', type = 'individual'"
    options: dict[str, Any] = {"folds": cvkit.Bootstrap(resamples), "seed": 1, "progress": False}
    return Race(
        lambda: cvkit.cv(fit, select=select, criterion=["c_index", "calibration_slope"], **options),
        "R rms::validate",
        in_r(fit, set_up, f"validate(model, B = {resamples}{backward})"),
    )


@workload("Cox, rotterdam, 200 bootstrap resamples", 10)
def bootstrap() -> Race:
    return against_rms(None, 200)


@workload("Cox with backward selection, rotterdam, 200 bootstrap resamples")
def bootstrap_with_selection() -> Race:
    return against_rms("stepwise", 200)
