"""Several models on the same folds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import pandas as pd

from cvkit.common.notes import collecting, listing
from cvkit.results import describing, plots
from cvkit.results.base import Result
from cvkit.results.ranking import Difference, Ranking, rank
from cvkit.results.summary import Summarised, Summary, figure, limits, without_empty_columns

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Item = TypeVar("Item", bound=Result)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Summarised, Generic[Item]):
    """Models cross-validated on the same folds. ``comparison[name]`` is one model's result.

    Attributes:
        criterion: The name of the criterion that the attributes describe.
        notes: What the reader should know, as sentences.
    """

    _results: Mapping[Any, Item]
    _reference: Sequence[Any]
    _simplest: str | None
    criterion: str
    notes: tuple[str, ...]
    _rankings: dict[str, Ranking] = field(default_factory=dict)

    def __getitem__(self, name: Any) -> Item:
        if name in self._results:
            return self._results[name][self.criterion]
        if name in self.criteria:
            return self.by_criterion(name)  # type: ignore[return-value]
        raise KeyError(
            f"{name!r} is neither one of the models ({listing(list(self), 12)}) nor one of the "
            f"criteria ({listing(self.criteria, 12)})."
        )

    def __iter__(self) -> Iterator[Any]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    @property
    def criteria(self) -> tuple[str, ...]:
        """The names of all criteria."""
        return self._first.criteria

    def by_criterion(self, criterion: str) -> Self:
        """The comparison by another of its criteria. ``comparison["auc"]`` is short for it."""
        return replace(self, criterion=self._first[criterion].criterion)

    @property
    def best(self) -> Any:
        """The name of the model with the best value; the first, on a tie."""
        return self._ranking.best

    @property
    def reference(self) -> Any:
        """The name of the model that differences are from: the one given, or else the best."""
        return self._ranking.reference

    @property
    def one_se(self) -> Any:
        """The simplest model within one standard error of the best; None if that is unknown.

        Unless ``simplest`` was given, it is the one with fewest parameters.
        """
        return next(iter(self._ranking.one_se), None)

    @property
    def seed(self) -> Any:
        """The seed that gives these folds again."""
        return self._first.seed

    @property
    def differences(self) -> pd.DataFrame:
        """Each model's ``difference`` from the `reference`, with its paired ``se`` and limits."""
        rows = [
            [value, se, *(interval[:2] if interval else (None, None))]
            for value, se, interval, _ in self._ranking.differences.values()
        ]
        return pd.DataFrame(rows, self._index, ["difference", "se", "lower", "upper"], dtype=float)

    def to_frame(self) -> pd.DataFrame:
        """A row for each model: its own figures, and those of its difference."""
        own = pd.DataFrame([self[name]._row() for name in self], self._index, dtype=float)
        names = {name: f"difference_{name}" for name in ("se", "lower", "upper")}
        return own.join(self.differences.rename(columns=names))

    def fold_table(self) -> pd.DataFrame:
        """Every model's `CVResult.fold_table`, one after another, with a column ``model``."""
        tables = [self[name].fold_table() for name in self]
        for name, table in zip(self, tables, strict=True):
            table.insert(0, "model", [name] * len(table))
        return pd.concat(tables, ignore_index=True)

    def decision_curve(self, thresholds: Any = None) -> pd.DataFrame:
        """The net benefit of each model, and of acting on ``all`` rows or ``none``."""
        curves = {name: self[name].decision_curve(thresholds) for name in self}
        models = pd.concat([each["model"] for each in curves.values()], axis=1)
        shared = next(iter(curves.values()))[["all", "none"]]
        return pd.concat([models.set_axis(self._index.rename(None), axis=1), shared], axis=1)

    def plot(self, kind: str = "differences", *, ax: "Axes | None" = None) -> "Axes":
        """Draw the comparison with matplotlib, and return the axes.

        Args:
            kind: ``"differences"``, paired, from the reference; ``"values"``, each model's own;
                or ``"decision"``, their net benefit.
            ax: Where to draw; by default a new figure.
        """
        ranking, names = self._ranking, list(self)
        best = names.index(ranking.best)
        threshold = None
        if ranking.margin is not None and isinstance(ranking.criterion.better, str):
            worse = -1 if ranking.criterion.better == "higher" else 1
            threshold = self[ranking.best].value + worse * ranking.margin

        def differences(ax: "Axes") -> None:
            table = self.differences.rename(columns={"difference": "value"})
            plots.differences(
                ax, table, self.to_frame()["value"], self.criterion, ranking.reference, best
            )

        pictures = {
            "differences": differences,
            "values": lambda ax: plots.values(ax, self.to_frame(), self.criterion, best, threshold),
            "decision": lambda ax: plots.decision(ax, self.decision_curve()),
        }
        return plots.draw(kind, ax, pictures)

    @property
    def _first(self) -> Item:
        return next(iter(self._results.values()))

    @property
    def _ranking(self) -> Ranking:
        if self.criterion not in self._rankings:
            results = {name: self[name] for name in self}
            with collecting():
                self._rankings[self.criterion] = rank(results, self._reference, self._simplest)
        return self._rankings[self.criterion]

    @property
    def _index(self) -> pd.Index:
        return pd.Index(list(self), name="model", tupleize_cols=False)

    def _summary(self) -> Summary:
        first, ranking = self._first, self._ranking
        table = [
            [
                "",
                self.criterion,
                "SE",
                "difference",
                "paired SE",
                describing.interval_header(first._run.level),
            ]
        ]
        for name, (gap, se, interval, _) in ranking.differences.items():
            paired = ["", ""] if name == ranking.reference else [figure(gap), figure(se)]
            own = [figure(self[name].value), figure(self[name].se)]
            table.append([str(name), *own, *paired, limits(*interval[:2]) if interval else ""])
        facts = describing.plan_facts(first._run, first.seed, first._repeats)
        procedures = {name: each._run.candidate.procedure for name, each in self._results.items()}
        if len({str(each) for each in procedures.values()}) > 1:
            facts += [("Selection", f"for {n}, {each}") for n, each in procedures.items() if each]
        elif first._run.candidate.procedure is not None:
            facts.append(("Selection", str(first._run.candidate.procedure)))
        for name, result in self._results.items():
            if result._run.candidate.model.info.groups:
                facts.append(
                    ("Predicted", f"by {name}, {describing.what_was_predicted(result._run)}")
                )
        title = f"Comparison of {len(self)} models"
        return Summary(title, facts, without_empty_columns(table), self._remarks(), self.notes)

    def _remarks(self) -> list[str]:
        ranking, better = self._ranking, self._ranking.criterion.better
        direction = (
            f"{better} is better" if isinstance(better, str) else f"nearest {better:g} is best"
        )
        remarks = [f"Best: {ranking.best} ({direction})."]
        if ranking.one_se:
            remarks[0] += f" Simplest within one standard error: {self.one_se}."
        if self._reference:
            remarks.append(f"Differences are from {ranking.reference}.")
        methods, lacking = dict[str, None](), dict[str, list[Any]]()
        for name, (*_, interval, reason) in ranking.differences.items():
            if interval is not None:
                shared = interval._replace(detail=interval.detail.partition(", SE")[0])
                methods[describing.interval_method(shared, centred=False)] = None
            elif reason and name != ranking.reference:
                lacking.setdefault(reason, []).append(name)
        if methods:
            remarks.append(f"Intervals for the differences: {'; '.join(methods)}.")
        if any(map(_is_shifted, ranking.differences.values())):
            remarks.append(
                "They follow any bias adjustment, and allow for estimating extra parameters."
            )
        for reason, names in lacking.items():
            some = methods or len(lacking) > 1
            remarks.append(
                f"No interval for {listing(names)}: {reason}."
                if some
                else f"No intervals: {reason}."
            )
        return remarks


def _is_shifted(difference: Difference) -> bool:
    """Whether a reader could see that the interval is not the difference, give or take its SEs."""
    gap, se, interval, _ = difference
    if interval is None or not se or interval.method == "nested":
        return False
    return abs(interval.centre - gap) > se / 4 or interval.se > 1.15 * se
