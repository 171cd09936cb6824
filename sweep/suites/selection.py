"""Each search against a plain one, written from its definition."""

from collections.abc import Callable
from functools import cache, partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.random import Generator
from scipy import optimize, special, stats

import cvkit
from cvkit.kit import Array
from cvkit_best_subsets import BestSubsets
from sweep import data
from sweep.loops import HeldOut, Splits, assert_agrees, require, users_fit
from sweep.responses import Response, verified_glm

Terms = frozenset[str]
Search = Callable[[Callable[[Terms], float], Terms], Terms]


def _lowest(score: Callable[[Terms], float], models: list[Terms]) -> Terms:
    ranked = sorted(models, key=score)
    require(len(ranked) == 1 or score(ranked[1]) - score(ranked[0]) > 1e-5)  # a tie may go any way
    return ranked[0]


def _stepwise(direction: str, score: Callable[[Terms], float], terms: Terms) -> Terms:
    def is_hierarchical(model: Terms) -> bool:
        return all(set(term.split(":")) <= model for term in model)

    current: Terms = frozenset() if direction == "forward" else terms
    while True:
        movable = {"forward": terms - current, "backward": current, "both": terms}[direction]
        neighbours = filter(is_hierarchical, (current ^ {term} for term in movable))
        if (best := _lowest(score, [current, *neighbours])) == current:
            return current
        current = best


def _exhaustive(score: Callable[[Terms], float], terms: Terms) -> Terms:
    sizes = range(len(terms) + 1)
    return _lowest(score, [frozenset(s) for size in sizes for s in combinations(terms, size)])


def _compare(
    rng: Generator, name: str | None, step: Any, search: Search, interaction: bool
) -> None:
    """Select for a GLM of the named family, or with None for weighted least squares."""
    X = data.design(rng, (20, 40, 90) if name is None else (40, 90), 5 if name is None else 4)
    n, names = len(X), list("abcde")[: X.shape[1] - 1]
    columns = dict(zip(names, X[:, 1:].T, strict=True))
    frame = pd.DataFrame(data.in_awkward_units(rng, X)[:, 1:], columns=names)
    if interaction and len(names) > 1:
        columns["a:b"] = columns["a"] * columns["b"]
        frame[["a", "b"]] = X[:, 1:3]
    active = X[:, : rng.integers(2, X.shape[1] + 1)]
    link = data.pick(rng, ["Logit", "Probit"]) if name == "Binomial" else "Log"
    response = Response.draw(rng, active, name or "Gaussian", link if name else "Identity")
    weights = data.weights(rng, n) if name is None and rng.random() < 0.5 else np.ones(n)
    unit = data.unit(rng) if response.continuous else 1.0

    def matrix(terms: Terms) -> Array:
        return np.column_stack([X[:, 0], *(columns[term] for term in sorted(terms))])

    def reference(train: Array, test: Array) -> HeldOut:
        require(np.linalg.cond(matrix(frozenset(columns))[train]) < 1e6)
        penalty = np.log(len(train)) if step.penalty == "bic" else 2

        @cache
        def fitted(terms: Terms) -> Any:
            y, design = response.y[train], matrix(terms)[train]
            if name is None:
                return sm.WLS(y, design, weights[train]).fit()
            return verified_glm(sm.GLM(y, design, response.family()))

        def score(terms: Terms) -> float:
            fit = fitted(terms)
            if name != "Gamma":
                return -2 * fit.llf + penalty * len(terms)
            # As in R, a likelihood for selection takes its dispersion from the deviance.
            densities = response.log_density(train, fit.mu, fit.deviance / len(train))
            return -2 * densities.sum() + penalty * len(terms)

        chosen = search(score, frozenset(columns))
        return HeldOut(unit * fitted(chosen).predict(matrix(chosen)[test]))

    frame["y"], formula = unit * response.y, "y ~ " + " + ".join(columns)
    if name is None:
        model = smf.wls(formula, frame, weights=weights * data.unit(rng))
    else:
        model = smf.glm(formula, frame, family=response.family())
    splits = Splits.by_label(rng.permutation(n) % 3)
    assert_agrees(users_fit(model), reference, splits, select=step)


def _compare_stepwise(rng: Generator, name: str | None) -> None:
    direction: Any = data.pick(rng, ["backward", "forward", "both"])
    penalty: Any = data.pick(rng, ["aic", "bic"])
    step = cvkit.Stepwise(penalty, direction)
    _compare(rng, name, step, partial(_stepwise, direction), rng.random() < 0.5)


def trial_stepwise_least_squares(rng: Generator) -> None:
    _compare_stepwise(rng, None)


def trial_stepwise_glm(rng: Generator) -> None:
    _compare_stepwise(rng, data.pick(rng, ["Binomial", "Poisson", "Poisson", "Gamma"]))


def trial_best_subsets(rng: Generator) -> None:
    step = BestSubsets(data.pick(rng, ["aic", "bic"]), data.pick(rng, ["column", "term"]))
    _compare(rng, None, step, _exhaustive, interaction=False)


def _best_power(values: Array, X: Array) -> float:
    """The Box-Cox power that maximises the normal likelihood of a regression on ``X``."""
    # With a geometric mean of one the Jacobian is one, and least squares is maximum likelihood.
    scaled = values / stats.gmean(values)

    def loss(power: float) -> float:
        return float(np.log(sm.OLS(special.boxcox(scaled, power), X).fit().ssr))

    found = optimize.minimize_scalar(loss, bounds=(-3, 3), options={"xatol": 1e-9})
    require(abs(found.x) < 2.9)
    return float(found.x)


def trial_transform(rng: Generator) -> None:
    n, unit = data.pick(rng, [20, 60]), data.unit(rng)
    x = data.pick(rng, [rng.lognormal(0, 1, n), rng.gamma(3, 1, n)])
    y = (3 + np.log(x) / 2 + rng.normal(0, 0.3, n)).clip(0.2) ** data.pick(rng, [1, 2, 4])
    splits = Splits.by_label(rng.permutation(n) % 3)

    def reference(train: Array, test: Array) -> HeldOut:
        of_x = _best_power(x[train], np.ones(len(train)))
        X = sm.add_constant(special.boxcox(x, of_x))
        of_y = _best_power(y[train], X[train])
        fit = sm.OLS(special.boxcox(y[train], of_y), X[train]).fit()
        return HeldOut(unit * special.inv_boxcox(fit.predict(X[test]), of_y))

    frame = pd.DataFrame({"x": x * data.pick(rng, [1, 1e-6, 1e6]), "y": y * unit})
    step = cvkit.Transform(["x"], response=True, rounded=False)
    fit = users_fit(smf.ols("y ~ x", frame))
    # A search by values finds a power to about 1e-7, which extrapolation magnifies.
    assert_agrees(fit, reference, splits, 1e-5, select=step)
