"""Likelihoods with parameters besides the mean: a dispersion, or a probability of an extra zero.

For these, Laplace's approximation uses the observed curvature.
"""

from abc import abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from cvkit.kit import Array
from cvkit_mixed.engine.links import Likelihood, LogLink

_STIRLING_FROM = 40.0  # from here, three terms of Stirling's series are exact to 1e-14
_SERIES_BELOW = 1e-4  # below this, three terms of a series beat a formula that cancels


class Slopes(NamedTuple):
    """The derivatives of a row's log-likelihood, score and curvature in one further parameter."""

    log_likelihood: Array
    score: Array
    curvature: Array


class Dispersed(LogLink):
    """A family with the log link, whose variance holds ``dispersion * mean^2``."""

    canonical, observed = False, True

    def __init__(self, eta: Array, y: Array | float = 0.0, dispersion: Array | float = 1.0) -> None:
        super().__init__(eta, y)
        self.dispersion = dispersion

    @property
    @abstractmethod
    def dispersion_slopes(self) -> Slopes:
        """The derivatives in the dispersion."""


def _stirling(x: Array) -> tuple[Array, Array]:
    """``lgamma(x) - (x - 1/2) log x + x - log(2 pi) / 2``, and its derivative."""
    inverse, log = 1 / x, np.log(x)
    square, large = inverse**2, x > _STIRLING_FROM
    value = special.gammaln(x) - (x - 0.5) * log + x - np.log(2 * np.pi) / 2
    slope = special.digamma(x) - log + inverse / 2
    return (
        np.where(large, inverse * (1 / 12 - square * (1 / 360 - square / 1260)), value),
        np.where(large, square * (square * (1 / 120 - square / 252) - 1 / 12), slope),
    )


def _log_ratio_slope(x: Array, log: Array) -> Array:
    """The derivative of ``log(1 + x) / x``, given ``log(1 + x)``."""
    small = x < _SERIES_BELOW
    if not small.any():
        return (1 / (1 + x) - log / x) / x
    safe = np.where(small, 1, x)
    return np.where(small, x * (2 / 3 - 0.75 * x) - 0.5, (1 / (1 + x) - log / safe) / safe)


def count_terms(y: Array | float, alpha: Array | float) -> tuple[Array, Array]:
    """``sum(log(1 + j alpha) for j < y)`` and its derivative, exact as ``alpha`` vanishes."""
    size, x = np.asarray(1 / alpha), np.asarray(y * alpha)
    upper, upper_slope = _stirling(y + size)
    lower, lower_slope = _stirling(size)
    log = np.log1p(x)
    value = (y + size - 0.5) * log - y + upper - lower
    slope = y * y * _log_ratio_slope(x, log) + (y - 0.5) * y / (1 + x)
    return value, slope - size**2 * (upper_slope - lower_slope)


class NegativeBinomial(Dispersed):
    """Counts with variance ``mean + dispersion * mean^2``.

    ``terms`` is `count_terms`, where the caller has a quicker way to it.
    """

    def __init__(
        self,
        eta: Array,
        y: Array | float = 0.0,
        dispersion: Array | float = 1.0,
        terms: tuple[Array, Array] | None = None,
    ) -> None:
        super().__init__(eta, y, dispersion)
        self._terms = count_terms(y, dispersion) if terms is None else terms
        self._excess = dispersion * self.mean

    @cached_property
    def _shrinkage(self) -> Array:
        return 1 / (1 + self._excess)

    @cached_property
    def _log(self) -> Array:
        return np.log1p(self._excess)

    @property
    def log_likelihood(self) -> Array:
        return self._terms[0] + self.y * self.eta - (self.y + 1 / self.dispersion) * self._log

    @cached_property
    def score(self) -> Array:
        return (self.y - self.mean) * self._shrinkage

    @cached_property
    def weight(self) -> Array:
        return self.mean * self._shrinkage

    @cached_property
    def curvature(self) -> Array:
        return (1 + self.dispersion * self.y) * self.weight * self._shrinkage

    @property
    def determinant_slope(self) -> Array:
        return self.curvature * (2 * self._shrinkage - 1)

    @property
    def dispersion_slopes(self) -> Slopes:
        y, weight = self.y, self.weight
        ratio = self.mean**2 * _log_ratio_slope(self._excess, self._log)
        return Slopes(
            self._terms[1] - y * weight - ratio,
            -self.score * weight,
            weight * (y * self._shrinkage - 2 * self.curvature),
        )


class Gamma(Dispersed):
    """Positive responses with variance ``dispersion * mean^2``."""

    @staticmethod
    def smoothed(y: Array) -> Array:
        return y

    @cached_property
    def _half_deviance(self) -> Array:
        log_ratio = np.log(self.y) - self.eta
        return np.expm1(np.minimum(log_ratio, 200)) - log_ratio

    @property
    def log_likelihood(self) -> Array:
        shape = np.asarray(1 / self.dispersion)
        return np.log(shape) / 2 - _stirling(shape)[0] - shape * self._half_deviance

    @property
    def score(self) -> Array:
        return self.curvature - 1 / self.dispersion

    @property
    def weight(self) -> Array:
        return np.ones(self.eta.shape) / self.dispersion

    @cached_property
    def curvature(self) -> Array:
        return self.y / (self.dispersion * np.maximum(self.mean, 1e-80 * self.y))

    @property
    def determinant_slope(self) -> Array:
        return -self.curvature

    @property
    def dispersion_slopes(self) -> Slopes:
        shape = np.asarray(1 / self.dispersion)
        in_likelihood = shape**2 * (self._half_deviance + _stirling(shape)[1]) - shape / 2
        return Slopes(in_likelihood, -shape * self.score, -shape * self.curvature)


class ZeroInflated(Likelihood):
    """A count that is replaced by zero with the probability ``expit(logit)``.

    Given its response, a row came from the count with probability ``w``: one, unless it is zero.
    The score is ``w`` times the count's, and the curvature, which can be negative, is
    ``w c - w (1 - w) s^2`` for the count's score ``s`` and curvature ``c``.
    ``log_complement`` is ``log(1 - expit(logit))``, which is costly and serves many predictors.
    """

    canonical, observed, concave = False, True, False
    link = staticmethod(np.log)  # type: ignore[assignment]

    def __init__(self, count: Likelihood, logit: Array, log_complement: Array) -> None:
        super().__init__(count.eta, count.y)
        self.count, self._logit, self._log_complement = count, logit, log_complement
        self._of_count = count.log_likelihood
        # The odds that a row is an extra zero, given its response, stop short of overflowing.
        self._log_odds = np.minimum(logit - self._of_count, 600)
        self._odds = np.exp(self._log_odds) * (count.y == 0)

    @cached_property
    def _from_count(self) -> Array:
        return 1 / (1 + self._odds)

    @cached_property
    def _extra(self) -> Array:
        return self._odds * self._from_count

    @cached_property
    def _posterior_variance(self) -> Array:
        return self._from_count * self._extra

    @cached_property
    def _score(self) -> Array:
        return self.count.score

    @property
    def log_likelihood(self) -> Array:
        larger_part = np.where(self.y == 0, self._logit - self._log_odds, self._of_count)
        return larger_part + np.log1p(self._odds) + self._log_complement

    @property
    def score(self) -> Array:
        return self._from_count * self._score

    @property
    def curvature(self) -> Array:
        return self._from_count * self.count.curvature - self._posterior_variance * self._score**2

    @property
    def weight(self) -> Array:
        return self._from_count * self.count.weight

    @cached_property
    def _curvature_in_log_odds(self) -> Array:
        return self._posterior_variance * (
            (self._extra - self._from_count) * self._score**2 - self.count.curvature
        )

    def _chain_rule(self, slopes: Slopes) -> Slopes:
        """The derivatives in a parameter of the count."""
        score, variance = self._score, self._posterior_variance
        curvature = self._from_count * slopes.curvature - 2 * variance * score * slopes.score
        return Slopes(
            self._from_count * slopes.log_likelihood,
            self._from_count * slopes.score + variance * score * slopes.log_likelihood,
            curvature - self._curvature_in_log_odds * slopes.log_likelihood,
        )

    @property
    def determinant_slope(self) -> Array:
        count = self.count
        return self._chain_rule(Slopes(self._score, -count.curvature, count.determinant_slope))[2]

    @property
    def dispersion_slopes(self) -> Slopes:
        assert isinstance(self.count, Dispersed)
        return self._chain_rule(self.count.dispersion_slopes)

    @property
    def logit_slopes(self) -> Slopes:
        """The derivatives in the logit of an extra zero."""
        in_likelihood = self._extra - special.expit(self._logit)
        return Slopes(
            in_likelihood, -self._posterior_variance * self._score, self._curvature_in_log_odds
        )
