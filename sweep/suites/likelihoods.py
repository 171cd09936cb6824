"""Models that statsmodels fits with a general optimiser: counts, proportions and classes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import statsmodels.api as sm
from numpy.random import Generator
from scipy import special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel
from statsmodels.tools.numdiff import approx_fprime

from cvkit.kit import Array
from sweep import data
from sweep.loops import (
    HeldOut,
    Splits,
    assert_agrees,
    library_may_fail,
    newton_step,
    require,
    users_fit,
)


def _search(model: Any) -> dict[str, Any]:
    # BetaModel's own starting values can overflow, and the SVD that follows then never returns.
    start = np.zeros(model.exog.shape[1] + 1) if isinstance(model, BetaModel) else None
    return {
        "start_params": start,
        "method": "bfgs",
        "maxiter": 300,
        "disp": 0,
        "skip_hessian": True,
    }


def _maximum(model: Any) -> Array:
    """statsmodels' own search, finished by Newton steps on its score, which must then vanish."""
    found = model.fit(gtol=1e-7, **_search(model)).params
    found = np.ravel(found, order="F")
    # Finite differences of its log-likelihood would lose the digits that are being checked.
    hessian = approx_fprime(found, model.score, 1e-5, centered=True)
    hessian = (hessian + hessian.T) / 2
    require(np.isfinite(hessian).all() and np.linalg.eigvalsh(-hessian)[0] > 1e-3)
    for most in (1e-2, 1e-4, 5e-8):
        step = newton_step(model.score(found), hessian)
        require(abs(step).max() < most)
        found = found + step
    return found


def _compare(rng: Generator, make: Callable[..., Any], y: Array, X: Array) -> None:
    def reference(train: Array, test: Array) -> HeldOut:
        params, held = _maximum(make(y[train], X[train])), make(y[test], X[test])
        held._transparams = False  # or an unfitted model reads alpha as its logarithm
        mean, densities = held.predict(params), held.loglikeobs(params)
        if isinstance(held, BetaModel):  # it subtracts the mean from one, which leaves no digits
            densities[mean > 1 - 1e-9] = np.nan
        return HeldOut(mean, densities)

    with library_may_fail():
        _maximum(make(y, X))
    model = make(y, data.in_awkward_units(rng, X))
    fit = users_fit(model, **_search(model))
    assert_agrees(fit, reference, Splits.draw(rng, len(X), ("k", "k", "given", "clusters")))


def _counts(rng: Generator, sizes: tuple[int, ...]) -> tuple[Array, Array]:
    X, shape = data.design(rng, sizes, 2), data.pick(rng, [0.7, 2, 6])
    mean = np.exp(data.signal(rng, X, (0.3, 1)).clip(-3, 4)) * data.pick(rng, [4, 4, 50, 3000])
    return 1.0 * rng.poisson(mean * rng.gamma(shape, 1 / shape, len(X))), X


def trial_negative_binomial(rng: Generator) -> None:
    named = [partial(sm.NegativeBinomial, loglike_method=m) for m in ("nb2", "nb1", "geometric")]
    powers = [partial(sm.NegativeBinomialP, p=p) for p in (1, 2)]
    make = partial(data.pick(rng, named + powers), check_rank=False)
    _compare(rng, make, *_counts(rng, (25, 50, 100)))


def trial_generalized_poisson(rng: Generator) -> None:
    make = partial(sm.GeneralizedPoisson, p=data.pick(rng, [1, 2]), check_rank=False)
    _compare(rng, make, *_counts(rng, (25, 50, 100)))


def trial_zero_inflated(rng: Generator) -> None:
    y, X = _counts(rng, (60, 120))
    y *= rng.random(len(y)) > data.pick(rng, [0.2, 0.5])
    models = [
        sm.ZeroInflatedPoisson,
        sm.ZeroInflatedNegativeBinomialP,
        sm.ZeroInflatedGeneralizedPoisson,
    ]
    _compare(rng, partial(data.pick(rng, models), check_rank=False), y, X)


def trial_beta(rng: Generator) -> None:
    X, precision = data.design(rng, (20, 40, 90), 3), data.pick(rng, [2, 20, 2000])
    mean = special.expit(data.signal(rng, X).clip(-4, 4))
    y = rng.beta(mean * precision, (1 - mean) * precision).clip(1e-6, 1 - 1e-6)
    link = data.pick(rng, [sm.families.links.Logit, sm.families.links.Probit])()
    _compare(rng, partial(BetaModel, link=link), y, X)


def _classes(rng: Generator, sizes: tuple[int, ...] = (30, 60, 120)) -> tuple[Array, Array]:
    X = data.design(rng, sizes, 3)
    latent = data.signal(rng, X, (0.3, 1, 4)) + rng.logistic(size=len(X))
    cuts = data.pick(rng, [[0.5], [0.3, 0.6], [0.15, 0.4, 0.7]])
    return np.quantile(latent, cuts).searchsorted(latent), X


def _compare_classes(
    rng: Generator, make: Callable[..., Any], y: Array, X: Array, awkward: Array
) -> None:
    def reference(train: Array, test: Array) -> HeldOut:
        require(set(y[train]) == set(y))
        model = make(y[train], X[train])
        params = _maximum(model)
        if isinstance(model, sm.MNLogit):
            params = params.reshape(X.shape[1], -1, order="F")
        probabilities = model.predict(params, X[test])
        own = probabilities[np.arange(len(test)), y[test]]
        # statsmodels subtracts two probabilities, so a tiny one has no accurate logarithm.
        return HeldOut(probabilities, np.log(np.where(own > 1e-9, own, np.nan)))

    fit = users_fit(make(y, awkward), method="bfgs", maxiter=300, disp=0, skip_hessian=True)
    assert_agrees(fit, reference, Splits.draw(rng, len(X)))


def trial_multinomial(rng: Generator) -> None:
    y, X = _classes(rng)
    _compare_classes(rng, sm.MNLogit, y, X, data.in_awkward_units(rng, X))


def trial_long_multinomial(rng: Generator) -> None:
    """Above 1,500 rows, leaving out one row or one small cluster goes by a series."""
    y, X = _classes(rng, (2000,))
    _compare_classes(rng, sm.MNLogit, y, X, data.in_awkward_units(rng, X))


def trial_ordered(rng: Generator) -> None:
    y, X = _classes(rng)
    distr = data.pick(rng, ["logit", "logit", "probit", "probit", stats.gumbel_l, stats.cauchy])
    # Where there may be several maxima, the units can decide which one statsmodels finds.
    awkward = X if distr is stats.cauchy else data.in_awkward_units(rng, X)
    _compare_classes(rng, partial(OrderedModel, distr=distr), y, X[:, 1:], awkward[:, 1:])
