"""A GLM's family and link, as functions of the linear predictor."""

import copy
from typing import Any

import numpy as np
from scipy import special, stats
from statsmodels.genmod import families
from statsmodels.genmod.families import links

from cvkit.common.arrays import Array
from cvkit.matrix.known_families import (
    FAMILIES,
    has_own_variance,
    is_concave,
    is_known,
    is_other_cdf,
)

_TINY = np.finfo(float).eps

_SETTINGS = {"alpha", "var_power"}


class Family:
    """A statsmodels family and its link. Every method broadcasts, and is per unit of weight.

    Attributes:
        native: A copy of the statsmodels family.
        name: The family's class, with any parameter.
        canonical: Whether the observed and expected curvatures are equal.
        free_dispersion: Whether the distribution has a dispersion to estimate.
        has_density: Whether the variance function is that of the family's distribution.
        known: Whether the family, the link and the variance are all statsmodels' own.
        concave: Whether the log-likelihood is known to have one peak, whatever the data.
        self_concordant: Whether the curvature's derivative never exceeds the curvature.
    """

    canonical = self_concordant = False

    def __init__(self, family: Any) -> None:
        self.native = copy.copy(family)  # fitting a model changes its family
        self.binomial = isinstance(family, families.Binomial)
        if self.binomial:
            self.native.n = 1
        fixed = (families.Binomial, families.Poisson, families.NegativeBinomial)
        self.free_dispersion = not isinstance(family, fixed)
        settings = [f"{key}={vars(family)[key]:g}" for key in vars(family).keys() & _SETTINGS]
        self.name = type(family).__name__ + "".join(f"({each})" for each in settings)
        self.has_density = has_own_variance(family)
        self.known = is_known(family)
        self.concave = self.known and is_concave(family)

    @staticmethod
    def of(family: Any) -> "Family":
        """The quickest implementation of a statsmodels family."""
        quick = {
            (families.Binomial, links.Logit): Logistic,
            (families.Binomial, links.Probit): Probit,
            (families.Poisson, links.Log): LogLinear,
        }
        key = (type(family), type(family.link))
        ordinary = is_known(family) and not is_other_cdf(family.link)
        return (quick.get(key, Family) if ordinary else Family)(family)

    @property
    def measures(self) -> dict[str, str]:
        """What its deviance and its log density are measured in: see `ModelInfo`."""
        scale = "density" if self.free_dispersion else "probability"
        return {"deviance": self.name, "log_density": scale}

    def weight_cases(
        self, y: Array, precision: Any = None, frequencies: Any = None, trials: Any = None
    ) -> dict[str, Array]:
        """The one reading of weights, as an `Estimator`'s cases. Weights of one are left out.

        ``"weights"`` is the product of all three. The precision weights of proportions are
        their numbers of trials, and those of rates are their exposures: both become ``"trials"``.
        """
        given = {"frequencies": frequencies, "precision": precision, "trials": trials}
        cases = {
            name: np.array(values, dtype=float)
            for name, values in given.items()
            if values is not None and np.any(values != 1)
        }
        if cases:
            cases["weights"] = np.prod(list(cases.values()), axis=0)
        counts = isinstance(self.native, families.Binomial | families.Poisson)
        if counts and "precision" in cases and (y != y.round()).any():
            cases["trials"] = cases.pop("precision") * cases.get("trials", 1)
        return cases

    def mean(self, eta: Array) -> Array:
        """The inverse link, at the linear predictor ``eta``."""
        return self.native.link.inverse(eta)

    def starting_eta(self, y: Array) -> Array:
        """The linear predictor from which statsmodels starts a fit."""
        return self.native.link(self.native.starting_mu(y))

    def slope(self, eta: Array, mean: Array) -> Array:
        """The derivative of the mean."""
        link = self.native.link
        return mean if type(link) is links.Log else link.inverse_deriv(eta)

    def variance(self, mean: Array) -> Array:
        """The variance function."""
        return self.native.variance(mean)

    def score(self, eta: Array, y: Array) -> Array:
        """The derivative of the log-likelihood. ``eta`` may be overwritten."""
        mean = self.mean(eta)
        score = (y - mean) * self.slope(eta, mean) / self.variance(mean)
        sound = self.allows(mean)
        if self.binomial:  # a probability that rounds to the wrong end would lose its pull
            sound &= ((mean > _TINY) | (y == 0)) & ((mean < 1 - _TINY) | (y == 1))
        elif getattr(self.native.link, "power", None) == 0.5:  # other peaks lie beyond zero
            sound &= eta >= 0
        return score if sound.all() else np.where(sound, score, np.nan)

    def allows(self, mean: Array) -> Array:
        """Which means the distribution can have."""
        if isinstance(self.native, families.Gaussian):
            return np.isfinite(mean)
        return (mean >= 0) & (mean <= (1 if self.binomial else np.inf))

    def is_tame(self, eta: Array) -> bool:
        """Whether no mean is so near its limit that its row has no effect on the fit."""
        return isinstance(self.native.link, links.Power) or bool(
            (abs(self.slope(eta, self.mean(eta))) > 1e-12).all()
        )

    def fisher(self, eta: Array) -> Array:
        """The expected curvature."""
        mean = self.mean(eta)
        return self.slope(eta, mean) ** 2 / self.variance(mean)

    def step(self, eta: Array) -> Array | float:
        """A change in the linear predictor that is small on the link's own scale."""
        if isinstance(self.native.link, links.Power):  # its scale is the response's own
            return 1e-4 * abs(eta) + 1e-10 * abs(eta).mean() + 1e-300
        return 1e-4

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

    @property
    def has_quantiles(self) -> bool:
        """Whether `quantile` knows this distribution."""
        return self.has_density and type(self.native).__name__ in set(FAMILIES) - {"Tweedie"}

    def quantile(self, q: float, eta: Array, dispersion: Any, trials: Any) -> Array:
        """The quantile at ``q`` of the distribution whose density is `log_density`."""
        mean = self.mean(eta)
        match type(self.native).__name__:
            case "Gaussian":
                return mean + np.sqrt(dispersion) * special.ndtri(q)
            case "Gamma":
                return special.gammaincinv(1 / dispersion, q) * mean * dispersion
            case "InverseGaussian":
                return stats.invgauss.ppf(q, mean * dispersion) / dispersion
            case "NegativeBinomial":
                return stats.nbinom.ppf(
                    q, 1 / self.native.alpha, 1 / (1 + self.native.alpha * mean)
                )
            case "Poisson":
                return stats.poisson.ppf(q, trials * mean) / trials
        return stats.binom.ppf(q, np.round(trials), mean) / trials


class Logistic(Family):
    canonical = self_concordant = True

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
    canonical = self_concordant = True

    def mean(self, eta: Array) -> Array:
        return np.exp(eta)

    def score(self, eta: Array, y: Array) -> Array:
        return np.subtract(y, np.exp(eta, out=eta), out=eta)

    def fisher(self, eta: Array) -> Array:
        return np.exp(eta)

    def deviance(self, eta: Array, y: Array) -> Array:
        # With r = log(mean / y) it is 2 y (e^r - 1 - r), which keeps its digits for large counts.
        ratio = eta - np.log(np.where(y > 0, y, 1))
        excess = np.expm1(ratio)
        return 2 * np.where(y > 0, y * (excess - ratio), excess + 1)

    def log_density(self, eta: Array, y: Array, dispersion: Any, trials: Any) -> Array:
        count = trials * y
        return count * (eta + np.log(trials)) - trials * np.exp(eta) - special.gammaln(count + 1)


def _entropy(y: Array) -> Array | float:
    return special.entr(y) + special.entr(1 - y) if (y != y.round()).any() else 0.0
