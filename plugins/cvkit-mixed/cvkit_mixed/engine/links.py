"""The likelihood of a row as a function of its linear predictor, for each family and link."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import special

from cvkit.kit import Array

_LARGEST_EXPONENT = 200.0  # keeps a row of weight zero from turning into NaN


class Likelihood(ABC):
    """Rows of unit weight, at linear predictors ``eta``, with responses ``y``.

    Attributes:
        canonical: Whether `curvature` equals `weight`.
        observed: Whether Laplace's determinant holds `curvature`, and not `weight`.
        concave: Whether `curvature` is never negative.
        mean: The expected response.
    """

    canonical: ClassVar[bool] = True
    observed: ClassVar[bool] = True
    concave: ClassVar[bool] = True
    mean: Array

    def __init__(self, eta: Array, y: Array | float = 0.0) -> None:
        self.eta, self.y = eta, y

    @staticmethod
    @abstractmethod
    def link(mean: Array) -> Array:
        """The linear predictor that gives this mean."""

    @staticmethod
    def smoothed(y: Array) -> Array:
        """A mean near the response, whose link is finite."""
        return (y + 0.5) / 2

    @property
    @abstractmethod
    def log_likelihood(self) -> Array:
        """The log-likelihood, less the terms in ``y`` alone."""

    @property
    def score(self) -> Array:
        """Its first derivative."""
        return self.y - self.mean

    @property
    def curvature(self) -> Array:
        """Minus its second derivative."""
        return self.weight

    @property
    @abstractmethod
    def weight(self) -> Array:
        """The expected curvature."""

    @property
    @abstractmethod
    def determinant_slope(self) -> Array:
        """The derivative of what Laplace's determinant holds."""


class LogLink(Likelihood):
    """Any family with the log link."""

    def __init__(self, eta: Array, y: Array | float = 0.0) -> None:
        super().__init__(eta, y)
        self.mean = np.exp(np.minimum(eta, _LARGEST_EXPONENT))

    @staticmethod
    def link(mean: Array) -> Array:
        return np.log(mean)

    @staticmethod
    def smoothed(y: Array) -> Array:
        return y + 0.1


class PoissonLog(LogLink):
    """Counts, with the log link."""

    @property
    def log_likelihood(self) -> Array:
        return self.y * self.eta - self.mean

    @property
    def weight(self) -> Array:
        return self.mean

    @property
    def determinant_slope(self) -> Array:
        return self.mean


class Logit(Likelihood):
    """Proportions, with the logit link."""

    def __init__(self, eta: Array, y: Array | float = 0.0) -> None:
        super().__init__(np.maximum(eta, -_LARGEST_EXPONENT), y)
        self._odds_against = np.exp(-self.eta)
        self.mean = 1 / (1 + self._odds_against)

    @staticmethod
    def link(mean: Array) -> Array:
        return special.logit(mean)

    @property
    def log_likelihood(self) -> Array:
        return np.log(self.mean) + (self.y - 1) * self.eta

    @cached_property
    def weight(self) -> Array:
        weight = self._odds_against * self.mean
        weight *= self.mean
        return weight

    @property
    def determinant_slope(self) -> Array:
        slope = 1 - 2 * self.mean
        slope *= self.weight
        return slope


class _Threshold(Likelihood):
    """Proportions whose link is the quantile function of a distribution with density ``f``."""

    canonical, observed = False, False
    _log_success: Array
    _log_failure: Array
    _log_density: Array
    _density_slope: Array  # f' / f

    @cached_property
    def _hazards(self) -> tuple[Array, Array]:
        log_density = self._log_density
        return np.exp(log_density - self._log_success), np.exp(log_density - self._log_failure)

    @property
    def log_likelihood(self) -> Array:
        return self.y * self._log_success + (1 - self.y) * self._log_failure

    @property
    def score(self) -> Array:
        of_success, of_failure = self._hazards
        return self.y * of_success - (1 - self.y) * of_failure

    @property
    def curvature(self) -> Array:
        (of_success, of_failure), slope = self._hazards, self._density_slope
        return self.y * of_success * (of_success - slope) + (1 - self.y) * of_failure * (
            of_failure + slope
        )

    @property
    def weight(self) -> Array:
        of_success, of_failure = self._hazards
        return of_success * of_failure

    @property
    def determinant_slope(self) -> Array:
        of_success, of_failure = self._hazards
        return of_success * of_failure * (2 * self._density_slope - of_success + of_failure)


class Probit(_Threshold):
    """Proportions, with the probit link."""

    def __init__(self, eta: Array, y: Array | float = 0.0) -> None:
        super().__init__(eta, y)
        self._log_success, self._log_failure = special.log_ndtr(eta), special.log_ndtr(-eta)
        self._log_density, self._density_slope = -(eta**2 + np.log(2 * np.pi)) / 2, -eta
        self.mean = np.exp(self._log_success)

    @staticmethod
    def link(mean: Array) -> Array:
        return special.ndtri(mean)


class CLogLog(_Threshold):
    """Proportions, with the complementary log-log link."""

    def __init__(self, eta: Array, y: Array | float = 0.0) -> None:
        # Past the upper bound the curvature is lost to rounding, long after the mean reaches 1.
        super().__init__(np.clip(eta, -_LARGEST_EXPONENT, 12), y)
        rate = np.exp(self.eta)
        self.mean = -np.expm1(-rate)
        self._log_success, self._log_failure = np.log(self.mean), -rate
        self._log_density, self._density_slope = self.eta - rate, 1 - rate

    @staticmethod
    def link(mean: Array) -> Array:
        return np.log(-np.log1p(-mean))
