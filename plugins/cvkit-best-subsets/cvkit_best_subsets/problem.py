"""One search: from a design and its candidates to the best models."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import cvkit
from cvkit.kit import Array
from cvkit_best_subsets.candidates import Candidates
from cvkit_best_subsets.limits import check_effort
from cvkit_best_subsets.penalties import Criteria
from cvkit_best_subsets.reduction import TOLERANCE, compress, distinct, residualised, span

# A residual sum of squares below this fraction of the total is rounding error: the fit is exact.
_EXACT = 1e-20


class Subset(NamedTuple):
    """A model found by a search. ``members`` are places among the candidates, kept ones too."""

    members: Sequence[int]
    coefficients: int
    rss: float
    score: float


class Problem:
    """Least squares on one set of rows, with the intercept and kept candidates projected out."""

    def __init__(self, name: str, design: cvkit.Design, candidates: Candidates, by: str) -> None:
        self.name, self.candidates, self.by = name, candidates, by
        matrix, unit, well_conditioned = compress(design)
        self.unit = unit**2
        intercept = design.intercept is not None
        tss = max(float(matrix[:, -1] @ matrix[:, -1]), _EXACT)

        self.fixed_rank = int(intercept)
        if candidates.kept:
            basis = span(matrix[:, self._columns(sorted(candidates.kept))])[0]
            matrix = residualised(matrix, basis)
            self.fixed_rank += basis.shape[1]
        self.free = [i for i in range(len(candidates.names)) if i not in candidates.kept]
        if by == "term":
            parts = [self._own_columns(matrix, candidate) for candidate in self.free]
            self.widths = np.array([part.shape[1] for part in parts], np.int64)
            self.matrix = np.hstack([*parts, matrix[:, -1:]])
        else:
            if not well_conditioned:
                self.free = [self.free[i] for i in distinct(matrix[:, self._columns(self.free)])]
            self.widths = np.ones(len(self.free), np.int64)
            self.matrix = matrix[:, [*self._columns(self.free), -1]]

        if well_conditioned:
            self.rank, residuals = self.matrix.shape[1] - 1, matrix[-1:, -1]
        else:
            basis = span(self.matrix[:, :-1])[0]
            self.rank, residuals = basis.shape[1], residualised(self.matrix[:, -1], basis)
        n = len(design.response) if design.weights is None else np.count_nonzero(design.weights)
        residual_df = n - self.fixed_rank - self.rank
        self.saturated = residual_df < 1
        variance = np.nan if self.saturated else max(residuals @ residuals, _EXACT) / residual_df
        self.criteria = Criteria(int(n), tss, intercept, variance)

    def solve(self, penalty: str | float, max_size: int | None, each_size: bool) -> list[Subset]:
        """The best model, or the best of each size."""
        self._check(penalty, max_size)
        from cvkit_best_subsets.kernels.state import Rules
        from cvkit_best_subsets.kernels.tree import search

        kept = self.candidates.kept
        room = len(self.free) if self.by == "term" else self.rank
        coefficients = self.fixed_rank + np.arange(self.matrix.shape[1])
        scale, offset = self.criteria.ranking(penalty, coefficients)
        needs = self._needs()
        rules = Rules(
            scale=scale,
            offset=offset,
            floor=_EXACT,
            tolerance=TOLERANCE,
            widths=self.widths,
            widest=int(self.widths.max(initial=1)),
            needs=needs,
            hierarchical=any(self.candidates.needs),
            charge_rank=self.by == "term",
            max_size=room if max_size is None else min(room, max_size - len(kept)),
            each_size=each_size,
        )
        return [
            Subset(
                sorted([*kept, *(self.free[i] for i in members.nonzero()[0].tolist())]),
                self.fixed_rank + int(charged),
                max(rss, _EXACT),
                score,
            )
            for score, rss, charged, members in zip(*search(self.matrix, rules), strict=True)
            if score < np.inf
        ]

    def _columns(self, members: Sequence[int]) -> list[int]:
        return [column for member in members for column in self.candidates.columns[member]]

    def _own_columns(self, matrix: Array, candidate: int) -> Array:
        """Independent columns for what a term adds to its margins, or one of zeros.

        The margins are in every model that holds the term, so this changes no fit. It removes
        the aliases of empty cells, and most of the correlation that would weaken the bounds.
        """
        columns = matrix.take(self.candidates.columns[candidate], axis=1)
        needs = self.candidates.needs[candidate]
        if needs:
            columns = residualised(columns, span(matrix[:, self._columns(needs)])[0])
        if columns.shape[1] == 1:
            return columns
        basis, singular = span(columns)
        return basis * singular if len(singular) else np.zeros((len(matrix), 1))

    def _needs(self) -> Array:
        needs = np.zeros((len(self.free), len(self.free)), bool)
        places = {candidate: place for place, candidate in enumerate(self.free)}
        for candidate, place in places.items():
            for margin in self.candidates.needs[candidate]:
                if margin in places:
                    needs[place, places[margin]] = True
        return needs

    def _check(self, penalty: str | float, max_size: int | None) -> None:
        n, kept = self.criteria.n, len(self.candidates.kept)
        if max_size is not None and max_size < kept:
            raise ValueError(
                f"max_size={max_size} is less than the {kept} {self.by}s that keep puts in every "
                f"model. Use max_size >= {kept}, or keep fewer."
            )
        if self.fixed_rank >= n:
            raise ValueError(
                f"The smallest allowed model for {self.name} fits all its rows (n = {n}) exactly, "
                f"so no subset can be scored. Keep fewer {self.by}s, or use more rows."
            )
        if self.saturated and penalty == "cp":
            raise ValueError(
                f"penalty='cp' needs the residual variance of the whole model, but {self.name} "
                f"fits its {n:,} rows exactly. Use penalty='bic' or 'aic', with a max_size."
            )
        check_effort(self.name, self.by, len(self.free), kept, max_size, self.saturated, n)
        if self.saturated and max_size is None:
            cvkit.note(
                f"The {len(self.free):,} candidates can fit the {n:,} training rows exactly. "
                "BestSubsets left one residual degree of freedom, but every penalty favours "
                "models that large: give a max_size.",
                warn=True,
                topic="exact subsets",
            )
