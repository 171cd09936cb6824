"""Quantiles of a response whose linear predictor has a normal effect added to it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from cvkit import kit
from cvkit.kit import Array
from cvkit_mixed.engine.links import Likelihood

# The trapezoid rule for a standard normal variable. It leaves out tails of 2e-9.
_NODES = np.linspace(-6, 6, 41)
_WEIGHTS = special.softmax(-(_NODES**2) / 2)
_LARGEST_COUNT = 2.0**52  # up to here, a float holds every whole number


class Conditional(ABC):
    """A response given its mean. ``size`` is its trials, its exposure, or 1 / dispersion."""

    @staticmethod
    @abstractmethod
    def cdf(y: Array, mean: Array, size: Array) -> Array:
        """The probability of at most ``y``."""

    @staticmethod
    @abstractmethod
    def mean_at(y: Array, cdf: Array, size: Array) -> Array:
        """The mean that gives this value of `cdf`."""


class Binomial(Conditional):
    @staticmethod
    def cdf(y: Array, mean: Array, size: Array) -> Array:
        return special.betainc(size - y, y + 1, 1 - mean)

    @staticmethod
    def mean_at(y: Array, cdf: Array, size: Array) -> Array:
        return special.betaincinv(y + 1, size - y, 1 - cdf)


class Poisson(Conditional):
    @staticmethod
    def cdf(y: Array, mean: Array, size: Array) -> Array:
        return special.gammaincc(y + 1, size * mean)

    @staticmethod
    def mean_at(y: Array, cdf: Array, size: Array) -> Array:
        return special.gammainccinv(y + 1, cdf) / size


class NegativeBinomial(Conditional):
    @staticmethod
    def cdf(y: Array, mean: Array, size: Array) -> Array:
        return 1 - special.betainc(y + 1, size, mean / (size + mean))

    @staticmethod
    def mean_at(y: Array, cdf: Array, size: Array) -> Array:
        # Each of a beta variable and its complement keeps its digits only when it is small.
        beta = special.betaincinv(y + 1, size, 1 - cdf)
        return size * beta / special.betaincinv(size, y + 1, cdf)


class Gamma(Conditional):
    @staticmethod
    def cdf(y: Array, mean: Array, size: Array) -> Array:
        return special.gammainc(size, size * y / mean)

    @staticmethod
    def mean_at(y: Array, cdf: Array, size: Array) -> Array:
        return size * y / special.gammaincinv(size, cdf)


class Mixture(NamedTuple):
    """Rows whose linear predictors are normal, with means ``eta``. The arrays are flat."""

    conditional: type[Conditional]
    link: type[Likelihood]
    eta: Array
    deviation: Array
    size: Array

    def cdf(self, y: Array, rows: Array) -> Array:
        """The probability that each of some rows is at most ``y``."""
        parts = kit.blocks(len(rows), len(_NODES))
        return np.concatenate([self._cdf(y[part, None], rows[part, None]) for part in parts])

    def _cdf(self, y: Array, rows: Array) -> Array:
        """The conditional cdf falls with ``eta``, so it is the probability of a higher threshold.

        The average is taken over the effect or the threshold, whichever is narrower, since the
        integrand is then smooth.
        """
        eta, deviation, size = self.eta[rows], self.deviation[rows], self.size[rows]

        def thresholds(part: Array | slice, nodes: Array) -> Array:
            return self.link.link(
                self.conditional.mean_at(y[part], special.ndtr(nodes), size[part])
            )

        spread = np.diff(thresholds(slice(None), np.array([1.0, -1.0]))) / 2
        sharp, values = (spread < deviation)[:, 0], np.empty((len(y), len(_NODES)))
        values[sharp] = special.ndtr((thresholds(sharp, _NODES) - eta[sharp]) / deviation[sharp])
        means = self.link(eta[~sharp] + deviation[~sharp] * _NODES).mean
        values[~sharp] = self.conditional.cdf(y[~sharp], means, size[~sharp])
        return values @ _WEIGHTS

    def count_quantile(self, level: Array) -> Array:
        """The least count whose `cdf` reaches each row's ``level``."""
        most = self.size if self.conditional is Binomial else np.full(len(level), _LARGEST_COUNT)

        def trial(low: Array, high: Array) -> Array:  # it doubles until it has a bracket
            return np.minimum(2 * low + 2, (low + high) // 2)

        high = np.where(np.isfinite(self.eta + self.deviation + self.size + level), most, np.nan)
        return self._bisect(level, np.full(len(level), -1.0), high, trial, 1, np.asarray)

    def positive_quantile(self, level: Array) -> Array:
        """The same for a continuous response, searching its logarithm to twelve digits."""
        low, high = (
            self.eta - 700,
            np.where(np.isfinite(self.deviation + self.size), self.eta + 100, np.nan),
        )
        return np.exp(self._bisect(level, low, high, lambda a, b: (a + b) / 2, 1e-12, np.exp))

    def _bisect(
        self,
        level: Array,
        low: Array,
        high: Array,
        trial: Callable[[Array, Array], Array],
        resolution: float,
        response: Callable[[Array], Array],
    ) -> Array:
        while len(rows := np.flatnonzero(high - low > resolution)):
            middle = trial(low[rows], high[rows])
            reached = self.cdf(response(middle), rows) >= level[rows]
            high[rows[reached]], low[rows[~reached]] = middle[reached], middle[~reached]
        return high
