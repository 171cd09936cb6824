"""The fast path of a model's plugin, and the solver of a model with no predictors."""

from dataclasses import replace

import numpy as np

from cvkit.common.arrays import Array
from cvkit.contract.folds import Folds
from cvkit.contract.kinds import Kind
from cvkit.contract.response import Response
from cvkit.contract.solver import FoldSolver, Grouping, Solution
from cvkit.fitting.on_rows import ModelOnRows
from cvkit.models.claimed import ClaimedModel


def fast_solver(whole: ModelOnRows) -> FoldSolver | None:
    """The plugin's fast path for these rows, if it has one and may use it."""
    model, options = whole.model, whole.options
    if options.method == "refit" or not whole.is_unchanged:
        return None
    solver = model.binding.fold_solver(
        model.template,
        model.data if whole.rows is None else whole.data,
        options.method == "approximate",
        *options.effects,
        whole.clusters,
    )
    return _Reoriented(solver, model) if solver and model.swaps_classes else solver


class _Reoriented(FoldSolver):
    """A fast path whose model takes the first class for the event."""

    def __init__(self, solver: FoldSolver, model: ClaimedModel) -> None:
        self._solver, self._model, self._oriented = solver, model, model.oriented
        for name in ("method", "coefficient_names", "refits", "closed_form", "takes_counts"):
            setattr(self, name, getattr(solver, name))

    def solve(self, folds: Folds) -> Solution:
        solution, oriented = self._solver.solve(folds), self._oriented
        held_out = solution.held_out
        return solution._replace(
            predict=lambda kind, block: oriented(kind, solution.predict(kind, block)),
            held_out=None if held_out is None else lambda kind: oriented(kind, held_out(kind)),
        )

    def batch_size(self, folds: Folds) -> int:
        return self._solver.batch_size(folds)

    def grouping(self, folds: Folds) -> Grouping | None:
        if (found := self._solver.grouping(folds)) is None:
            return None
        return found._replace(solver=lambda group: _Reoriented(found.solver(group), self._model))

    def fitted(self, kind: Kind) -> Array | None:
        values = self._solver.fitted(kind)
        return None if values is None else self._oriented(kind, values)


def without_predictors(whole: ModelOnRows) -> ModelOnRows | None:
    """The plugin's own model with no predictors, if it has one."""
    model = whole.model
    if model.info.baseline is None:
        return None
    template = model.info.baseline()
    info = replace(model.info, template=template, formula=None, fit=None, factors=())
    null = replace(model, info=info, template=template, given=None)
    return ModelOnRows.of(null, whole.units, whole.options._replace(method="auto"))


class ResponseBaseline(FoldSolver):
    """What the response itself says of a model with no predictors, such as the training mean."""

    takes_counts = True

    def __init__(self, response: Response, frequencies: Array | None) -> None:
        self._response = response
        self._frequencies = np.ones(len(response.values)) if frequencies is None else frequencies
        everything = Folds.from_tests(len(response.values), [np.empty(0, dtype=np.intp)])
        found = response.baseline(everything, self._frequencies)
        self.kind, self._full = found and found[0], found and found[1]

    def _constants(self, folds: Folds) -> Array:
        found = self._response.baseline(folds, self._frequencies)
        assert found is not None
        return found[1]

    def batch_size(self, folds: Folds) -> int:
        return len(folds) if folds.trains is None else super().batch_size(folds)

    def solve(self, folds: Folds) -> Solution:
        constants = self._constants(folds)
        return Solution(
            lambda kind, block: constants[:, None].repeat(block.stop - block.start, axis=1),
            lambda kind: constants[folds.owner],
        )

    def fitted(self, kind: Kind) -> Array | None:
        return None if self._full is None else self._full.repeat(len(self._frequencies), axis=0)
