"""The likelihoods of single rows, for the mixed models' reference."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from cvkit.kit import Array


def _logistic(eta: Array) -> tuple[Array, Array, Array]:
    success, failure = special.log_expit(eta), special.log_expit(-eta)
    return success, failure, success + failure


def _normal(eta: Array) -> tuple[Array, Array, Array]:
    return special.log_ndtr(eta), special.log_ndtr(-eta), -(eta**2 + np.log(2 * np.pi)) / 2


def _gumbel(eta: Array) -> tuple[Array, Array, Array]:
    rate = np.exp(np.clip(eta, -300, 15))
    return np.log(-np.expm1(-rate)), -rate, np.log(rate) - rate


# By link, the logarithms of the probability of a success, of a failure, and of the first's slope.
TAILS = {"Logit": _logistic, "Probit": _normal, "CLogLog": _gumbel}
LINKS: dict[str, Callable[[Array], Array]] = {
    "Log": np.log,
    "Logit": special.logit,
    "Probit": special.ndtri,
    "CLogLog": lambda mean: np.log(-np.log1p(-mean)),
}


class Likelihood(NamedTuple):
    """Counts with the ``"Log"`` link, or proportions with one of `TAILS`, and prior weights."""

    link: str
    y: Array
    weights: Array

    @property
    def saturated(self) -> Array:
        smoothed = self.y + 0.1 if self.link == "Log" else 0.1 + 0.8 * self.y
        return LINKS[self.link](smoothed)

    def deviance(self, eta: Array) -> float:
        if self.link == "Log":
            units = special.kl_div(self.y, np.exp(np.minimum(eta, 100)))
        else:
            y, (success, failure, _) = self.y, TAILS[self.link](eta)
            units = -special.entr(y) - special.entr(1 - y) - y * success - (1 - y) * failure
        return 2 * self.weights @ np.where(self.weights > 0, units, 0)

    def score(self, eta: Array) -> Array:
        if self.link == "Log":
            return self.weights * (self.y - np.exp(np.minimum(eta, 100)))
        y, (success, failure, density) = self.y, TAILS[self.link](eta)
        return self.weights * (y * np.exp(density - success) - (1 - y) * np.exp(density - failure))

    def information(self, eta: Array) -> Array:
        """The expected curvature, which Laplace's determinant holds."""
        if self.link == "Log":
            return self.weights * np.exp(np.minimum(eta, 100))
        success, failure, density = TAILS[self.link](eta)
        return self.weights * np.exp(2 * density - success - failure)

    def curvature(self, eta: Array) -> Array:
        """The observed one, which only speeds the way to the modes."""
        if self.link in ("Log", "Logit"):
            return self.information(eta)
        return np.maximum(self.score(eta - 1e-5) - self.score(eta + 1e-5), 0) / 2e-5
