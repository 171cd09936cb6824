"""The model with no predictors, for a plugin that does not supply its own."""

import numpy as np

from cvkit.common.arrays import Array
from cvkit.contract.folds import Folds
from cvkit.contract.protocols import FoldSolver, Kind, Solution
from cvkit.contract.response import Response


class TrainingMean(FoldSolver):
    """Predicts the training rows' mean, or their shares of each class."""

    def __init__(self, response: Response, frequencies: Array | None) -> None:
        self._response = response
        self._weights = np.ones(len(response.values)) if frequencies is None else frequencies

    def batch_size(self, folds: Folds) -> int:
        return len(folds)

    def solve(self, folds: Folds) -> Solution:
        response, weights = self._response, self._weights
        columns = response.values[:, None]
        if response.classes is not None:
            columns = np.eye(len(response.classes))[response.codes]
        weighted = np.column_stack([columns * weights[:, None], weights])
        if folds.trains is None:
            totals = weighted.sum(axis=0) - folds.sums(weighted[folds.rows])
        else:
            totals = np.array([weighted[train].sum(axis=0) for train in folds.trains])
        means = totals[:, :-1] / totals[:, -1:]
        means = means[:, 0] if response.classes is None else means

        def predict(kind: Kind, block: slice) -> Array:
            return means[:, None].repeat(block.stop - block.start, axis=1)

        return Solution(predict, lambda kind: means[folds.owner])
