"""Data sets, and the plain loop that cvkit must agree with."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy import special

from benchmarks import harness

_read = cache(harness.dataset)


def dataset(package, item):
    return _read(package, item).copy()


def mroz():
    return dataset("carData", "Mroz").assign(lfp=lambda d: (d.lfp == "yes").astype(int))


def line(n=60, seed=0):
    """A numeric response y, a binary one, a count, two numeric predictors and a factor."""
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"x": rng.normal(size=n), "z": rng.uniform(1, 5, n)})
    d["g"] = rng.permutation(np.resize(["a", "b", "c"], n))
    d["y"] = 1 + 2 * d.x + (d.g == "b") + rng.normal(size=n)
    d["event"] = (rng.uniform(size=n) < 1 / (1 + np.exp(-d.x))).astype(int)
    d["count"] = rng.poisson(np.exp(1 + 0.4 * d.x))
    d["site"] = np.arange(n) // 5
    d["w"] = rng.integers(1, 5, n).astype(float)
    return d


def cycle(n, k=5):
    return np.arange(n) % k


def loop(data, labels, predict):
    """Held-out predictions from ``predict(train, test)``."""
    labels, held_out = np.asarray(labels), np.full(len(data), np.nan)
    with warnings.catch_warnings(action="ignore"):
        for label in np.unique(labels):
            test = labels == label
            held_out[test] = np.asarray(predict(data[~test], data[test]))
    return held_out


def refit_loop(data, labels, fit):
    return loop(data, labels, lambda train, test: fit(train).predict(test))


def has_note(result, *words):
    return any(all(word in note for word in words) for note in result.notes)


def scored(n=60, seed=0):
    """Rows with a fixed risk and a fixed mean, neither of them calibrated."""
    d = line(n, seed)
    return d.assign(risk=special.expit(0.2 + 1.3 * d.x + 0.2 * (d.z - 3)), guess=1 + 1.6 * d.x)


def logit(d, terms="x + z"):
    return smf.logit(f"event ~ {terms}", d).fit(disp=0)
