"""Figures that have no peer. Run ``python -m benchmarks.limits`` on a quiet machine."""

import os
import subprocess
import sys
import time
import warnings
from functools import partial
from typing import Any

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")

import numpy as np
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special

import cvkit
from benchmarks.harness import best_time, dataset, peak_memory
from benchmarks.workloads.scale import simulated

IMPORT = (
    "import pandas, time; t = time.process_time(); import cvkit; print(time.process_time() - t)"
)


def row(name: str, figure: str) -> None:
    print(f"| {name} | {figure} |", flush=True)


def milliseconds(name: str, call: Any) -> None:
    row(name, f"{1e3 * best_time(call)[0]:.3g} ms")


def scaling(name: str, fit: Any, n: int, k: Any) -> None:
    seconds = []
    for rows in (n, 10 * n):
        rng, X, signal = simulated(rows, 30)
        call = partial(cvkit.cv, fit(rng.binomial(1, special.expit(signal)), X), k=k)
        seconds.append(best_time(call, 3)[0])
    memory = f"{peak_memory(call):.0f} MB beside a design of {X.nbytes / 1e6:.0f} MB"
    row(
        f"{name}, from {n:,} to {10 * n:,} x 30",
        f"{seconds[1] / seconds[0]:.1f} times the time; {memory}",
    )


def two_workers() -> float:
    data = dataset("AER", "CPS1988")

    def slow(train: Any) -> Any:
        return smf.quantreg("y ~ education + experience + region", train).fit().predict

    data = data.assign(y=np.log(data.wage))
    clock = []
    for n_jobs in (2, 1, 2):  # the first call starts the workers
        started = time.perf_counter()
        cvkit.cv(slow, data, response="y", k=30, seed=1, n_jobs=n_jobs)
        clock.append(time.perf_counter() - started)
    return clock[1] / clock[2]


def main() -> None:
    warnings.simplefilter("ignore")
    print("| Measure | Figure |\n|---|---|")
    cached = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    imports = [
        float(subprocess.check_output([sys.executable, "-c", IMPORT], env=cached)) for _ in range(5)
    ]
    row("`import cvkit`, after pandas", f"{1e3 * min(imports):.0f} ms")

    cars = dataset("datasets", "cars").assign(far=lambda d: 1 * (d.dist > 40))
    for name, fit in [
        ("OLS", smf.ols("dist ~ speed", cars).fit()),
        ("logistic", smf.glm("far ~ speed", cars, family=sm.families.Binomial()).fit()),
    ]:
        milliseconds(f"10-fold {name} on 50 rows", partial(cvkit.cv, fit, seed=1))

    result = cvkit.cv(smf.ols("price ~ carat + cut", dataset("ggplot2", "diamonds")).fit(), k="loo")
    milliseconds("Printing a leave-one-out result on 53,940 rows", partial(str, result))
    milliseconds("Plotting and rendering it", lambda: result.plot().figure.canvas.draw())

    def logistic(y: Any, X: Any) -> Any:
        return sm.Logit(y, X).fit(disp=0)

    for k, scheme in [(10, "10-fold"), ("loo", "leave-one-out")]:
        scaling(f"OLS, {scheme}", lambda y, X: sm.OLS(y, X).fit(), 300_000, k)
        scaling(f"Logistic, {scheme}", logistic, 100_000, k)
    row(
        "Two workers against one, on slow refits, by the clock",
        f"{two_workers():.2f} times as fast",
    )


if __name__ == "__main__":
    main()
