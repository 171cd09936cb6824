"""What the results of one run and of repeated runs have in common."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.common.notes import listing
from cvkit.contract.folds import Folds
from cvkit.contract.protocols import Kind, Selection
from cvkit.results import describing
from cvkit.results.calibration import calibration_table
from cvkit.results.summary import Summarised, Summary, figure, limits, without_empty_columns
from cvkit.running.run import Run, Score
from cvkit.scoring.intervals import Interval
from cvkit.scoring.scorer import Scorer
from cvkit.splitting import columns
from cvkit.splitting.partitions import Seed


@dataclass(frozen=True, eq=False, repr=False)
class Result(Summarised):
    """With several criteria, the attributes describe the first and ``result[name]`` another.

    A field that does not apply is None.

    Attributes:
        seed: The seed that gives this result again, or None if nothing was left to chance.
        notes: What the reader should know, as sentences.
    """

    _run: Run
    _repeats: range
    _scores: tuple[Score, ...]
    _at: int
    seed: Seed | None
    notes: tuple[str, ...]

    __iter__ = None  # or Python would iterate by __getitem__

    def __getitem__(self, criterion: str) -> Self:
        if criterion not in self.criteria:
            raise KeyError(
                f"{criterion!r} is not a criterion of this result, which has "
                f"{listing(self.criteria, 12)}. Name it in criterion=[...]."
            )
        return replace(self, _at=self.criteria.index(criterion))

    @property
    def criteria(self) -> tuple[str, ...]:
        """The names of all criteria."""
        return tuple(scorer.name for scorer in self._run.study.scorers)

    @property
    def criterion(self) -> str:
        """The name of the criterion that the attributes describe."""
        return self._scorer.name

    @property
    def value(self) -> float:
        """The criterion of the held-out predictions; with repeats, its mean."""
        return self._score.value

    @property
    def adjusted(self) -> float | None:
        """`value` less the bias that comes of training on fewer rows."""
        return self._score.adjusted

    @property
    def full(self) -> float:
        """The criterion of the fit to all rows, on those same rows."""
        return self._score.full

    @property
    def se(self) -> float | None:
        """The standard error of `value`, counting clusters if they were given."""
        return self._score.se

    @property
    def interval(self) -> Interval | None:
        """The confidence interval, with its centre and method."""
        return self._score.interval

    @property
    def confint(self) -> tuple[float, float] | None:
        """The limits of the confidence interval."""
        return None if self.interval is None else self.interval[:2]

    @property
    def n(self) -> int:
        """The number of rows that the model used."""
        return self._run.study.subject.n

    @property
    def method(self) -> str:
        """The route by which the folds were fitted."""
        return self._run.job.solver.method

    @property
    def model(self) -> Any:
        """The fit to all rows; with ``select``, the model chosen on all rows."""
        return self._run.model

    @property
    def selection(self) -> Selection | None:
        """What the procedure chose on all rows."""
        return self._run.study.chosen.selection if self._run.study.steps else None

    @property
    def selection_frequency(self) -> pd.Series | None:
        """The share of folds that chose each term, or each model, highest first."""
        chosen = self._run.outcome.selections[self._splits]
        if not chosen:
            return None
        if chosen[0].model is not None:
            counts = Counter(each.model for each in chosen)
        elif chosen[0].terms is not None:
            counts = Counter(term for each in chosen for term in each.terms or ())
        else:
            counts = Counter(
                f"{c}: {p:.2g}" for each in chosen for c, p in (each.powers or {}).items()
            )
        shares = dict.fromkeys(chosen[0].candidates, 0) | counts
        frequency = pd.Series(shares, name="frequency", dtype=float) / len(chosen)
        return frequency.sort_values(ascending=False, kind="stable")

    @property
    def baseline(self) -> float | None:
        """The same criterion, on the same folds, for a model with no predictors."""
        study, plan = self._run.study, self._run.plan
        values = [study.baseline(self._scorer, plan.repeats[each]) for each in self._repeats]
        return None if None in values else float(np.mean(values))  # type: ignore[arg-type]

    def by(self, column: Any) -> pd.DataFrame:
        """Held-out performance within each group.

        Args:
            column: A column's name, several names, or a label for each row.

        Returns:
            For each group, its tested rows ``n``, the criterion's ``value`` and, unless the
            response has three or more classes, the mean ``observed`` and ``predicted``.
        """
        subject, scorer, folds = self._run.study.subject, self._scorer, self._folds
        groups = columns.groups(column, "by", subject, sort=True)
        present, part = np.unique(groups.codes[folds.rows], return_inverse=True)
        values = scorer.by_part(self._held_out(scorer.kind), folds.rows, part, folds.owner)
        table = {"n": np.bincount(part) // len(self._repeats), "value": values}
        if subject.response.type != "classes":
            observed, predicted, weights = self._pairs()
            for name, each in [("observed", observed), ("predicted", predicted)]:
                with np.errstate(invalid="ignore"):
                    table[name] = np.bincount(part, each * weights) / np.bincount(part, weights)
        return pd.DataFrame(table, index=groups.labels[present])

    def calibration(self, bins: int = 10) -> pd.DataFrame:
        """Observed against predicted means, in bins of the held-out predictions.

        Returns:
            For each bin, its rows ``n``, the mean ``predicted`` and ``observed``, and the
            ``lower`` and ``upper`` 95% limits of the observed mean.
        """
        response, rows = self._run.study.subject.response, self._folds.rows
        _, predicted, weights = self._pairs()
        # Over repeats, each row counts once, with its mean prediction.
        tested, first, place, counts = np.unique(rows, True, True, True)
        predicted = np.bincount(place, predicted) / counts
        binary = response.type == "binary"
        return calibration_table(response.values[tested], predicted, weights[first], bins, binary)

    @property
    def _score(self) -> Score:
        return self._scores[self._at]

    @property
    def _scorer(self) -> Scorer:
        return self._run.study.scorers[self._at]

    @property
    def _splits(self) -> slice:
        plan = self._run.plan
        return slice(plan.splits(self._repeats[0]).start, plan.splits(self._repeats[-1]).stop)

    @property
    def _folds(self) -> Folds:
        plan = self._run.plan
        return plan.folds if len(self._repeats) > 1 else plan.repeats[self._repeats[0]]

    def _held_out(self, kind: Kind) -> Array:
        """In the order of ``_folds.rows``."""
        return self._run.predictions(kind, self._splits)

    def _pairs(self) -> tuple[Array, Array, Array]:
        """Observed and predicted means, and their weights."""
        study, rows = self._run.study, self._folds.rows
        response, weights = study.subject.response, study.setting.weights
        if response.type == "classes":
            raise ValueError(
                f"The response {response.name!r} has {len(response.classes)} classes, so it has "  # type: ignore[arg-type]
                "no mean to compare. Work from result.probabilities, one class at a time."
            )
        predicted = response.derive("mean", self._held_out(study.mean_kind), rows)
        return (
            response.values[rows],
            predicted,
            np.ones(len(rows)) if weights is None else weights[rows],
        )

    def _figures(self) -> dict[str, Any]:
        lower, upper = self.confint or (None, None)
        figures = {"value": self.value, "adjusted": self.adjusted, "full": self.full, "se": self.se}
        return figures | {"lower": lower, "upper": upper}

    def _spread(self) -> float | None:
        return None

    def _summary(self) -> Summary:
        run = self._run
        each = [self[name] for name in dict.fromkeys([self.criterion, *self.criteria])]
        intervals = {one.criterion: one.interval for one in each if one.interval}
        level = next((f"{100 * one.level:g}% interval" for one in intervals.values()), "")
        table = [["", "cross-validated", "SD of repeats", "adjusted", "SE", level, "full sample"]]
        for one in each:
            numbers = map(figure, [one.value, one._spread(), one.adjusted, one.se])
            table.append(
                [one.criterion, *numbers, limits(*one.confint or (None, None)), figure(one.full)]
            )
        methods = {name: describing.interval_method(one) for name, one in intervals.items()}
        if len(set(methods.values())) == 1:
            remarks = [f"Interval: {methods.popitem()[1]}."]
        else:
            remarks = [f"Interval for {name}: {method}." for name, method in methods.items()]
        reasons = dict.fromkeys(score.no_interval for score in self._scores if score.no_interval)
        remarks += [f"No interval: {reason}." for reason in reasons]
        facts = [
            *describing.model_facts(run),
            *describing.plan_facts(run, self.seed, len(self._repeats)),
            describing.method_fact(run),
        ]
        subject = (
            "a choice of model"
            if run.study.chosen.selection.model is not None
            else run.study.subject.name
        )
        return Summary(
            f"Cross-validation of {subject}",
            facts,
            without_empty_columns(table),
            remarks,
            self.notes,
        )
