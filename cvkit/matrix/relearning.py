"""The solver of a matrix model whose terms learn from the training rows."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from cvkit.common.arrays import Array
from cvkit.contract.description import Effects
from cvkit.contract.folds import Folds
from cvkit.contract.solver import FoldSolver, Grouping
from cvkit.formulas.predictors import Predictors
from cvkit.formulas.spans import knots_of, span_codes
from cvkit.formulas.transforms import Knots
from cvkit.matrix.fit import MatrixFit
from cvkit.matrix.refitter import ArrayRefitter

_SMALLEST_GROUP = 4  # a group costs a fit and a fast path, and so about this many refits


class Relearner(ArrayRefitter):
    """Refits each split, but gives splits whose designs span one space to that design's fast path.

    Args:
        fast_path: Given the rows from which the terms learn, or None for all, the fast path of
            that design on ``rows``, if it has one.
    """

    def __init__(
        self,
        fit_rows: Callable[[Array | None], MatrixFit],
        rows: Array | None,
        effects: Effects,
        predictors: Predictors,
        fast_path: Callable[[Array | None], FoldSolver | None],
    ) -> None:
        super().__init__(fit_rows, rows, effects)
        self._predictors, self._fast_path = predictors, fast_path
        self._last: tuple[Folds, Array | None] | None = None

    @cached_property
    def _typical(self) -> FoldSolver | None:
        return self._fast_path(None)

    @cached_property
    def _knots(self) -> list[Knots] | None:
        return knots_of(self._predictors)

    def grouping(self, folds: Folds) -> Grouping | None:
        if len(folds) < 5 * _SMALLEST_GROUP or self._knots is None:  # the checks would not pay
            return None
        if self._last is None or self._last[0] is not folds:
            self._last = folds, span_codes(self._knots, self._rows, folds)
        codes = self._last[1]
        if codes is None or (codes.max() + 1) * _SMALLEST_GROUP > len(folds):
            return None
        if self._typical is None or (folds.repeats_rows and not self._typical.takes_counts):
            return None
        return Grouping(codes, self._solver, self._typical)

    def _solver(self, group: Folds) -> FoldSolver:
        if not self._knots:
            return self._typical or self
        if len(group) < _SMALLEST_GROUP:
            return self
        train = group.train(0)
        try:
            return self._fast_path(train if self._rows is None else self._rows[train]) or self
        except (ValueError, np.linalg.LinAlgError):  # refitting will name the split that fails
            return self
