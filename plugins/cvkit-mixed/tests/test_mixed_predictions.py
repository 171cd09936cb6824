"""What is predicted for groups whose effects are not used."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats

import cvkit
from cvkit_mixed import glmm, lmm
from cvkit_mixed.engine import links, quadrature

GRID = np.linspace(-12, 12, 48_001)
SHARES = special.softmax(-(GRID**2) / 2)


def clustered(groups, sd, size=8, centre=-2.0):
    rng = np.random.default_rng(0)
    g = np.arange(groups).repeat(size)
    x = rng.normal(size=len(g))
    eta = centre + 0.5 * x + sd * rng.normal(size=groups)[g]
    return pd.DataFrame({"g": g, "x": x, "w": rng.uniform(1, 3, len(g))}).assign(
        y=eta + rng.normal(size=len(g)),
        b=rng.binomial(1, special.expit(eta)),
        s=rng.binomial(30, special.expit(eta)),
        c=rng.poisson(np.exp(eta + 5)),
    )


def test_the_default_matches_the_observed_rate_in_new_clusters():
    frame = clustered(400, sd=2.5, size=20)
    fit = glmm("b ~ x + (1 | g)", frame, sm.families.Binomial())
    averaged = cvkit.cv(fit, clusters="g", k=10, seed=0)
    zeroed = cvkit.cv(fit, clusters="g", k=10, seed=0, new_groups="zero")
    error = frame.groupby("g").b.mean().sem()  # the observed rate's own standard error
    assert averaged.predictions.mean() == pytest.approx(frame.b.mean(), abs=error)
    assert zeroed.predictions.mean() < frame.b.mean() - 7 * error


@pytest.mark.parametrize("sd", [0, 0.3, 2, 3.9, 4.1, 25])
@pytest.mark.parametrize("likelihood", [links.Logit, links.Probit, links.CLogLog])
def test_averaged_mean_against_a_fine_grid(likelihood, sd):
    eta = np.array([-9.0, -1, 0.3, 4])
    want = likelihood(eta[:, None] + sd * GRID).mean @ SHARES
    assert_allclose(quadrature.average_mean(likelihood, eta, np.array(sd**2)), want, rtol=1e-7)


@pytest.mark.parametrize("new_groups", ["average", "zero"])
@pytest.mark.parametrize("response", ["y", "b", "s", "c"])
def test_log_score_is_the_predictive_distribution(response, new_groups):
    frame, binomial = clustered(12, sd=1.5), sm.families.Binomial()
    fitter = {
        "y": lambda d: lmm("y ~ x + (x | g)", d, weights="w"),
        "b": lambda d: glmm("b ~ x + (1 | g)", d, binomial),
        "s": lambda d: glmm("cbind(s, 30 - s) ~ x + (1 | g)", d, binomial),
        "c": lambda d: glmm("c ~ x + (1 | g)", d, sm.families.Poisson()),
    }[response]
    result = cvkit.cv(fitter(frame), clusters="g", criterion="log_score", new_groups=new_groups)

    cold, test = fitter(frame[frame.g > 0]), frame[frame.g == 0]
    covariance = cold.cov_re["g"].to_numpy()
    Z = np.column_stack([np.ones(len(test)), test.x])[:, : len(covariance)]
    sd = np.sqrt(np.einsum("na,ab,nb->n", Z, covariance, Z)) * (new_groups == "average")
    eta = cold.predict(test, which="linear").to_numpy() + sd * GRID[:, None]
    y = test[response].to_numpy()
    densities = {
        "y": lambda: stats.norm.pdf(y, eta, np.sqrt(cold.scale / test.w.to_numpy())),
        "b": lambda: stats.binom.pmf(y, 1, special.expit(eta)),
        "s": lambda: stats.binom.pmf(y, 30, special.expit(eta)),
        "c": lambda: stats.poisson.pmf(y, np.exp(eta)),
    }[response]()
    assert_allclose(result.losses[: len(test)], -np.log(SHARES @ densities), rtol=1e-5)


def test_a_known_factor_is_used_beside_a_new_one():
    frame = clustered(15, sd=1).assign(h=lambda d: d.index % 7)
    frame["c"] += 5 * frame.h
    fit = glmm("c ~ x + (1 | g) + (1 | h)", frame, sm.families.Poisson())
    row = pd.DataFrame({"x": [0.0], "g": ["unseen"], "h": [3]})
    eta = fit.params["Intercept"] + fit.random_effects["h"].loc[3, "Intercept"]
    assert fit.predict(row, new_groups="zero").item() == pytest.approx(np.exp(eta))
    averaged = np.exp(eta + fit.cov_re["g"].iloc[0, 0] / 2)
    assert fit.predict(row).item() == pytest.approx(averaged)


@pytest.mark.parametrize("method", ["auto", "refit"])
def test_log_score_by_cases_is_the_conditional_normal_density(method):
    frame = clustered(25, sd=1, size=2).assign(h=lambda d: d.index % 7)
    frame["y"] += frame.h / 2
    formula, folds = "y ~ x + (1 | g) + (1 | h)", np.r_[0, np.arange(49) % 5]
    result = cvkit.cv(lmm(formula, frame), folds=folds, criterion="log_score", method=method)

    test, train = folds == 0, folds > 0
    cold = lmm(formula, frame[train])
    V = cold.scale * np.eye(len(frame))
    for name, covariance in cold.cov_re.items():
        V += covariance.iloc[0, 0] * np.equal.outer(*[frame[name].to_numpy()] * 2)
    fixed = cold.predict(frame, random_effects=False)
    gain = np.linalg.solve(V[train][:, train], V[train][:, test]).T
    mean = fixed[test] + gain @ (frame.y - fixed)[train]
    sd = np.sqrt(np.diag(V[test][:, test] - gain @ V[train][:, test]))
    assert_allclose(result.losses[test], -stats.norm.logpdf(frame.y[test], mean, sd), rtol=1e-6)
