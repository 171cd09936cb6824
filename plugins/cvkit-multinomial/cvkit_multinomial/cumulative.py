"""The likelihood of an ordered response: a latent variable, cut at thresholds."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cvkit.kit import Array, gram
from cvkit_multinomial.latent import Latent
from cvkit_multinomial.likelihood import Likelihood


@dataclass(frozen=True, eq=False)
class Cumulative(Likelihood):
    """``P(y <= k) = F(t_k - x' b)``.

    The design has an intercept and ``t_0`` is zero, so the other parameters are ``t_1`` onwards.
    A column that is aliased with the thresholds then shows in the design's rank.
    """

    latent: Latent

    @property
    def equations(self) -> int:
        return 1

    @property
    def rank(self) -> int:
        return 2

    def starting_values(self, constant: Array) -> Array:
        cuts = self.latent.native.ppf(np.bincount(self.y).cumsum()[:-1] / len(self.y))
        coefficients = -cuts[0] * constant
        if self.offset is not None:  # cancel what the design can, lest rows start in a far tail
            coefficients -= np.linalg.lstsq(self.X, self.offset)[0]
        return np.concatenate([coefficients, cuts[1:] - cuts[0]])

    def probabilities(self, eta: Array, others: Array) -> Array:
        return self.latent.probabilities(_edges(others)[1:-1] - eta)

    def interval(self, parameters: Array) -> tuple[Array, Array]:
        """The ends, each (m, n), between which a row's latent error lies."""
        eta, edges = self.linear(parameters)[0], _edges(self.unpack(parameters)[1]).T
        return edges.take(self.y, axis=1) - eta, edges.take(self.y + 1, axis=1) - eta

    def log_densities(self, parameters: Array) -> Array:
        return np.log(self.latent.between(*self.interval(parameters[None]))[0])

    @property
    def _ends(self) -> tuple[Array, Array]:
        """Indicators, (n, count - 2), of the free threshold below each row, and of that above."""
        free = np.eye(self.count + 1)[:, 2:-1]
        return free.take(self.y, axis=0), free.take(self.y + 1, axis=0)

    def scores(self, parameters: Array, weigh: Callable[[Array], Array]) -> Array:
        lower, upper = self.interval(parameters)
        probability = self.latent.between(lower, upper)
        low, high = (weigh(self.latent.density(end) / probability) for end in (lower, upper))
        below, above = self._ends
        return np.hstack([(low - high) @ self.X, high @ above - low @ below])

    def _by_ends(self, parameters: Array) -> tuple[Array, ...]:
        """Each row's density over probability at both ends, and its information about them."""
        lower, upper = (end[0] for end in self.interval(parameters[None]))
        probability = self.latent.between(lower, upper)
        low, high = (
            self.latent.density(lower) / probability,
            self.latent.density(upper) / probability,
        )
        low_low = low**2 + self.latent.slope(lower) / probability
        high_high = high**2 - self.latent.slope(upper) / probability
        return low, high, low_low, -low * high, high_high

    def derivatives(self, parameters: Array) -> tuple[Array, Array]:
        low, high, low_low, cross, high_high = self._by_ends(parameters)
        X, (below, above) = self.X, self._ends
        from_below = below.T * low_low + above.T * cross
        from_above = below.T * cross + above.T * high_high
        p, information = X.shape[1], np.empty((len(parameters), len(parameters)))
        information[:p, :p] = gram(X, low_low + 2 * cross + high_high)
        information[p:, :p] = -(from_below + from_above) @ X
        information[:p, p:] = information[p:, :p].T
        information[p:, p:] = from_below @ below + from_above @ above
        return np.concatenate([(low - high) @ X, high @ above - low @ below]), information

    def row_derivatives(self, parameters: Array) -> tuple[Array, Array]:
        low, high, low_low, cross, high_high = (each[:, None] for each in self._by_ends(parameters))
        d_lower, d_upper = (np.hstack([-self.X, end]) for end in self._ends)
        # A Cholesky factor. Only a density that is not log-concave is changed by the clipping.
        pivot = np.sqrt(low_low.clip(0))
        shared = np.divide(cross, pivot, out=np.zeros_like(cross), where=pivot > 0)
        rest = np.sqrt((high_high - shared**2).clip(0))
        roots = np.stack([pivot * d_lower + shared * d_upper, rest * d_upper], axis=1)
        return high * d_upper - low * d_lower, roots


def _edges(thresholds: Array) -> Array:
    """Every class's bounds along the first axis, from the free thresholds."""
    edges = np.empty((len(thresholds) + 3, *thresholds.shape[1:]))
    edges[0], edges[1], edges[2:-1], edges[-1] = -np.inf, 0, thresholds, np.inf
    return edges
