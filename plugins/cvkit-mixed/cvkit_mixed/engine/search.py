"""Finding the lowest minimum of a mixed model's deviance, boundary and all."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from cvkit import kit
from cvkit.kit import Array
from cvkit_mixed.engine.bfgs import Minima, Start, descend
from cvkit_mixed.engine.design import RandomDesign
from cvkit_mixed.engine.stacks import diagonals

BATCH_CELLS = 2**17  # arrays of this size stay in the cache
_LIFT = 0.2
_FEW_LEVELS = 50

Evaluate: TypeAlias = Callable[[Array, Array], tuple[Array, Array]]


class Objective(ABC):
    """The deviances of ``m`` training sets. Covariance parameters come first.

    Attributes:
        widest: The standard deviation beyond which the deviance tends to have several minima.
    """

    design: RandomDesign
    m: int
    widest = np.inf

    @abstractmethod
    def __call__(self, parameters: Array, folds: Array) -> tuple[Array, Array]:
        """The deviance and gradient of some training sets; NaN where it cannot be evaluated."""

    def start_at(self, own: Array, folds: Array) -> tuple[Evaluate, Start]:
        """Searches from the covariance parameters ``own`` that owe nothing else to any fit.

        Search ``i`` is on the training set ``folds[i]``, which may be named more than once.
        """
        # A log standard deviation seen through G levels has a variance of about 1 / (2 G).
        inverse = np.tile(np.diag(0.4 / self.design.levels), (len(folds), 1, 1))
        return lambda parameters, searches: self(parameters, folds[searches]), Start(own, inverse)


def search(objective: Objective, start: Start | None = None) -> Minima:
    """Minimise every deviance.

    Where several minima are likely, the answer is the best from a fixed set of starts, whatever
    ``start`` was. So a warm start changes the time taken, and not the minimum found.
    """
    design, every = objective.design, np.arange(objective.m)
    run = partial(descend, tolerance=tolerance_for(design))

    def try_from(own: Array, folds: Array) -> None:
        for part in kit.blocks(len(folds), design.footprint, 2 * BATCH_CELLS):
            _keep_better(best, run(*objective.start_at(own[part], folds[part])), folds[part])

    with np.errstate(all="ignore"):
        if start is None:
            best = run(*objective.start_at(np.tile(design.starts[0], (objective.m, 1)), every))
        else:
            best = run(objective, start)
        if len(folds := np.flatnonzero(_is_doubtful(objective, best))):
            starts = design.starts[start is None :]
            if start is not None:
                best.deviance[folds], best.converged[folds] = np.inf, False
            try_from(starts.repeat(len(folds), axis=0), np.tile(folds, len(starts)))
        # Below a diagonal entry near zero, the root can turn without changing the covariance.
        # Searches stall in that valley, so they are tried again from another point on it.
        small = abs(best.parameters[:, : design.n_parameters]) < _LIFT
        if len(folds := np.flatnonzero((small & design.has_entries_below).any(axis=1))):
            try_from(design.shaken(best.parameters[folds]), folds)
    return best


def tolerance_for(design: RandomDesign) -> float:
    """The error allowed, in standard errors. Few levels make those large."""
    return min(1e-8 * design.levels.min(), 2e-6)


def _keep_better(best: Minima, found: Minima, folds: Array) -> None:
    for place, fold in enumerate(folds.tolist()):
        # Convergence settles a tie.
        margin = -1e-9 if found.converged[place] > best.converged[fold] else 1e-9
        if found.deviance[place] < np.fmin(best.deviance[fold], np.inf) - margin:
            for ours, theirs in zip(best, found, strict=True):
                ours[fold] = theirs[place]


def lifted(design: RandomDesign, parameters: Array) -> Array:
    """Parameters moved off any zero standard deviation, where the gradient always vanishes."""
    parameters = parameters.copy()
    own = parameters[:, : design.n_parameters]
    low = design.is_diagonal & (abs(own) < _LIFT)
    own[low] = np.copysign(_LIFT, own[low])
    return parameters


def gradients_at(objective: Objective, points: Array) -> Array:
    """The gradient of the first training set's deviance at each point."""
    parts = [
        points[part] for part in kit.blocks(len(points), objective.design.footprint, BATCH_CELLS)
    ]
    with np.errstate(all="ignore"):
        return np.vstack([objective(part, np.zeros(len(part), dtype=int))[1] for part in parts])


def hessian_at(objective: Objective, parameters: Array, steps: Array, central: bool) -> Array:
    """The Hessian of the first training set's deviance, by differences of the gradient."""
    shifts = np.diag(steps)
    points = parameters + np.vstack([shifts, -shifts if central else 0 * steps])
    slopes = gradients_at(objective, points)
    hessian = (slopes[: len(steps)] - slopes[len(steps) :]) / ((1 + central) * steps[:, None])
    return (hessian + hessian.T) / 2


def positive_inverse(hessians: Array) -> Array:
    """Inverses that are safe to start from, even where the curvature is flat or negative."""
    values, vectors = np.linalg.eigh(np.nan_to_num(hessians))
    return vectors / np.maximum(abs(values), 0.1)[..., None, :] @ vectors.mT


def _is_doubtful(objective: Objective, minima: Minima) -> Array:
    """Whether a search may have missed the lowest minimum."""
    design, k = objective.design, objective.design.n_parameters
    own = minima.parameters[:, :k]
    errors = np.sqrt(2 * diagonals(minima.inverse)[:, :k])
    few = design.levels < _FEW_LEVELS
    weak = design.is_diagonal & few & ~(abs(own) > 4 * errors)
    wide = abs(design.entries(own)) > objective.widest * (2 - few)
    doubtful = ~minima.converged | (weak | wide).any(axis=1)

    # A vanished variance is a minimum only if the deviance rises away from it.
    vanished = design.is_diagonal & (abs(own) < 1e-3)
    if len(folds := np.flatnonzero(vanished.any(axis=1) & ~doubtful)):
        probe = minima.parameters[folds]
        probe[:, :k][vanished[folds]] = 1e-3
        slopes = objective(probe, folds)[1][:, :k]
        doubtful[folds] = (vanished[folds] & (slopes < -1e-6)).any(axis=1)
    return doubtful
