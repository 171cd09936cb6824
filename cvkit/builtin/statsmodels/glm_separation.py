"""The fast path of a GLM in which some rows are separated, as by a level with no events.

Those rows' means are at their limit, in the fit to all rows and in the fit to any of them. They add
nothing to the score, so the other rows make a regular problem of lower rank.
"""

from dataclasses import replace

import numpy as np

from cvkit import Folds, FoldSolver, Solution
from cvkit.builtin.statsmodels.glm_folds import GLMFolds
from cvkit.builtin.statsmodels.glm_rows import GLMRows
from cvkit.kit import Array, Basis, Estimate, Kind, gram

_MOVING = 1e-2  # the last Newton step moves a separated row by about 1, and any other by 1e-6
_AT_LIMIT = 1e-9  # a score so small leaves predictions far within their promised 1e-6
_MOST_CELLS = 2**23  # of the table of rows by directions


def stalled_direction(rows: GLMRows, X: Array, eta: Array) -> Array | None:
    """The direction in which only rows at their limit vary, if there is one.

    Beside large counts, their curvature is lost in rounding, so Newton's steps stop showing it.
    """
    y, family = rows.y, rows.family
    is_extreme = (y == 0) | ((y == 1) & family.binomial)
    at_limit = is_extreme & (abs(family.mean(eta) - y) < 1e-7 * max(1, y.mean()))
    if not at_limit.any() or (null := Basis.of(X, rows.weigh(1.0 * ~at_limit)).null) is None:
        return None
    return null @ np.linalg.lstsq(X[at_limit] @ null, np.sign(eta[at_limit]))[0]


class SeparatedFolds(FoldSolver):
    """Solves for the change from the full fit, in the directions that the other rows determine.

    A separated row that a split holds out is sure to be at its limit only if the split trains on
    one that runs off in just the same way. Otherwise the split is declined.

    Args:
        changes: The solver of those changes.
        patterns: (n, directions): which separated rows run off in each direction.
        to_design: (p, changes): takes a change to the design's coefficients.
        coefficients: Those of the full fit.
    """

    takes_counts = True

    def __init__(
        self, changes: GLMFolds, patterns: Array, to_design: Array, coefficients: Array
    ) -> None:
        self._changes, self._patterns = changes, patterns
        self._to_design, self._coefficients = to_design, coefficients
        self.method, self.closed_form = changes.method, changes.closed_form

    @classmethod
    def of(
        cls, rows: GLMRows, basis: Basis, estimate: Estimate, approximate: bool
    ) -> "SeparatedFolds | None":
        X, eta, weights = basis.matrix, estimate.state.eta, rows.weigh(np.ones(len(rows.y)))
        separated = abs(X @ estimate.diverging) > _MOVING
        counted = weights * ~separated
        scores = rows.family.score(eta[separated], rows.y[separated])
        if not (rows.family.concave and counted.any() and (abs(scores) < _AT_LIMIT).all()):
            return None
        others = Basis.of(X, counted)
        if others.null is None or others.back is None or not others.rank:
            return None
        patterns = _patterns(X[separated] @ others.null * np.sign(eta[separated, None]))
        if len(X) * (patterns.max() + 1) > _MOST_CELLS:
            return None
        table = np.zeros((len(X), patterns.max() + 1))
        table[separated, patterns] = weights[separated] > 0
        # Separated rows stay where they are, so they need no part in the design.
        reduced = replace(others, matrix=others.matrix * ~separated[:, None], back=None)
        rows = replace(rows, cases={**rows.cases, "offset": eta})
        information = gram(reduced.matrix, rows.weigh(rows.family.fisher(eta)))
        start = Estimate(
            np.zeros(others.rank), state=estimate.state._replace(information=information)
        )
        if (changes := GLMFolds.of(rows, reduced, start, approximate)) is None:
            return None
        return cls(
            changes, table, basis.to_design(others.back), basis.to_design(estimate.coefficients)
        )

    def batch_size(self, folds: Folds) -> int:
        return min(self._changes.batch_size(folds), 2**22 // self._patterns.shape[1])

    def fitted(self, kind: Kind) -> Array:
        return self._changes.fitted(kind)

    def solve(self, folds: Folds) -> Solution:
        solution = self._changes.solve(folds)
        changes = solution.coefficients
        assert changes is not None and solution.declined is not None
        lacks_pattern = (folds.training_sums(self._patterns) < 0.5).any(axis=1)
        return solution._replace(
            coefficients=lambda: self._coefficients + changes() @ self._to_design.T,
            declined=solution.declined | lacks_pattern,
        )


def _patterns(directions: Array) -> Array:
    """A number for each row, equal where two are equal but for rounding."""
    units = directions / np.maximum(abs(directions).max(axis=0), 1e-300)
    return np.unique(units.round(9) + 0.0, axis=0, return_inverse=True)[1].ravel()
