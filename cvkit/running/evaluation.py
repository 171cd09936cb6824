"""Taking a candidate through a plan, to each criterion's figures."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from cvkit.common.arrays import Array
from cvkit.common.notes import collecting, counted, listing, note
from cvkit.contract.criteria import SplitScores
from cvkit.contract.folds import Folds, Resamples
from cvkit.contract.kinds import MEAN, Kind, PredictionKind
from cvkit.contract.units import Spread
from cvkit.fitting.fold_loop import FoldLoop
from cvkit.fitting.held_out import HeldOut
from cvkit.fitting.parallel import Workers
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
    _check_fold_sizes(scorers, first)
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
        _check_rows_matter(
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
        _check_range(scorer, fitted[rows], scorer.response.values[rows])
    with collecting():  # the held-out value gives the same notes
        value = scorer.value(fitted[rows], rows)
    check_value(scorer, value, "the full fit's predictions")
    return value


def _check_range(scorer: Scorer, fitted: Array, y: Array) -> None:
    """Refuse predictions outside 0 to 1 that are read as probabilities, or are evidently logits."""
    lowest, highest = fitted.min(), fitted.max()
    if "binary" not in scorer.response.types or (lowest >= -1e-9 and highest <= 1 + 1e-9):
        return
    # A linear probability model strays outside too, but it does no worse than the mean.
    with np.errstate(over="ignore"):
        own, *undone = (
            np.mean((y - each) ** 2) for each in (fitted, 1 / (1 + np.exp(-fitted)), fitted / 100)
        )
    is_other_scale = scorer.kind == MEAN and min(undone) <= y.var() * (1 + 1e-9) < own
    if is_other_scale or scorer.reads_mean_as_probability:
        instead = "'auc'" if is_other_scale else "'mse' or 'auc'"
        raise ValueError(
            f"The criterion {scorer.name!r} needs probabilities, between 0 and 1, but the "
            f"predictions run from {lowest:.3g} to {highest:.3g}. Predict on the scale of the "
            f"response, and not logits or percentages; or use {instead}."
        )


def _check_fold_sizes(scorers: Sequence[Scorer], folds: Folds) -> None:
    for scorer in scorers:
        criterion = scorer.criterion
        compares_rows = criterion.within_folds and criterion.combine is None
        if compares_rows and not isinstance(folds, Resamples) and folds.sizes.max() == 1:
            advice = "k=10, with stratify=True" if folds.is_partition else "larger test sets"
            raise ValueError(
                f"The criterion {scorer.name!r} compares rows within a fold, so it cannot be used "
                f"with one row per fold; pooled over such fits it is badly biased. Use {advice}."
            )


def _check_rows_matter(candidate: Candidate, held_out: Array, fitted: Array, folds: Folds) -> None:
    """Refuse a model that predicts held-out rows just as if it had been fitted to them."""
    if not np.allclose(held_out[:50], fitted[:50], 1e-10, 0) or not np.allclose(
        held_out, fitted, 1e-10, 0
    ):
        return
    y = candidate.model.response.values[folds.rows]
    predicted = held_out if held_out.ndim == 1 else held_out[:, -1]
    # A model can honestly be unmoved by its rows if it is perfect, or gives few distinct values.
    if y.ndim > 1 or len(np.unique(predicted)) < 10 or np.allclose(predicted, y):
        return
    balanced = abs(np.mean(y - predicted)) < 1e-7 * y.std()  # as only a fit to these rows is
    if candidate.model.info.learns or balanced:
        raise ValueError(
            f"{candidate.model.name} predicts the same whichever rows it is trained on, so it has "
            "learned from the held-out rows. A function must fit only the rows that it is given. "
            "To score a model that is already fitted on new rows, use cvkit.validate."
        )
    note("The predictions do not depend on the training rows, as befits only a fixed rule.")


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
