"""Minimising many deviances at once, each by BFGS with its own line search."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from cvkit.kit import Array
from cvkit_mixed.engine.design import RandomDesign
from cvkit_mixed.engine.stacks import diagonals

TOLERANCE = 1e-6  # the error left in the parameters, in standard errors
_MOST_EVALUATIONS = 400
_LONGEST_STEP = 1.5
_SHORT_STEP = 0.02  # in standard errors; below it, slopes are more exact than heights
_LIFT = 0.2
_FEW_LEVELS = 50
_RESTARTS = (1.0, 0.1, 5.0)  # standard deviations; the first is the usual start


class Start(NamedTuple):
    """Parameters, (m, k), and a guess at the inverse of the deviance's Hessian, (m, k, k)."""

    parameters: Array
    inverse: Array

    def take(self, folds: Array) -> "Start":
        """The start of some training sets."""
        return Start(self.parameters[folds], self.inverse[folds])


class Minima(NamedTuple):
    """Where each search stopped."""

    parameters: Array
    inverse: Array
    deviance: Array
    converged: Array


class Objective(ABC):
    """The deviances of ``m`` training sets. Covariance parameters come first."""

    design: RandomDesign
    m: int

    @abstractmethod
    def __call__(self, parameters: Array, folds: Array) -> tuple[Array, Array]:
        """The deviance and gradient of some training sets; NaN where it cannot be evaluated."""

    def cold_start(self, deviation: float, folds: Array) -> Start:
        """A start that owes nothing to any fit."""
        parameters = np.tile(self.design.start(deviation), (len(folds), 1))
        # A log standard deviation seen through G levels has a variance of about 1 / (2 G).
        return Start(parameters, np.tile(np.diag(0.4 / self.design.levels), (len(folds), 1, 1)))


def search(objective: Objective, start: Start | None = None) -> Minima:
    """Minimise every deviance. Where local minima are likely, try several starts."""
    every = np.arange(objective.m)
    deviations = _RESTARTS[start is None :]
    with np.errstate(all="ignore"):
        best = _descend(objective, start or objective.cold_start(_RESTARTS[0], every), every)
        if len(folds := np.flatnonzero(_is_doubtful(objective, best))):
            for deviation in deviations:
                other = _descend(objective, objective.cold_start(deviation, folds), folds)
                # Convergence settles a tie.
                margin = 1e-7 * np.where(other.converged > best.converged[folds], -1, 1)
                better = ~(other.deviance >= best.deviance[folds] - margin)
                better &= np.isfinite(other.deviance)
                for ours, theirs in zip(best, other, strict=True):
                    ours[folds[better]] = theirs[better]
    return best


def lifted(design: RandomDesign, parameters: Array) -> Array:
    """Parameters moved off any zero standard deviation, where the gradient always vanishes."""
    parameters = parameters.copy()
    own = parameters[:, : design.n_parameters]
    low = design.is_diagonal & (abs(own) < _LIFT)
    own[low] = np.copysign(_LIFT, own[low])
    return parameters


def hessian_at(objective: Objective, parameters: Array, steps: Array, central: bool) -> Array:
    """The Hessian of the first training set's deviance, by differences of the gradient."""
    shifts = np.diag(steps)
    points = parameters + np.vstack([shifts, -shifts if central else 0 * steps])
    size = max(1, 2**17 // objective.design.footprint)
    parts = np.split(points, range(size, len(points), size))
    with np.errstate(all="ignore"):
        slopes = np.vstack([objective(part, np.zeros(len(part), dtype=int))[1] for part in parts])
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
    weak = design.is_diagonal & (design.levels < _FEW_LEVELS) & ~(abs(own) > 4 * errors)
    doubtful = ~minima.converged | weak.any(axis=1)

    # A vanished variance is a minimum only if the deviance rises away from it.
    vanished = design.is_diagonal & (abs(own) < 1e-3)
    if len(folds := np.flatnonzero(vanished.any(axis=1) & ~doubtful)):
        probe = minima.parameters[folds]
        probe[:, :k][vanished[folds]] = 1e-3
        slopes = objective(probe, folds)[1][:, :k]
        doubtful[folds] = (vanished[folds] & (slopes < -1e-6)).any(axis=1)
    return doubtful


def _descend(objective: Objective, start: Start, folds: Array) -> Minima:
    """Each round evaluates one trial point for every search still running."""
    point, inverse = start.parameters.copy(), start.inverse.copy()
    height, slope = objective(point, folds)
    converged = np.zeros(len(folds), dtype=bool)
    damping, rates = np.ones(len(folds)), np.ones((2, len(folds)))
    last_size = np.full(len(folds), np.nan)
    live = np.flatnonzero(np.isfinite(height) & np.isfinite(slope).all(axis=1))
    for _ in range(_MOST_EVALUATIONS):
        step = -np.einsum("mij,mj->mi", inverse[live], slope[live])
        fall = -_dot(step, slope[live])
        size = np.sqrt(abs(fall) / 2)

        # Steps shrink geometrically, so what remains after this one is its size times the rate.
        # The slower of the last two rates guards against one lucky step.
        rates[:, live] = rates[1, live], np.fmin(size / last_size[live], 1)
        last_size[live] = size
        done = size * np.maximum(rates[:, live].max(axis=0), 0.01) < TOLERANCE
        point[live[done]] += step[done]
        height[live[done]] -= fall[done] / 2
        stalled = damping[live] < 1e-8  # rounding hides whatever descent is left
        converged[live] = done | (stalled & (size < 1e-3))
        going = ~done & ~stalled
        live, step, size = live[going], step[going], size[going]
        if not len(live):
            break

        step *= (damping[live] * np.minimum(1, _LONGEST_STEP / abs(step).max(axis=1)))[:, None]
        new_height, new_slope = objective(point[live] + step, folds[live])
        before, after = _dot(step, slope[live]), _dot(step, new_slope)
        rise = new_height - height[live]
        short = (-before < 2 * _SHORT_STEP**2) & (abs(rise) < 0.01)
        rise = np.where(short, (before + after) / 2, rise)
        taken = (rise < 1e-4 * before) & np.isfinite(after)
        # The minimum of the parabola through both heights and the first slope.
        shrink = np.clip(np.nan_to_num(-before / (2 * (rise - before))), 0.1, 0.5)
        damping[live] = np.where(taken, 1, damping[live] * shrink)

        moved = live[taken]
        inverse[moved] = _updated(inverse[moved], step[taken], new_slope[taken] - slope[moved])
        point[moved] += step[taken]
        height[moved], slope[moved] = new_height[taken], new_slope[taken]
    return Minima(point, inverse, height, converged)


def _updated(inverse: Array, step: Array, change: Array) -> Array:
    """The BFGS update. Where the deviance is concave, the next step along this one is longer."""
    curvature = _dot(step, change)
    pulled = np.einsum("mij,mj->mi", inverse, change)
    squared = step[:, :, None] * step[:, None, :]
    mixed = pulled[:, :, None] * step[:, None, :]
    stretch = 1 + _dot(change, pulled) / curvature
    update = (stretch[:, None, None] * squared - mixed - mixed.mT) / curvature[:, None, None]
    if (concave := ~(curvature > 1e-12 * np.sqrt(_dot(step, step) * _dot(change, change)))).any():
        held = np.linalg.pinv(inverse[concave], hermitian=True)
        stiffness = np.einsum("mi,mij,mj->m", step[concave], held, step[concave])
        update[concave] = 3 * squared[concave] / stiffness[:, None, None]
    return inverse + update


def _dot(left: Array, right: Array) -> Array:
    return np.einsum("mi,mi->m", left, right)
