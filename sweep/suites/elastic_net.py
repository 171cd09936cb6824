"""Tuning the elastic net in every fold, against a double loop of plain proximal Newton steps."""

from typing import Any

import numpy as np
import statsmodels.api as sm
from numpy.random import Generator
from sklearn.linear_model import ElasticNet as CoordinateDescent

from cvkit.kit import Array
from cvkit_elastic_net import ElasticNet
from sweep import data
from sweep.harness import NoReference
from sweep.loops import HeldOut, Splits, assert_agrees, assert_close, require, users_fit


def _predictions(model: sm.GLM, train: Array, test: Array, penalty: float, ratio: float) -> Array:
    """Reweighted least squares, with scikit-learn solving each step."""
    X, y, family = model.exog[:, 1:], model.endog[train], model.family
    w, offset = model.var_weights[train] / model.var_weights[train].sum(), model.offset
    require(np.ptp(y) > 0)
    varies = np.ptp(X[train], axis=0) > 0
    require(varies.any())
    Z = (X - w @ X[train])[:, varies]
    Z /= np.sqrt(w @ Z[train] ** 2)
    eta = np.full(len(Z), family.link(w @ y))
    for _ in range(50):
        mean = family.link.inverse(eta[train])
        working = eta[train] - offset[train] + (y - mean) * family.link.deriv(mean)
        weights = w * family.weights(mean)
        require(np.isfinite(working * weights).all())
        step = CoordinateDescent(penalty / weights.sum(), l1_ratio=ratio, tol=1e-14, max_iter=10**5)
        eta, before = step.fit(Z[train], working, weights).predict(Z) + offset, eta
        require(step.n_iter_ < step.max_iter)
        if abs(eta - before).max() < 1e-9:
            return family.link.inverse(eta[test])
    raise NoReference


def _draw(rng: Generator, family: Any, X: Array) -> tuple[sm.GLM, Any]:
    """A tame model for the reference, and the user's fit of it in awkward units."""
    n = len(X)
    offset = data.pick(rng, [0, 0.3]) * rng.normal(size=n)
    mean = family.link.inverse((data.signal(rng, X) + offset).clip(-4, 4))
    draws: dict[str, Any] = {
        "Gaussian": rng.normal,
        "Poisson": rng.poisson,
        "Binomial": lambda p: rng.binomial(1, p),
    }
    y = draws[type(family).__name__](mean) * 1.0
    weights = data.pick(rng, [np.ones(n), data.weights(rng, n, 1e4)])
    tame = sm.GLM(y, X, family, offset, var_weights=weights)
    awkward = sm.GLM(y, data.in_awkward_units(rng, X), family, offset, var_weights=weights)
    return tame, users_fit(awkward)


def _family(rng: Generator) -> Any:
    families = sm.families
    probit = families.Binomial(families.links.Probit())
    return data.pick(rng, [families.Gaussian(), families.Binomial(), probit, families.Poisson()])


def _compare_curve(rng: Generator, X: Array, penalties: list[float]) -> None:
    (tame, fit), ratio = _draw(rng, _family(rng), X), data.pick(rng, [1.0, 0.5, 0.05])
    splits = Splits.draw(rng, len(X), ("k", "given"))
    expected = []
    for penalty in penalties:
        errors = [
            tame.endog[test] - _predictions(tame, train, test, penalty, ratio)
            for train, test in splits.pairs
        ]
        expected.append(np.mean(np.concatenate(errors) ** 2))
    table = ElasticNet(ratio, penalties).path(fit, **splits.options).to_frame()
    assert_close(table["value"], expected, 1e-5, "the curve's values")


def trial_path(rng: Generator) -> None:
    _compare_curve(rng, data.design(rng, (20, 40, 90), 8), [0.3, 0.05, 0.005])


def trial_wide_path(rng: Generator) -> None:
    n, width = data.pick(rng, [20, 40]), data.pick(rng, [50, 350])
    Z = rng.normal(size=(n, width)) + data.pick(rng, [0, 1]) * rng.normal(size=(n, 1))
    _compare_curve(rng, sm.add_constant(Z), [0.3, 0.05])


def trial_nested(rng: Generator) -> None:
    X, penalties = data.design(rng, (12, 20)), [0.2, 0.02]
    (tame, fit), ratio = _draw(rng, _family(rng), X), data.pick(rng, [1.0, 0.5])

    def inner_error(train: Array, penalty: float) -> float:
        left_out = [
            _predictions(tame, train[train != i], np.array([i]), penalty, ratio) for i in train
        ]
        return float(np.mean((tame.endog[train] - np.concatenate(left_out)) ** 2))

    def reference(train: Array, test: Array) -> HeldOut:
        errors = [inner_error(train, penalty) for penalty in penalties]
        require(abs(errors[0] - errors[1]) > 1e-5 * errors[0])  # a tie may go either way
        return HeldOut(_predictions(tame, train, test, penalties[np.argmin(errors)], ratio))

    splits = Splits.by_label(rng.permutation(len(X)) % 2)
    assert_agrees(fit, reference, splits, 1e-5, select=ElasticNet(ratio, penalties, k="loo"))
