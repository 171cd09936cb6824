"""Refitting on sliced arrays, for a matrix model that has no faster path."""

from collections.abc import Callable
from functools import cache

from cvkit.common.arrays import Array
from cvkit.contract.description import Effects
from cvkit.contract.folds import Folds
from cvkit.contract.kinds import Kind
from cvkit.contract.solver import FoldSolver, Solution
from cvkit.matrix.fit import MatrixFit


class ArrayRefitter(FoldSolver):
    """Refits each split on sliced arrays, rebuilding only the columns that are learned."""

    method, refits = "refit on arrays", True

    def __init__(
        self, fit_rows: Callable[[Array | None], MatrixFit], rows: Array | None, effects: Effects
    ) -> None:
        self._fit_rows, self._rows, self._effects = fit_rows, rows, effects

    def solve(self, folds: Folds) -> Solution:
        rows, train, test = self._rows, folds.train(0), folds.rows
        fit = self._fit_rows(train if rows is None else rows[train])

        @cache
        def everywhere(kind: Kind) -> Array:
            return fit.predict_rows(rows, kind, self._effects)

        def held_out(kind: Kind) -> Array:
            if folds.trains is None:
                return everywhere(kind)[test]
            return fit.predict_rows(test if rows is None else rows[test], kind, self._effects)

        return Solution(
            lambda kind, block: everywhere(kind)[None, block], held_out, lambda: [fit.parameters()]
        )

    def fitted(self, kind: Kind) -> Array:
        return self._fit_rows(self._rows).predict_rows(self._rows, kind, self._effects)
