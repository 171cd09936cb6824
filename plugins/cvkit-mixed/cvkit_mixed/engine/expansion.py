"""The Laplace deviance of many folds that each touch a few of very many groups.

The deviance is a sum over groups, and such a fold moves the estimates by a small fraction of a
standard error. Over that distance the sum over all groups equals its cubic Taylor polynomial,
to within the optimiser's tolerance. Only the groups that a fold touches are evaluated for it.
"""

from itertools import combinations, permutations

import numpy as np

from cvkit import Folds
from cvkit.kit import Array
from cvkit_mixed.engine.design import RandomDesign
from cvkit_mixed.engine.laplace import LaplaceObjective
from cvkit_mixed.engine.objective import gradients_at
from cvkit_mixed.engine.observations import Observations
from cvkit_mixed.engine.touched import touched_levels

_SPACING = 0.02  # of the differences, in standard errors
_MOST_REMAINDER = 1e-4


class Expansion:
    """The cubic polynomial of the deviance on all rows, in coordinates of one standard error.

    Args:
        objective: The deviance on all rows.
        centre: Its minimum.
        hessian: A rough Hessian there, positive definite.
    """

    def __init__(self, objective: LaplaceObjective, centre: Array, hessian: Array) -> None:
        self.centre, k = centre, len(centre)
        self._to_errors = np.linalg.cholesky(hessian / 2)
        from_errors = np.linalg.inv(self._to_errors)
        first, second = np.array(list(combinations(range(k), 2)), dtype=int).reshape(-1, 2).T
        axes = _SPACING * from_errors
        points = centre + np.vstack([0 * centre, axes, -axes, axes[first] + axes[second]])
        slopes = gradients_at(objective, points) @ from_errors.T
        self._slope = slopes[0]
        forward, backward, between = np.split(slopes[1:] - slopes[0], [k, 2 * k])
        self._second = (forward - backward + (forward - backward).T) / (4 * _SPACING)
        third = np.empty((k, k, k))
        third[np.diag_indices(k)] = forward + backward
        third[first, second] = third[second, first] = between - forward[first] - forward[second]
        self._third = np.zeros((k, k, k))
        for order in permutations(range(3)):
            self._third += third.transpose(order) / (6 * _SPACING**2)

        # How far one standard error can move a row's predictor, or a covariance parameter.
        n_others = objective.design.n_parameters + objective.rows.n_nuisance
        on_rows = objective.rows.X @ from_errors[:, n_others:].T
        self._reach = max(
            (on_rows**2).sum(axis=1).max(), 4 * (from_errors[:, :n_others] ** 2).sum()
        )

    def __call__(self, parameters: Array) -> tuple[Array, Array]:
        """The deviance, less its minimum, and its gradient."""
        z = (parameters - self.centre) @ self._to_errors
        linear = z @ self._second
        quadratic = np.einsum("mij,mj->mi", np.tensordot(z, self._third, 1), z)
        deviance = np.einsum("mi,mi->m", z, self._slope + linear / 2 + quadratic / 6)
        return deviance, (self._slope + linear + quadratic / 2) @ self._to_errors.T

    def covers(self, parameters: Array) -> Array:
        """Whether the gradient's remainder, a sixth of ``size * movement^2``, is negligible."""
        size = np.linalg.norm((parameters - self.centre) @ self._to_errors, axis=1)
        return size * np.maximum(size, _SPACING) ** 2 * self._reach < _MOST_REMAINDER


class TouchedGroups:
    """What each fold changes in the deviance: the groups it touches, whole and as it leaves them.

    Args:
        design: The design on all rows, with one grouping factor.
        rows: The fixed part on all rows.
        weights: The prior weights, (n, 1).
        spherical: The full fit's modes.
        held: The rows that each fold leaves out.
    """

    def __init__(
        self,
        design: RandomDesign,
        rows: Observations,
        weights: Array,
        spherical: Array,
        held: Folds,
    ) -> None:
        leader, self._held = design.leader, held
        fold, level, _ = touched_levels(design, held)
        levels, place = np.unique(level, return_inverse=True)
        kept = np.flatnonzero(np.isin(leader.codes, levels, kind="table"))
        codes = levels.searchsorted(leader.codes[kept])
        grouping = leader._replace(codes=codes, levels=len(levels), columns=leader.columns[kept])
        self._design, self._place = (
            RandomDesign([grouping], like=design),
            kept.searchsorted(held.rows),
        )

        touches = np.zeros((len(levels), len(held)))
        touches[place, fold] = 1
        whole = touches[codes] * weights[kept]
        remaining = whole.copy()
        remaining[self._place, held.owner] = 0
        start = design.leading(spherical)[..., levels].reshape(1, 1, -1)
        self._whole = LaplaceObjective(self._design, rows.take(kept), whole, start)
        self._remaining = LaplaceObjective(self._design, rows.take(kept), remaining, start)
        self._any_remaining = remaining.any()

    def __call__(self, parameters: Array, folds: Array) -> tuple[Array, Array]:
        """The change in the deviance, and in its gradient."""
        deviance, gradient = self._whole(parameters, folds)
        remaining = self._remaining(parameters, folds) if self._any_remaining else (0, 0)
        return remaining[0] - deviance, remaining[1] - gradient

    def held_effects(self, parameters: Array) -> Array:
        """The modes of each held-out row's own level, (rows, q)."""
        if not self._any_remaining:
            return np.zeros((len(self._place), self._design.leader.width))
        modes = self._remaining.modes(parameters, np.arange(len(parameters)))
        effects = self._design.leading(modes.effects)
        return effects[self._held.owner, 0, :, self._design.leader.codes[self._place]]
