"""The best model of each size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from cvkit_best_subsets.problem import Problem, Subset

_LABELS = {"bic": "BIC", "aic": "AIC", "cp": "Cp", "adjr2": "adjusted R²"}


@dataclass(frozen=True, eq=False, repr=False)
class SubsetTable:
    """The best model of each size, as `BestSubsets.table` finds them.

    Attributes:
        statistics: By size: the number of ``coefficients``, ``rss``, ``r2``, ``adjr2``, ``cp``,
            ``aic`` and ``bic``, and ``score`` if the penalty is a number.
        included: By size, whether each candidate is in the model.
        criterion: The column of ``statistics`` that the search optimised.
        best_size: The size of the best model of all.
        by: Whether sizes count columns or terms.
    """

    statistics: pd.DataFrame
    included: pd.DataFrame
    criterion: str
    best_size: int
    by: str

    @classmethod
    def of(cls, problem: Problem, subsets: Sequence[Subset], penalty: str | float) -> SubsetTable:
        """Tabulate what a search for each size found."""
        from cvkit_best_subsets.kernels.state import TIE

        criteria, names = problem.criteria, problem.candidates.names
        members, coefficients, rss, scores = zip(*subsets, strict=True)
        counts, squares = np.array(coefficients), np.array(rss)
        sizes = pd.Index([len(each) for each in members], name="size")
        criterion = penalty if isinstance(penalty, str) else "score"
        penalties = {name: name for name in reversed(_LABELS)} | {criterion: penalty}
        statistics = {
            "coefficients": counts,
            "rss": squares * problem.unit,
            "r2": 1 - squares / criteria.tss,
            **{name: criteria.value(each, squares, counts) for name, each in penalties.items()},
        }
        included = [np.isin(np.arange(len(names)), each) for each in members]
        best = np.argmax(np.array(scores) <= min(scores) * (1 + TIE))
        return cls(
            pd.DataFrame(statistics, sizes),
            pd.DataFrame(included, sizes, list(names)),
            criterion,
            int(sizes[best]),
            problem.by,
        )

    @property
    def selected(self) -> tuple[str, ...]:
        """The columns or terms of the best model of all."""
        return self._members(self.best_size)

    @property
    def label(self) -> str:
        """The criterion's name, for display."""
        return _LABELS.get(self.criterion, "penalised score")

    def to_frame(self) -> pd.DataFrame:
        """``statistics``, with each model's columns or terms under ``selected``."""
        return self.statistics.assign(selected=[self._members(s) for s in self.statistics.index])

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the criterion by size, above a grid of what each model holds."""
        from cvkit_best_subsets.plotting import plot_subsets

        values = self.statistics[self.criterion]
        return plot_subsets(values, self.included, self.best_size, self.label, self.by, ax)

    def _members(self, size: int) -> tuple[str, ...]:
        return tuple(self.included.columns[self.included.loc[size].to_numpy(bool)])

    def _title(self) -> str:
        return f"Best subsets of {self.by}s: size {self.best_size} has the best {self.label}"

    def _shown(self) -> pd.DataFrame:
        shown = self.to_frame().drop(columns=["coefficients", "rss"]).reset_index()
        shown["selected"] = [", ".join(names) or "(none)" for names in shown["selected"]]
        return shown

    def __repr__(self) -> str:
        shown = self._shown()
        models = ["selected", *shown.pop("selected")]
        figures = shown.to_string(index=False, float_format="{:.3f}".format).splitlines()
        marks = [" ", *("*" if size == self.best_size else " " for size in shown["size"])]
        lines = [f"{m} {f}  {names}" for m, f, names in zip(marks, figures, models, strict=True)]
        return "\n".join([self._title(), *lines])

    def _repr_html_(self) -> str:
        table = self._shown().to_html(index=False, float_format="{:.3f}".format)
        # Notebooks would typeset the text between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{self._title()}</p>{table}</div>'
