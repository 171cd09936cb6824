"""The distribution of a response given its random effects, and predictions under it."""

from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from cvkit import kit
from cvkit.kit import Array, Kind, Rows
from cvkit_mixed import quantiles
from cvkit_mixed.engine import dispersed, links
from cvkit_mixed.engine.quadrature import average_mean, log_marginal_likelihood

_LIKELIHOODS: dict[tuple[str, str], type[links.Likelihood]] = {
    ("Binomial", "Logit"): links.Logit,
    ("Binomial", "Probit"): links.Probit,
    ("Binomial", "CLogLog"): links.CLogLog,
    ("Poisson", "Log"): links.PoissonLog,
    ("NegativeBinomial", "Log"): dispersed.NegativeBinomial,
    ("Gamma", "Log"): dispersed.Gamma,
}
_NAMES = {
    "binomial": ("Binomial", "Logit"),
    "poisson": ("Poisson", "Log"),
    "negative_binomial": ("NegativeBinomial", "Log"),
    "gamma": ("Gamma", "Log"),
}
_SUPPORTED = (
    "Use 'binomial', 'poisson', 'negative_binomial' or 'gamma'; statsmodels' Binomial (Logit, "
    "Probit or CLogLog), Poisson (Log) or Gamma (Log); or lmm() for a normal response."
)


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
        """From a name or a statsmodels family."""
        if isinstance(family, str):
            if family not in _NAMES:
                raise ValueError(f"family={family!r} is not supported. {_SUPPORTED}")
            return cls(*_NAMES[family])
        if isinstance(family, type):
            family = family()
        if not hasattr(family, "link"):
            raise TypeError(
                f"family={family!r} is not a name or a statsmodels family. {_SUPPORTED}"
            )
        name, link = type(family).__name__, type(family.link).__name__
        if name == "NegativeBinomial":
            raise ValueError(
                "statsmodels' NegativeBinomial family is not supported: it fixes alpha, which a "
                f"mixed model estimates. {_SUPPORTED}"
            )
        for known in _LIKELIHOODS:
            if (known[0], known[1].lower()) == (name, link.lower()):
                if not kit.Family.of(family).known:
                    raise ValueError(
                        f"This {name} family has a variance, link or method of its own, which "
                        f"a mixed model cannot follow. Pass statsmodels' plain {name} family."
                    )
                return cls(*known)
        raise ValueError(f"The {name} family with the {link} link is not supported. {_SUPPORTED}")

    @property
    def is_count(self) -> bool:
        """Whether the response is a count with no upper limit."""
        return self.name in ("Poisson", "NegativeBinomial")

    @property
    def has_dispersion(self) -> bool:
        """Whether it is one of the families with the log link and an estimated dispersion."""
        return self.name in ("NegativeBinomial", "Gamma")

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
        """What turns ``trials * Likelihood.log_likelihood`` into a log probability.

        It is the same at every dispersion, so it is found at a dispersion of one.
        """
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
        self,
        kind: Kind,
        eta: Array,
        variance: Array | None,
        rows: Responses,
        scale: Array | float,
        logit: Array | None = None,
    ) -> Array:
        """One kind of prediction. Every array broadcasts to ``eta``.

        Args:
            kind: ``"mean"``, ``"log_density"``, ``"deviance"`` or a quantile.
            eta: The linear predictor, with the offset and the effects that are used.
            variance: That of the effects that are averaged over, if there are any.
            rows: The rows predicted.
            scale: The residual variance of a Gaussian response, or the dispersion.
            logit: That of an extra zero, if the model has them.
        """
        if kind == "deviance":
            return rows.trials * self.shared.deviance(self._averaged(eta, variance), rows.y)
        if kind == "log_density":
            of_count = self._log_density(eta, variance, rows, scale)
            if logit is None:
                return of_count
            either = np.logaddexp(of_count, np.where(rows.y == 0, logit, -np.inf))
            return either + special.log_expit(-logit)
        not_extra = 1.0 if logit is None else special.expit(-logit)
        if kind == "mean":
            return (
                self.mean(eta, variance) if logit is None else not_extra * self.mean(eta, variance)
            )
        return kit.at_quantiles(
            kind, lambda q: self._quantile(1 - (1 - q) / not_extra, eta, variance, rows, scale)
        )

    def _quantile(
        self, level: Any, eta: Array, variance: Array | None, rows: Responses, scale: Array | float
    ) -> Array:
        """Where extra zeros alone reach the quantile, ``level`` is not positive."""
        if self.is_gaussian:
            total = scale / rows.weights + (0 if variance is None else variance)
            return self.shared.quantile(level, eta, total, 1.0)
        if variance is None and self.name != "NegativeBinomial":
            dispersion = scale if self.has_dispersion else 1.0
            found = self.shared.quantile(np.maximum(level, 1e-300), eta, dispersion, rows.trials)
            return np.where(level <= 0, 0, found)
        size = 1 / scale if self.has_dispersion else rows.trials
        size = np.round(size) if self.name == "Binomial" else size
        deviation = 0.0 if variance is None else np.sqrt(variance)
        mixture = partial(quantiles.Mixture, getattr(quantiles, self.name), self.likelihood)
        if self.name == "Gamma":  # it is proportional to exp(eta), so few rows need a search
            pairs = np.stack(np.broadcast_arrays(deviation, size, eta)[:2]).reshape(2, -1)
            distinct, places = np.unique(pairs, axis=1, return_inverse=True)
            zeros = np.zeros(distinct.shape[1])
            found = mixture(zeros, *distinct).positive_quantile(zeros + level)
            return np.exp(eta) * found[places].reshape(eta.shape)
        *flat, level = (each.ravel() for each in np.broadcast_arrays(eta, deviation, size, level))
        return mixture(*flat).count_quantile(level).reshape(eta.shape) / rows.trials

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
        settings: dict[str, Any] = {"dispersion": scale} if self.has_dispersion else {}
        if self.name == "NegativeBinomial":
            settings["terms"] = dispersed.count_terms(rows.y, scale)
        likelihood: Any = partial(self.likelihood, **settings)
        if variance is None and self.has_dispersion:  # the shared formulas fail as it vanishes
            return likelihood(eta, rows.y).log_likelihood + self.log_constant(rows)
        if variance is None or binary:  # the mean of a binary response is its whole distribution
            return self.shared.log_density(self._averaged(eta, variance), rows.y, 1.0, rows.trials)
        arrays = np.broadcast_arrays(eta, variance, rows.y, rows.trials)
        return log_marginal_likelihood(likelihood, *arrays) + self.log_constant(rows)


@cache
def _shared(name: str, link: str) -> "kit.Family":
    from statsmodels.genmod import families  # slow to import, and lmm() alone does not need it

    settings = {"alpha": 1.0} if name == "NegativeBinomial" else {}
    return kit.Family.of(getattr(families, name)(getattr(families.links, link)(), **settings))
