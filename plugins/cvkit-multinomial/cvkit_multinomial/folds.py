"""Exact fits for many splits at once, iterated together from the full fit."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from cvkit import Folds, Solution
from cvkit.kit import (
    Array,
    Basis,
    Downdates,
    IteratedSolver,
    Kind,
    Preconditioner,
    Series,
    blocks,
    own_products,
)
from cvkit_multinomial.cumulative import Cumulative
from cvkit_multinomial.cumulative_series import CumulativeSeries
from cvkit_multinomial.latent import Bounded
from cvkit_multinomial.likelihood import Likelihood
from cvkit_multinomial.softmax import Softmax


class ClassFolds(IteratedSolver):
    """Each split starts at the full fit, preconditioned by the information of its training rows.

    Args:
        likelihood: Of all rows, on ``basis.matrix``. Every class must occur.
        parameters: Its maximum.
        information: Its information there, which must be positive definite.
        report: Turns the design's coefficients, (m, equations, p), and the other parameters,
            (m, others), into what users see.
        approximate: Whether to stop after one Newton step.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        basis: Basis,
        parameters: Array,
        information: Array,
        report: Callable[[Array, Array], Array],
        approximate: bool,
    ) -> None:
        super().__init__(basis, parameters, information, approximate)
        self._likelihood, self._report = likelihood, report

    def series(self) -> Series | None:
        likelihood, basis = self._likelihood, self.basis
        if isinstance(likelihood, Softmax):
            derivatives = likelihood.expansion(self.parameters)
            return Series(basis.matrix, basis.whitener, self.whitener, derivatives)
        if isinstance(likelihood, Cumulative) and isinstance(likelihood.latent, Bounded):
            return CumulativeSeries(likelihood, self.parameters, basis, self.whitener)
        return None

    def series_pays(self, folds: Folds) -> bool:
        if isinstance(self._likelihood, Cumulative):  # two predictors, which read the class too
            return not self.approximate and Series.pays(folds, len(self.parameters) + 1, 2)
        return super().series_pays(folds)

    def alike(self, rows: Array) -> Array:
        own = self._likelihood.take(rows)
        return np.column_stack([own.X, own.y, *([] if own.offset is None else [own.offset])])

    def iterated_together(self, folds: Folds) -> int:
        if folds.trains is not None:  # each split's probabilities of all rows are held at once
            return max(1, 2 * super().iterated_together(folds) // self._likelihood.count)
        size = len(self.parameters)
        rows = min(self._likelihood.rank * max(int(folds.sizes.max()), 1), size)
        return max(1, min(4096 if self.approximate else 512, 2**21 // (rows * size)))

    def fitted(self, kind: Kind) -> Array:
        with np.errstate(all="ignore"):
            return self._likelihood.predict(self.parameters[None])[0]

    def preconditioner(self, folds: Folds) -> Preconditioner:
        likelihood, size = self._likelihood, len(self.parameters)
        roots, of_roots, grams = np.empty((0, size)), folds, None
        if folds.trains is not None:
            parts = [likelihood.total_derivatives(self.parameters, rows) for rows in folds.trains]
            scores, informations = (np.array(each) for each in zip(*parts, strict=True))
            grams = self.information - informations
        elif folds.sizes.max() * likelihood.rank <= max(1, size // 2):  # downdate by rows
            scores, roots = likelihood.take(folds.rows).row_derivatives(self.parameters)
            scores, roots = -folds.sums(scores), roots.reshape(-1, size)
            of_roots = Folds(len(roots), np.arange(len(roots)), folds.bounds * likelihood.rank)
        else:
            parts = [likelihood.total_derivatives(self.parameters, rows) for rows in folds]
            removed, grams = (np.array(each) for each in zip(*parts, strict=True))
            scores = -removed
        downdates = Downdates(roots, None, self.information, self.whitener, of_roots, grams)
        loses_class = (folds.training_sums(self._indicators) < 0.5).any(axis=1)
        return Preconditioner(
            downdates.solve, downdates.unsafe | loses_class | self.loses_rank(folds), scores
        )

    @cached_property
    def _indicators(self) -> Array:
        return np.eye(self._likelihood.count)[self._likelihood.y]

    def scores(self, folds: Folds, parameters: Array, splits: Array) -> Array:
        likelihood, total = self._likelihood, np.zeros(parameters.shape)
        width = min(max(len(splits), 8) * likelihood.rank, 512)
        for block in blocks(folds.n, width):
            weigh = partial(folds.weigh, block=block, splits=splits)
            total += likelihood.take(block).scores(parameters, weigh)
        return total

    def solution(self, folds: Folds, parameters: Array, declined: Array) -> Solution:
        likelihood = self._likelihood
        coefficients, others = likelihood.unpack(parameters)
        # Thresholds that have crossed give negative probabilities.
        declined = declined | (np.diff(others, axis=0, prepend=0) <= 0).any(axis=0)

        def held_out(kind: Kind) -> Array:
            eta = np.array([own_products(likelihood.X, folds, each) for each in coefficients])
            if likelihood.offset is not None:
                eta += likelihood.offset[folds.rows]
            return likelihood.probabilities(eta, others[:, folds.owner]).T

        def reported() -> Array:
            on_design = self.basis.to_design(coefficients.swapaxes(1, 2))
            return self._report(on_design.transpose(2, 0, 1), others.T)

        return Solution(
            lambda kind, block: likelihood.take(block).predict(parameters),
            held_out,
            reported,
            declined,
        )
