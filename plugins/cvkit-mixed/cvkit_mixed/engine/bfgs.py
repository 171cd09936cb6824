"""Minimising many deviances at once, each by BFGS with its own line search."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cvkit.kit import Array
from cvkit_mixed.engine.stacks import diagonals

_MOST_EVALUATIONS = 400
_MOST_REJECTIONS = 40  # a search with so many is circling a jump in the deviance
_LONGEST_STEP = 1.5
_SHORT_STEP = 0.02  # in standard errors; below it, slopes are more exact than deviances


class Start(NamedTuple):
    """Parameters, (m, k), and a guess at the inverse of the deviance's Hessian, (m, k, k)."""

    parameters: Array
    inverse: Array

    def take(self, folds: Array) -> "Start":
        """The start of some training sets."""
        return Start(self.parameters[folds], self.inverse[folds])


class Minima(NamedTuple):
    """Where each search stopped, and whether it is known to have had only one minimum."""

    parameters: Array
    inverse: Array
    deviance: Array
    converged: Array
    unimodal: Array

    @property
    def errors(self) -> Array:
        """Rough standard errors of the parameters."""
        return np.sqrt(2 * diagonals(self.inverse))


def descend(
    evaluate: Callable[[Array, Array], tuple[Array, Array]], start: Start, tolerance: float
) -> Minima:
    """Each round evaluates one trial point for every search still running.

    Args:
        evaluate: ``(parameters, searches) -> (deviances, gradients)``, NaN where undefined.
        start: Where each search starts.
        tolerance: The error that may be left, in standard errors.
    """
    m = len(start.parameters)
    point, inverse = start.parameters.copy(), start.inverse.copy()
    deviance, gradient = evaluate(point, np.arange(m))
    converged = np.zeros(m, dtype=bool)
    damping, rates = np.ones(m), np.ones((2, m))
    last_size, rejections = np.full(m, np.nan), np.zeros(m, dtype=int)
    live = np.flatnonzero(np.isfinite(deviance) & np.isfinite(gradient).all(axis=1))
    for _ in range(_MOST_EVALUATIONS):
        step = -np.einsum("mij,mj->mi", inverse[live], gradient[live])
        decrement = -_dot(step, gradient[live])
        size = np.sqrt(abs(decrement) / 2)

        # Steps shrink geometrically, so what remains after this one is its size times the rate.
        # The slower of the last two rates guards against one lucky step.
        rates[:, live] = rates[1, live], np.fmin(size / last_size[live], 1)
        last_size[live] = size
        done = size * np.maximum(rates[:, live].max(axis=0), 0.01) < tolerance
        # A point that is near enough already stays, so that its evaluation can serve again.
        finishes = done & (size >= tolerance)
        point[live[finishes]] += step[finishes]
        deviance[live[finishes]] -= decrement[finishes] / 2
        # Rounding may hide whatever descent is left.
        stalled = (damping[live] < 1e-8) | (rejections[live] > _MOST_REJECTIONS)
        converged[live] = done | (stalled & (size < 1e-3))
        going = ~done & ~stalled
        live, step, size = live[going], step[going], size[going]
        if not len(live):
            break

        step *= (damping[live] * np.minimum(1, _LONGEST_STEP / abs(step).max(axis=1)))[:, None]
        new_deviance, new_gradient = evaluate(point[live] + step, live)
        first_slope, last_slope = _dot(step, gradient[live]), _dot(step, new_gradient)
        rise = new_deviance - deviance[live]
        short = (-first_slope < 2 * _SHORT_STEP**2) & (abs(rise) < 0.01)
        rise = np.where(short, (first_slope + last_slope) / 2, rise)
        taken = (rise < 1e-4 * first_slope) & np.isfinite(last_slope)
        # The minimum of the parabola through both deviances and the first slope.
        shrink = np.clip(np.nan_to_num(-first_slope / (2 * (rise - first_slope))), 0.1, 0.5)
        damping[live] = np.where(taken, 1, damping[live] * shrink)

        rejections[live] += ~taken
        moved = live[taken]
        inverse[moved] = _updated(
            inverse[moved], step[taken], new_gradient[taken] - gradient[moved]
        )
        point[moved] += step[taken]
        deviance[moved], gradient[moved] = new_deviance[taken], new_gradient[taken]
    return Minima(point, inverse, deviance, converged, np.zeros(m, dtype=bool))


def distances(gradients: Array, inverse: Array) -> Array:
    """``sqrt(g' inv(H) g / 2)``: how far each point is from its minimum, in standard errors."""
    return np.sqrt(abs(_dot(gradients, (inverse @ gradients[..., None])[..., 0])) / 2)


def _updated(inverse: Array, step: Array, change: Array) -> Array:
    """The BFGS update. Where the deviance is concave, the next step along this one is longer."""
    curvature = _dot(step, change)
    mapped = np.einsum("mij,mj->mi", inverse, change)
    squared = step[:, :, None] * step[:, None, :]
    mixed = mapped[:, :, None] * step[:, None, :]
    stretch = 1 + _dot(change, mapped) / curvature
    update = (stretch[:, None, None] * squared - mixed - mixed.mT) / curvature[:, None, None]
    if (concave := ~(curvature > 1e-12 * np.sqrt(_dot(step, step) * _dot(change, change)))).any():
        hessian = np.linalg.pinv(inverse[concave], hermitian=True)
        believed = np.einsum("mi,mij,mj->m", step[concave], hessian, step[concave])
        update[concave] = 3 * squared[concave] / believed[:, None, None]
    return inverse + update


def _dot(left: Array, right: Array) -> Array:
    return np.einsum("mi,mi->m", left, right)
