"""Finding the highest mode of a level's effects when its counts are zero-inflated.

A level with many zeros can have two modes: its zeros are extra ones and its effect is small, or
they are counts and its effect is very low. Laplace's approximation is taken at the higher.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from cvkit.kit import Array, blocks
from cvkit_mixed.engine.design import RandomDesign, summing_matrix
from cvkit_mixed.engine.observations import Observations

_MANY_ZEROS = 0.45  # of a level's weight; with fewer, its positive counts settle its effect
_GRID = np.arange(-6, 2.1, 0.25)  # in standard deviations of the effect
_NEAR_TIE = 3.0  # in log-likelihood: other parameters nearby could make such a rival the higher
_CELLS = 2**14  # the likelihood's many temporary arrays stay in the cache at this size


class _Levels(NamedTuple):
    """The levels of one factor that have many zeros in some training set, and their rows.

    Attributes:
        slots: Where the levels' effects lie.
        codes: Each row's place among these levels.
        members: Sums the rows by level.
    """

    place: int
    slots: Array
    rows: Array
    codes: Array
    members: sparse.csc_array
    observations: Observations


class RivalModes:
    """Searches each such level along the direction that changes its mean predictor."""

    def __init__(self, design: RandomDesign, rows: Observations, weights: Array) -> None:
        self._design, self._weights, self._factors = design, weights, []
        for place, each in enumerate(design.groupings):
            excess = summing_matrix(each.codes, each.levels) @ (
                weights * ((rows.y == 0) - _MANY_ZEROS)
            )
            if len(chosen := np.flatnonzero((excess > 0).any(axis=1)[each.codes])):
                levels, codes = np.unique(each.codes[chosen], return_inverse=True)
                slots, members = design.slots[place][levels], summing_matrix(codes, len(levels))
                self._factors.append(
                    _Levels(place, slots, chosen, codes, members, rows.take(chosen))
                )

    def move(
        self, roots: list[Array], nuisance: Array, eta: Array, spherical: Array
    ) -> tuple[Array, Array]:
        """Move levels, in place, to any point of the grid that is higher than where they are.

        Returns:
            For each training set, whether one moved, and whether one has a rival nearly as high.
        """
        moved, tied = np.zeros((2, len(spherical)), dtype=bool)
        for factor in self._factors:
            place, slots, rows, codes, members, _ = factor
            Z = self._design.groupings[place].columns[rows]
            direction = (members @ Z) @ roots[place]  # (m, levels, q)
            direction /= np.linalg.norm(direction, axis=2, keepdims=True) + 1e-300
            reach = np.einsum("mnq,mnq->nm", Z @ roots[place], direction[:, codes])
            now = np.einsum("mgq,mgq->gm", spherical[:, 0, slots], direction)
            gains = self._gains(factor, nuisance, eta[rows], reach, now)

            shift = np.where(gains.max(axis=0) > 1e-6, _GRID[gains.argmax(axis=0)] - now, 0)
            eta[rows] += reach * shift[codes]
            spherical[:, 0, slots] += shift.T[..., None] * direction
            moved |= shift.any(axis=0)
            inner = gains[1:-1]
            peaks = (inner > gains[:-2]) & (inner > gains[2:]) & (inner > -_NEAR_TIE)
            tied |= (peaks & (abs(_GRID[1:-1, None, None] - now) > 0.25)).any(axis=(0, 1))
        return moved, tied

    def _gains(
        self, factor: _Levels, nuisance: Array, eta: Array, reach: Array, now: Array
    ) -> Array:
        """What each level's penalised log-likelihood gains at each point: (grid, levels, m).

        A level lies at ``now`` on the grid, and a unit of it adds ``reach`` to a row's ``eta``.
        """
        likelihood, y = (
            factor.observations.given(nuisance),
            factor.observations.y.repeat(len(nuisance), axis=1),
        )
        base, weights = eta - reach * now[factor.codes], self._weights[factor.rows]
        current, totals = likelihood(eta, y).log_likelihood, []
        for part in blocks(len(_GRID), eta.size, _CELLS):
            values = likelihood(base + reach * _GRID[part, None, None], y).log_likelihood
            by_row = (weights * (values - current)).swapaxes(0, 1).reshape(len(eta), -1)
            totals.append(factor.members @ by_row)
        gains = np.hstack(totals).reshape(len(now), len(_GRID), -1).swapaxes(0, 1)
        return gains - (_GRID[:, None, None] ** 2 - now**2) / 2
