"""What a search needs from a deviance, and the derivatives that follow from it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from cvkit import kit
from cvkit.kit import Array
from cvkit_mixed.engine.bfgs import Minima, Start
from cvkit_mixed.engine.design import RandomDesign

BATCH_CELLS = 2**17  # arrays of this size stay in the cache
FEW_LEVELS = 50  # with fewer, chance alone can give a deviance several minima
LIFT = 0.2  # far enough from zero for the gradient to tell which way a variance should go

Evaluate: TypeAlias = Callable[[Array, Array], tuple[Array, Array]]
Profiled: TypeAlias = Callable[[Array, Array], Array]


class Objective(ABC):
    """The deviances of ``m`` training sets. Covariance parameters come first.

    Attributes:
        widest: The standard deviation beyond which the deviance tends to have several minima.
        has_exact_profile: Whether `profiles` gives the deviance itself.
        is_smooth: Whether the deviance has no jumps. At a jump a search stops, but at no optimum.
    """

    design: RandomDesign
    m: int
    widest = np.inf
    has_exact_profile = True
    is_smooth = True

    @abstractmethod
    def __call__(self, parameters: Array, folds: Array) -> tuple[Array, Array]:
        """The deviance and gradient of some training sets; NaN where it cannot be evaluated."""

    def typical_weight(self, parameters: Array) -> float:
        """The information that an average row holds on its linear predictor."""
        return 1.0

    def nuisance_doubts(self, minima: Minima) -> Array:
        """Whether parameters besides the covariances may have a better minimum elsewhere."""
        return np.zeros(len(minima.parameters), dtype=bool)

    def profiles(self, parameters: Array, folds: Array) -> list[Profiled]:
        """The deviance alone, with the best coefficients for each covariance.

        That is one exact function, or else approximations. Their second argument indexes
        ``folds``, whose best parameters so far are ``parameters``.
        """
        return [lambda points, places: self(points, folds[places])[0]]

    def start_at(self, own: Array, folds: Array) -> tuple[Evaluate, Start]:
        """Searches from the covariance parameters ``own`` that owe nothing else to any fit.

        Search ``i`` is on the training set ``folds[i]``, which may be named more than once.
        """
        inverse = np.tile(self.design.rough_inverse, (len(folds), 1, 1))
        return lambda parameters, searches: self(parameters, folds[searches]), Start(own, inverse)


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
