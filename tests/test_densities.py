"""``log_score`` against scipy's densities at statsmodels' refits."""

import numpy as np
import pytest
import statsmodels.api as sm
from cases import MODELS, ZIGP, ZINB, ZIP, Case, rows
from scipy import special, stats
from statsmodels.gam.api import GLMGam
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import cvkit
from cvkit.builtin.statsmodels import densities

pytestmark = pytest.mark.filterwarnings("ignore")
F, L = sm.families, sm.families.links
WEIGHTS = lambda d: d.w.to_numpy(float)  # noqa: E731


def normal(fit, mean, test, weights=1):
    return stats.norm.logpdf(test[fit.model.endog_names], mean, np.sqrt(fit.scale / weights))


def weighted_normal(fit, mean, test):
    return normal(fit, mean, test, test.w)


def gamma(fit, mean, test, weights=1):
    return stats.gamma.logpdf(test.positive, weights / fit.scale, scale=mean * fit.scale / weights)


def inverse_gaussian(fit, mean, test):
    return stats.invgauss.logpdf(test.positive, mean * fit.scale, scale=1 / fit.scale)


def tweedie(fit, mean, test):
    """With power 1.5, a Poisson number of exponential amounts."""
    rate, size, counts = 2 * np.sqrt(mean) / fit.scale, fit.scale * np.sqrt(mean) / 2, np.c_[1:200]
    terms = stats.poisson.pmf(counts, rate) * stats.gamma.pdf(test.inflated, counts, scale=size)
    return np.where(test.inflated == 0, -rate, np.log(terms.sum(axis=0)))


def bernoulli(fit, mean, test):
    return stats.bernoulli.logpmf(test.event, mean)


def binomial(fit, mean, test):
    return stats.binom.logpmf(test.n, test.n + test.w, mean)


def poisson(y, mean, alpha=None):
    return stats.poisson.logpmf(y, mean)


def negative_binomial(power, fixed=None):
    def density(y, mean, alpha):
        size = mean ** (2 - power) / (fixed or alpha)
        return stats.nbinom.logpmf(y, size, size / (size + mean))

    return density


def generalized_poisson(power):
    def density(y, mean, alpha):
        """The Poisson probability at the rate ``theta + lam y``, times theta over that rate."""
        spread = alpha * mean ** (power - 1)
        theta, lam = mean / (1 + spread), spread / (1 + spread)
        return stats.poisson.logpmf(y, theta + lam * y) + np.log(theta / (theta + lam * y))

    return density


def counts(density):
    return lambda fit, mean, test: density(test.n, mean, fit.params.iloc[-1])


def inflated(density):
    def mixture(fit, mean, test):
        zero = special.expit(fit.params.iloc[0])
        main = np.exp(density(test.inflated, mean / (1 - zero), fit.params.iloc[-1]))
        return np.log(zero * (test.inflated == 0) + (1 - zero) * main)

    return mixture


def beta(fit, mean, test):
    precision = np.exp(fit.params.iloc[-2] + fit.params.iloc[-1] * test.z)
    return stats.beta.logpdf(test.share, mean * precision, (1 - mean) * precision)


def categorical(fit, probabilities, test):
    return stats.multinomial.logpmf(np.eye(3)[test.grade], 1, probabilities)


def new_group(fit, mean, test):
    return stats.norm.logpdf(test.y, mean, np.sqrt(fit.scale + fit.cov_re.iloc[0, 0]))


def correlated(d):
    return 0.5 ** abs(np.subtract.outer(*[d.index.to_numpy()] * 2)) / np.sqrt(np.outer(d.w, d.w))


TRIALS = {"response": "n + w", "family": F.Binomial()}
DENSITIES = {
    "OLS": (Case(sm.OLS), normal),
    "WLS": (Case(sm.WLS, weights=WEIGHTS), weighted_normal),
    "GLS": (Case(sm.GLS, sigma=lambda d: correlated(d)), weighted_normal),
    "GLS, diagonal": (Case(sm.GLS, sigma=lambda d: 1 / WEIGHTS(d)), weighted_normal),
    "Gaussian": (Case(sm.GLM, family=F.Gaussian(L.Log()), var_weights=WEIGHTS), weighted_normal),
    "Gaussian, given scale": (Case(sm.GLM, fit={"scale": 2.0}), normal),
    "gamma": (
        Case(sm.GLM, family=F.Gamma(), var_weights=WEIGHTS),
        lambda fit, mean, test: gamma(fit, mean, test, test.w),
    ),
    "gamma, scale by deviance": (Case(sm.GLM, family=F.Gamma(), fit={"scale": "dev"}), gamma),
    "inverse Gaussian": (Case(sm.GLM, family=F.InverseGaussian(L.Log())), inverse_gaussian),
    "Tweedie": (Case(sm.GLM, "inflated", family=F.Tweedie(var_power=1.5)), tweedie),
    "Bernoulli": (Case(sm.GLM, "event", family=F.Binomial(L.CLogLog())), bernoulli),
    "binomial": (Case(sm.GLM, **TRIALS), binomial),
    "GLM Poisson": (Case(sm.GLM, "n", family=F.Poisson()), counts(poisson)),
    "GLM negative binomial": (
        Case(sm.GLM, "n", family=F.NegativeBinomial(alpha=0.4)),
        counts(negative_binomial(2, 0.4)),
    ),
    "Logit": (Case(sm.Logit), bernoulli),
    "Probit": (Case(sm.Probit), bernoulli),
    "Poisson": (Case(sm.Poisson, exposure=WEIGHTS), counts(poisson)),
    "NB2": (Case(sm.NegativeBinomial), counts(negative_binomial(2))),
    "NB1": (Case(sm.NegativeBinomial, loglike_method="nb1"), counts(negative_binomial(1))),
    "geometric": (
        Case(sm.NegativeBinomial, loglike_method="geometric"),
        counts(negative_binomial(2, 1)),
    ),
    "NBP": (Case(sm.NegativeBinomialP, p=1.5), counts(negative_binomial(1.5))),
    "GP1": (Case(sm.GeneralizedPoisson), counts(generalized_poisson(1))),
    "GP2": (Case(sm.GeneralizedPoisson, p=2), counts(generalized_poisson(2))),
    "ZIP": (Case(ZIP), inflated(poisson)),
    "ZINB": (Case(ZINB), inflated(negative_binomial(2))),
    "ZIGP": (Case(ZIGP), inflated(generalized_poisson(2))),
    "beta": (Case(BetaModel, exog_precision_formula="z"), beta),
    "GEE": (
        Case(sm.GEE, family=F.Gamma(L.Log()), cov_struct=lambda d: sm.cov_struct.Exchangeable()),
        gamma,
    ),
    "GEE, given scale": (Case(sm.GEE, fit={"scale": 2.0}), normal),
    "GEE, ddof_scale": (Case(sm.GEE, fit={"ddof_scale": 9}), normal),
    "GEE, binomial": (Case(sm.GEE, **TRIALS), binomial),
    "GLMGam": (Case(GLMGam), normal),
    "GLMGam, gamma": (Case(GLMGam, family=F.Gamma(L.Log())), gamma),
    "GLMGam, given scale": (Case(GLMGam, fit={"scale": 2.0}), normal),
    "MixedLM": (Case(sm.MixedLM), new_group),
    "MNLogit": (Case(sm.MNLogit), categorical),
    "OrderedModel": (Case(OrderedModel), categorical),
}


def test_every_model_with_a_density_is_listed():
    assert MODELS.keys() - {case.kind for case, _ in DENSITIES.values()} == {sm.RLM, sm.QuantReg}


@pytest.mark.parametrize("name", DENSITIES)
def test_log_score_is_scipys(name):
    d, (case, density) = rows(), DENSITIES[name]
    fit, folds, total = case.fit(d), case.folds(d), 0
    for fold in (0, 1):
        train, test = d[folds != fold], d[folds == fold]
        total -= density(case.fit(train), np.asarray(case.predict(train, test)), test).sum()
    for method in ("auto", "refit"):
        result = cvkit.cv(fit, folds=folds, criterion="log_score", method=method)
        assert result.value == pytest.approx(total / len(d), rel=1e-6)


@pytest.mark.parametrize(
    ("link", "eta"), [("Logit", 25.0), ("Probit", 6.5), ("CLogLog", 3.2), ("LogLog", 25.0)]
)
def test_the_beta_density_is_smooth_near_a_mean_of_one(link, eta):
    links = sm.families.links
    density = densities.Beta(getattr(links, link)(), links.Log())
    etas, y = eta + 1e-4 * np.arange(9), np.full(9, 0.9)
    values, mean = density.log(y, etas, 3.0), density.mean(etas)
    expected = stats.beta.logpdf(y, mean * np.exp(3), (1 - mean) * np.exp(3))
    np.testing.assert_allclose(values, expected, rtol=1e-5)
    assert np.ptp(np.diff(values, 2)) < 1e-9


@pytest.mark.parametrize("alpha", [0.6, 1e-3, 1e-6])
def test_the_negative_binomial_density_of_large_counts(alpha):
    density, y = densities.NegativeBinomial(2), np.array([0, 7, 9_000, 20_000, 240_000.0])
    mean, size = 1.01 * y + 1, 1 / alpha
    values = density.log(y, np.log(mean), np.log([alpha])) + density.constant(y)
    np.testing.assert_allclose(values, stats.nbinom.logpmf(y, size, size / (size + mean)), 1e-7)
