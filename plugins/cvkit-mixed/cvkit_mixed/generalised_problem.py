"""What all estimators of a generalised mixed model share."""

from collections.abc import Sequence

import numpy as np

from cvkit.kit import Array, Basis
from cvkit_mixed.engine.grouping import Grouping
from cvkit_mixed.engine.observations import Observations
from cvkit_mixed.families import MixedFamily, Responses
from cvkit_mixed.problems import Problem

# A standardised coefficient with a larger variance than this is running off to infinity.
_UNBOUNDED = 1e4


class GeneralisedProblem(Problem):
    """A mixed model for a response that is not normal.

    Attributes:
        rows: The fixed part of the model.
        weights: The prior weights, (n, 1).
    """

    def __init__(
        self, basis: Basis, groupings: Sequence[Grouping], responses: Responses, family: MixedFamily
    ) -> None:
        super().__init__(basis, groupings, responses, family)
        y, offset = responses.y[:, None], responses.offset[:, None]
        if not y.any() or (family.name == "Binomial" and (y == 1).all()):
            raise ValueError(
                f"The response is {y[0, 0]:g} in every row, so no coefficient has a finite "
                "estimate. Check how it is coded or, if this is a fold, pass stratify=True."
            )
        self.rows = Observations(self.X, y, offset if offset.any() else None, family.likelihood)
        self.weights = responses.weights[:, None]

    @staticmethod
    def is_bounded(total_variance: Array) -> Array:
        """Whether folds whose coefficients have this total variance are far from separation."""
        return total_variance < _UNBOUNDED / 10

    def diverging(self) -> Array | None:
        covariance = self.full.covariance
        if np.trace(covariance) < _UNBOUNDED:
            return None
        values, vectors = np.linalg.eigh(np.nan_to_num(covariance))
        return vectors[:, values >= min(_UNBOUNDED, values[-1])].sum(axis=1)
