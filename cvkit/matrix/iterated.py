"""The fast path of any model that maximises a smooth likelihood: iterate all splits together."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from cvkit.common.arrays import Array, blocks
from cvkit.contract.folds import Folds
from cvkit.contract.solver import FoldSolver, Solution
from cvkit.matrix.series import Series
from cvkit.numerics.basis import Basis, whiten
from cvkit.numerics.downdates import Downdates
from cvkit.numerics.newton import solve_together


class Preconditioner(NamedTuple):
    """An approximation to each split's information matrix.

    Attributes:
        solve: ``(vectors, splits) -> solutions``, with a row for each of those splits.
        unsafe: True for each split that must be refitted, as when it loses rank.
        first_score: Each split's score at the full fit, if that is known without a pass.
    """

    solve: Callable[[Array, Array], Array]
    unsafe: Array
    first_score: Array | None = None


class IteratedSolver(FoldSolver):
    """Each split starts at the full fit, and is declined unless its score becomes small.

    A subclass gives `scores` and `solution`. The likelihood must have one peak.

    Args:
        basis: That of the design, by which a split that loses rank is found.
        parameters: The full fit's, as one vector.
        information: The information matrix there, which must be positive definite.
        approximate: Whether to stop after one Newton step.
        dispersion: What the log-likelihood must be divided by to be on its true scale.
    """

    takes_counts = True

    def __init__(
        self,
        basis: Basis,
        parameters: Array,
        information: Array,
        approximate: bool = False,
        dispersion: float = 1.0,
    ) -> None:
        self.basis, self.parameters, self.information = basis, parameters, information
        self.approximate, self.dispersion = approximate, dispersion
        self.method = "approximate" if approximate else "exact iteration"

    @abstractmethod
    def scores(self, folds: Folds, parameters: Array, splits: Array) -> Array:
        """The gradient on the training rows of each of ``splits``, at its row of ``parameters``.

        `Folds.weigh` leaves out and repeats rows as each split does.
        """

    @abstractmethod
    def solution(self, folds: Folds, parameters: Array, declined: Array) -> Solution:
        """The predictions of each split's parameters."""

    def preconditioner(self, folds: Folds) -> Preconditioner:
        """By default, the full fit's information in proportion to the split's training rows."""
        inverse = self.whitener @ self.whitener.T
        fractions = np.maximum(folds.training_sums(np.ones(folds.n)), 1) / folds.n
        return Preconditioner(
            lambda vectors, splits: vectors @ inverse / fractions[splits, None],
            self.loses_rank(folds),
        )

    def loses_rank(self, folds: Folds) -> Array:
        """Which splits' training rows leave the design short of rank, or nearly so."""
        basis = self.basis
        return Downdates.of(basis.matrix, None, *self._unweighted, folds)[0].unsafe

    @cached_property
    def _unweighted(self) -> tuple[Array, Array]:
        gram = self.basis.matrix.T @ self.basis.matrix
        whitener = whiten(gram)
        return gram, self.basis.whitener if whitener is None else whitener

    @cached_property
    def whitener(self) -> Array:
        """``W`` with ``W' information W = I``."""
        whitener = whiten(self.information)
        assert whitener is not None
        return whitener

    @property
    def tolerance(self) -> float:
        """In standard errors. They shrink as the rows grow, so predictions stay within 1e-6."""
        rows, columns = self.basis.matrix.shape
        return 2e-8 * float(np.clip(np.sqrt(rows / columns) / 5, 1, 50))

    def series(self) -> Series | None:
        """The series by which many small splits avoid a pass over the data, if there is one."""
        return None

    def series_pays(self, folds: Folds) -> bool:
        """Whether these splits are small enough, and the model narrow enough, for a series."""
        p = self.basis.rank
        return not self.approximate and p > 0 and Series.pays(folds, p, len(self.parameters) // p)

    @cached_property
    def _series(self) -> Series | None:
        with np.errstate(all="ignore"):
            return self.series()

    def alike(self, rows: Array) -> Array:
        """A table whose lines are equal only for rows that are alike in everything."""
        return rows[:, None]

    def batch_size(self, folds: Folds) -> int:
        """See `FoldSolver.batch_size`. A subclass overrides `iterated_together` instead."""
        if self.series_pays(folds) and self._series is not None:
            rows_each = math.ceil(len(folds.rows) / len(folds))
            return max(1, 2**20 // (len(self.parameters) * rows_each))
        return self.iterated_together(folds)

    def iterated_together(self, folds: Folds) -> int:
        """How many of these splits to iterate at once."""
        if folds.trains is not None:  # each split has a count for each row, and a matrix
            return max(1, min(2**19 // folds.n, 2**21 // len(self.parameters) ** 2))
        most = Downdates.batch_size(folds, len(self.parameters))
        return most if self.approximate else min(most, 1024, max(16, 2**24 // folds.n))

    def solve(self, folds: Folds) -> Solution:
        with np.errstate(all="ignore"):
            parameters, converged = self.maximise(folds)
        return self.solution(folds, parameters, ~converged)

    def maximise(self, folds: Folds) -> tuple[Array, Array]:
        """Each split's parameters, and which are exact: by the series if it can, else iterated."""
        parameters, settled = np.tile(self.parameters, (len(folds), 1)), np.zeros(len(folds), bool)
        if self.series_pays(folds) and self._series is not None:
            changes, settled = self._series.leave_out(folds)
            parameters += changes
        elif len(folds) <= self.iterated_together(folds):
            return self.iterate(folds)
        hard = first = (~settled).nonzero()[0]
        twin = np.arange(len(hard))
        if (folds.sizes == 1).all():  # rows that are alike have one leave-one-out fit
            _, places, twin = np.unique(self.alike(folds.rows[hard]), True, True, axis=0)
            first = hard[places]
        for part in blocks(len(first), 1, self.iterated_together(folds)):
            splits = first[part]
            parameters[splits], settled[splits] = self.iterate(
                folds.take(splits), parameters[splits]
            )
        parameters[hard], settled[hard] = parameters[first[twin]], settled[first[twin]]
        return parameters, settled

    def iterate(self, folds: Folds, start: Array | None = None) -> tuple[Array, Array]:
        """Each split's parameters, from the full fit or from ``start``, and which converged."""
        solve, unsafe, first_score = self.preconditioner(folds)
        full, every = np.tile(self.parameters, (len(folds), 1)), np.arange(len(folds))
        if self.approximate:
            score = self.scores(folds, full, every) if first_score is None else first_score
            return full + solve(score, every), ~unsafe
        return solve_together(
            partial(self.scores, folds),
            solve,
            full if start is None else start,
            first_score=first_score if start is None else None,
            skip=unsafe,
            dispersion=self.dispersion,
            tolerance=self.tolerance,
        )
