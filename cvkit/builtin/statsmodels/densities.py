"""Log densities of counts and proportions, as functions of two or three linear predictors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy import special, stats
from statsmodels.genmod import families

from cvkit.kit import Array

Moved = Callable[..., Array]
_LARGE_COUNT = 10_000


class Density:
    """The first predictor is the mean's; each further one has a design of its own.

    This base class is the Poisson.

    Attributes:
        parts: The case that holds each further design, or None where it is a constant.
        several_peaks: Whether the likelihood is apt to have them, as a mixture's is.
    """

    parts: tuple[str | None, ...] = ()
    several_peaks = False
    glm: Any = families.Poisson()  # gives starting values

    def log(self, y: Array, *etas: Any) -> Array:
        """The log density, less `constant`."""
        return y * etas[0] - np.exp(etas[0])

    def around(self, y: Array, etas: Sequence[Any], steps: Sequence[float]) -> Moved:
        """`log`, as a function of how many steps each predictor has moved."""

        def moved(*counts: int) -> Array:
            moves = zip(etas, steps, counts, strict=True)
            return self.log(y, *(eta + k * step if k else eta for eta, step, k in moves))

        return moved

    def constant(self, y: Array) -> Array | float:
        return -special.gammaln(y + 1)

    @property
    def heavy_tailed(self) -> bool:
        """Whether it can discount an outlier, so that losing a few rows may raise a new peak."""
        return False

    def mean(self, *etas: Any) -> Array:
        return np.exp(etas[0])

    def quantile(self, q: Array, *etas: Any) -> Array:
        """The least count whose cumulative probability reaches each row's ``q``."""
        quantiles, reached, count = np.zeros(len(q)), np.zeros(len(q)), 0
        rows, etas = np.arange(len(q)), tuple(np.broadcast_to(each, q.shape) for each in etas)
        while len(rows):
            y = np.full(len(rows), float(count))
            probability = np.exp(self.log(y, *(each[rows] for each in etas)) + self.constant(y))
            reached[rows] += probability
            quantiles[rows] = count
            # A distribution that is cut short ends where its probabilities do.
            ended = ~(probability > 0) & ~(count < self.mean(*(each[rows] for each in etas)))
            rows, count = rows[(reached[rows] < q[rows]) & ~ended], count + 1
        return quantiles

    def guesses(self, y: Array) -> list[float]:
        """A starting value for each further predictor."""
        return []

    def steps(self, y: Array, *etas: Any) -> list[float]:
        """A small change in each predictor."""
        return [1e-4] * (1 + len(self.parts))

    def extremity(self, *etas: Any) -> list[Any]:
        """For each further predictor, how far it has gone towards a limit, in logits."""
        return [np.zeros(1) for _ in self.parts]

    def reported(self, others: Array, inverse: bool = False) -> Array:
        """The further parameters as statsmodels gives them, or the reverse."""
        return others


@dataclass(frozen=True)
class NegativeBinomial(Density):
    """With variance ``mu + alpha mu^p``. The second predictor is ``log alpha``."""

    p: float
    parts = (None,)

    def log(self, y: Array, *etas: Any) -> Array:
        eta, log_alpha = etas
        size = np.exp(-log_alpha if self.p == 2 else (2 - self.p) * eta - log_alpha)
        mean = np.exp(eta)
        values = _log_rising(size, y) + y * eta - (y + size) * np.log1p(mean / size)
        if y.max(initial=0) <= _LARGE_COUNT:
            return values
        # For a large count those terms are huge, and their rounding would swamp a difference.
        whole = -special.betaln(y + 1, size) - np.log(y + size)
        whole = whole - y * np.log1p(size / mean) - size * np.log1p(mean / size)
        whole = np.where(size < y, whole, values - special.gammaln(y + 1))
        return np.where(y > _LARGE_COUNT, whole, values)

    def constant(self, y: Array) -> Array:
        return np.where(y > _LARGE_COUNT, 0, -special.gammaln(y + 1))

    def guesses(self, y: Array) -> list[float]:
        return [np.log(max(0.05, (y.var() - y.mean()) / y.mean() ** self.p / 2))]

    def quantile(self, q: Array, *etas: Any) -> Array:
        size = np.exp((2 - self.p) * etas[0] - etas[1])
        size = np.minimum(size, 1e9 * np.exp(etas[0]))  # past this it is the Poisson
        return stats.nbinom.ppf(q, size, size / (size + np.exp(etas[0])))

    def extremity(self, *etas: Any) -> list[Any]:
        return [-(etas[1] + (self.p - 1) * etas[0])]  # the log of mean over excess variance

    def reported(self, others: Array, inverse: bool = False) -> Array:
        return np.log(others) if inverse else np.exp(others)


def _log_rising(size: Any, y: Array) -> Array:
    """``log(gamma(y + size) / gamma(size) / size^y)``, which tends to zero as size grows."""
    if np.size(size) == 1 and 2 * y.max(initial=0) + 2 < len(y):  # counts repeat, so use a table
        counts = y.astype(np.intp)
        if (counts == y).all() and counts.min() >= 0:
            return _log_rising(size, np.arange(counts.max() + 1.0))[counts]
    large = size > 200
    if not np.all(large):
        plain = special.gammaln(y + size) - special.gammaln(size) - y * np.log(size)
        if not np.any(large):
            return plain
    total = y + size  # Stirling's series, where the difference of gammas would cancel
    series = (total - 0.5) * np.log1p(y / size) - y
    series += (1 / total - 1 / size) / 12 - (total**-3 - size**-3.0) / 360
    return series if np.all(large) else np.where(large, series, plain)


class Geometric(Density):
    def log(self, y: Array, *etas: Any) -> Array:
        return y * etas[0] - (y + 1) * np.logaddexp(0, etas[0])

    def constant(self, y: Array) -> float:
        return 0.0


@dataclass(frozen=True)
class GeneralizedPoisson(Density):
    """With variance ``mu (1 + alpha mu^power)^2``. The second predictor is ``alpha``."""

    power: float
    parts = (None,)

    def log(self, y: Array, *etas: Any) -> Array:
        eta, mean = etas[0], np.exp(etas[0])
        excess = etas[1] * mean**self.power if self.power else etas[1]
        spread = np.where(excess > -1, 1 + excess, np.nan)  # no distribution lies beyond
        shifted = np.maximum(mean + excess * y, 1e-20)
        # With r = shifted / (spread y) - 1, y (log(1 + r) - r) keeps its digits for large counts.
        r = np.maximum((mean - y) / (spread * np.where(y > 0, y, 1)), -1 + 1e-15)
        return eta - np.log(shifted) + np.where(y > 0, y * (np.log1p(r) - r), -r)

    def constant(self, y: Array) -> Array:
        return special.xlogy(y, y) - y - special.gammaln(y + 1)

    @property
    def heavy_tailed(self) -> bool:
        return self.power > 0

    def guesses(self, y: Array) -> list[float]:
        return [0.1 / y.mean() ** self.power]

    def steps(self, y: Array, *etas: Any) -> list[float]:
        return [1e-4, 1e-4 * (y.mean() ** -self.power + abs(etas[1]).max())]


@dataclass(frozen=True)
class ZeroInflated(Density):
    """The last predictor is that of the probability of a structural zero."""

    main: Density
    probit: bool
    several_peaks = True

    @property
    def parts(self) -> tuple[str | None, ...]:  # type: ignore[override]
        return (*self.main.parts, "exog_infl")

    def log(self, y: Array, *etas: Any) -> Array:
        return self.around(y, etas, [0.0] * len(etas))(*[0] * len(etas))

    def around(self, y: Array, etas: Sequence[Any], steps: Sequence[float]) -> Moved:
        """Each of the mixture's two parts is evaluated once at each of its own places."""
        main, zeros = cache(self.main.around(y, etas[:-1], steps[:-1])), np.flatnonzero(y == 0)
        log_probability = special.log_ndtr if self.probit else special.log_expit

        @cache
        def inflation(count: int) -> tuple[Array, Array]:
            eta = etas[-1] + count * steps[-1]
            return log_probability(-eta), log_probability(eta[zeros] if np.size(eta) > 1 else eta)

        def moved(*counts: int) -> Array:
            not_inflated, inflated = inflation(counts[-1])
            values = main(*counts[:-1]) + not_inflated
            values[zeros] = np.logaddexp(values[zeros], inflated)
            return values

        return moved

    def mean(self, *etas: Any) -> Array:
        return np.exp(etas[0]) * (special.ndtr if self.probit else special.expit)(-etas[-1])

    def constant(self, y: Array) -> Array | float:
        return self.main.constant(y)

    @property
    def heavy_tailed(self) -> bool:
        return self.main.heavy_tailed

    def quantile(self, q: Array, *etas: Any) -> Array:
        zero = (special.ndtr if self.probit else special.expit)(etas[-1])
        return self.main.quantile(np.maximum((q - zero) / (1 - zero), 1e-300), *etas[:-1]).clip(0)

    def guesses(self, y: Array) -> list[float]:
        return [*self.main.guesses(y), -1.0]

    def steps(self, y: Array, *etas: Any) -> list[float]:
        return [*self.main.steps(y, *etas[:-1]), 1e-4]

    def extremity(self, *etas: Any) -> list[Any]:
        logits = -special.log_ndtr(-abs(etas[-1])) if self.probit else abs(etas[-1])
        return [*self.main.extremity(*etas[:-1]), logits]

    def reported(self, others: Array, inverse: bool = False) -> Array:
        own = len(self.main.parts)
        return np.concatenate([self.main.reported(others[:own], inverse), others[own:]])


@dataclass(frozen=True)
class Beta(Density):
    """The second predictor is the precision's."""

    link: Any
    precision_link: Any
    parts = ("exog_precision",)

    @property
    def glm(self) -> Any:
        return families.Binomial(self.link, check_link=False)

    def log(self, y: Array, *etas: Any) -> Array:
        mean, precision = self.mean(*etas), self.precision_link.inverse(etas[1])
        a, b = mean * precision, self._complement(etas[0], mean) * precision
        gammas = special.gammaln(precision) - special.gammaln(a) - special.gammaln(b)
        return np.where(
            (a > 0) & (b > 0), gammas + (a - 1) * np.log(y) + (b - 1) * np.log1p(-y), np.nan
        )

    def _complement(self, eta: Array, mean: Array) -> Array:
        """``1 - mean``. Near a mean of one, subtracting would leave only noise to difference."""
        link, links = self.link, families.links
        is_normal = type(link) is links.Probit and type(link.dbn) is type(stats.norm)
        if is_normal or type(link) is links.Logit:
            return link.inverse(-eta)
        if type(link) is links.CLogLog:
            return np.exp(-np.exp(eta))
        return -np.expm1(-np.exp(-eta)) if type(link) is links.LogLog else 1 - mean

    def constant(self, y: Array) -> float:
        return 0.0

    def mean(self, *etas: Any) -> Array:
        return self.link.inverse(etas[0])

    def quantile(self, q: Array, *etas: Any) -> Array:
        mean, precision = self.mean(*etas), self.precision_link.inverse(etas[1])
        return special.betaincinv(mean * precision, (1 - mean) * precision, q)

    def guesses(self, y: Array) -> list[float]:
        return [float(self.precision_link(np.maximum(y.mean() * (1 - y.mean()) / y.var() - 1, 1)))]

    def steps(self, y: Array, *etas: Any) -> list[float]:
        return [1e-4, 1e-4 * max(1, abs(self.guesses(y)[0]))]
