"""Solutions against scikit-learn, and against the optimality conditions written out plainly."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import linear_model

from cvkit_elastic_net import ElasticNet, newton

pytestmark = pytest.mark.filterwarnings("ignore:::statsmodels")

links = sm.families.links
FAMILIES = {
    "gaussian": sm.families.Gaussian(),
    "logit": sm.families.Binomial(),
    "probit": sm.families.Binomial(links.Probit()),
    "cloglog": sm.families.Binomial(links.CLogLog()),
    "loglog": sm.families.Binomial(links.LogLog()),
    "poisson": sm.families.Poisson(),
}


def drawn(rng, n, p, name):
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    eta = 0.6 * X[:, 0] - 0.4 * X[:, 1]
    if name == "gaussian":
        return X, eta + rng.normal(size=n)
    mean = FAMILIES[name].link.inverse(eta)
    return X, (rng.poisson(mean) if name == "poisson" else rng.random(n) < mean) * 1.0


def violation(model, coefficients, penalty, l1_ratio, free):
    X, family, w = model.exog, model.family, model.var_weights / model.var_weights.sum()
    eta = X @ coefficients + (0 if model.offset is None else model.offset)
    mean = family.link.inverse(eta)
    pulls = w * (model.endog - mean) * family.link.inverse_deriv(eta) / family.variance(mean)
    sds = np.sqrt(w @ (X - w @ X) ** 2)
    sds[np.ptp(X, axis=0) == 0] = 1
    score, b = pulls @ X / sds, coefficients * sds
    l1, l2 = penalty * l1_ratio, penalty * (1 - l1_ratio)
    gaps = np.where(b == 0, abs(score) - l1, abs(score - l1 * np.sign(b) - l2 * b))
    gaps[free] = abs(score[free])
    return gaps.max()


@settings(max_examples=50, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    name=st.sampled_from(list(FAMILIES)),
    shape=st.sampled_from([(60, 5), (40, 30), (25, 60), (30, 320)]),
    l1_ratio=st.sampled_from([1.0, 0.5, 0.0]),
    intercept=st.booleans(),
    keep=st.booleans(),
)
def test_every_solution_is_optimal(seed, name, shape, l1_ratio, intercept, keep):
    rng = np.random.default_rng(seed)
    X, y = drawn(rng, *shape, name)
    X[:, 3] = X[:, 2]
    X = np.column_stack([X, np.ones(len(y))]) if intercept else X
    offset, weights = rng.normal(0, 0.2, len(y)), rng.uniform(0.5, 2, len(y))
    model = sm.GLM(y, X, FAMILIES[name], offset=offset, var_weights=weights)
    step = ElasticNet(l1_ratio, 8, keep=["x5"] * keep)
    path = step.path(model.fit(maxiter=10), k=2, seed=1)
    free = [4] * keep + [-1] * intercept
    for penalty, row in path.coefficients.iterrows():
        assert violation(model, row.to_numpy(), penalty, l1_ratio, free) < 1e-6
    if l1_ratio:
        assert path.to_frame()["nonzero"].iloc[0] == keep < path.to_frame()["nonzero"].iloc[1]


@pytest.mark.parametrize("l1_ratio", [1.0, 0.4, 0.0])
@pytest.mark.parametrize("shape", [(80, 12), (30, 50), (30, 330)])
@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_weighted_least_squares_curve_is_scikit_learns(shape, l1_ratio):
    rng = np.random.default_rng(1)
    X, y = drawn(rng, *shape, "gaussian")
    X, w, labels = (
        5 + X * rng.lognormal(size=shape[1]),
        rng.uniform(0.2, 3, len(y)),
        np.arange(len(y)) % 3,
    )
    penalties = [0.5, 0.2, 0.05]
    errors = np.empty((3, len(y)))
    for fold in range(3):
        train, test = labels != fold, labels == fold
        centred = X - np.average(X[train], 0, w[train])
        Z = centred / np.sqrt(np.average(centred[train] ** 2, 0, w[train]))
        for place, penalty in enumerate(penalties):
            peer = linear_model.ElasticNet(penalty, l1_ratio=l1_ratio, tol=1e-13, max_iter=10**6)
            if l1_ratio == 0:
                peer = linear_model.Ridge(penalty * w[train].sum())
            errors[place, test] = y[test] - peer.fit(Z[train], y[train], w[train]).predict(Z[test])
    fit = sm.WLS(y, sm.add_constant(X), w).fit()
    table = ElasticNet(l1_ratio, penalties).path(fit, folds=labels).to_frame()
    np.testing.assert_allclose(table["value"], (errors**2).mean(axis=1), rtol=1e-6)
    np.testing.assert_allclose(table["se"], (errors**2).std(1, ddof=1) / len(y) ** 0.5, rtol=1e-6)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
def test_logistic_coefficients_are_scikit_learns(l1_ratio):
    X, y = drawn(np.random.default_rng(2), 150, 8, "logit")
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    peer = linear_model.LogisticRegression(
        C=1 / (0.02 * len(y)), l1_ratio=l1_ratio, solver="saga", tol=1e-12, max_iter=10**5
    ).fit(Z, y)
    path = ElasticNet(l1_ratio, [0.02]).path(sm.Logit(y, sm.add_constant(Z)).fit(disp=0), seed=1)
    np.testing.assert_allclose(
        path.coefficients.iloc[0], [*peer.intercept_, *peer.coef_[0]], atol=1e-6
    )


@pytest.mark.parametrize("name", ["gaussian", "logit", "poisson"])
def test_no_penalty_gives_the_plain_fit(name):
    X, y = drawn(np.random.default_rng(3), 100, 4, name)
    fit = sm.GLM(y, sm.add_constant(X), FAMILIES[name]).fit()
    path = ElasticNet(penalties=[0, 0.1]).path(fit, seed=1)
    np.testing.assert_allclose(path.coefficients.loc[0.0], fit.params, atol=1e-6)


@pytest.mark.parametrize("name", ["gaussian", "logit", "poisson"])
@pytest.mark.parametrize("oddity", ["outlier", "constant in a fold", "duplicate", "far from zero"])
def test_shortcuts_give_what_refitting_gives(name, oddity):
    X, y = drawn(np.random.default_rng(4), 60, 5, name)
    if oddity == "outlier":
        X[0, 1], y[0] = 1e9, 1
    elif oddity == "constant in a fold":
        X[:, 1] = 0.1 + (np.arange(60) % 30 == 0)
    elif oddity == "duplicate":
        X[:, 4] = 3 - 2 * X[:, 0]
    else:
        X[:, 0] += 1e5
    fit = sm.GLM(y, sm.add_constant(X), FAMILIES[name]).fit()
    quick, plain = (
        ElasticNet(penalties=10).path(fit, folds=np.arange(60) % 5, method=method)
        for method in ("auto", "refit")
    )
    np.testing.assert_allclose(quick.to_frame(), plain.to_frame(), rtol=1e-5)
    if oddity == "duplicate":
        assert (quick.coefficients["x5"] == 0).all()


@pytest.mark.parametrize("unit", [1e-8, 1e8])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.5, 0.0])
def test_the_grid_suits_a_response_in_any_unit(l1_ratio, unit):
    X, y = drawn(np.random.default_rng(5), 200, 6, "gaussian")
    plain, scaled = (
        ElasticNet(l1_ratio).path(sm.OLS(y * each, sm.add_constant(X)).fit(), seed=1).to_frame()
        for each in (1, unit)
    )
    assert scaled["value"].min() / unit**2 == pytest.approx(plain["value"].min(), rel=0.02)


@pytest.mark.parametrize("name", ["gaussian", "logit", "poisson"])
def test_a_fold_whose_response_is_constant_predicts_that_constant(name):
    X, y = np.random.default_rng(6).normal(size=(20, 2)), np.repeat([1.0, 0.0], [2, 18])
    fit = sm.GLM(y, sm.add_constant(X), FAMILIES[name]).fit()
    splits = [(np.arange(2, 20), np.arange(2))]
    path = ElasticNet(penalties=5).path(fit, folds=splits)
    np.testing.assert_allclose(path.to_frame()["value"], 1, atol=1e-6)


@pytest.mark.parametrize("name", ["logit", "cloglog", "loglog"])
def test_fits_that_reach_the_tails_are_certified(name):
    # Skewed columns, one heavy row and a free column that may separate the response.
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X, weights = sm.add_constant(rng.lognormal(size=(14, 3))), np.ones(14)
        y, weights[0] = (X[:, 1] + rng.normal(0, 0.5, 14) > 1.2) * 1.0, 1e4
        fit = sm.GLM(y, X, FAMILIES[name], var_weights=weights).fit(maxiter=3)
        path = ElasticNet(penalties=10, keep="x1").path(fit, k=3, seed=1)
        assert path.to_frame()["value"].between(0, 1).all()


def test_a_solution_that_is_not_certified_is_refused(monkeypatch):
    X, y = drawn(np.random.default_rng(7), 50, 3, "logit")
    monkeypatch.setattr(newton, "_MOST_STEPS", 2)
    with pytest.raises(ValueError, match=r"at penalty 0\.001 misses its optimality conditions"):
        ElasticNet(penalties=[0.001]).path(sm.Logit(y, sm.add_constant(X)).fit(disp=0))
