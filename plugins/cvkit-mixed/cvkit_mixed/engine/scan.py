"""Scanning a deviance for other minima, over the whole range of each effect's variance.

If a slope differs between and within groups, a small variance gives it the first value and a large
variance the second, and each can be a minimum. Without such a conflict the deviance is nearly
convex in ``x = log(1 + variance * information per level)``; for balanced groups it is
``G (x + exp(x_best - x))``. So a scan looks for any marked departure from convexity.
"""

from typing import NamedTuple

import numpy as np

from cvkit import kit
from cvkit.kit import Array
from cvkit_mixed.engine.design import RandomDesign
from cvkit_mixed.engine.linear import CrossProducts, eliminate
from cvkit_mixed.engine.links import Likelihood
from cvkit_mixed.engine.objective import BATCH_CELLS, Objective, Profiled
from cvkit_mixed.engine.stacks import solve_each
from cvkit_mixed.engine.system import factorise

# The grid of arcsinh(SD / a level's standard error). It is coarse where the deviance is straight.
_GRID = np.array([0.1, 0.8, 1.6, 2.5, 3.5, 5.0, 7.5, 11.0])
_SPACINGS = np.diff(np.log(np.cosh(_GRID)))
# The balanced deviance's slope is under a third of its limit in at most one interval of the grid.
_FLAT = 0.2


class Scan(NamedTuple):
    """The deviance of ``m`` training sets, as each effect's standard deviation runs over a grid.

    Attributes:
        points: The parameters, (m, lines, grid, k).
        deviances: (m, lines, grid).
        centred: (m,): whether each line is lowest beside the parameters that it runs through.
    """

    points: Array
    deviances: Array
    centred: Array

    @classmethod
    def of(cls, objective: Objective, parameters: Array, folds: Array) -> "Scan":
        """Through the given parameters of some training sets."""
        design = objective.design
        points, positions = _grid_through(design, parameters, objective.typical_weight(parameters))
        flat = points.reshape(-1, parameters.shape[1])
        places = np.arange(len(folds)).repeat(len(flat) // len(folds))
        parts = list(kit.blocks(len(flat), design.footprint, 4 * BATCH_CELLS))
        lines = [
            np.concatenate([profiled(flat[part], places[part]) for part in parts])
            for profiled in objective.profiles(parameters, folds)
        ]
        deviances = np.hstack([each.reshape(points.shape[:3]) for each in lines])
        # A position lies halfway between two indices. An approximation may miss by one more.
        misses = abs(deviances.argmin(axis=-1) - np.tile(positions, len(lines)))
        centred = (misses < (1 if objective.has_exact_profile else 2)).all(axis=1)
        return cls(np.hstack([points] * len(lines)), deviances, centred)

    @property
    def is_unimodal(self) -> Array:
        """Whether each deviance has one valley, with no shelf that could become a second."""
        slopes = np.diff(self.deviances) / _SPACINGS
        earlier, later = np.maximum.accumulate(slopes, axis=-1)[..., :-1], slopes[..., 1:]
        flattens = (earlier > 0) & (later < earlier / 2)
        steepens = (later < 0) & (earlier > later / 2)
        flat = abs(slopes) < _FLAT * slopes[..., -1:]
        shelves = flattens | steepens | (flat[..., :-1] & flat[..., 1:])
        return self.centred & ~shelves.any(axis=(1, 2)) & np.isfinite(slopes).all(axis=(1, 2))

    def valleys(self) -> tuple[Array, Array]:
        """The points that lie below their neighbours, and the training set of each."""
        deviances = np.where(np.isfinite(self.deviances), self.deviances, np.inf)
        padded = np.pad(deviances, [(0, 0), (0, 0), (1, 1)], constant_values=np.inf)
        lowest = (deviances < padded[..., :-2]) & (deviances <= padded[..., 2:])
        return self.points[lowest], np.nonzero(lowest)[0]


def working_deviance(
    design: RandomDesign,
    X: Array,
    weights: Array,
    point: Likelihood,
    effects: Array | float,
    free_scale: bool = False,
) -> Profiled:
    """``log det M + r`` of the linear model for a generalised model's working response.

    ``effects`` is the part of the predictor at ``point`` that ``X`` and the offset do not give.
    With a free residual variance, ``n log r`` takes the place of ``r``.
    """
    weight, counts = np.maximum(point.weight, np.finfo(float).eps), weights.sum(axis=0)
    products = CrossProducts.of(design, X, point.score / weight + effects, weights * weight)

    def deviances(points: Array, places: Array) -> Array:
        chosen = products.take(places)
        system = factorise(design, chosen.random, design.roots(points))
        reduced = eliminate(system, chosen)[1]
        coefficients = solve_each(reduced[:, :-1, :-1], reduced[:, -1, :-1])
        squares = reduced[:, -1, -1] - np.einsum("mp,mp->m", coefficients, reduced[:, -1, :-1])
        return system.log_determinant + (
            counts[places] * np.log(squares) if free_scale else squares
        )

    return deviances


def _grid_through(design: RandomDesign, parameters: Array, weight: float) -> tuple[Array, Array]:
    """Each row of each root is stretched in turn, which leaves the correlations as they are.

    Returns:
        The points, and where on each line's grid the parameters themselves lie.
    """
    lines, positions = [], []
    entries = design.entries(parameters) / design.units
    entries[design.is_diagonal & (abs(entries) < 1e-3)] = 1e-3  # a row of zeros has no direction
    lengths = np.sinh(_GRID)[:, None] / np.sqrt(weight)
    for effect in range(design.effect_of.max() + 1):
        row = np.flatnonzero(design.effect_of == effect)
        length = np.linalg.norm(entries[:, row], axis=1)
        direction = entries[:, row] / length[:, None]
        positions.append(lengths[:, 0].searchsorted(length) - 0.5)
        line = parameters[:, None].repeat(len(_GRID), axis=1)
        line[..., row] = np.arcsinh(lengths * direction[:, None])
        lines.append(line)
    return np.stack(lines, axis=1), np.column_stack(positions)
