"""The pinball loss and coverage, against scipy's quantiles at statsmodels' refits."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from cases import ZINB, ZIP, Case, rows
from numpy.testing import assert_allclose
from pytest import approx
from scipy import special, stats
from sklearn import metrics
from statsmodels.othermod.betareg import BetaModel
from support import cycle, refit_loop

import cvkit

pytestmark = pytest.mark.filterwarnings("ignore")
F = sm.families


def negative_binomial(mean, size):
    return stats.nbinom(size, size / (size + mean))


def inflated(distribution):
    def quantile(q, fit, mean, test):
        zero = special.expit(fit.params.iloc[0])
        main = distribution(mean / (1 - zero), fit.params.iloc[-1])
        return 0 * mean if q <= zero else main.ppf((q - zero) / (1 - zero))

    return quantile


def beta(q, fit, mean, test):
    precision = np.exp(fit.params.iloc[-1])
    return stats.beta.ppf(q, mean * precision, (1 - mean) * precision)


QUANTILES = {
    "OLS": (Case(sm.OLS), lambda q, fit, m, test: stats.norm.ppf(q, m, np.sqrt(fit.scale))),
    "WLS": (
        Case(sm.WLS, weights=lambda d: d.w),
        lambda q, fit, m, test: stats.norm.ppf(q, m, np.sqrt(fit.scale / test.w)),
    ),
    "gamma": (
        Case(sm.GLM, family=F.Gamma(F.links.Log()), var_weights=lambda d: d.w),
        lambda q, fit, m, test: stats.gamma.ppf(
            q, test.w / fit.scale, scale=m * fit.scale / test.w
        ),
    ),
    "inverse Gaussian": (
        Case(sm.GLM, family=F.InverseGaussian(F.links.Log())),
        lambda q, fit, m, test: stats.invgauss.ppf(q, m * fit.scale, scale=1 / fit.scale),
    ),
    "Logit": (Case(sm.Logit), lambda q, fit, m, test: stats.bernoulli.ppf(q, m)),
    "binomial": (
        Case(sm.GLM, "n + w", family=F.Binomial()),
        lambda q, fit, m, test: stats.binom.ppf(q, test.n + test.w, m) / (test.n + test.w),
    ),
    "Poisson": (
        Case(sm.Poisson, exposure=lambda d: d.w),
        lambda q, fit, m, test: stats.poisson.ppf(q, m),
    ),
    "GLM negative binomial": (
        Case(sm.GLM, "n", family=F.NegativeBinomial(alpha=0.4)),
        lambda q, fit, m, test: negative_binomial(m, 1 / 0.4).ppf(q),
    ),
    "NB2": (
        Case(sm.NegativeBinomial),
        lambda q, fit, m, test: negative_binomial(m, 1 / fit.params.iloc[-1]).ppf(q),
    ),
    "NB1": (
        Case(sm.NegativeBinomial, loglike_method="nb1"),
        lambda q, fit, m, test: negative_binomial(m, m / fit.params.iloc[-1]).ppf(q),
    ),
    "generalized Poisson": (
        Case(sm.GeneralizedPoisson),
        lambda q, fit, m, test: (
            sm.distributions.genpoisson_p.pmf(np.c_[:200], m, fit.params.iloc[-1], 1).cumsum(0) < q
        ).sum(0),
    ),
    "ZIP": (Case(ZIP), inflated(lambda mean, _: stats.poisson(mean))),
    "ZINB": (Case(ZINB), inflated(lambda mean, alpha: negative_binomial(mean, 1 / alpha))),
    "beta": (Case(BetaModel), beta),
    "GEE": (Case(sm.GEE), lambda q, fit, m, test: stats.norm.ppf(q, m, np.sqrt(fit.scale))),
    "MixedLM": (
        Case(sm.MixedLM),
        lambda q, fit, m, test: stats.norm.ppf(q, m, np.sqrt(fit.scale + fit.cov_re.iloc[0, 0])),
    ),
}


@pytest.mark.parametrize("name", QUANTILES)
def test_pinball_and_coverage_use_scipys_quantiles(name):
    d, (case, quantile) = rows(), QUANTILES[name]
    fit, folds, quantiles = case.fit(d), case.folds(d), np.empty((2, len(d)))
    for fold in (0, 1):
        train, test = d[folds != fold], d[folds == fold]
        known = case.fit(train), np.asarray(case.predict(train, test)), test
        quantiles[:, folds == fold] = [quantile(q, *known) for q in (0.1, 0.9)]
    y = d.n / (d.n + d.w) if name == "binomial" else fit.model.endog
    for method in ("auto", "refit"):
        result = cvkit.cv(
            fit, folds=folds, criterion=["pinball@0.9", "coverage@0.8"], method=method
        )
        assert_allclose(
            result.losses, np.maximum(0.9 * (y - quantiles[1]), 0.1 * (quantiles[1] - y)), atol=1e-4
        )
        assert_allclose(result["coverage@0.8"].losses, (quantiles[0] <= y) & (y <= quantiles[1]))


def test_a_quantile_regression_is_scored_at_its_own_quantile(data):
    def fit(d):
        return smf.quantreg("y ~ x", d).fit(q=0.8)

    result, predicted = cvkit.cv(fit(data), folds=cycle(60, 3)), refit_loop(data, cycle(60, 3), fit)
    assert result.criterion == "pinball@0.8"
    assert result.value == approx(metrics.mean_pinball_loss(data.y, predicted, alpha=0.8), rel=1e-4)
    with pytest.raises(ValueError, match="quantile"):
        cvkit.cv(fit(data), criterion="pinball@0.3")
