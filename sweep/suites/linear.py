"""Least squares, learned terms, and robust and quantile regression."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.random import Generator
from scipy import optimize, stats

import cvkit
from cvkit.kit import Array
from sweep import data
from sweep.loops import HeldOut, Splits, assert_agrees, assert_close, require, users_fit


def _full_rank(X: Array) -> Array:
    require(len(X) > X.shape[1] and np.linalg.cond(X) < 1e7)
    return X


def _least_squares(rng: Generator, weighted: bool, rolling: bool = False) -> None:
    X, unit = data.design(rng, [3000]) if rolling else data.design(rng), data.unit(rng)
    if rolling:
        X = np.column_stack([X, np.linspace(0, 3, len(X))])
    n, awkward = len(X), data.in_awkward_units(rng, X)
    weights = data.weights(rng, n, 1e12) if weighted else np.ones(n)
    y = 3 + data.signal(rng, X) + data.pick(rng, [1, 1e-4]) * rng.normal(size=n) / np.sqrt(weights)

    def reference(train: Array, test: Array) -> HeldOut:
        model = sm.WLS(y[train], _full_rank(X[train]), weights[train])
        by_qr, fit = model.fit("qr").predict(X[test]), model.fit()
        mean = fit.predict(X[test])
        deviation = np.sqrt(fit.scale / weights[test])
        require(np.allclose(by_qr, mean, 1e-8, 0))
        if (abs(by_qr - mean) > 1e-7 * deviation).any():  # rounding would decide the density
            return HeldOut(unit * mean, np.full(len(test), np.nan))
        return HeldOut(unit * mean, stats.norm.logpdf(y[test], mean, deviation) - np.log(unit))

    scaled = weights * data.unit(rng)
    model = sm.WLS(unit * y, awkward, scaled) if weighted else sm.OLS(unit * y, awkward)
    splits = Splits.windows(rng, n, X.shape[1] + 4) if rolling else Splits.draw(rng, n)
    assert_agrees(users_fit(model), reference, splits)


def trial_short_windows(rng: Generator) -> None:
    """Each is a tiny share of a long trend's cross-products, and is solved from its own rows."""
    _least_squares(rng, weighted=rng.random() < 0.5, rolling=True)


def trial_ols(rng: Generator) -> None:
    _least_squares(rng, weighted=False)


def trial_wls(rng: Generator) -> None:
    _least_squares(rng, weighted=True)


def trial_gls(rng: Generator) -> None:
    X, unit = data.design(rng), data.unit(rng)
    n, spread = len(X), rng.lognormal(size=len(X))
    lags = abs(np.subtract.outer(np.arange(n), np.arange(n)))
    sigma = data.pick(rng, [-0.6, 0.5, 0.99]) ** lags * np.outer(spread, spread)
    y = 3 + data.signal(rng, X) + np.linalg.cholesky(sigma) @ rng.normal(size=n)

    def reference(train: Array, test: Array) -> HeldOut:
        fit = sm.GLS(y[train], _full_rank(X[train]), sigma[np.ix_(train, train)]).fit()
        mean, deviation = fit.predict(X[test]), np.sqrt(fit.scale) * spread[test]
        return HeldOut(unit * mean, stats.norm.logpdf(y[test], mean, deviation) - np.log(unit))

    model = sm.GLS(unit * y, data.in_awkward_units(rng, X), sigma * data.unit(rng))
    assert_agrees(users_fit(model), reference, Splits.draw(rng, n))


_LEARNED = (
    "bs(x, df=5, lower_bound=low, upper_bound=high) + z",
    "bs(x, df=3, degree=1, lower_bound=low, upper_bound=high)",
    "cr(x, df=4, constraints='center') + z",
    "0 + cc(x, df=4)",
    "0 + te(cr(x, df=3), cr(z, df=3))",
    "center(x):z",
    "0 + standardize(x) + z",
    "center(x) * standardize(z) + I(center(x) ** 2)",
    "I(center(x) ** 2) + z",
    "cr(x, df=3, constraints='center') * z",
)


def trial_learned_terms(rng: Generator) -> None:
    n = data.pick(rng, [30, 60, 200])
    x = data.pick(rng, [rng.normal(size=n), rng.lognormal(size=n), rng.integers(12, size=n)])
    frame = pd.DataFrame({"x": x * data.pick(rng, [1, 1e-3, 1e3]), "z": rng.normal(size=n)})
    frame["y"] = 3 + np.sin(x) + frame.z + rng.normal(size=n)
    terms = data.pick(rng, _LEARNED).replace("=low", f"={frame.x.min() - 1e-6}")
    formula = "y ~ " + terms.replace("=high", f"={frame.x.max() + 1e-6}")

    def reference(train: Array, test: Array) -> HeldOut:
        fit = smf.ols(formula, frame.iloc[train]).fit()
        _full_rank(fit.model.exog)
        mean = fit.predict(frame.iloc[test]).to_numpy()
        return HeldOut(mean, stats.norm.logpdf(frame.y[test], mean, np.sqrt(fit.scale)))

    assert_agrees(users_fit(smf.ols(formula, frame)), reference, Splits.draw(rng, n))


def _with_outliers(rng: Generator) -> tuple[Array, Array]:
    X = data.design(rng, (20, 40, 90), 3)
    return X, 3 + data.signal(rng, X) + rng.standard_t(data.pick(rng, [1.5, 5]), len(X))


def trial_rlm(rng: Generator) -> None:
    (X, y), unit, norms = _with_outliers(rng), data.unit(rng), sm.robust.norms
    norm = data.pick(rng, [norms.HuberT, norms.TukeyBiweight, norms.Hampel, norms.AndrewWave])()
    rescaled = data.pick(rng, [True, True, False])

    def reference(train: Array, test: Array) -> HeldOut:
        model = sm.RLM(y[train], _full_rank(X[train]), norm)
        # Two rows that alone fix a coefficient balance on a saddle, which rounding tips either way.
        require(isinstance(norm, norms.HuberT) or 2 not in np.count_nonzero(X[train], axis=0))
        fit = model.fit(maxiter=200, tol=1e-11, conv="coefs", update_scale=rescaled)
        require(fit.scale > 1e-6 and abs(norm.psi(fit.resid / fit.scale) @ X[train]).max() < 1e-8)
        _full_rank(X[train][fit.weights > 0])
        return HeldOut(unit * fit.predict(X[test]))

    fit = users_fit(sm.RLM(unit * y, data.in_awkward_units(rng, X), norm), update_scale=rescaled)
    assert_agrees(fit, reference, Splits.draw(rng, len(X), ("k", "given")))


def trial_quantile(rng: Generator) -> None:
    """The minimum need not be unique, so compare its value with a linear programme's."""
    (X, y), unit, q = _with_outliers(rng), data.unit(rng), data.pick(rng, [0.1, 0.5, 0.75])
    awkward, splits = data.in_awkward_units(rng, X), Splits.draw(rng, len(X), ("k", "given"))
    minima = []
    for train, _ in splits.pairs:
        constraints = _full_rank(X[train]).T
        dual = optimize.linprog(
            -y[train], A_eq=constraints, b_eq=np.zeros(X.shape[1]), bounds=(q - 1, q)
        )
        require(dual.success)
        errors = sm.QuantReg(y[train], X[train]).fit(q).resid
        require(errors @ (q - (errors < 0)) < -dual.fun * (1 + 1e-4))  # it too can stop short
        minima.append(-dual.fun)
    result = cvkit.cv(users_fit(sm.QuantReg(unit * y, awkward), q=q), **splits.options)
    residuals = y - result.fold_coefficients.to_numpy() @ awkward.T / unit
    losses = residuals * (q - (residuals < 0))
    reached = [loss[train].sum() for loss, (train, _) in zip(losses, splits.pairs, strict=True)]
    # statsmodels' reweighting, which cvkit follows, smooths the loss and creeps to its minimum.
    assert_close(reached, minima, 1e-4, "pinball losses")
