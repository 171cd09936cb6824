"""The result of one cross-validation."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.contract.folds import Folds
from cvkit.results import plots
from cvkit.results.base import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class CVResult(Result):
    """The result of one cross-validation."""

    @property
    def predictions(self) -> pd.Series:
        """The held-out mean, or most probable class, of each tested row, on the data's index."""
        study = self._run.study
        held_out = self._held_out(study.mean_kind)
        return self._on_rows(
            study.subject.response.derive("mean", held_out, self._folds.rows), "prediction"
        )

    @property
    def probabilities(self) -> pd.DataFrame | None:
        """The held-out probability of each class, if the response has classes."""
        study, folds = self._run.study, self._folds
        response = study.subject.response
        if response.classes is None:
            return None
        chances = response.derive("probability", self._held_out(study.mean_kind), folds.rows)
        return pd.DataFrame(chances[folds.row_order], self._index, response.classes)

    @property
    def losses(self) -> pd.Series | None:
        """Each tested row's loss, for a casewise criterion."""
        losses = self._score.losses
        return None if losses is None else self._on_rows(losses, "loss")

    @property
    def fold_values(self) -> pd.Series:
        """The criterion within each fold; NaN where a fold alone does not define it."""
        folds, scorer = self._folds, self._scorer
        values = scorer.by_part(self._held_out(scorer.kind), folds.rows, folds.owner, folds.owner)
        return pd.Series(values, folds.labels, name=self.criterion)

    @property
    def fold_coefficients(self) -> pd.DataFrame | None:
        """A row for each fold, with NaN for a term that it dropped."""
        table = self._run.coefficients
        return (
            None if table is None else table.iloc[self._splits].set_axis(self._folds.labels).copy()
        )

    @property
    def selections(self) -> pd.Series | None:
        """The `Selection` that each fold made."""
        chosen = self._run.outcome.selections[self._splits]
        if not chosen:
            return None
        return pd.Series(np.fromiter(chosen, dtype=object), self._folds.labels, name="selection")

    @property
    def folds(self) -> Folds:
        """The test positions of each split, in the user's frame. ``folds=`` takes it back."""
        subject, folds = self._run.study.subject, self._folds
        place = subject.positions
        trains = None if folds.trains is None else tuple(place[train] for train in folds.trains)
        return Folds(
            len(subject.source), place[folds.rows], folds.bounds.copy(), trains, names=folds.names
        )

    def to_frame(self) -> pd.DataFrame:
        """A row for each criterion: ``value``, ``adjusted``, ``full``, ``se`` and the limits."""
        rows = [self[name]._figures() for name in self.criteria]
        return pd.DataFrame(rows, pd.Index(self.criteria, name="criterion"), dtype=float)

    def plot(self, kind: str = "folds", *, ax: "Axes | None" = None) -> "Axes":
        """Draw the result with matplotlib, and return the axes.

        Args:
            kind: ``"folds"``, the criterion by fold; ``"coefficients"``, by fold;
                ``"predictions"``, observed against held-out; ``"calibration"``; or
                ``"selection"``, how often each term was chosen.
            ax: Where to draw; by default a new figure.
        """
        return plots.draw(kind, ax, self._pictures())

    def _pictures(self) -> dict[str, Any]:
        return {
            "folds": lambda ax: plots.by_fold(
                ax, self.fold_values, self.value, self.full, self.confint
            ),
            "coefficients": lambda ax: plots.coefficients(ax, self.fold_coefficients),
            "predictions": self._plot_predictions,
            "calibration": lambda ax: plots.calibration(ax, self.calibration()),
            "selection": lambda ax: plots.frequencies(ax, self.selection_frequency),
        }

    def _plot_predictions(self, ax: "Axes") -> None:
        response = self._run.study.subject.response
        if response.classes is None or response.type != "classes":
            plots.predictions(ax, *self._pairs()[:2], response.name)
        else:
            rows = self._folds.rows[self._folds.row_order]
            predicted = response.classes.get_indexer(self.predictions)
            plots.confusion(ax, response.codes[rows], predicted, response.classes)

    @property
    def _index(self) -> pd.Index:
        index, folds = self._run.study.subject.index, self._folds
        return index if folds.is_partition else index[folds.rows[folds.row_order]]

    def _on_rows(self, values: Array, name: str) -> pd.Series:
        return pd.Series(values[self._folds.row_order], self._index, name=name, copy=False)
