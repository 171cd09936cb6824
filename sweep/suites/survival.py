"""Cox models, against PHReg's own likelihood on each training set, and pairs counted one by one."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from statsmodels.duration.hazard_regression import PHReg

import cvkit
from cvkit_survival import at_horizon
from sweep.harness import NoReference

_TOLERANCE = 1e-6  # of the largest prediction: the agreement that cvkit promises


class Study:
    """Censored times, a design of mixed scales, and any of PHReg's settings."""

    def __init__(
        self, rng: np.random.Generator, *, ticks: float, effect: float = 0.5, delayed: bool = True
    ) -> None:
        n, p = rng.integers(40, 120), rng.integers(1, 4)
        Z = np.column_stack([rng.normal(size=(n, p)), rng.random(n) < rng.uniform(0.1, 0.5)])
        self.X = (Z + rng.choice([0, 20], p + 1)) * 10.0 ** rng.integers(-3, 4, p + 1)
        offset = rng.normal(0, 0.5, n) * rng.integers(2)
        times = rng.exponential(np.exp(-Z @ rng.normal(0, effect, p + 1) - offset))
        ends = rng.exponential(rng.uniform(1, 6) * np.median(times), n)
        ranks = pd.Series(np.minimum(times, ends)).rank(pct=True).to_numpy()
        self.time, self.ties = np.ceil(ranks * ticks), str(rng.choice(["breslow", "efron"]))
        self.cases = {
            "status": (times <= ends).astype(float),
            "entry": np.floor(self.time * rng.random(n) ** 2) * rng.integers(1 + delayed),
            "strata": rng.integers(0, rng.choice([1, 3]), n),
            "offset": offset,
        }

    def model(self, rows: Any = slice(None)) -> PHReg:
        cases = {name: values[rows] for name, values in self.cases.items()}
        return PHReg(self.time[rows], self.X[rows], ties=self.ties, **cases)

    def fit(self, rows: Any = slice(None)) -> Any:
        """PHReg's fit, if it is at a finite optimum."""
        try:
            fit = self.model(rows).fit(maxiter=50)
        except (ValueError, np.linalg.LinAlgError) as error:
            raise NoReference from error
        if not (np.isfinite(fit.bse).all() and (fit.bse * self.X.std(axis=0)).max() < 30):
            raise NoReference
        return fit

    def linear(self, fit: Any) -> np.ndarray:
        return self.X @ fit.params + self.cases["offset"]

    def pairs(self, eta: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The concordant and the comparable pairs among some rows."""
        t, eta = self.time[rows], eta[rows]
        event, entry, strata = (self.cases[name][rows] for name in ("status", "entry", "strata"))
        outlives = (t > t[:, None]) | ((t == t[:, None]) & (event == 0))
        meets = (entry < t[:, None]) & (strata == strata[:, None])
        comparable = (event[:, None] > 0) & outlives & meets
        return np.array([(np.sign(eta[:, None] - eta)[comparable] + 1).sum() / 2, comparable.sum()])


def _options(rng: np.random.Generator) -> dict[str, Any]:
    return {"seed": int(rng.integers(2**31)), "method": str(rng.choice(["auto", "auto", "refit"]))}


def _k_fold(rng: np.random.Generator, study: Study) -> None:
    options: dict[str, Any] = _options(rng) | {"k": int(rng.integers(3, 6))}
    if rng.integers(2):
        options["clusters"] = rng.integers(0, 15, len(study.time))
    whole = study.fit()
    result = cvkit.cv(whole, criterion=["c_index", "partial_likelihood"], **options)
    pairs, likelihood, compared = np.zeros(2), 0.0, 0
    for j, test in enumerate(result.folds):
        try:  # under separation in one fold, the others must still be exact
            fit = study.fit(result.folds.train(j))
        except NoReference:
            continue
        eta, compared = study.linear(fit), compared + 1
        ours = result.predictions.to_numpy()[test]
        assert_allclose(ours, eta[test], rtol=0, atol=_TOLERANCE * abs(eta).max())
        pairs += study.pairs(eta, test)
        likelihood += whole.model.loglike(fit.params) - fit.model.loglike(fit.params)
    if compared == len(result.folds):
        assert_allclose(result.value, pairs[0] / pairs[1])
        expected = -likelihood / study.cases["status"].sum()
        assert_allclose(result["partial_likelihood"].value, expected, rtol=10 * _TOLERANCE)


def trial_distinct_times(rng: np.random.Generator) -> None:
    _k_fold(rng, Study(rng, ticks=1e4))


def trial_heavy_ties(rng: np.random.Generator) -> None:
    _k_fold(rng, Study(rng, ticks=int(rng.integers(2, 6))))


def trial_near_separation(rng: np.random.Generator) -> None:
    _k_fold(rng, Study(rng, ticks=int(rng.choice([4, 1000])), effect=4))


def trial_bootstrap(rng: np.random.Generator) -> None:
    study = Study(rng, ticks=int(rng.choice([5, 1000])))
    result = cvkit.cv(study.fit(), folds=cvkit.Bootstrap(3), **_options(rng))
    optimism = []
    for train in map(result.folds.train, range(3)):
        eta = study.linear(study.fit(train))
        own, every = study.pairs(eta, train), study.pairs(eta, np.arange(len(eta)))
        optimism.append(own[0] / own[1] - every[0] / every[1])
    assert_allclose(result.optimism, np.mean(optimism), atol=1e-9)


def trial_horizon(rng: np.random.Generator) -> None:
    study = Study(rng, ticks=int(rng.choice([5, 1000])), delayed=False)
    times, events, strata = study.time, study.cases["status"] > 0, study.cases["strata"]
    horizon = rng.choice(times[events])
    result = cvkit.cv(at_horizon(study.fit(), horizon), k=3, **_options(rng))
    for j, test in enumerate(result.folds):
        train = result.folds.train(j)
        eta = study.linear(study.fit(train))
        risks, hazards = np.exp(eta - eta.max()), np.zeros(strata.max() + 1)
        for row in train[events[train] & (times[train] <= horizon)]:
            at_risk = (times[train] >= times[row]) & (strata[train] == strata[row])
            hazards[strata[row]] += 1 / risks[train][at_risk].sum()
        expected = 1 - np.exp(-hazards[strata[test]] * risks[test])
        assert_allclose(result.predictions.to_numpy()[test], expected, atol=_TOLERANCE)
