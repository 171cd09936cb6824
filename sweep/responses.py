"""Responses for each family and link of a GLM, and the verified fit of statsmodels."""

from typing import Any, NamedTuple

import numpy as np
import statsmodels.api as sm
from numpy.random import Generator
from scipy import stats

from cvkit.kit import Array
from sweep import data
from sweep.loops import newton_step, require

families, links = sm.families, sm.families.links
LINKS = {
    "Binomial": ["Logit", "Logit", "Probit", "CLogLog", "LogLog", "Cauchy", "Log"],
    "Poisson": ["Log", "Log", "Sqrt", "Identity"],
    "NegativeBinomial": ["Log", "Log", "Sqrt"],
    "Gaussian": ["Identity", "Log", "InversePower"],
    "Gamma": ["InversePower", "Log", "Identity"],
    "InverseGaussian": ["InverseSquared", "Log", "InversePower"],
    "Tweedie": ["Log", "Sqrt"],
}
_SETTINGS = {"NegativeBinomial": {"alpha": 0.5}, "Tweedie": {"var_power": 1.5}}


class Response(NamedTuple):
    """A family with its link, by name, and draws from it."""

    name: str
    link: str
    y: Array

    @classmethod
    def draw(cls, rng: Generator, X: Array, name: str, link: str | None = None) -> "Response":
        link = link or data.pick(rng, LINKS[name])
        eta, n = data.signal(rng, X), len(X)
        if name == "Binomial":  # a strong signal brings separation near
            eta = eta.clip(-2, 2) / 3 - 1.2 if link == "Log" else eta * data.pick(rng, [1, 1, 2.5])
            return cls(name, link, 1.0 * (rng.random(n) < getattr(links, link)().inverse(eta)))
        if link == "Log":
            mean = np.exp(eta.clip(-5, 8))
        else:
            mean = getattr(links, link)().inverse(np.maximum(2 + eta / 3, 0.3))
        if name in ("Poisson", "NegativeBinomial"):
            noise = rng.gamma(2, 0.5, n) if name != "Poisson" or rng.random() < 0.3 else 1
            y: Array = 1.0 * rng.poisson(mean * noise * data.pick(rng, [3, 3, 100, 1e6]))
        elif name == "Tweedie":
            y = rng.gamma(rng.poisson(4 * np.sqrt(mean)), np.sqrt(mean) / 4)
        else:
            shape = data.pick(rng, [3, 30])
            y = mean * rng.gamma(shape, 1 / shape, n)
        return cls(name, link, y)

    @property
    def continuous(self) -> bool:
        return self.name not in ("Binomial", "Poisson", "NegativeBinomial")

    def family(self) -> Any:
        link = getattr(links, self.link)()
        return getattr(families, self.name)(link, **_SETTINGS.get(self.name, {}))

    def log_density(self, rows: Array, mean: Array, dispersion: Any) -> Array:
        """By scipy; NaN for the Tweedie, which it lacks."""
        y = self.y[rows]
        match self.name:
            case "Binomial":  # a probability within rounding of 0 or 1 has no accurate logarithm
                inside = np.where(abs(mean - 0.5) < 0.5 - 1e-9, mean, np.nan)
                return stats.bernoulli.logpmf(y, inside)
            case "Poisson":
                return stats.poisson.logpmf(y, mean)
            case "NegativeBinomial":
                return stats.nbinom.logpmf(y, 2, 2 / (2 + mean))
            case "Gaussian":
                return stats.norm.logpdf(y, mean, np.sqrt(dispersion))
            case "Gamma":
                return stats.gamma.logpdf(y, 1 / dispersion, scale=mean * dispersion)
            case "InverseGaussian":
                return stats.invgauss.logpdf(y, mean * dispersion, scale=1 / dispersion)
        return np.full(len(y), np.nan)


def verified_glm(model: Any) -> Any:
    """statsmodels' fit, if a Newton step from it is negligible and every mean is allowed."""
    size = abs(model.family.link(model.family.starting_mu(model.endog))).mean() + 1e-300
    fit = model.fit(tol_criterion="params", atol=1e-11 * size, maxiter=60)
    mean, X = fit.mu, model.exog
    if not isinstance(model.family, families.Gaussian):
        top = 1 if isinstance(model.family, families.Binomial) else np.inf
        require(((mean > 1e-13) & (mean < top - 1e-13)).all())
    if isinstance(model.family.link, links.Power) and model.family.link.power != 1:
        require((X @ fit.params > 1e-6 * size).all())  # the link's other branch is another model
    units = size if isinstance(model.family.link, links.Power) else 1.0
    score, hessian = model.score(fit.params, scale=1), model.hessian(fit.params, scale=1)
    require(abs(X @ newton_step(score * units, hessian * units**2)).max() < 1e-8)
    return fit
