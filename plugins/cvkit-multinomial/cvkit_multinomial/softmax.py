"""The multinomial logit likelihood: one equation for each class after the first."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cvkit.kit import Array, Derivatives, Rows
from cvkit_multinomial.likelihood import Likelihood

_SAFE_EXPONENT = 300
_TOLERANCE = 9e-7  # on log odds, and so on log probabilities


@dataclass(frozen=True, eq=False)
class Softmax(Likelihood):
    """``log(P(y = k) / P(y = 0)) = x' b_k``."""

    @property
    def equations(self) -> int:
        return self.count - 1

    def starting_values(self, constant: Array) -> Array:
        counts = np.bincount(self.y)
        return np.outer(np.log(counts[1:] / counts[0]), constant).ravel()

    def probabilities(self, eta: Array, others: Array) -> Array:
        odds, first, total = _odds(eta)
        probabilities = np.empty((self.count, *total.shape))
        np.divide(first, total, out=probabilities[0])
        np.divide(odds, total, out=probabilities[1:])
        return probabilities

    def log_densities(self, parameters: Array) -> Array:
        eta = np.vstack([np.zeros(len(self.y)), self.linear(parameters[None])[:, 0]])
        eta -= eta.max(axis=0)
        return eta[self.y, np.arange(len(self.y))] - np.log(np.exp(eta).sum(axis=0))

    @property
    def _indicators(self) -> Array:
        return (self.y == np.arange(1, self.count)[:, None]).astype(float)

    def scores(self, parameters: Array, weigh: Callable[[Array], Array]) -> Array:
        odds, _, total = _odds(self.linear(parameters))
        odds *= np.reciprocal(total, out=total)
        residuals = np.subtract(self._indicators[:, None], odds, out=odds)
        return np.hstack([weigh(each) @ self.X for each in residuals])

    def derivatives(self, parameters: Array) -> tuple[Array, Array]:
        X, p = self.X, self.X.shape[1]
        probabilities = self.predict(parameters[None])[0].T[1:]
        weighted = probabilities[:, None] * X.T
        stacked = weighted.reshape(-1, len(X))
        information = -(stacked @ stacked.T)
        # Taking p - p^2 row by row keeps the digits that a difference of sums would lose.
        weighted *= 1 - probabilities[:, None]
        for k, block in enumerate(weighted @ X):
            information[k * p : (k + 1) * p, k * p : (k + 1) * p] = block
        return ((self._indicators - probabilities) @ X).ravel(), information

    def row_derivatives(self, parameters: Array) -> tuple[Array, Array]:
        n, every = len(self.X), self.predict(parameters[None])[0]
        probabilities = every[:, 1:]
        scores = (self._indicators.T - probabilities)[:, :, None] * self.X[:, None]
        # R = diag(sqrt(p)) (I - 1 p' / (1 + sqrt(p_0))) has R'R = diag(p) - p p'.
        shrunk = probabilities / (1 + np.sqrt(every[:, :1]))
        roots = np.sqrt(probabilities)[:, :, None] * (np.eye(self.equations) - shrunk[:, None])
        roots = roots[..., None] * self.X[:, None, None]
        return scores.reshape(n, -1), roots.reshape(n, self.equations, -1)

    def expansion(self, parameters: Array) -> Derivatives:
        """What a `Series` needs. The score's derivatives are minus the indicators' cumulants.

        With ``e`` the range of a move over the classes, its third and fourth cumulants are at most
        ``e`` and ``e^2`` times its variance, and that is at most ``e^2 / 4``.
        """
        eta, indicators = self.linear(parameters[None])[:, 0], self._indicators
        fitted = self.probabilities(eta.copy(), parameters[:0])[1:]

        def scores(eta: Array, rows: Rows) -> Array:
            return indicators[:, rows] - self.probabilities(eta, parameters[:0])[1:]

        def second(rows: slice, a: int, b: int, c: int) -> Array:
            p_a, p_b, p_c = fitted[[a, b, c], rows]
            pairs = (a == b) * p_a * p_c + ((a == c) + (b == c)) * p_a * p_b
            return pairs - (a == b == c) * p_a - 2 * p_a * p_b * p_c

        def bends(order: int, a: int, b: int) -> Array:
            return fitted[a] * ((a == b) - fitted[b])

        classes, (low, high) = np.eye(self.count)[:, 1:], np.triu_indices(self.count, 1)
        ones = np.ones(len(self.y))
        contrasts = classes[high] - classes[low]
        return Derivatives(eta, scores, second, contrasts, ones / 4, bends, 0.1, _TOLERANCE * ones)


def _odds(eta: Array) -> tuple[Array, Array | float, Array]:
    """Multiples of the probabilities: the later classes' (in place), the first's, and their sum."""
    first: Array | float = 1.0
    if not eta.max(initial=0) < _SAFE_EXPONENT:
        shift = eta.max(axis=0, initial=0)
        eta -= shift
        first = np.exp(-shift)
    odds = np.exp(eta, out=eta)
    total = odds[0] + first
    for each in odds[1:]:
        total += each
    return odds, first, total
