"""The distribution of a response given its random effects, and predictions under it."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln, xlogy

from cvkit.kit import Array, Kind, Rows
from cvkit_mixed.engine import links
from cvkit_mixed.engine.quadrature import average_mean, log_marginal_likelihood

_LIKELIHOODS: dict[tuple[str, str], type[links.Likelihood]] = {
    ("Binomial", "Logit"): links.Logit,
    ("Binomial", "Probit"): links.Probit,
    ("Binomial", "CLogLog"): links.CLogLog,
    ("Poisson", "Log"): links.PoissonLog,
}


class Responses(NamedTuple):
    """What a model knows of each row besides its predictors.

    Attributes:
        y: The response; a proportion for the binomial family.
        weights: The row's weight in the fit, trials included.
        trials: The number of binomial trials; otherwise one.
        offset: What is added to the linear predictor.
    """

    y: Array
    weights: Array
    trials: Array
    offset: Array

    def take(self, rows: Rows) -> "Responses":
        """Some of the rows."""
        return Responses(*(each[rows] for each in self))


class MixedFamily(NamedTuple):
    """A family and link, by the names of their statsmodels classes."""

    name: str = "Gaussian"
    link: str = "Identity"

    @classmethod
    def of(cls, family: Any) -> "MixedFamily":
        """From a statsmodels family, which must be binomial or Poisson."""
        if isinstance(family, type):
            family = family()
        if not hasattr(family, "link"):
            raise TypeError(
                f"family={family!r} is not a statsmodels family. "
                "Pass sm.families.Binomial() or sm.families.Poisson()."
            )
        link = type(family.link).__name__
        for known in _LIKELIHOODS:
            if (known[0], known[1].lower()) == (type(family).__name__, link.lower()):
                return cls(*known)
        raise ValueError(
            f"The {type(family).__name__} family with the {link} link is not supported. Use "
            "Binomial (Logit, Probit or CLogLog) or Poisson (Log), or lmm() for a normal response."
        )

    @property
    def is_gaussian(self) -> bool:
        """Whether the model is linear."""
        return self.name == "Gaussian"

    @property
    def likelihood(self) -> type[links.Likelihood]:
        """The likelihood of a family other than the Gaussian."""
        return _LIKELIHOODS[self]

    def needs_variance(self, kind: Kind) -> bool:
        """Whether a prediction changes when it is averaged over an effect."""
        return kind == "log_density" or not self.is_gaussian

    def log_constant(self, rows: Responses) -> Array:
        """What turns ``trials * Likelihood.log_likelihood`` into a log probability."""
        if self.name == "Poisson":
            return -gammaln(rows.y + 1)
        successes = rows.y * rows.trials
        failures = rows.trials - successes
        return gammaln(rows.trials + 1) - gammaln(successes + 1) - gammaln(failures + 1)

    def mean(self, eta: Array, variance: Array | None) -> Array:
        """The expected response, averaged over a normal effect of this variance, if any."""
        if self.is_gaussian:
            return eta
        if variance is None:
            return self.likelihood(eta).mean
        return average_mean(self.likelihood, eta, variance)

    def predict(
        self, kind: Kind, eta: Array, variance: Array | None, rows: Responses, scale: Array | float
    ) -> Array:
        """One kind of prediction. Every array broadcasts to ``eta``.

        Args:
            kind: ``"mean"``, ``"log_density"`` or ``"deviance"``.
            eta: The linear predictor, with the offset and the effects that are used.
            variance: That of the effects that are averaged over, if there are any.
            rows: The rows predicted.
            scale: The residual variance of a Gaussian response.
        """
        if kind == "log_density":
            return self._log_density(eta, variance, rows, scale)
        mean = self.mean(eta, variance)
        return self._deviance(mean, rows) if kind == "deviance" else mean

    def _deviance(self, mean: Array, rows: Responses) -> Array:
        y = rows.y
        if self.is_gaussian:
            return (y - mean) ** 2
        if self.name == "Poisson":
            return 2 * (xlogy(y, y) - xlogy(y, mean) - y + mean)
        mean = np.clip(mean, 1e-300, 1 - 1e-16)
        saturated = xlogy(y, y) + xlogy(1 - y, 1 - y)
        return 2 * rows.trials * (saturated - y * np.log(mean) - (1 - y) * np.log1p(-mean))

    def _log_density(
        self, eta: Array, variance: Array | None, rows: Responses, scale: Array | float
    ) -> Array:
        if self.is_gaussian:
            total = scale / rows.weights + (0 if variance is None else variance)
            return -((rows.y - eta) ** 2 / total + np.log(2 * np.pi * total)) / 2
        if variance is None:
            return rows.trials * self.likelihood(eta, rows.y).log_likelihood + self.log_constant(
                rows
            )
        binary = (rows.trials == 1) & (rows.y == rows.y.astype(bool))
        if self.name == "Binomial" and binary.all():  # the mean is the whole distribution
            return -self._deviance(self.mean(eta, variance), rows) / 2
        arrays = np.broadcast_arrays(eta, variance, rows.y, rows.trials)
        return log_marginal_likelihood(self.likelihood, *arrays) + self.log_constant(rows)
