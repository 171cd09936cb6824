"""The selection step."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

import cvkit
from cvkit_best_subsets.table import SubsetTable

if TYPE_CHECKING:
    from cvkit_best_subsets.problem import Problem

_PENALTIES = ("bic", "aic", "cp", "adjr2")


@dataclass(frozen=True)
class BestSubsets:
    """Choose the best of all subsets of an OLS or WLS model, by exact branch and bound.

    Args:
        penalty: ``"bic"``, ``"aic"``, ``"cp"``, ``"adjr2"``, or the number to add to
            ``n log(RSS)`` for each coefficient.
        by: ``"column"`` lets a factor's dummies come and go separately. ``"term"`` keeps them
            together, and admits an interaction only with the terms that it contains.
        keep: Terms, or with ``by="column"`` also columns, that are in every model. The
            intercept always is.
        max_size: The most columns or terms in a model, counting ``keep`` but not the intercept.
    """

    penalty: str | float = "bic"
    by: Literal["column", "term"] = "column"
    keep: Iterable[str] = ()
    max_size: int | None = None

    def __post_init__(self) -> None:
        from cvkit.kit import check_choice, checked_keep, is_whole

        object.__setattr__(self, "penalty", _checked_penalty(self.penalty))
        object.__setattr__(self, "keep", checked_keep(self.keep))
        check_choice("by", self.by, ("column", "term"))
        if self.max_size is not None:
            if not is_whole(self.max_size, 1):
                raise ValueError(
                    f"max_size={self.max_size!r} is not a number of {self.by}s. Use a whole number "
                    "from 1 up, or None for no limit."
                )
            object.__setattr__(self, "max_size", int(self.max_size))

    def __call__(self, training: cvkit.Training) -> cvkit.Training:
        """Narrow the model to the subset that is best on the training rows."""
        design = self._design(training)
        problem = self._problem(training, design)
        (best,) = problem.solve(self.penalty, self.max_size, each_size=False)
        chosen = {problem.candidates.names[member] for member in best.members}
        if self.by == "term":
            terms = [term for term in design.terms if term.name in chosen]
            if _follows_formula(training):
                return training.with_terms([term.name for term in terms])
            chosen = {design.names[column] for term in terms for column in term.columns}
        if design.intercept is not None:
            chosen.add(design.names[design.intercept])
        return training.with_columns([name for name in design.names if name in chosen])

    def table(self, model: Any, data: Any = None) -> SubsetTable:
        """The best model of each size on all the rows of a fit, without cross-validation."""
        training = cvkit.Training.of(model, data)
        problem = self._problem(training, self._design(training))
        subsets = problem.solve(self.penalty, self.max_size, each_size=True)
        return SubsetTable.of(problem, subsets, self.penalty)

    def _design(self, training: cvkit.Training) -> cvkit.Design:
        design = training.design()
        if design is None or not design.least_squares:
            raise ValueError(
                f"BestSubsets searches only OLS and WLS models, and {training.name} is neither. "
                "Use cvkit.Stepwise, which takes any model with a formula and a likelihood."
            )
        return design

    def _problem(self, training: cvkit.Training, design: cvkit.Design) -> Problem:
        # These import scipy and patsy, which a run without best subsets should not wait for.
        from cvkit_best_subsets.candidates import by_column, by_term, self_contained
        from cvkit_best_subsets.problem import Problem

        if self.by == "term" and not design.nested and _follows_formula(training):
            design = self_contained(training, design)
        candidates = (by_term if self.by == "term" else by_column)(design, tuple(self.keep))
        return Problem(training.name, design, candidates, self.by)


def _follows_formula(training: cvkit.Training) -> bool:
    """Whether the columns come from a formula, not from arrays or from an earlier step's choice."""
    return training.formula is not None and training.columns is None


def _checked_penalty(penalty: Any) -> str | float:
    if isinstance(penalty, str) and penalty.lower() in _PENALTIES:
        return penalty.lower()
    if (
        isinstance(penalty, Real)
        and not isinstance(penalty, bool)
        and 0 <= float(penalty) < math.inf
    ):
        return float(penalty)
    raise ValueError(
        f"penalty={penalty!r} is not one that BestSubsets knows. Use "
        f"{', '.join(map(repr, _PENALTIES))}, or a cost per coefficient of 0 or more."
    )
