"""The distribution of an ordered model's latent error."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy import special, stats

from cvkit.kit import Array

# A smooth log-concave density gives a concave log-likelihood (Pratt, 1981), and so one maximum.
_LOG_CONCAVE = {
    type(each)
    for each in (stats.norm, stats.logistic, stats.gumbel_l, stats.gumbel_r, stats.hypsecant)
}


class Latent:
    """Any continuous distribution of scipy's. Every method accepts infinite arguments."""

    def __init__(self, native: Any) -> None:
        self.native = native

    @staticmethod
    def of(native: Any) -> "Latent":
        """The fastest implementation of a scipy distribution."""
        if not all(hasattr(native, method) for method in ("cdf", "sf", "pdf", "ppf")):
            raise ValueError(
                f"This OrderedModel's distr is a {type(native).__name__}, which cvkit cannot "
                "refit. Use 'logit', 'probit' or a scipy.stats.rv_continuous, or pass a function "
                "of the training rows that returns a predictor."
            )
        known = {type(stats.norm): Normal, type(stats.logistic): Logistic}
        return known.get(type(native), Latent)(native)

    @property
    def name(self) -> str:
        return str(self.native.name)

    @property
    def log_concave(self) -> bool:
        """Whether the density is known to be log-concave."""
        return type(self.native) in _LOG_CONCAVE

    def between(self, lower: Array, upper: Array) -> Array:
        """The probability of an interval, taken from the nearer tail to keep its digits."""
        below = self.native.cdf(lower)
        return np.where(
            below < 0.5,
            self.native.cdf(upper) - below,
            self.native.sf(lower) - self.native.sf(upper),
        )

    def probabilities(self, cuts: Array) -> Array:
        """The probability of each interval that finite cuts, along the first axis, make."""
        above = (cuts > 0).view(np.int8)
        tails = self.tail(cuts)
        # F is the tail, or one less the tail. Taking the ones apart keeps the tails' digits.
        tails *= 1 - 2 * above
        found = np.diff(tails, axis=0, prepend=0, append=0)
        found += np.diff(above, axis=0, prepend=np.int8(0), append=np.int8(1))
        return found

    def tail(self, z: Array) -> Array:
        """The probability beyond ``z``, away from zero."""
        return np.where(z > 0, self.native.sf(z), self.native.cdf(z))

    def density(self, z: Array) -> Array:
        return np.where(np.isinf(z), 0, self.native.pdf(z))

    def slope(self, z: Array) -> Array:
        """The density's derivative. It only steers Newton's method, so a difference will do."""
        return (self.density(z + 1e-4) - self.density(z - 1e-4)) / 2e-4


class Bounded(Latent, ABC):
    """A distribution that is known well enough for the series in `cumulative_series`."""

    @abstractmethod
    def curvature(self, z: Array) -> Array:
        """The density's second derivative."""

    @abstractmethod
    def steepness(self, z: Array) -> Array:
        """A bound on the relative rate at which information changes, for ends within ``|z|``."""


class Normal(Bounded):
    name = "probit"

    def between(self, lower: Array, upper: Array) -> Array:
        # By symmetry, an interval above zero has the probability of its mirror image.
        return special.ndtr(np.minimum(upper, -lower)) - special.ndtr(np.minimum(lower, -upper))

    def tail(self, z: Array) -> Array:
        return special.ndtr(-abs(z))

    def density(self, z: Array) -> Array:
        return np.exp(-0.5 * z * z) / np.sqrt(2 * np.pi)

    def slope(self, z: Array) -> Array:
        return -z.clip(-40, 40) * self.density(z)

    def curvature(self, z: Array) -> Array:
        return (z.clip(-40, 40) ** 2 - 1) * self.density(z)

    def steepness(self, z: Array) -> Array:
        return np.hypot(1, z)


class Logistic(Bounded):
    name = "logit"

    def between(self, lower: Array, upper: Array) -> Array:
        return -np.expm1(lower - upper) / ((1 + np.exp(lower)) * (1 + np.exp(-upper)))

    def tail(self, z: Array) -> Array:
        return 1 / (1 + np.exp(abs(z)))

    def density(self, z: Array) -> Array:
        tail = np.exp(-abs(z))
        return tail / (1 + tail) ** 2

    def slope(self, z: Array) -> Array:
        return -np.tanh(z / 2) * self.density(z)

    def curvature(self, z: Array) -> Array:
        density = self.density(z)
        return density * (1 - 6 * density)

    def steepness(self, z: Array) -> Array:
        return np.ones_like(z)
