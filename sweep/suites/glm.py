"""GLMs of every family, and the discrete models, GEEs and additive models built on them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import statsmodels.api as sm
from numpy.random import Generator
from statsmodels.gam.api import BSplines, GLMGam

import cvkit
from cvkit.kit import Array
from sweep import data
from sweep.loops import (
    HeldOut,
    Splits,
    assert_agrees,
    assert_close,
    library_may_fail,
    newton_step,
    require,
    users_fit,
)
from sweep.responses import LINKS, Response, verified_glm

_USUAL = [("Gaussian", "Identity"), ("Binomial", "Logit"), ("Poisson", "Log"), ("Gamma", "Log")]
_STRUCTURES = (
    sm.cov_struct.Independence,
    sm.cov_struct.Exchangeable,
    partial(sm.cov_struct.Autoregressive, grid=True),
    partial(sm.cov_struct.Stationary, max_lag=1, grid=True),
)


def _glm(
    rng: Generator, name: str, sizes: Sequence[int] = (15, 25, 40, 90), loo: bool = False
) -> None:
    X = data.design(rng, sizes)
    n, response = len(X), Response.draw(rng, X, name)
    unit = data.unit(rng) if response.continuous else 1.0
    offset = rng.normal(0, 0.3, n) * (response.link in ("Log", "Logit") and rng.random() < 0.3)
    weighting = data.pick(rng, ["none", "none", "var_weights", "freq_weights"])
    precision = data.weights(rng, n) if weighting == "var_weights" else np.ones(n)
    counts = 1.0 * rng.integers(1, 5, n) if weighting == "freq_weights" else np.ones(n)

    def reference(train: Array, test: Array) -> HeldOut:
        per_row = {"offset": offset, "var_weights": precision, "freq_weights": counts}
        taken = {key: values[train] for key, values in per_row.items()}
        fit = verified_glm(sm.GLM(response.y[train], X[train], response.family(), **taken))
        mean = fit.predict(X[test], offset=offset[test])
        if weighting == "var_weights" and not response.continuous:
            return HeldOut(mean)  # such weights define no distribution
        density = response.log_density(test, mean, fit.scale / precision[test])
        return HeldOut(unit * mean, density - np.log(unit))

    with library_may_fail():
        reference(np.arange(n), np.arange(n))
    scaled = precision * (data.unit(rng) if weighting == "var_weights" else 1)
    awkward, family = data.in_awkward_units(rng, X), response.family()
    model = sm.GLM(unit * response.y, awkward, family, offset, None, counts, scaled)
    splits = Splits.draw(rng, n, ["loo", "clusters"]) if loo else Splits.draw(rng, n)
    assert_agrees(users_fit(model), reference, splits)


def trial_binomial(rng: Generator) -> None:
    _glm(rng, "Binomial", (40, 90, 200))


def trial_poisson(rng: Generator) -> None:
    _glm(rng, "Poisson")


def trial_negative_binomial(rng: Generator) -> None:
    _glm(rng, "NegativeBinomial")


def trial_gaussian(rng: Generator) -> None:
    _glm(rng, "Gaussian")


def trial_gamma(rng: Generator) -> None:
    _glm(rng, "Gamma")


def trial_inverse_gaussian(rng: Generator) -> None:
    _glm(rng, "InverseGaussian")


def trial_tweedie(rng: Generator) -> None:
    _glm(rng, "Tweedie")


def trial_long_leave_one_out(rng: Generator) -> None:
    """Above 1,500 rows, leaving out one row or one small cluster goes by a series."""
    _glm(rng, data.pick(rng, ["Binomial", "Poisson", *LINKS]), [1600, 4000], loo=True)


def trial_separated(rng: Generator) -> None:
    """Levels that hold only events, or none, are at their limit and leave the other rows' fit."""
    X = data.design(rng, (60, 200, 2000))
    kinds = [("Binomial", "Logit"), ("Binomial", "Probit"), ("Poisson", "Log")]
    response, n = Response.draw(rng, X, *data.pick(rng, kinds)), len(X)
    level = np.r_[0, 1, rng.choice(3, n - 2, p=[0.08, 0.08, 0.84])]
    limits = np.array([0, data.pick(rng, [0, 1]) * (response.link != "Log"), np.nan])[level]
    y = np.where(level < 2, limits, response.y)

    def reference(train: Array, test: Array) -> HeldOut:
        require(np.isin([0, 1], level[train]).all())
        others = train[level[train] == 2]
        fit = verified_glm(sm.GLM(y[others], X[others], response.family()))
        return HeldOut(np.where(level[test] < 2, limits[test], fit.predict(X[test])))

    dummies = np.eye(3)[level][:, data.pick(rng, [[0, 1], [1, 2]])]
    model = sm.GLM(y, np.column_stack([data.in_awkward_units(rng, X), dummies]), response.family())
    splits = Splits.draw(rng, n)
    with library_may_fail():
        means = np.concatenate([reference(*pair).mean for pair in splits.pairs[:5]])
    predicted = cvkit.cv(users_fit(model), **splits.options).predictions
    tested = np.concatenate([test for _, test in splits.pairs[:5]])
    typical = np.median(means[means > 0]) if means.any() else 1  # a limit of zero has no scale
    assert_close(typical + predicted.loc[tested], typical + means, 1e-6)


def trial_discrete(rng: Generator) -> None:
    X = data.design(rng, (25, 40, 90))
    kinds = [(sm.Logit, "Binomial", "Logit"), (sm.Probit, "Binomial", "Probit")]
    model, name, link = data.pick(rng, [*kinds, (sm.Poisson, "Poisson", "Log")])
    response, offset = Response.draw(rng, X, name, link), rng.normal(0, 0.3, len(X))

    def reference(train: Array, test: Array) -> HeldOut:
        own = model(response.y[train], X[train], offset=offset[train])
        params = own.fit(disp=0, tol=1e-12, maxiter=60).params
        require(abs(X @ newton_step(own.score(params), own.hessian(params))).max() < 1e-8)
        mean = own.predict(params, X[test], offset=offset[test])
        return HeldOut(mean, response.log_density(test, mean, 1))

    fit = users_fit(model(response.y, data.in_awkward_units(rng, X), offset=offset), disp=0)
    assert_agrees(fit, reference, Splits.draw(rng, len(X)))


def trial_gee(rng: Generator) -> None:
    X = data.design(rng, (40, 60), 2)
    groups, time = np.divmod(np.arange(len(X)), 4)
    shared = np.column_stack([X, rng.normal(size=len(X))[groups]])
    response = Response.draw(rng, shared, *data.pick(rng, _USUAL))
    unit = data.unit(rng) if response.continuous else 1.0
    structure = data.pick(rng, _STRUCTURES)

    def model(y: Array, X: Array, rows: Any) -> Any:
        family, correlation = response.family(), structure()
        return sm.GEE(y[rows], X[rows], groups[rows], time[rows], family, correlation)

    def reference(train: Array, test: Array) -> HeldOut:
        require(np.linalg.cond(X[train]) < 1e7)
        own = model(response.y, X, train)
        fit = own.fit(ctol=1e-9 * max(1, response.y.mean()), maxiter=30)
        require(fit is not None and fit.converged and abs(X @ fit.params).max() < 25)
        require(abs(X @ own._update_mean_params()[0]).max() < 1e-8)
        # statsmodels patches up a working correlation that is not positive definite.
        matrices = (own.cov_struct.covariance_matrix(e, j)[0] for j, e in enumerate(own.endog_li))
        require(min(np.linalg.eigvalsh(each)[0] for each in matrices) > 0.02)
        mean = fit.predict(X[test])
        return HeldOut(unit * mean, response.log_density(test, mean, fit.scale) - np.log(unit))

    with library_may_fail():
        reference(np.arange(len(X)), np.arange(len(X)))
    fit = users_fit(model(unit * response.y, data.in_awkward_units(rng, X), slice(None)))
    labels = data.pick(rng, [groups % 3, rng.permutation(len(X)) % 3])
    assert_agrees(fit, reference, Splits.by_label(labels))


def trial_additive(rng: Generator) -> None:
    X = data.design(rng, (40, 90), 2)
    x = data.pick(rng, [rng.uniform(-2, 2, len(X)), rng.lognormal(0, 0.6, len(X))])[:, None]
    response = Response.draw(rng, np.column_stack([X, np.sin(2 * x)]), *data.pick(rng, _USUAL))
    alpha = data.pick(rng, [0.01, 1.0, 1e3])
    bounds = {"lower_bound": x.min(), "upper_bound": x.max()}

    def model(X: Array, rows: Any) -> Any:
        smoother = BSplines(x[rows], [6], [3], knot_kwds=[bounds])
        return GLMGam(response.y[rows], X[rows], smoother, alpha, response.family())

    def reference(train: Array, test: Array) -> HeldOut:
        own = model(X, train)
        fit = own.fit(tol=1e-13, maxiter=60)
        penalty, plain = 2 * own.penal.penalty_matrix(alpha=own.alpha), response.family()
        glm = sm.GLM(own.endog, own.exog, plain)
        score = glm.score(fit.params, scale=1) - penalty @ fit.params
        step = newton_step(score, glm.hessian(fit.params, scale=1) - penalty)
        require(abs(own.exog @ step).max() < 1e-7)
        mean = fit.predict(X[test], exog_smooth=x[test])
        return HeldOut(mean, response.log_density(test, mean, fit.scale))

    fit = users_fit(model(data.in_awkward_units(rng, X), slice(None)))
    assert_agrees(fit, reference, Splits.draw(rng, len(X), ("k", "given")))
