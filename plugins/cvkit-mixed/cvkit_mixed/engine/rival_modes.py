"""Finding the highest mode of a level's effects when its counts are zero-inflated.

A level with mostly zeros can have two modes: its zeros are extra ones and its effect is small, or
they are counts and its effect is very low. Laplace's approximation is taken at the higher.
"""

from typing import NamedTuple

import numpy as np

from cvkit.kit import Array
from cvkit_mixed.engine.design import RandomDesign, summing_matrix
from cvkit_mixed.engine.observations import Observations

_MOSTLY = 0.7  # of a level's weight; with fewer zeros, its positive counts settle its effect
_GRID = np.arange(-6, 2.1, 0.25)  # in standard deviations of the effect
_NEAR_TIE = 0.5  # in log-likelihood: more than the grid can miss a peak by


class _Levels(NamedTuple):
    """The levels of one factor that have mostly zeros in some training set, and their rows."""

    place: int
    levels: Array
    rows: Array
    codes: Array
    observations: Observations


class RivalModes:
    """Searches each such level along the direction that changes its mean predictor."""

    def __init__(self, design: RandomDesign, rows: Observations, weights: Array) -> None:
        self._design, self._weights, self._factors = design, weights, []
        for place, each in enumerate(design.groupings):
            members = summing_matrix(each.codes, each.levels)
            mostly = (members @ (weights * ((rows.y == 0) - _MOSTLY)) > 0).any(axis=1)
            if len(chosen := np.flatnonzero(mostly[each.codes])):
                levels, codes = np.unique(each.codes[chosen], return_inverse=True)
                self._factors.append(_Levels(place, levels, chosen, codes, rows.take(chosen)))

    def move(
        self, roots: list[Array], nuisance: Array, eta: Array, spherical: Array
    ) -> tuple[Array, Array]:
        """Move levels, in place, to any point of the grid that is higher than where they are.

        Returns:
            For each training set, whether one moved, and whether one has a rival nearly as high.
        """
        moved, tied = np.zeros((2, len(spherical)), dtype=bool)
        for place, levels, rows, codes, observations in self._factors:
            members = summing_matrix(codes, len(levels))
            Z = self._design.groupings[place].columns[rows]
            slots = self._design.slots[place][levels]
            direction = (members @ Z) @ roots[place]  # (m, levels, q)
            direction /= np.linalg.norm(direction, axis=2, keepdims=True) + 1e-300
            reach = np.einsum("mnq,mnq->nm", Z @ roots[place], direction[:, codes])
            now = np.einsum("mgq,mgq->gm", spherical[:, 0, slots], direction)
            base, weights = eta[rows] - reach * now[codes], self._weights[rows]

            likelihood = observations.given(nuisance)
            points = likelihood(base + reach * _GRID[:, None, None], observations.y)
            values = np.array([members @ each for each in weights * points.log_likelihood])
            values -= _GRID[:, None, None] ** 2 / 2
            current = likelihood(eta[rows], observations.y).log_likelihood
            values -= members @ (weights * current) - now**2 / 2

            shift = np.where(values.max(axis=0) > 1e-6, _GRID[values.argmax(axis=0)] - now, 0)
            eta[rows] += reach * shift[codes]
            spherical[:, 0, slots] += shift.T[..., None] * direction
            moved |= shift.any(axis=0)
            inner = values[1:-1]
            peaks = (inner > values[:-2]) & (inner > values[2:]) & (inner > -_NEAR_TIE)
            tied |= (peaks & (abs(_GRID[1:-1, None, None] - now) > 0.25)).any(axis=(0, 1))
        return moved, tied
