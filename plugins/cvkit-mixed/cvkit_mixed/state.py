"""What a fit knows of its random effects, in the user's own columns and levels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cvkit.kit import Array
from cvkit_mixed.inflation import InflationEstimate
from cvkit_mixed.problems import Problem
from cvkit_mixed.terms import RandomFactor

_VANISHED = 1e-5  # a covariance parameter this small is zero, up to the optimiser's tolerance


class FactorEstimate(NamedTuple):
    """One grouping factor.

    Attributes:
        learned: What each of its terms learned from the training rows.
        place: For each of the factor's codes, and last for -1, its row of ``effects`` or -1.
        effects: The modes of the levels seen in training, (levels, q).
        root: Times its transpose, the covariance of a level's effects.
        singular: Whether that covariance is on the boundary.
    """

    factor: RandomFactor
    learned: Sequence[Any]
    place: Array
    effects: Array
    root: Array
    singular: bool

    @classmethod
    def of(
        cls,
        problem: Problem,
        number: int,
        factor: RandomFactor,
        seen: Array,
        learned: Sequence[Any],
    ) -> "FactorEstimate":
        """The problem's factor ``number``, whose levels have the codes ``seen``."""
        design, fits = problem.design, problem.full.fits
        transform = design.groupings[number].transform
        root = design.roots(fits.parameters * (abs(fits.parameters) > _VANISHED))[number][0]
        effects = fits.effects()[0, 0, design.slots[number]] @ transform.T
        place = np.full(len(factor.labels) + 1, -1)
        place[seen] = np.arange(len(seen))  # copies of a level have equal effects
        singular = bool(np.linalg.svd(root, compute_uv=False)[-1] < 1e-4)
        return cls(
            factor, learned, place, effects, transform @ root * np.sqrt(fits.scale[0]), singular
        )

    def columns(self, rows: Array, frame: pd.DataFrame | None) -> Array:
        """``Z`` on the model's own rows, or on a frame from elsewhere."""
        pairs = zip(self.factor.terms, self.learned, strict=True)
        if frame is None:
            return np.hstack([term.on_rows(rows, learned) for term, learned in pairs])
        return np.hstack([term.on_frame(frame, learned) for term, learned in pairs])


class State(NamedTuple):
    """The ``state`` of a mixed model's estimate."""

    problem: Problem
    factors: Sequence[FactorEstimate]
    inflation: InflationEstimate | None = None

    @property
    def scale(self) -> float:
        """The residual variance of a row of weight one, or the dispersion."""
        return float(self.problem.dispersion(self.problem.full.fits)[0])

    def logit(self, rows: Array, frame: pd.DataFrame | None) -> Array | None:
        """That of an extra zero in each row, if the model has them."""
        if self.inflation is None:
            return None
        coefficients = self.problem.inflation_coefficients(self.problem.full.fits)[0]
        return self.inflation.design(rows, frame) @ coefficients
