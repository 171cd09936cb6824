"""One model or procedure, made ready for the fold loop."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from cvkit.common.arrays import Array
from cvkit.common.notes import collecting, note
from cvkit.contract.criteria import Criterion
from cvkit.contract.folds import Folds
from cvkit.contract.protocols import FoldSolver, Kind
from cvkit.contract.response import Reoriented
from cvkit.fitting.baseline import TrainingMean
from cvkit.fitting.fold_loop import Job, is_squared_error
from cvkit.fitting.parallel import Workers
from cvkit.fitting.refitting import Refitter, TransformedFit, apply_steps, predict
from cvkit.fitting.training import Setting, Step, Training
from cvkit.models.claimed import Subject
from cvkit.scoring.scorer import Scorer

_MOST_PREDICTIONS = 10**8  # that the bias adjustment may cost without being asked for
_MOST_COEFFICIENTS = 2**20  # that are kept before anyone asks for them


def fast_solver(training: Training) -> FoldSolver | None:
    """The plugin's fast path for these rows, if it has one and may use it."""
    subject, setting = training.subject, training.setting
    if setting.method == "refit" or not replace(training, rows=None).is_original:
        return None
    solver = subject.binding.fold_solver(
        subject.template,
        subject.data if training.rows is None else training.data,
        setting.method == "approximate",
        setting.random_effects,
        setting.new_groups,
        training.clusters,
    )
    return Reoriented(solver, subject.response) if solver and subject.response.swapped else solver


class Study:
    """A subject, its selection steps and its criteria.

    Attributes:
        chosen: The outcome of the steps on all rows.
        scorers: One for each criterion.
    """

    def __init__(
        self,
        subject: Subject,
        setting: Setting,
        steps: Sequence[Step],
        criteria: Sequence[Criterion],
    ) -> None:
        self.subject, self.setting = subject, setting
        self.scorers = tuple(Scorer.of(c, subject.response, setting.weights) for c in criteria)
        whole = Training(subject, setting, None, subject.info.formula)
        self.steps = [step.prepare(whole) if hasattr(step, "prepare") else step for step in steps]
        self.chosen = apply_steps(whole, self.steps)
        self._refitter = Refitter(whole, self.steps)
        self._fast = None if steps else fast_solver(whole)
        self.mean_kind: Kind = subject.response.source("mean") or "mean"
        self.kinds = tuple(dict.fromkeys([self.mean_kind, *(each.kind for each in self.scorers)]))

    def solver(self, folds: Folds) -> FoldSolver:
        """The fast path if it can serve; it knows only whether a row is in or out of training."""
        return self._refitter if self._fast is None or folds.repeats_rows else self._fast

    def job(self, folds: Folds) -> Job:
        """The job that gives held-out predictions and nothing more."""
        solver = self.solver(folds)
        return Job(solver, None if solver is self._refitter else self._refitter, self.kinds)

    def whole_job(self, folds: Folds, repeats: int, adjust: bool | None) -> Job:
        """The job that also gives what the bias adjustment and the coefficients need."""
        job, weights = self.job(folds), self.setting.weights
        adjusted = []
        if adjust is not False and folds.is_partition:
            adjusted = [each for each in self.scorers if each.is_mean]
        quadratic = len(folds) > 100 and len(folds) * folds.n > _MOST_PREDICTIONS
        if adjust is None and quadratic and not job.solver.refits:
            cheap = [s for s in adjusted if job.solver.closed_form and is_squared_error(s)]
            if len(cheap) < len(adjusted):
                note(
                    f"The bias adjustment was skipped: it would score {len(folds):,} fits on "
                    f"{folds.n:,} rows each, and is tiny with so many folds. Pass adjust=True "
                    "to compute it."
                )
            adjusted = cheap
        cells = repeats * len(folds) * len(job.solver.coefficient_names)
        return replace(
            job,
            adjusted=tuple(adjusted),
            shares=None if weights is None else weights / weights.sum(),
            coefficients=job.solver.refits or cells <= _MOST_COEFFICIENTS,
        )

    def full_values(self) -> list[float]:
        """Each criterion of the fit to all rows, on those rows."""
        fitted = {}
        for kind in {each.kind for each in self.scorers}:
            values = None if self._fast is None else self._fast.fitted(kind)
            fitted[kind] = (
                predict(self.chosen, kind, None, self.subject.response)
                if values is None
                else values
            )
        with np.errstate(all="ignore"):
            return [each.value(fitted[each.kind], slice(None)) for each in self.scorers]

    @property
    def model(self) -> Any:
        """The fit to all rows."""
        chosen = self.chosen
        if chosen.is_original and chosen.subject.fit is not None:
            fit = chosen.subject.fit
        else:
            fit = chosen.fit()
        fit = fit.unwrap() if hasattr(type(fit), "unwrap") else fit
        return TransformedFit(fit, chosen.edits, chosen.selection.powers) if chosen.edits else fit

    @cached_property
    def _null(self) -> "Study | None":
        subject = self.subject
        if subject.info.baseline is None:
            return None
        template = subject.info.baseline()
        info = replace(subject.info, template=template, formula=None, fit=None, factors=())
        null = replace(subject, info=info, template=template, given=None)
        setting = self.setting._replace(method="auto")
        return Study(null, setting, (), [each.criterion for each in self.scorers])

    def baseline(self, scorer: Scorer, folds: Folds) -> float | None:
        """A criterion of the model with no predictors; None if that cannot be scored by it."""
        with collecting():
            if self._null is not None:
                job = replace(self._null.job(folds), kinds=(scorer.kind,))
            else:
                response = replace(self.subject.response, kinds=(self.mean_kind,))
                if response.source(scorer.criterion.kind) is None:
                    return None
                scorer = Scorer.of(scorer.criterion, response, scorer.weights)
                job = Job(
                    TrainingMean(response, self.subject.info.frequencies), None, (scorer.kind,)
                )
            try:
                return scorer.value(
                    job.run(folds).predictions[scorer.kind], folds.rows, folds.owner
                )
            except ValueError:  # as for a calibration slope, when predictions do not vary
                return None

    def losses(self, folds: Folds, workers: Workers) -> list[Array]:
        """Each casewise criterion's loss for every entry of ``folds.rows``."""
        outcome = self.job(folds).run(folds, workers)
        for each in outcome.notes:
            if each.warn:
                note(f"In the nested interval's fits: {each.text}", topic=each.topic or each.text)
        casewise = [each for each in self.scorers if each.casewise]
        return [each.losses(outcome.predictions[each.kind], folds.rows) for each in casewise]
