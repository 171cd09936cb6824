"""The fast path of any model that maximises a smooth likelihood: iterate all splits together."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from cvkit.common.arrays import Array
from cvkit.contract.folds import Folds
from cvkit.contract.solver import FoldSolver, Solution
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

    def batch_size(self, folds: Folds) -> int:
        if folds.trains is not None:  # each split has a count for each row, and a matrix
            return max(1, min(2**19 // folds.n, 2**21 // len(self.parameters) ** 2))
        most = Downdates.batch_size(folds, len(self.parameters))
        return most if self.approximate else min(most, 1024, max(16, 2**24 // folds.n))

    def solve(self, folds: Folds) -> Solution:
        with np.errstate(all="ignore"):
            parameters, converged = self.iterate(folds)
        return self.solution(folds, parameters, ~converged)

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
