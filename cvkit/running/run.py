"""One study taken through a plan, and the figures that follow from it."""

import pickle
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array, Rows
from cvkit.common.notes import collecting, note
from cvkit.contract.protocols import Kind
from cvkit.fitting.fold_loop import Job
from cvkit.fitting.held_out import Outcome
from cvkit.fitting.parallel import Workers
from cvkit.running.candidate import Study
from cvkit.running.plan import Plan
from cvkit.scoring import intervals as inference
from cvkit.scoring.intervals import Interval
from cvkit.scoring.scorer import Scorer


class Score(NamedTuple):
    """The figures of one criterion.

    Attributes:
        losses: One for each entry of ``folds.rows``; over several repeats, each row's mean.
        no_interval: Why there is no interval, if the reader would wonder.
    """

    value: float
    full: float
    adjusted: float | None = None
    se: float | None = None
    losses: Array | None = None
    interval: Interval | None = None
    no_interval: str | None = None


@dataclass(frozen=True, eq=False)
class Run:
    """What every result is a view of."""

    study: Study
    plan: Plan
    job: Job
    outcome: Outcome
    full: list[float]
    pickled_model: bytes | None = None

    @classmethod
    def of(cls, study: Study, plan: Plan, adjust: bool | None, workers: Workers) -> "Run":
        first = plan.repeats[0]
        for scorer in study.scorers:
            if scorer.criterion.within_folds and first.sizes.max() == 1:
                raise ValueError(
                    f"The criterion {scorer.name!r} compares rows within a fold, so it cannot be "
                    "used with one row per fold; pooled over leave-one-out fits it is badly "
                    "biased. Use k=10, with stratify=True."
                )
        full = study.full_values()
        for scorer, value in zip(study.scorers, full, strict=True):
            _check_value(scorer, value, "the full fit's predictions")
        job = study.whole_job(first, len(plan.repeats), adjust)
        return cls(study, plan, job, job.run(plan.folds, workers), full)

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # criteria and steps may be lambdas

        # Some fits do not pickle, or fail on loading. Kept apart, they spoil nothing else.
        model = None
        with suppress(Exception):
            model = self.pickled_model or cloudpickle.dumps(self.model)
        return _revive, (
            cloudpickle.dumps((self.study, self.plan, self.job, self.outcome, self.full, model)),
        )

    @cached_property
    def model(self) -> Any:
        with collecting():
            if self.pickled_model is not None:
                with suppress(Exception):
                    return pickle.loads(self.pickled_model)
            return self.study.model

    def predictions(self, kind: Kind, splits: slice) -> Array:
        """Some splits' held-out predictions, in the order of their test rows."""
        bounds = self.plan.folds.bounds
        return self.outcome.predictions[kind][bounds[splits.start] : bounds[splits.stop]]

    @cached_property
    def coefficients(self) -> pd.DataFrame | None:
        """Every split's coefficients. Very many are worked out only when asked for."""
        outcome, study = self.outcome, self.study
        if not self.job.coefficients:
            outcome = replace(self.job, adjusted=(), coefficients=True).run(self.plan.folds)
        table = outcome.coefficient_table()
        design = next(filter(None, study.subject.designs.values()), None)
        # A model with several equations does not name its coefficients after its columns.
        if table is not None and design is not None and table.columns.isin(design.names).any():
            return outcome.coefficient_table(design.names)
        return table

    def score(self, at: int, repeat: int) -> Score:
        """One criterion in one repeat, without an interval."""
        scorer, folds = self.study.scorers[at], self.plan.repeats[repeat]
        predicted, full = self.predictions(scorer.kind, self.plan.splits(repeat)), self.full[at]
        losses = adjusted = se = None
        with np.errstate(all="ignore"):
            if scorer.casewise:
                losses = scorer.losses(predicted, folds.rows)
                value = scorer.finish(scorer.mean(losses, folds.rows))
            else:
                value = scorer.value(predicted, folds.rows, folds.owner)
            _check_value(scorer, value, "the held-out predictions")
            if scorer in self.job.adjusted:
                own = self.outcome.all_rows[
                    self.plan.splits(repeat), self.job.adjusted.index(scorer)
                ]
                weights = scorer.weights
                sizes = folds.sizes if weights is None else folds.sums(weights[folds.rows])
                adjusted = float(value + full - sizes @ own / sizes.sum())
                adjusted = adjusted if np.isfinite(adjusted) else None
            if scorer.is_mean and losses is not None:
                se = self.standard_error(*self.per_row(losses, folds.rows))
        return Score(value, full, adjusted, se, losses)

    def pooled(self, at: int, repeats: list[Score]) -> Score:
        """One criterion over all repeats. Each row's losses are averaged before anything else."""
        value = float(np.mean([each.value for each in repeats]))
        adjustments = [each.adjusted for each in repeats if each.adjusted is not None]
        adjusted = float(np.mean(adjustments)) if len(adjustments) == len(repeats) else None
        losses = se = None
        if self.study.scorers[at].casewise:
            every = np.concatenate([each.losses for each in repeats])
            losses = np.bincount(self.plan.folds.rows, every) / len(repeats)
            se = (
                self.standard_error(losses, slice(None)) if self.study.scorers[at].is_mean else None
            )
        return Score(value, self.full[at], adjusted, se, losses)

    def per_row(self, losses: Array, rows: Any) -> tuple[Array, Rows]:
        """Each tested row's mean loss, and those rows."""
        if self.plan.repeats[0].is_partition:
            return losses, rows
        tested, place, counts = np.unique(rows, return_inverse=True, return_counts=True)
        return np.bincount(place, losses) / counts, tested

    @property
    def rows(self) -> Rows:
        """The rows that the losses of the result as a whole belong to."""
        return slice(None) if len(self.plan.repeats) > 1 else self.plan.folds.rows

    def standard_error(self, losses: Array, rows: Rows) -> float | None:
        weights, clusters = self.plan.setting.weights, self.plan.setting.clusters
        with np.errstate(all="ignore"):
            return inference.standard_error(
                losses,
                None if weights is None else weights[rows],
                None if clusters is None else clusters.codes[rows],
            )

    def with_interval(
        self, at: int, score: Score, rows: Rows, kind: str | None, level: float
    ) -> Score:
        """The score with the normal or cluster interval, or the reason why not."""
        scorer, info = self.study.scorers[at], self.study.subject.info
        clusters = self.plan.setting.clusters
        if kind is None or score.losses is None or not self.plan.repeats[0].is_partition:
            return score
        if kind == "auto" and clusters is None:
            independent = info.independent and not info.groups
            if reason := inference.why_not_normal(len(info.data), info.n_parameters, independent):
                return score._replace(no_interval=reason)
        se = score.se if scorer.is_mean else self.standard_error(score.losses, rows)
        if se is None:
            return score
        centre = scorer.mean(score.losses, rows) if score.adjusted is None else score.adjusted
        count = None if clusters is None else len(clusters.labels)
        return self.attach(at, score, rows, inference.wald_interval(centre, se, level, count))

    def attach(self, at: int, score: Score, rows: Rows, interval: Interval) -> Score:
        """The score with an interval for its mean loss, put on the criterion's own scale."""
        scorer = self.study.scorers[at]
        assert score.losses is not None
        weights = None if scorer.weights is None else scorer.weights[rows]
        inference.note_heavy_losses(scorer.name, score.losses, weights)
        if not scorer.is_mean:
            ends = {
                name: scorer.finish(getattr(interval, name))
                for name in ("lower", "upper", "centre")
            }
            interval = interval._replace(**ends)  # type: ignore[arg-type]
        return score._replace(interval=interval)


def _revive(pickled: bytes) -> Run:
    return Run(*pickle.loads(pickled))


def _check_value(scorer: Scorer, value: float, scored: str) -> None:
    if np.isnan(value):
        raise ValueError(
            f"The criterion {scorer.name!r} returned NaN for {scored}. Check that it is defined "
            "for this response and for every value that the model can predict."
        )
    if np.isinf(value):
        note(
            f"The criterion {scorer.name!r} is infinite for {scored}"
            + (
                ": the model gave no chance, or no bound, to something that happened."
                if scorer.casewise
                else "."
            ),
            warn=True,
        )
