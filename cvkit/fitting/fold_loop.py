"""The one fold loop: hand batches of splits to a solver, and refit those that it declines."""

from dataclasses import dataclass, replace

import numpy as np

from cvkit.common.arrays import Array, blocks
from cvkit.common.errors import FoldError, PluginError
from cvkit.common.notes import collecting, is_filtered
from cvkit.contract.criteria import squared_error
from cvkit.contract.folds import Folds
from cvkit.contract.protocols import FoldSolver, Kind, Solution
from cvkit.fitting.held_out import Outcome
from cvkit.fitting.parallel import Workers
from cvkit.scoring.scorer import Scorer


@dataclass(frozen=True)
class Job:
    """What to do with each batch. It is all that a worker needs.

    Attributes:
        solver: The fast path, or the refitter.
        refitter: For the splits that ``solver`` declines; None if ``solver`` is the last resort.
        kinds: The kinds of held-out prediction wanted.
        adjusted: The criteria whose all-rows loss is wanted for each split.
        shares: Each row's share of the score's weight, or None if they are equal.
        coefficients: Whether to keep each split's coefficients.
    """

    solver: FoldSolver
    refitter: FoldSolver | None
    kinds: tuple[Kind, ...]
    adjusted: tuple[Scorer, ...] = ()
    shares: Array | None = None
    coefficients: bool = False

    def run(self, folds: Folds, workers: Workers = Workers()) -> Outcome:  # noqa: B008
        """Solve every split. The batches do not depend on who solves them."""
        size = self.solver.batch_size(folds)
        size = -(-len(folds) // -(-len(folds) // size))  # as even as may be
        batches = [folds.batch(splits) for splits in blocks(len(folds), 1, size)]
        parts = []
        for part in workers.map(self, batches):
            parts.append(part)
            if workers.progress is not None:
                workers.progress.advance(len(part.all_rows))
        return Outcome.joined(parts)

    def __call__(self, batch: Folds) -> Outcome:
        try:
            outcome, declined = self._attempt(batch)
        except Exception as error:
            if len(batch) > 1 or isinstance(error, PluginError):
                raise
            raise FoldError(
                f"Fold {batch.labels[0]} failed, with {len(batch.train(0)):,} training rows: "
                f"{type(error).__name__}: {error}\nNo fold is left out of the result. Mend the "
                "cause, simplify the model, or use more folds so that each trains on more rows."
            ) from error
        for split in declined.nonzero()[0].tolist():
            if self.refitter is None:
                raise FoldError(
                    f"Fold {batch.labels[split]} gave missing predictions (NaN). Check that the "
                    "model can predict every held-out row, without its response."
                )
            refit = replace(self, solver=self.refitter, refitter=None)
            tests = slice(*batch.bounds[split : split + 2])
            outcome.patch(split, tests, refit(batch.batch(slice(split, split + 1))))
        return outcome

    def _attempt(self, batch: Folds) -> tuple[Outcome, Array]:
        with collecting(is_filtered()) as notes:
            solution = self.solver.solve(batch)
            declined = np.zeros(len(batch), dtype=bool)
            if solution.declined is not None:
                declined |= solution.declined
            # A declined split may hold any numbers, and a criterion's NaN is reported later.
            with np.errstate(all="ignore"):
                all_rows = self._all_rows(solution, batch)  # first, as a solver may reuse them
                held = {kind: held_out(solution, batch, kind) for kind in self.kinds}
                outcome = Outcome(held, all_rows)
                if self.coefficients and solution.coefficients is not None:
                    outcome.add_coefficients(self.solver.coefficient_names, solution.coefficients())
        for values in held.values():
            if (missing := np.isnan(values)).any():
                declined[batch.owner[missing.reshape(len(values), -1).any(axis=1)]] = True
        if len(batch) == 1:
            notes = [each._replace(fold=0) for each in notes]
        outcome.notes = [each for each in notes if each.fold is None or not declined[each.fold]]
        outcome.selections = list(solution.selections or ())
        return outcome, declined

    def _all_rows(self, solution: Solution, batch: Folds) -> Array:
        """Each split's mean loss over all rows, a block of rows at a time."""
        means = np.zeros((len(batch), len(self.adjusted)))
        by_kind: dict[Kind, list[tuple[int, Scorer]]] = {}
        for column, scorer in enumerate(self.adjusted):
            if solution.squared_error is not None and is_squared_error(scorer):
                means[:, column] = solution.squared_error(self.shares)
            else:
                by_kind.setdefault(scorer.kind, []).append((column, scorer))
        for kind, scorers in by_kind.items():
            for block in blocks(batch.n, min(len(batch), 2**10)):
                predicted = solution.predict(kind, block)
                for column, scorer in scorers:
                    losses = scorer.losses(predicted, block, len(batch))
                    if self.shares is None:
                        means[:, column] += losses.sum(axis=1) / batch.n
                    else:
                        counted = self.shares[block] > 0
                        means[:, column] += losses[:, counted] @ self.shares[block][counted]
        return means


def is_squared_error(scorer: Scorer) -> bool:
    """Whether `Solution.squared_error` gives this criterion's all-rows loss."""
    return scorer.criterion.loss is squared_error and scorer.kind == "mean"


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
