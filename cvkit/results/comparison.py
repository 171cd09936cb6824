"""Several models on the same folds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from cvkit.common.notes import listing
from cvkit.results import describing, plots
from cvkit.results.base import Result
from cvkit.results.summary import Summarised, Summary, figure, limits, without_empty_columns
from cvkit.scoring.intervals import Interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Difference(NamedTuple):
    """A model's criterion less the best model's."""

    value: float
    se: float | None = None
    interval: Interval | None = None


class Ranking(NamedTuple):
    """How the models stand by one criterion."""

    best: Any
    differences: Mapping[Any, Difference]
    one_se: Any = None
    threshold: float | None = None  # the value one standard error worse than the best


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Summarised):
    """Models cross-validated on the same folds.

    ``comparison[name]`` is one model's result. With several criteria, ``comparison["auc"]`` is
    the comparison by another of them.

    Attributes:
        criterion: The name of the criterion that the attributes describe.
        notes: What the reader should know, as sentences.
    """

    _results: Mapping[Any, Result]
    _rankings: Mapping[str, Ranking]
    criterion: str
    notes: tuple[str, ...]

    def __getitem__(self, name: Any) -> Any:
        if name in self._results:
            return self._results[name][self.criterion]
        if name in self._rankings:
            return replace(self, criterion=name)
        raise KeyError(
            f"{name!r} is neither one of the models ({listing(list(self), 12)}) nor one of the "
            f"criteria ({listing(list(self._rankings), 12)})."
        )

    def __iter__(self) -> Iterator[Any]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    @property
    def best(self) -> Any:
        """The name of the model with the best value; the first, on a tie."""
        return self._ranking.best

    @property
    def one_se(self) -> Any:
        """The model with fewest parameters within one standard error of the best.

        It is None unless the criterion is casewise.
        """
        return self._ranking.one_se

    @property
    def seed(self) -> Any:
        """The seed that gives these folds again."""
        return self[self.best].seed

    @property
    def differences(self) -> pd.DataFrame:
        """Each model's ``difference`` from the best, with its paired ``se`` and its limits."""
        rows = [
            [value, se, *(interval[:2] if interval else (None, None))]
            for value, se, interval in self._ranking.differences.values()
        ]
        return pd.DataFrame(rows, self._index, ["difference", "se", "lower", "upper"], dtype=float)

    def to_frame(self) -> pd.DataFrame:
        """A row for each model: its own figures, and its difference from the best."""
        own = pd.DataFrame([self[name]._figures() for name in self], self._index, dtype=float)
        differences = self.differences
        return own.assign(difference=differences["difference"], difference_se=differences["se"])

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw each model's value and interval, with the one-SE line, and return the axes."""
        ranking = self._ranking

        def picture(ax: "Axes") -> None:
            marked = list(self).index(ranking.best)
            plots.comparison(ax, self.to_frame(), self.criterion, marked, ranking.threshold)

        return plots.draw("comparison", ax, {"comparison": picture})

    @property
    def _ranking(self) -> Ranking:
        return self._rankings[self.criterion]

    @property
    def _index(self) -> pd.Index:
        return pd.Index(list(self), name="model", tupleize_cols=False)

    def _summary(self) -> Summary:
        best, differences = self[self.best], self._ranking.differences
        intervals = [each.interval for each in differences.values() if each.interval]
        level = next((f"{100 * each.level:g}% interval" for each in intervals), "")
        table = [["", self.criterion, "SE", "difference", "paired SE", level]]
        for name, (gap, se, interval) in differences.items():
            paired = ["", ""] if name == self.best else [figure(gap), figure(se)]
            own = [figure(self[name].value), figure(self[name].se)]
            table.append([str(name), *own, *paired, limits(*interval[:2]) if interval else ""])
        remarks = [f"Best: {self.best}."]
        if self.one_se is not None:
            remarks[0] += f" Simplest within one standard error: {self.one_se}."
        if intervals:
            method = intervals[0]._replace(detail=intervals[0].detail.partition(", SE")[0])
            remarks.append(
                f"Intervals for the differences: {describing.interval_method(method, False)}."
            )
        elif reason := best._score.no_interval:
            remarks.append(f"No intervals: {reason}.")
        facts = describing.plan_facts(best._run, best.seed, len(best._repeats))
        if best._run.study.steps:
            facts.append(("Selection", describing.selection_steps(best._run)))
        for name, result in self._results.items():
            if result._run.study.subject.info.groups:
                facts.append(
                    ("Predicted", f"by {name}, {describing.what_was_predicted(result._run)}")
                )
        title = f"Comparison of {len(self)} models"
        return Summary(title, facts, without_empty_columns(table), remarks, self.notes)
