"""Taking a candidate through a plan, to each criterion's figures."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from cvkit.common.arrays import Array
from cvkit.common.notes import collecting, counted, listing
from cvkit.contract.criteria import SplitScores
from cvkit.contract.folds import Folds, Resamples
from cvkit.contract.kinds import MEAN, Kind, PredictionKind
from cvkit.contract.units import Spread
from cvkit.fitting.fold_loop import FoldLoop
from cvkit.fitting.held_out import HeldOut
from cvkit.fitting.parallel import Workers
from cvkit.running import checks
from cvkit.running.candidate import Candidate
from cvkit.running.plan import Plan
from cvkit.scoring import rescoring
from cvkit.scoring.figures import Figures, Influences, bias_adjusted, check_value
from cvkit.scoring.scorer import Scorer


class Tested(NamedTuple):
    """The held-out predictions of one repeat; of resamples, each row's mean when left out."""

    folds: Folds
    held_out: HeldOut

    @classmethod
    def of(cls, folds: Folds, held_out: HeldOut) -> "Tested":
        if held_out.totals is not None:
            folds = Folds.from_tests(folds.n, [held_out.totals.rows])
        return cls(folds, held_out)

    def predictions(self, kind: Kind, averaged: bool = True) -> Array:
        """One for each entry of ``folds.rows``.

        Unless ``averaged``, a row's prediction is that of the last resample to leave it out. The
        mean over resamples is a bagged model's, and scoring it would flatter an unstable one.
        """
        totals = self.held_out.totals
        if totals is None:
            return self.held_out.predictions[kind]
        if averaged and PredictionKind.of(kind).mixing:
            return totals.mean(totals.predictions[kind])
        return totals.latest[kind][totals.rows]

    def influences(self, at: int, scorer: Scorer, value: float | None = None) -> Influences | None:
        """The loss or influence of each entry, for the criterion at this place."""
        totals, folds = self.held_out.totals, self.folds
        if totals is not None and scorer.casewise:
            return Influences(totals.mean(totals.losses[at]), folds.rows)
        owner = folds.owner if scorer.criterion.within_folds else None
        with collecting():  # the value has given its notes already
            values = scorer.influences(self.predictions(scorer.source), folds.rows, owner, value)
        return None if values is None else Influences(values, folds.rows)


class Evaluation(NamedTuple):
    """A candidate's results, before any interval.

    Attributes:
        held_out: By repeat.
        figures: By criterion, over all repeats.
        by_repeat: By repeat and criterion.
        influences: By criterion: each tested row's mean over the repeats.
    """

    loop: FoldLoop
    held_out: list[HeldOut]
    figures: list[Figures]
    by_repeat: list[list[Figures]]
    influences: list[Influences | None]


def evaluate(candidate: Candidate, plan: Plan, adjust: bool | None, workers: Workers) -> Evaluation:
    """Run every repeat, and score it at once so that only its predictions need be kept."""
    scorers, first = candidate.scorers, plan.first
    checks.check_fold_sizes(scorers, first)
    loop = candidate.whole_loop(plan.scheme, first, plan.reps, adjust)
    fitted = {kind: candidate.fitted(kind) for kind in loop.kinds}
    full = [full_value(each, fitted[each.source], candidate, first) for each in scorers]
    held_out, by_repeat = [], []
    totals = [np.zeros((2, first.n)) if plan.reps > 1 else None for _ in scorers]
    for repeats in plan.groups_of_repeats():
        together = loop.run(Folds.of_repeats(repeats), workers)
        for folds, found in zip(repeats, together.by_repeat(repeats), strict=True):
            with collecting(filtered=True) as notes:
                scored = [
                    score(at, candidate, plan, loop, folds, found, full[at])
                    for at in range(len(scorers))
                ]
            found.notes += notes
            held_out.append(found)
            by_repeat.append([figures for figures, _ in scored])
            influences = [each for _, each in scored]
            totals = list(map(_add_by_row, totals, influences))
    if loop.solver(first).refits and not isinstance(first, Resamples):
        kind = candidate.main_source
        checks.check_rows_matter(
            candidate, held_out[0].predictions[kind], fitted[kind][first.rows], first
        )
    figures = by_repeat[0]
    if plan.reps > 1:
        influences = list(map(_row_means, totals))
        figures = [
            _pooled(repeats, each and plan.spread(each, scorer.weights))
            for repeats, each, scorer in zip(
                zip(*by_repeat, strict=True), influences, scorers, strict=True
            )
        ]
    return Evaluation(loop, held_out, figures, by_repeat, influences)


def score(
    at: int,
    candidate: Candidate,
    plan: Plan,
    loop: FoldLoop,
    folds: Folds,
    found: HeldOut,
    full: float,
) -> tuple[Figures, Influences | None]:
    """One criterion in one repeat, and each tested row's loss or influence."""
    scorer, tested = loop.scorers[at], Tested.of(folds, found)
    influences = tested.influences(at, scorer) if scorer.casewise else None

    def held_out() -> float:
        if influences is not None:
            with np.errstate(all="ignore"):
                return scorer.finish(scorer.mean(*influences))
        owner = tested.folds.owner
        return scorer.value(tested.predictions(scorer.source), tested.folds.rows, owner)

    no_information = partial(
        rescoring.no_information, scorer, partial(candidate.paired_with, scorer)
    )
    on_all, on_training, on_left_out = found.scores[:, at].T
    scores = SplitScores(
        scorer.criterion,
        folds,
        scorer.y,
        scorer.weights,
        full,
        held_out,
        on_all,
        on_training,
        on_left_out,
        no_information,
    )
    with np.errstate(all="ignore"):
        value, optimism = plan.scheme.combine(scores)
    check_value(scorer, value, "the held-out predictions")
    adjusted = None
    if at in loop.adjusted:
        sizes = folds.sizes if scorer.weights is None else folds.sums(scorer.weights[folds.rows])
        adjusted = bias_adjusted(value, full, scores.on_all_rows, sizes)
    if not scorer.casewise:
        is_held_out = optimism is None and scorer.criterion.combine is None
        influences = tested.influences(at, scorer, value if is_held_out else None)
    if influences is not None and not folds.is_partition:
        influences = influences.by_row()
    spread = influences and plan.spread(influences, scorer.weights)
    return Figures(value, full, adjusted, optimism, spread), influences


def full_value(scorer: Scorer, fitted: Array, candidate: Candidate, folds: Folds) -> float:
    """The criterion of the fit to all rows, on those of them that it can predict."""
    model, rows = candidate.model, slice(None)
    if np.isnan(fitted).any():
        missing = np.isnan(fitted).reshape(len(fitted), -1).sum(axis=1) > 0
        needed = (
            missing
            if isinstance(folds, Resamples)
            else missing & (np.bincount(folds.rows, minlength=model.n) > 0)
        )
        if needed.any():
            raise ValueError(
                "The model's predictions are missing (NaN) for "
                f"{counted(int(needed.sum()), 'row')} "
                f"({listing(model.index[needed])}), as when a predictor is missing. Drop those "
                "rows, or have the model fill in what they lack."
            )
        rows = np.flatnonzero(~missing)  # type: ignore[assignment]
    if model.predicts_probability is None and scorer.source == MEAN:
        checks.check_range(scorer, fitted[rows], scorer.response.values[rows])
    with collecting() as notes:  # the held-out value gives the same ones
        value = scorer.value(fitted[rows], rows)
    check_value(scorer, value, "the full fit's predictions", notes)
    return value


def _add_by_row(totals: Array | None, influences: Influences | None) -> Array | None:
    """Add a repeat to (2, n): each row's total, and how many repeats have tested it."""
    if totals is None or influences is None:
        return None
    totals[0][influences.rows] += influences.values
    totals[1][influences.rows] += 1
    return totals


def _row_means(totals: Array | None) -> Influences | None:
    if totals is None:
        return None
    rows = totals[1].nonzero()[0]
    return Influences(totals[0, rows] / totals[1, rows], rows)


def _pooled(repeats: Sequence[Figures], spread: Spread | None) -> Figures:
    """The means over the repeats. More repeats are not more rows, so they narrow nothing."""
    adjustments = [each.adjusted for each in repeats if each.adjusted is not None]
    adjusted = float(np.mean(adjustments)) if len(adjustments) == len(repeats) else None
    value = float(np.mean([each.value for each in repeats]))
    return Figures(value, repeats[0].full, adjusted, None, spread)
