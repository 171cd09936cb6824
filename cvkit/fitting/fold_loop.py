"""The one fold loop: hand batches of splits to a solver, and refit those that it declines."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from cvkit.common.arrays import Array, Lazy, blocks
from cvkit.common.errors import FoldError, PluginError
from cvkit.common.notes import collecting, is_filtered
from cvkit.contract.folds import Folds, Resamples, Windows
from cvkit.contract.kinds import Kind
from cvkit.contract.solver import FoldSolver, Grouping, Solution
from cvkit.fitting.held_out import HeldOut, RowTotals
from cvkit.fitting.on_rows import ModelOnRows
from cvkit.fitting.parallel import Workers
from cvkit.fitting.refitting import Procedure, Refitter
from cvkit.fitting.solvers import fast_solver
from cvkit.scoring import rescoring
from cvkit.scoring.scorer import Scorer

_MOST_CELLS = 2**19  # splits times rows, where a batch needs that whole table several times over


@dataclass(frozen=True)
class FoldLoop:
    """What to do with each batch. It is all that a worker needs.

    Attributes:
        fast: The fast path, if there is one.
        refitter: For the splits that it cannot take or declines.
        kinds: The kinds of held-out prediction wanted. The first is the main one.
        scorers: The criteria that `HeldOut.scores` has room for.
        adjusted: The places of those whose mean loss on all rows the bias adjustment needs.
        rescored: By place, the parts of the rows on which a scheme needs each split's score.
        fitted: For resamples, the full fit's predictions of the main kind.
        coefficients: Whether to keep each split's coefficients.
    """

    fast: FoldSolver | None
    refitter: FoldSolver | None
    kinds: tuple[Kind, ...]
    scorers: tuple[Scorer, ...] = ()
    adjusted: tuple[int, ...] = ()
    rescored: tuple[tuple[int, tuple[str, ...]], ...] = ()
    fitted: Array | None = None
    coefficients: bool = False

    @classmethod
    def of(
        cls, whole: ModelOnRows, kinds: tuple[Kind, ...], procedure: Procedure | None = None
    ) -> "FoldLoop":
        """The loop that gives held-out predictions and nothing more."""
        fast = fast_solver(whole) if procedure is None else None
        return cls(fast, Refitter(whole, procedure), kinds)

    def solver(self, folds: Folds) -> FoldSolver:
        """The solver that takes these splits, or most of them."""
        grouping = self._grouping(folds)
        return self._solver(folds) if grouping is None else grouping.typical

    def _solver(self, folds: Folds) -> FoldSolver:
        if self.fast is not None and (self.fast.takes_counts or not folds.repeats_rows):
            return self.fast
        assert self.refitter is not None
        return self.refitter

    def _grouping(self, folds: Folds) -> Grouping | None:
        return None if self.fast is None or self.coefficients else self.fast.grouping(folds)

    def run(self, folds: Folds, workers: Workers = Workers()) -> HeldOut:
        """Solve every split. The batches do not depend on who solves them."""
        if (grouping := self._grouping(folds)) is None:
            return self._in_batches(folds, workers)

        def solved(group: Folds) -> HeldOut:
            return replace(self, fast=grouping.solver(group))._in_batches(group, workers)

        if not grouping.codes.any():
            return solved(folds)
        groups = Folds.from_codes(grouping.codes)
        return HeldOut.joined(solved(folds.take(each)) for each in groups).put_back(
            groups.rows, folds
        )

    def _in_batches(self, folds: Folds, workers: Workers) -> HeldOut:
        loop = self if self._solver(folds) is self.fast else replace(self, fast=None)
        count = math.ceil(len(folds) / loop._batch_size(folds))
        slices = list(blocks(len(folds), 1, math.ceil(len(folds) / count)))  # as even as may be

        def solved() -> Iterator[HeldOut]:
            for part in workers.map(loop, Lazy(folds.batch, slices)):
                if workers.progress is not None:
                    workers.progress.advance(len(part.scores))
                yield part

        return HeldOut.joined(solved())

    def _batch_size(self, folds: Folds) -> int:
        solver, most = self._solver(folds), max(1, _MOST_CELLS // folds.n)
        if folds.trains is None or (isinstance(folds.trains, Windows) and solver.takes_counts):
            size = solver.batch_size(folds)
            return min(size, most) if self.rescored else size
        # Sizing all the splits could take their rows times their number.
        return min(solver.batch_size(folds.batch(slice(most))), most)

    def __call__(self, batch: Folds) -> HeldOut:
        try:
            held_out, declined = self._attempt(batch)
        except Exception as error:
            if len(batch) > 1 or isinstance(error, PluginError):
                raise
            raise FoldError(
                f"Fold {batch.labels[0]} failed, with {len(batch.train(0)):,} training rows: "
                f"{type(error).__name__}: {error}\nNo fold is left out of the result. Mend the "
                "cause, simplify the model, or use more folds so that each trains on more rows."
            ) from error
        for split in declined.nonzero()[0].tolist():
            if self.fast is None or self.refitter is None:
                raise FoldError(
                    f"Fold {batch.labels[split]} gave missing predictions (NaN). Check that the "
                    "model can predict every held-out row, without its response."
                )
            refit = replace(self, fast=None)(batch.batch(slice(split, split + 1)))
            held_out.patch(split, batch, refit)
        return held_out

    def _attempt(self, batch: Folds) -> tuple[HeldOut, Array]:
        solver = self.fast or self.refitter
        assert solver is not None
        scores = np.full((len(batch), len(self.scorers), len(rescoring.PARTS)), np.nan)
        found = HeldOut({}, scores, np.zeros(len(batch), dtype=bool))
        with collecting(is_filtered()) as notes:
            solution = solver.solve(batch)
            declined = np.zeros(len(batch), dtype=bool)
            if solution.declined is not None:
                declined |= solution.declined
            # A declined split may hold any numbers, and a criterion's NaN is reported later.
            with np.errstate(all="ignore"):
                if self.adjusted:  # first, as a solver may reuse these predictions
                    adjusted = [self.scorers[at] for at in self.adjusted]
                    scores[:, self.adjusted, 0] = rescoring.mean_losses(solution, batch, adjusted)
                if self.rescored or isinstance(batch, Resamples):
                    self._rescore(solution, batch, found, declined)
                if not isinstance(batch, Resamples):
                    found.predictions = {k: held_out(solution, batch, k) for k in self.kinds}
                if self.coefficients and solution.coefficients is not None:
                    found.add_coefficients(solver.coefficient_names, solution.coefficients())
        for values in found.predictions.values():
            if (missing := np.isnan(values)).any():
                declined[batch.owner[missing.reshape(len(values), -1).any(axis=1)]] = True
        if len(batch) == 1:
            notes = [each._replace(fold=0) for each in notes]
        found.notes = [each for each in notes if each.fold is None or not declined[each.fold]]
        found.selections = list(solution.selections or ())
        return found, declined

    def _rescore(self, solution: Solution, batch: Folds, found: HeldOut, declined: Array) -> None:
        """Score each split's predictions of all rows; for resamples, also total them by row."""
        every = slice(0, batch.n)
        predicted = {kind: np.asarray(solution.predict(kind, every), float) for kind in self.kinds}
        for values in predicted.values():
            declined |= np.isnan(values).reshape(len(batch), -1).any(axis=1)
        if declined.any():  # their numbers are ignored, but must not upset a criterion
            predicted = {kind: values[~declined] for kind, values in predicted.items()}
        counts, sound = batch.counts[~declined], np.flatnonzero(~declined)
        losses = {
            at: scorer.losses(predicted[scorer.source], every, len(sound)) if len(sound) else counts
            for at, scorer in enumerate(self.scorers)
            if scorer.casewise
        }
        weights = {parts: rescoring.part_counts(counts, parts) for _, parts in self.rescored}
        for at, parts in self.rescored if len(sound) else ():
            scorer, places = self.scorers[at], [rescoring.PARTS.index(part) for part in parts]
            scores = rescoring.part_scores(
                scorer, predicted[scorer.source], losses.get(at), weights[parts]
            )
            found.scores[sound[:, None], at, places] = scores.T
        if isinstance(batch, Resamples):
            found.totals = RowTotals.of(counts == 0, predicted, losses, self.fitted)


def held_out(solution: Solution, batch: Folds, kind: Kind) -> Array:
    """Each split's predictions for its own test rows."""
    if solution.held_out is not None:
        return np.array(solution.held_out(kind), dtype=float)
    picked = []
    for block in blocks(batch.n, min(len(batch), 2**10)):
        owner, offset = batch.within(block)
        if len(owner):
            picked.append(solution.predict(kind, block)[owner, offset])
    by_row = np.concatenate(picked)
    values = np.empty(by_row.shape)
    values[batch.row_order] = by_row
    return values
