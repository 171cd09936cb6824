"""Refitting as a fold solver. Selection is the same solver with a procedure before the fit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Protocol

import numpy as np

from cvkit.common.arrays import Array
from cvkit.contract.folds import Folds, Resamples
from cvkit.contract.kinds import Kind
from cvkit.contract.solver import FoldSolver, Solution
from cvkit.fitting.on_rows import ModelOnRows
from cvkit.models.claimed import ClaimedModel


class Procedure(Protocol):
    """The selection steps of a run. Its ``str`` is what a summary calls it."""

    def prepared(self, whole: ModelOnRows) -> tuple["Procedure", Sequence[ClaimedModel]]:
        """The procedure after work that every fold would repeat, and the models it may choose."""

    def __call__(self, model: ModelOnRows) -> ModelOnRows:
        """Make every choice from these training rows."""


class Refitter(FoldSolver):
    """Fits each split through the hooks, one at a time."""

    method, refits, takes_counts = "refit", True, True

    def __init__(self, whole: ModelOnRows, procedure: Procedure | None = None) -> None:
        self._whole, self._procedure = replace(whole), procedure

    def solve(self, folds: Folds) -> Solution:
        whole, test = self._whole, folds.test(0)
        positions, response = whole.positions, whole.model.response
        trained = positions[folds.train(0)]
        chosen = replace(whole, rows=trained)
        if self._procedure is not None:
            chosen = self._procedure(chosen)
        needs_all = folds.trains is None or isinstance(folds, Resamples)
        in_bulk = needs_all and whole.rows is None and chosen.model.info.predicts_in_bulk

        @cache
        def alone(kind: Kind) -> Array:
            return chosen.predict(kind, positions[test], response)

        @cache
        def everywhere(kind: Kind) -> Array:
            if in_bulk or not len(test):
                return chosen.predict(kind, whole.rows, response)[None]
            others = np.delete(np.arange(folds.n), test)
            values = np.empty((1, folds.n, *alone(kind).shape[1:]))
            values[0, test] = alone(kind)
            rows = trained if folds.trains is None else positions[others]
            values[0, others] = chosen.predict(kind, rows, response)
            return values

        def coefficients() -> list[Mapping[str, float]]:
            estimates = chosen.estimates()
            return [{} if estimates is None else dict(estimates.coefficients.items())]

        return Solution(
            lambda kind, block: everywhere(kind)[:, block],
            lambda kind: everywhere(kind)[0, test] if in_bulk else alone(kind),
            coefficients,
            selections=None if self._procedure is None else [chosen.selection],
        )
