"""Fast paths: many splits fitted at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from cvkit.common.arrays import Array
from cvkit.contract.design import Selection
from cvkit.contract.folds import Folds
from cvkit.contract.kinds import Kind


class Solution(NamedTuple):
    """The models of one batch of ``m`` splits. The core calls only the functions it needs.

    What they return for a declined split is ignored.

    Attributes:
        predict: ``(kind, block) -> (m, rows of the block[, classes])``: every split's
            predictions for a slice of rows, whether it trained on them or not.
        held_out: ``kind -> (len(folds.rows)[, classes])``: each split's predictions for its
            own test rows. By default they are picked out of ``predict``.
        coefficients: ``() -> (m, len(solver.coefficient_names))``, or a mapping for each split.
        declined: True for each split that the core should refit instead.
        squared_error: ``weights -> (m,)``: a closed form for each split's mean squared error
            over all rows. ``weights`` is None or sums to one.
        selections: What each split chose.
        mean: ``(kind, weights) -> (m,)``: likewise for the mean over all rows of each split's
            deviance or log density; or None, where there is no closed form.
    """

    predict: Callable[[Kind, slice], Array]
    held_out: Callable[[Kind], Array] | None = None
    coefficients: Callable[[], Array | list[Mapping[str, float]]] | None = None
    declined: Array | None = None
    squared_error: Callable[[Array | None], Array] | None = None
    selections: Sequence[Selection] | None = None
    mean: Callable[[Kind, Array | None], Array | None] | None = None


class Grouping(NamedTuple):
    """Splits in groups, each of which has a faster solver of its own.

    Attributes:
        codes: Each split's group.
        solver: Makes the solver of a group, given its splits.
        typical: One such solver, to plan by.
    """

    codes: Array
    solver: Callable[[Folds], "FoldSolver"]
    typical: "FoldSolver"


class FoldSolver(ABC):
    """A fast path: it gives what refitting would give, for a batch of splits at once.

    It must pickle with cloudpickle, and keep no state that changes its answers.

    Attributes:
        method: How the result's ``method`` names this route.
        coefficient_names: The names of the columns of `Solution.coefficients`.
        refits: Whether each split costs about as much as a fit. If so, the bias adjustment
            is cheap beside it and is never skipped.
        closed_form: Whether its solutions have ``squared_error``.
        takes_counts: Whether a split may train on a row more than once, as in the bootstrap. See
            `Folds.weigh`. Otherwise such splits are refitted.
    """

    method: str = "fast"
    coefficient_names: Sequence[str] = ()
    refits: bool = False
    closed_form: bool = False
    takes_counts: bool = False

    @abstractmethod
    def solve(self, folds: Folds) -> Solution:
        """Fit every split of a batch, and decline those that cannot be done safely."""

    def batch_size(self, folds: Folds) -> int:
        """How many of these splits to solve at once: the unit of memory, progress and work."""
        return 1 if self.refits else max(1, 2**22 // folds.n)

    def grouping(self, folds: Folds) -> Grouping | None:
        """A faster way to predict, though not to find coefficients, if these splits have one."""
        return None

    def fitted(self, kind: Kind) -> Array | None:
        """The full fit's predictions for all rows, or None to leave that to `cvkit_predict`."""
        return None
