"""What the results of one run and of repeated runs have in common."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from cvkit.common.notes import collecting, listing
from cvkit.contract.design import Selection
from cvkit.results import breakdowns, curves, describing, plots
from cvkit.results.summary import Summarised, Summary
from cvkit.running.baseline import baseline_value
from cvkit.running.run import Run
from cvkit.scoring.figures import Figures
from cvkit.scoring.intervals import Interval, corrected_interval
from cvkit.scoring.scorer import Scorer
from cvkit.splitting.seeds import Seed

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
    _by_criterion: Sequence[Figures]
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
        return tuple(scorer.name for scorer in self._run.candidate.scorers)

    @property
    def criterion(self) -> str:
        """The name of the criterion that the attributes describe."""
        return self._scorer.name

    @property
    def value(self) -> float:
        """The estimate of the criterion on new data; with repeats, its mean."""
        return self._figures.value

    @property
    def adjusted(self) -> float | None:
        """`value` less the bias that comes of training on fewer rows."""
        return self._figures.adjusted

    @property
    def full(self) -> float | None:
        """The criterion of the fit to all rows, on those same rows."""
        return self._figures.full

    @property
    def optimism(self) -> float | None:
        """With the bootstrap, `full` less `value`: how much the full sample flatters the model."""
        return self._figures.optimism

    @property
    def se(self) -> float | None:
        """The standard error of `value`, counting clusters if they were given."""
        spread = self._figures.spread
        return None if spread is None or self._scorer.criterion.finish else spread.se

    @property
    def interval(self) -> Interval | None:
        """The confidence interval, with its centre and method."""
        run, figures = self._run, self._figures
        if not figures.nested or run.nested is None:
            return figures.interval
        found, scorer = run.nested.interval(run.name, self._at), self._scorer
        if found is None:
            return None
        if figures.no_interval and figures.spread:  # it stands in for the skew-corrected default
            skewed = corrected_interval(
                found.centre, figures.spread._replace(se=found.se), run.level
            )
            found = found._replace(
                lower=skewed.lower, upper=skewed.upper, detail=f"{found.detail}, skew-corrected"
            )
        return found.clipped(*scorer.criterion.bounds).mapped(scorer.finish)

    @property
    def confint(self) -> tuple[float, float] | None:
        """The limits of the confidence interval."""
        return None if self.interval is None else self.interval[:2]

    @property
    def n(self) -> int:
        """The number of rows that the model used."""
        return self._run.candidate.model.n

    @property
    def method(self) -> str:
        """The route by which the folds were fitted."""
        return describing.method(self._run)

    @property
    def model(self) -> Any:
        """The fit to all rows; with ``select``, the model chosen on all rows."""
        return self._run.model

    @property
    def selection(self) -> Selection | None:
        """What the procedure chose on all rows."""
        candidate = self._run.candidate
        return None if candidate.procedure is None else candidate.chosen.selection

    @property
    def selection_frequency(self) -> pd.Series | None:
        """The share of folds that chose each term, or each model, highest first."""
        held_out = self._run.evaluation.held_out
        chosen = [each for repeat in self._repeats for each in held_out[repeat].selections]
        if not chosen:
            return None
        if chosen[0].model is not None:
            counts = Counter(each.model for each in chosen)
        elif chosen[0].terms is not None:
            counts = Counter(term for each in chosen for term in each.terms or ())
        else:
            values = ({**(each.powers or {}), **(each.tuning or {})} for each in chosen)
            counts = Counter(
                describing.setting(*item, 2) for each in values for item in each.items()
            )
        counted = dict.fromkeys(chosen[0].candidates, 0) | counts
        frequency = pd.Series(counted, name="frequency", dtype=float) / len(chosen)
        return frequency.sort_values(ascending=False, kind="stable")

    @property
    def baseline(self) -> float | None:
        """The same criterion, on the same folds, for a model with no predictors."""
        if self.full is None:
            return None
        return baseline_value(self._run.candidate, self._scorer, self._run.plan, self._repeats)

    def by(self, column: Any) -> pd.DataFrame:
        """Held-out performance within each group. With the bootstrap, that of rows left out.

        Args:
            column: A column's name, several names, or a label for each row.

        Returns:
            For each group: its tested rows ``n``; the criterion's ``value``; the mean
            ``observed`` and ``predicted``, if the response has a mean; and the value's ``se``
            with the ``lower`` and ``upper`` limits of its interval.
        """
        return breakdowns.by_group(self._entries, self._at, column)

    def meta_analysis(self, column: Any) -> pd.Series:
        """Pool the groups of `by` in a random-effects meta-analysis.

        Returns:
            The pooled ``value``, its ``se``, ``lower`` and ``upper``; the variance between
            groups, ``tau2``; and ``new_lower`` and ``new_upper``, the limits for a new group.
        """
        return breakdowns.pooled(self.by(column), self._scorer, self._run.level)

    def calibration(self, bins: int = 10) -> pd.DataFrame:
        """Observed against predicted means, in bins of the held-out predictions.

        Returns:
            For each bin, its rows ``n``, the mean ``predicted`` and ``observed``, and the
            ``lower`` and ``upper`` limits of the observed mean, which count any clusters.
        """
        return curves.calibration_table(self._entries.pairs(), bins, self._run.level)

    def calibration_curve(self, points: int = 100) -> pd.DataFrame:
        """Observed against predicted means, smoothed by a natural spline.

        Returns:
            At each of some ``predicted`` values, the ``observed`` mean and its ``lower`` and
            ``upper`` limits.
        """
        return curves.calibration_curve(self._entries.pairs(), points, self._run.level)

    def decision_curve(self, thresholds: Any = None) -> pd.DataFrame:
        """Net benefit, for a binary response, at each threshold; by default 0.01 to 0.99.

        Returns:
            That of acting on the ``model``, of acting on ``all`` rows, and on ``none``.
        """
        return curves.decision_curve(self._entries.pairs(by_row=False), thresholds)

    def to_frame(self) -> pd.DataFrame:
        """The printed table: a row for each criterion, with NaN for what does not apply."""
        rows = [self[name]._row() for name in self.criteria]
        return pd.DataFrame(rows, pd.Index(self.criteria, name="criterion"), dtype=float)

    def fold_table(self) -> pd.DataFrame:
        """A long table: ``n`` and ``value`` by ``repeat``, ``fold`` and ``criterion``."""
        tables = [
            breakdowns.by_fold(self._run, repeat, at).assign(repeat=repeat, criterion=name)
            for repeat in self._repeats
            for at, name in enumerate(self.criteria)
        ]
        table = pd.concat(tables).rename_axis("fold").reset_index()
        return table[["repeat", "fold", "criterion", "n", "value"]]

    @property
    def _figures(self) -> Figures:
        return self._by_criterion[self._at]

    @property
    def _scorer(self) -> Scorer:
        return self._run.candidate.scorers[self._at]

    @property
    def _entries(self) -> breakdowns.Entries:
        return breakdowns.Entries(self._run, self._repeats)

    def _row(self) -> dict[str, Any]:
        lower, upper = self.confint or (None, None)
        row = {"value": self.value, "adjusted": self.adjusted, "full": self.full, "se": self.se}
        row |= {"lower": lower, "upper": upper}
        return row if self.optimism is None else row | {"optimism": self.optimism}

    def _pictures(self, by: Any) -> dict[str, Callable[["Axes"], Any]]:
        """The plots that every result has."""

        def forest(ax: "Axes") -> None:
            if by is None:
                raise ValueError("A forest plot needs groups: plot('forest', by='centre').")
            table = self.by(by)
            plots.forest(
                ax, table, breakdowns.pooled(table, self._scorer, self._run.level), self.criterion
            )

        def calibration(ax: "Axes") -> None:
            pairs = self._entries.pairs()
            with collecting():
                plots.calibration(ax, self.calibration(), self.calibration_curve(), pairs.predicted)

        return {
            "calibration": calibration,
            "decision": lambda ax: plots.decision(ax, self.decision_curve()),
            "forest": forest,
            "selection": lambda ax: plots.frequencies(ax, self.selection_frequency),
        }

    def _summary(self) -> Summary:
        each = [self[name] for name in dict.fromkeys([self.criterion, *self.criteria])]
        intervals = {one.criterion: one.interval for one in each if one.interval}
        reasons = [one._figures.no_interval for one in each if not one.interval]
        run = self._run
        return Summary(
            describing.title(run),
            [
                *describing.model_facts(run),
                *describing.plan_facts(run, self.seed, self._repeats),
                *describing.method_facts(run, self._repeats),
            ],
            describing.figures_table({one.criterion: one._row() for one in each}, run.level),
            describing.interval_remarks(intervals, reasons),
            self.notes,
        )
