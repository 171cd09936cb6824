"""Fitting the path to all rows and to each split, and scoring it."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

import cvkit
from cvkit.kit import Array
from cvkit_elastic_net.curve import Curve, SplitFit, SplitPaths, is_squared_error, matrix_fit
from cvkit_elastic_net.problem import NullModel, Penalties, Problem
from cvkit_elastic_net.solvers import solver_for


class Tuned(NamedTuple):
    """The penalties from the largest down, the path of all rows, and the cross-validated curve."""

    penalties: Array
    path: Array
    curve: Curve


class Tuner:
    """The penalties of one training set, and its fits at them.

    Args:
        penalties: How many to use, or their values from the largest down.
    """

    def __init__(
        self,
        training: cvkit.Training,
        l1_ratio: float,
        penalties: int | tuple[float, ...],
        keep: tuple[str, ...],
    ) -> None:
        self._training, self._l1_ratio = training, l1_ratio
        self.problem = Problem.of(training.design(), training.name, keep)
        self._solver = solver_for(self.problem, l1_ratio)
        if isinstance(penalties, int):
            null = self._solver.null_model()
            self.values = _penalty_grid(self.problem, null, l1_ratio, penalties)
        else:
            self.values = np.array(penalties)
        self._penalties = Penalties(self.values * l1_ratio, self.values * (1 - l1_ratio))

    def path(self) -> Array:
        """The coefficients of all rows: (penalties, columns)."""
        return next(self._solver.paths(self._penalties))

    def tune(self, folds: cvkit.Folds, *, relearn: bool, plain_se: bool, every_se: bool) -> Tuned:
        """Cross-validate every penalty.

        Args:
            relearn: Whether each split learns terms such as splines from its own training rows.
            plain_se: Whether the standard error of independent, unweighted rows will do.
            every_se: Whether each penalty needs a standard error, and not just the best.
        """
        training, problem = self._training, self.problem
        takes_shortcuts = training.method != "refit"
        if takes_shortcuts and not relearn:
            paths = self._solver.paths(self._penalties, folds)
            whole = next(paths)
            fits: Iterable[SplitFit] = (SplitFit(problem.X, path) for path in paths)
        else:
            whole = self.path()
            fits = (self._refit(folds.train(split), relearn) for split in range(len(folds)))
        if not relearn and len(folds) * problem.X.shape[1] < len(folds.rows):
            fits = list(fits)  # their coefficients take less memory than their predictions
        is_quick = takes_shortcuts and plain_se and is_squared_error(training)
        splits = SplitPaths(training, problem, folds, fits, len(self.values))
        with np.errstate(all="ignore"):
            curve = splits.squared_error_curve() if is_quick else splits.scored_curve(every_se)
        return Tuned(self.values, whole, curve)

    def _refit(self, rows: Array, relearn: bool) -> SplitFit:
        problem = self.problem
        if relearn:
            trained = np.bincount(rows, minlength=len(problem.y)) > 0
            X = matrix_fit(self._training.with_rows(trained)).whole
            assert X is not None
            problem = replace(problem, X=X)
        solver = solver_for(problem.on_rows(rows), self._l1_ratio)
        return SplitFit(problem.X, next(solver.paths(self._penalties)))


def _penalty_grid(problem: Problem, null: NullModel, l1_ratio: float, count: int) -> Array:
    """Penalties that fall evenly on a log scale, from the null model to almost no shrinkage.

    The lasso part is measured against the scores, which have the response's units. The ridge
    part is measured against the curvature. The grid ends where both parts are negligible.
    """
    ratio = 1e-2 if problem.is_wide else 1e-4
    if l1_ratio == 0 or null.largest_score == 0:
        # No eigenvalue exceeds the Hessian's trace, so this shrinks every slope a hundredfold.
        largest = 100 * null.curvature * max(problem.penalised.sum(), 1)
    else:
        largest = null.largest_score / l1_ratio
    smallest = ratio * largest
    if l1_ratio < 1:
        smallest = min(smallest, ratio * null.curvature / (1 - l1_ratio))
    return np.geomspace(largest, smallest, count)
