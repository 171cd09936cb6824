"""The two ways in which this package estimates: `Linear` and `Laplace`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cvkit import Design, kit
from cvkit.kit import Array, Basis, Estimate
from cvkit_mixed.engine.grouping import Grouping
from cvkit_mixed.estimator import MixedEstimator
from cvkit_mixed.laplace_problem import LaplaceProblem
from cvkit_mixed.linear_problem import LinearProblem
from cvkit_mixed.problems import Problem


@dataclass(frozen=True, eq=False)
class Linear(MixedEstimator):
    """Maximum likelihood or REML."""

    reml: bool

    @property
    def method(self) -> str:
        return "REML" if self.reml else "ML"

    def problem(self, basis: Basis, groupings: Sequence[Grouping]) -> Problem:
        return LinearProblem(basis, groupings, self.responses, self.reml)

    def log_likelihood(self, X: Array, estimate: Estimate) -> float | None:
        if self.reml:  # restricted likelihoods of different fixed effects cannot be compared
            estimate = replace(self, reml=False).fit(Basis.of(X), None)
        return super().log_likelihood(X, estimate)

    def search(self, design: Design) -> kit.ColumnSearch:
        return replace(self, reml=False).search(design) if self.reml else super().search(design)


@dataclass(frozen=True, eq=False)
class Laplace(MixedEstimator):
    """Maximum likelihood, by the Laplace approximation."""

    @property
    def method(self) -> str:
        return "Laplace"

    def problem(self, basis: Basis, groupings: Sequence[Grouping]) -> Problem:
        inflation = self.cases.get("inflation")
        return LaplaceProblem(basis, groupings, self.responses, self.family, inflation)
