"""Ways of resampling."""

from abc import ABC, abstractmethod
from typing import ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.contract.criteria import Criterion, SplitScores
from cvkit.contract.folds import Folds
from cvkit.contract.units import Spread, Units


class Combined(NamedTuple):
    """A scheme's estimate of a criterion, and the optimism that it took from the full sample's."""

    value: float
    optimism: float | None = None


class Scheme(ABC):
    """A way of splitting rows, to pass as ``folds=``. Only `folds` is required.

    Attributes:
        holds_out_clusters: Whether ``clusters=`` are kept whole. If so, cvkit checks that they
            are, and a mixed model predicts without their effects.
        has_interval: Whether `spread` can be trusted for an interval although the splits do not
            partition the rows.
    """

    holds_out_clusters: ClassVar[bool] = True
    has_interval: ClassVar[bool] = False

    @abstractmethod
    def folds(self, frame: pd.DataFrame, units: Units, rng: np.random.Generator) -> Folds:
        """Split the rows of ``frame``, by position. Take anything random from ``rng``.

        ``frame`` holds the rows that the model used, with the user's index and columns.
        """

    def describe(self, folds: Folds, units: Units) -> str:
        """What a summary says of these folds."""
        return f"{len(folds):,} splits by {type(self).__name__}"

    def inner_folds(
        self, frame: pd.DataFrame, units: Units, rng: np.random.Generator, k: int | str | None
    ) -> Folds | None:
        """Split one training set, for a step that tunes; None leaves that to k-fold.

        ``k`` is the number of folds that the step asked for, ``"loo"``, or None. Copies of a row
        share a cluster in ``units``.
        """
        return None

    def rescoring(self, criterion: Criterion) -> tuple[Literal["all", "training", "left_out"], ...]:
        """The rows on which `combine` needs each split's score. It may refuse the criterion."""
        return ("all", "training") if criterion.combine else ()

    def combine(self, scores: SplitScores) -> Combined:
        """The estimate. By default it scores all the held-out predictions together."""
        combine = scores.criterion.combine
        return Combined(scores.held_out() if combine is None else float(combine(scores)))

    def spread(
        self, values: Array, rows: Array, frame: pd.DataFrame, units: Units
    ) -> Spread | None:
        """The uncertainty of the mean of ``values``, the loss or influence of each tested row."""
        return units.spread(values, rows)
