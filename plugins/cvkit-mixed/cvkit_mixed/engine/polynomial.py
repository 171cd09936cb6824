"""A polynomial that stands in for a smooth, costly function near one point."""

from collections.abc import Callable
from itertools import combinations_with_replacement
from math import comb

import numpy as np

from cvkit.kit import Array

_DEGREE = 4
_POINTS_PER_TERM = 2


def points_needed(dimensions: int) -> int:
    """How often `LocalPolynomial` evaluates its function."""
    return _POINTS_PER_TERM * comb(dimensions + _DEGREE, _DEGREE)


class LocalPolynomial:
    """The least-squares polynomial of ``function``, (points, k) -> (points, outputs), in a box.

    The box extends ``reach`` either way from ``centre``.

    Attributes:
        errors: The largest residual of each output.
    """

    def __init__(self, function: Callable[[Array], Array], centre: Array, reach: float) -> None:
        self._centre, self._reach, k = centre, reach, len(centre)
        choices = combinations_with_replacement(range(k + 1), _DEGREE)
        self._powers = np.array([np.bincount(each, minlength=k + 1)[:k] for each in choices])
        # Like Chebyshev's, these points crowd towards the faces of the box.
        angles = np.random.default_rng(0).uniform(0, np.pi, (points_needed(k), k))
        points = centre + self._reach * np.cos(angles)
        values, terms = function(points), self._terms(points, self._powers)
        self._level = values.mean(axis=0)
        self._coefficients = np.linalg.lstsq(terms, values - self._level)[0]
        self.errors = abs(terms @ self._coefficients - (values - self._level)).max(axis=0)

    def _terms(self, points: Array, powers: Array) -> Array:
        terms = np.ones((len(powers), len(points)))
        for values, exponents in zip(
            ((points - self._centre) / self._reach).T, powers.T, strict=True
        ):
            terms *= np.vander(values, _DEGREE + 1, increasing=True).T[exponents]
        return terms.T

    def covers(self, points: Array) -> Array:
        """Which points are inside the box."""
        return abs(points - self._centre).max(axis=1) <= self._reach

    def __call__(self, points: Array) -> Array:
        return self._level + self._terms(points, self._powers) @ self._coefficients

    def gradient(self, points: Array, weights: Array) -> Array:
        """The gradient of each point's own weighted sum of the outputs."""
        combined, slopes = weights @ self._coefficients.T, []
        for unit in np.eye(len(self._centre), dtype=int):
            lowered = self._terms(points, np.maximum(self._powers - unit, 0))
            slopes.append((lowered * combined) @ (self._powers @ unit))
        return np.column_stack(slopes) / self._reach
