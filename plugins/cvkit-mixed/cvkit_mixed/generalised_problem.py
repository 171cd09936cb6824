"""What all estimators of a binomial or Poisson mixed model share."""

from collections.abc import Sequence

import numpy as np

from cvkit import note
from cvkit.kit import Array
from cvkit_mixed.engine.design import Grouping
from cvkit_mixed.engine.laplace import Observations
from cvkit_mixed.families import Family, Outcome
from cvkit_mixed.problems import Problem

# A standardised coefficient with a larger variance than this is running off to infinity.
_UNBOUNDED = 1e4


class GeneralisedProblem(Problem):
    """A mixed model for a binomial or Poisson response.

    Attributes:
        rows: The fixed part of the model.
        weights: The prior weights, (n, 1).
    """

    def __init__(
        self, X: Array, groupings: Sequence[Grouping], outcome: Outcome, family: Family
    ) -> None:
        super().__init__(X, groupings, outcome, family)
        y, offset = outcome.y[:, None], outcome.offset[:, None]
        if not y.any() or (family.name == "Binomial" and (y == 1).all()):
            raise ValueError(
                f"The response is {y[0, 0]:g} in every row, so no coefficient has a finite "
                "estimate. Check how it is coded, or stratify the folds."
            )
        self.rows = Observations(self.X, y, offset if offset.any() else None, family.likelihood)
        self.weights = outcome.weights[:, None]

    @staticmethod
    def is_bounded(total_variance: Array) -> Array:
        """Whether folds whose coefficients have this total variance are far from separation."""
        return total_variance < _UNBOUNDED / 10

    def note_separation(self, covariance: Array, names: Sequence[str]) -> None:
        """Name the coefficients that have no finite estimate, if there are any."""
        if not np.trace(covariance) < _UNBOUNDED:
            direction = self.transform @ np.linalg.eigh(np.nan_to_num(covariance))[1][:, -1]
            shares = abs(direction) * np.linalg.norm(np.linalg.pinv(self.transform), axis=0)
            involved = [name for name, s in zip(names, shares, strict=True) if s > shares.max() / 5]
            note(
                f"The response is separated by {', '.join(involved)}, so those coefficients have "
                "no finite estimate. Some predictions are at their limit, which makes log_score "
                "and deviance arbitrary.",
                warn=True,
            )
