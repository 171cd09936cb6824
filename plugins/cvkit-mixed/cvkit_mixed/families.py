"""The distribution of a response given its random effects, and predictions under it."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from cvkit import kit
from cvkit.kit import Array, Kind, Rows
from cvkit_mixed import quantiles
from cvkit_mixed.engine import links
from cvkit_mixed.engine.quadrature import average_mean, log_marginal_likelihood

_LIKELIHOODS: dict[tuple[str, str], type[links.Likelihood]] = {
    ("Binomial", "Logit"): links.Logit,
    ("Binomial", "Probit"): links.Probit,
    ("Binomial", "CLogLog"): links.CLogLog,
    ("Poisson", "Log"): links.PoissonLog,
}


def is_of_distribution(kind: Kind) -> bool:
    """Whether a kind of prediction needs the response's whole distribution."""
    return kind == "log_density" or kind.startswith("quantile")


class Responses(NamedTuple):
    """What a model knows of each row besides its predictors.

    Attributes:
        y: The response; a proportion for the binomial family.
        weights: The row's weight in the fit, trials included.
        trials: The number of trials of a proportion, or the exposure of a rate; otherwise one.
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
                if not kit.Family.of(family).known:
                    raise ValueError(
                        f"This {known[0]} family has a variance, link or method of its own, which "
                        f"a mixed model cannot follow. Pass statsmodels' plain {known[0]} family."
                    )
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

    @property
    def shared(self) -> "kit.Family":
        """cvkit's own family, whose deviance, density and reading of weights all models use."""
        return _shared(self.name, self.link)

    def needs_variance(self, kind: Kind) -> bool:
        """Whether a prediction changes when it is averaged over an effect."""
        return is_of_distribution(kind) or not self.is_gaussian

    def log_constant(self, rows: Responses) -> Array:
        """What turns ``trials * Likelihood.log_likelihood`` into a log probability."""
        zero = np.zeros(np.shape(rows.y))
        whole = self.shared.log_density(zero, rows.y, 1.0, rows.trials)
        return whole - rows.trials * self.likelihood(zero, rows.y).log_likelihood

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
            kind: ``"mean"``, ``"log_density"``, ``"deviance"`` or a quantile.
            eta: The linear predictor, with the offset and the effects that are used.
            variance: That of the effects that are averaged over, if there are any.
            rows: The rows predicted.
            scale: The residual variance of a Gaussian response.
        """
        if kind == "log_density":
            return self._log_density(eta, variance, rows, scale)
        if kind == "deviance":
            return rows.trials * self.shared.deviance(self._averaged(eta, variance), rows.y)
        if kind == "mean":
            return self.mean(eta, variance)
        return kit.at_quantiles(kind, lambda q: self._quantile(q, eta, variance, rows, scale))

    def _quantile(
        self, q: float, eta: Array, variance: Array | None, rows: Responses, scale: Array | float
    ) -> Array:
        if self.is_gaussian:
            total = scale / rows.weights + (0 if variance is None else variance)
            return self.shared.quantile(q, eta, total, 1.0)
        if variance is None:
            return self.shared.quantile(q, eta, 1.0, rows.trials)
        size = np.round(rows.trials) if self.name == "Binomial" else rows.trials
        *flat, level = (each.ravel() for each in np.broadcast_arrays(eta, variance**0.5, size, q))
        mixture = quantiles.Mixture(getattr(quantiles, self.name), self.likelihood, *flat)
        return mixture.count_quantile(level).reshape(eta.shape) / rows.trials

    def _averaged(self, eta: Array, variance: Array | None) -> Array:
        """The linear predictor of the averaged mean."""
        if variance is None or self.is_gaussian:
            return eta
        largest = 1 - 1e-16 if self.name == "Binomial" else np.inf  # so that the link is finite
        return self.likelihood.link(np.clip(self.mean(eta, variance), 1e-300, largest))

    def _log_density(
        self, eta: Array, variance: Array | None, rows: Responses, scale: Array | float
    ) -> Array:
        if self.is_gaussian:
            total = scale / rows.weights + (0 if variance is None else variance)
            return self.shared.log_density(eta, rows.y, total, 1.0)
        binary = self.name == "Binomial" and ((rows.trials == 1) & (rows.y % 1 == 0)).all()
        if variance is None or binary:  # the mean of a binary response is its whole distribution
            return self.shared.log_density(self._averaged(eta, variance), rows.y, 1.0, rows.trials)
        arrays = np.broadcast_arrays(eta, variance, rows.y, rows.trials)
        return log_marginal_likelihood(self.likelihood, *arrays) + self.log_constant(rows)


@cache
def _shared(name: str, link: str) -> "kit.Family":
    from statsmodels.genmod import families  # slow to import, and lmm() alone does not need it

    return kit.Family.of(getattr(families, name)(getattr(families.links, link)()))
