"""A GLM's family and link, as functions of the linear predictor."""

import copy
from typing import Any

import numpy as np
from scipy import special
from statsmodels.genmod import families
from statsmodels.genmod.families import links

from cvkit.arrays import Array

_TINY = np.finfo(float).eps


class Family:
    """Any statsmodels family. Every method broadcasts, and is per unit of weight.

    Attributes:
        canonical: Whether the observed and expected curvatures are equal.
        free_dispersion: Whether the distribution has a dispersion to estimate.
    """

    canonical = False

    def __init__(self, family: Any) -> None:
        self.native = copy.copy(family)  # fitting a model changes its family
        self.binomial = isinstance(family, families.Binomial)
        if self.binomial:
            self.native.n = 1
        fixed = (families.Binomial, families.Poisson, families.NegativeBinomial)
        self.free_dispersion = not isinstance(family, fixed)

    @staticmethod
    def of(family: Any) -> "Family":
        """The quickest implementation of a statsmodels family."""
        quick = {
            (families.Binomial, links.Logit): Logistic,
            (families.Binomial, links.Probit): Probit,
            (families.Poisson, links.Log): LogLinear,
        }
        return quick.get((type(family), type(family.link)), Family)(family)

    def mean(self, eta: Array) -> Array:
        return self.native.link.inverse(eta)

    def slope(self, eta: Array, mean: Array) -> Array:
        """The derivative of the mean."""
        link = self.native.link
        return mean if type(link) is links.Log else link.inverse_deriv(eta)

    def variance(self, mean: Array) -> Array:
        return self.native.variance(mean)

    def score(self, eta: Array, y: Array) -> Array:
        """The derivative of the log-likelihood. ``eta`` may be overwritten."""
        mean = self.mean(eta)
        score = (y - mean) * self.slope(eta, mean) / self.variance(mean)
        return score if self.allows(mean).all() else np.where(self.allows(mean), score, np.nan)

    def allows(self, mean: Array) -> Array:
        """Which means the distribution can have."""
        if isinstance(self.native, families.Gaussian):
            return np.isfinite(mean)
        return (mean >= 0) & (mean <= (1 if self.binomial else np.inf))

    def is_tame(self, eta: Array) -> bool:
        """Whether no mean is so near its limit that its row has lost all pull on the fit."""
        return isinstance(self.native.link, links.Power) or bool(
            (abs(self.slope(eta, self.mean(eta))) > 1e-12).all()
        )

    def fisher(self, eta: Array) -> Array:
        """The expected curvature."""
        mean = self.mean(eta)
        return self.slope(eta, mean) ** 2 / self.variance(mean)

    def step(self, eta: Array) -> Array | float:
        """A change in the linear predictor that is small on the link's own scale."""
        return 1e-4 * abs(eta) + 1e-12 if isinstance(self.native.link, links.Power) else 1e-4

    def curvature(self, eta: Array, y: Array) -> Array:
        """The observed curvature, which can be negative."""
        if self.canonical:
            return self.fisher(eta)
        step = self.step(eta)
        return (self.score(eta - step, y) - self.score(eta + step, y)) / (2 * step)

    def deviance(self, eta: Array, y: Array) -> Array:
        """The unit deviance; NaN where the mean is not allowed."""
        mean = self.mean(eta)
        if self.binomial:
            unit = 2 * (
                special.rel_entr(y, mean.clip(_TINY))
                + special.rel_entr(1 - y, (1 - mean).clip(_TINY))
            )
        else:
            flat = [each.ravel() for each in np.broadcast_arrays(y, mean)]
            unit = self.native.resid_dev(*flat).reshape(mean.shape) ** 2
        return np.where(self.allows(mean), unit, np.nan)

    def log_density(self, eta: Array, y: Array, dispersion: Any, trials: Any) -> Array:
        """A binomial or Poisson ``y`` is a count divided by its ``trials``."""
        if self.binomial:
            ways = 0.0
            if np.ndim(trials) or (y != y.round()).any():
                events, others = trials * y, trials * (1 - y)
                ways = (
                    special.gammaln(trials + 1)
                    - special.gammaln(events + 1)
                    - special.gammaln(others + 1)
                )
                ways = ways + special.xlogy(events, y) + special.xlogy(others, 1 - y)
            return ways - trials * self.deviance(eta, y) / 2
        mean = self.mean(eta)
        if isinstance(self.native, families.Poisson):
            return (
                special.xlogy(trials * y, trials * mean)
                - trials * mean
                - special.gammaln(trials * y + 1)
            )
        y, flat, dispersion = (each.ravel() for each in np.broadcast_arrays(y, mean, dispersion))
        return self.native.loglike_obs(y, flat, var_weights=1 / dispersion).reshape(mean.shape)


class Logistic(Family):
    canonical = True

    def mean(self, eta: Array) -> Array:
        return self._mean_in_place(np.array(eta))

    @staticmethod
    def _mean_in_place(eta: Array) -> Array:
        np.exp(np.negative(eta, out=eta), out=eta)
        eta += 1
        return np.reciprocal(eta, out=eta)

    def slope(self, eta: Array, mean: Array) -> Array:
        return self.fisher(eta)

    def score(self, eta: Array, y: Array) -> Array:
        return np.subtract(y, self._mean_in_place(eta), out=eta)

    def fisher(self, eta: Array) -> Array:
        odds = np.exp(-abs(eta))
        return odds / (1 + odds) ** 2

    def deviance(self, eta: Array, y: Array) -> Array:
        return 2 * (np.log1p(np.exp(-abs(eta))) + np.maximum(eta, 0) - y * eta - _entropy(y))


class Probit(Family):
    def mean(self, eta: Array) -> Array:
        return special.ndtr(eta)

    def slope(self, eta: Array, mean: Array) -> Array:
        return np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)

    def score(self, eta: Array, y: Array) -> Array:
        # The density over each tail's area, taken so that neither underflows.
        small = np.sqrt(2 / np.pi) / special.erfcx(abs(eta) / np.sqrt(2))
        density = self.slope(eta, eta)
        large = density / (1 - density / small)
        return np.where(eta > 0, y * large - (1 - y) * small, y * small - (1 - y) * large)

    def deviance(self, eta: Array, y: Array) -> Array:
        return -2 * (y * special.log_ndtr(eta) + (1 - y) * special.log_ndtr(-eta) + _entropy(y))


class LogLinear(Family):
    canonical = True

    def mean(self, eta: Array) -> Array:
        return np.exp(eta)

    def score(self, eta: Array, y: Array) -> Array:
        return np.subtract(y, np.exp(eta, out=eta), out=eta)

    def fisher(self, eta: Array) -> Array:
        return np.exp(eta)

    def deviance(self, eta: Array, y: Array) -> Array:
        return 2 * (special.xlogy(y, y) - y * eta - y + np.exp(eta))

    def log_density(self, eta: Array, y: Array, dispersion: Any, trials: Any) -> Array:
        count = trials * y
        return count * (eta + np.log(trials)) - trials * np.exp(eta) - special.gammaln(count + 1)


def _entropy(y: Array) -> Array | float:
    return special.entr(y) + special.entr(1 - y) if (y != y.round()).any() else 0.0
