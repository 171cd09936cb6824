"""Exact fits for many splits at once, iterated together from the full fit."""

from collections.abc import Callable
from functools import partial

import numpy as np

from cvkit import Folds, FoldSolver, Solution
from cvkit.kit import Array, Basis, Downdates, Kind, blocks, own_products, solve_together, whiten
from cvkit_multinomial.likelihood import Likelihood


class ClassFolds(FoldSolver):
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
        self._likelihood, self._basis, self._parameters = likelihood, basis, parameters
        self._information, self._report, self._approximate = information, report, approximate
        self.method = "approximate" if approximate else "exact iteration"

    def batch_size(self, folds: Folds) -> int:
        size, held = len(self._parameters), folds.held
        rows = min(self._likelihood.rank * max(int(held.sizes.max()), 1), size)
        return max(1, min(4096 if self._approximate else 512, 2**21 // (rows * size)))

    def fitted(self, kind: Kind) -> Array:
        with np.errstate(all="ignore"):
            return self._likelihood.predict(self._parameters[None])[0]

    def solve(self, folds: Folds) -> Solution:
        with np.errstate(all="ignore"):
            removed, downdates = self._held_out_derivatives(folds.held)
            declined = downdates.unsafe | self._loses_class_or_rank(folds.held)
            if self._approximate:
                parameters = self._parameters - downdates.solve(removed)
            else:
                parameters, converged = solve_together(
                    partial(self._scores, folds),
                    downdates.solve,
                    np.tile(self._parameters, (len(folds), 1)),
                    first_score=-removed,
                    skip=declined,
                    tolerance=self._tolerance,
                )
                declined = ~converged
        # Thresholds that have crossed give negative probabilities.
        thresholds = self._likelihood.unpack(parameters)[1]
        declined |= (np.diff(thresholds, axis=0, prepend=0) <= 0).any(axis=0)
        return self._solution(folds, parameters, declined)

    @property
    def _tolerance(self) -> float:
        """In standard errors, which shrink as the rows grow."""
        rows, columns = self._basis.matrix.shape
        return 2e-8 * float(np.clip(np.sqrt(rows / columns) / 3, 1, 50))

    def _held_out_derivatives(self, held: Folds) -> tuple[Array, Downdates]:
        """The score of the rows that each split holds out, and its information without them."""
        likelihood, size = self._likelihood, len(self._parameters)
        count = len(held.rows) * likelihood.rank
        of_roots = Folds(count, np.arange(count), held.bounds * likelihood.rank)
        if count and Downdates.by_rows(of_roots, size):
            scores, roots = likelihood.take(held.rows).row_derivatives(self._parameters)
            removed, roots, grams = held.sums(scores), roots.reshape(count, size), None
        else:
            parts = [likelihood.total_derivatives(self._parameters, rows) for rows in held]
            removed, grams = (np.array(each) for each in zip(*parts, strict=True))
            roots = np.empty((0, size))
        whitener = whiten(self._information)
        assert whitener is not None
        return removed, Downdates(roots, None, self._information, whitener, of_roots, grams)

    def _loses_class_or_rank(self, held: Folds) -> Array:
        y, count, basis = self._likelihood.y, self._likelihood.count, self._basis
        gone = np.bincount(held.owner * count + y[held.rows], minlength=len(held) * count)
        loses_class = (gone.reshape(-1, count) == np.bincount(y)).any(axis=1)
        return loses_class | Downdates(basis.matrix, None, basis.gram, basis.whitener, held).unsafe

    def _scores(self, folds: Folds, parameters: Array, splits: Array) -> Array:
        likelihood, total = self._likelihood, np.zeros(parameters.shape)
        width = min(max(len(splits), 8) * likelihood.rank, 512)
        for block in blocks(folds.n, width):
            zero_held = partial(folds.zero_held, block=block, splits=splits)
            total += likelihood.take(block).scores(parameters, zero_held)
        return total

    def _solution(self, folds: Folds, parameters: Array, declined: Array) -> Solution:
        likelihood = self._likelihood
        coefficients, others = likelihood.unpack(parameters)

        def held_out(kind: Kind) -> Array:
            eta = np.array([own_products(likelihood.X, folds, each) for each in coefficients])
            if likelihood.offset is not None:
                eta += likelihood.offset[folds.rows]
            return likelihood.probabilities(eta, others[:, folds.owner]).T

        def reported() -> Array:
            on_design = self._basis.to_design(coefficients.swapaxes(1, 2))
            return self._report(on_design.transpose(2, 0, 1), others.T)

        return Solution(
            lambda kind, block: likelihood.take(block).predict(parameters),
            held_out,
            reported,
            declined,
        )
