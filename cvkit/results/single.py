"""The result of one cross-validation, bootstrap or external validation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.common.notes import collecting
from cvkit.contract.folds import Folds
from cvkit.contract.kinds import LABEL, PROBABILITY
from cvkit.results import breakdowns, plots
from cvkit.results.base import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class CVResult(Result):
    """The result of `cv` without repeats, or of `validate`.

    With the bootstrap, a row's prediction and loss are its means over the resamples that left
    it out.
    """

    @property
    def predictions(self) -> pd.Series:
        """The held-out mean, or most probable class, of each tested row, on the data's index."""
        return self._on_rows(self._entries.main(), "prediction")

    @property
    def probabilities(self) -> pd.DataFrame | None:
        """The held-out probability of each class, if the response has classes."""
        candidate, entries = self._run.candidate, self._entries
        response, source, folds = candidate.model.response, candidate.main_source, entries.folds
        if response.classes is None:
            return None
        table = entries.predictions(source)
        if source == LABEL:
            table = np.eye(len(response.classes))[table.astype(np.intp)]
        elif source != PROBABILITY:
            table = response.derive(PROBABILITY, source, table, folds.rows)
        return pd.DataFrame(table[folds.row_order], self._index, response.classes)

    @property
    def losses(self) -> pd.Series | None:
        """Each tested row's loss, for a casewise criterion."""
        return (
            self._on_rows(self._entries.losses(self._at), "loss") if self._scorer.casewise else None
        )

    @property
    def instability(self) -> pd.Series | None:
        """With the bootstrap, each row's mean absolute difference from the final prediction."""
        totals = self._run.evaluation.held_out[self._repeat].totals
        if totals is None:
            return None
        index = self._run.candidate.model.index
        return pd.Series(totals.drift / len(self._run.plan.first), index, name="instability")

    @property
    def fold_values(self) -> pd.Series:
        """The criterion within each fold; NaN where a fold alone does not define it.

        For the bootstrap, it is that of each resample's fit on all rows, or with ``"632+"`` on
        the rows left out.
        """
        return breakdowns.by_fold(self._run, self._repeat, self._at)["value"].rename(self.criterion)

    @property
    def fold_coefficients(self) -> pd.DataFrame | None:
        """A row for each fold, with NaN for a term that it dropped."""
        return None if self.full is None else self._run.coefficients(self._repeat)

    @property
    def selections(self) -> pd.Series | None:
        """The `Selection` that each fold made."""
        chosen = self._run.evaluation.held_out[self._repeat].selections
        if not chosen:
            return None
        labels = self._run.plan.folds(self._repeat).labels
        return pd.Series(np.fromiter(chosen, dtype=object), labels, name="selection")

    @property
    def folds(self) -> Folds:
        """The test positions of each split, in the user's frame. ``folds=`` takes it back."""
        model = self._run.candidate.model
        return self._run.plan.folds(self._repeat).placed(model.positions, len(model.source))

    def plot(self, kind: str | None = None, *, by: Any = None, ax: "Axes | None" = None) -> "Axes":
        """Draw the result with matplotlib, and return the axes.

        Args:
            kind: ``"folds"``, the criterion by fold; ``"coefficients"``, by fold;
                ``"predictions"``, observed against held-out; ``"calibration"``; ``"decision"``,
                net benefit; ``"forest"``, the criterion by group; ``"selection"``, how often each
                term was chosen; or the bootstrap's ``"instability"``. By default it is the first,
                or for new rows ``"calibration"``.
            by: The groups of a forest plot, as for `by`.
            ax: Where to draw; by default a new figure.
        """
        default = "calibration" if self.full is None else "folds"
        return plots.draw(kind or (default if by is None else "forest"), ax, self._pictures(by))

    def _pictures(self, by: Any) -> dict[str, Callable[["Axes"], Any]]:
        return {
            "folds": self._plot_folds,
            "coefficients": self._plot_coefficients,
            "predictions": self._plot_predictions,
            "instability": self._plot_instability,
        } | super()._pictures(by)

    def _plot_folds(self, ax: "Axes") -> None:
        values, label = self.fold_values, None
        if self.optimism is not None:  # these need not lie about the estimate, so say what they are
            on_all_rows = self._run.evaluation.held_out[self._repeat].scores[:, self._at, 0]
            label = "on the rows left out" if np.isnan(on_all_rows).all() else "on all rows"
            values = values.rename_axis("resample")
        plots.by_fold(ax, values, self.value, self.full, self.confint, label)

    def _plot_coefficients(self, ax: "Axes") -> None:
        table = self.fold_coefficients
        if table is None:
            raise ValueError("This model reports no coefficients. Try plot('folds').")
        with collecting():
            errors = getattr(self.model, "bse", ())
        if not isinstance(errors, pd.Series) and np.shape(errors) == table.shape[1:]:
            errors = pd.Series(errors, table.columns)
        # Where the fit has none, the folds give one: by the jackknife, or as the bootstrap does.
        jackknife = (
            (len(table) - 1) / np.sqrt(len(table)) if self._run.plan.first.is_partition else 1
        )
        from_folds = table.fillna(0).std() * jackknife
        known = errors.reindex(table.columns) if isinstance(errors, pd.Series) else from_folds
        plots.coefficients(ax, table / known.fillna(from_folds).replace(0, np.nan))

    def _plot_predictions(self, ax: "Axes") -> None:
        response, entries = self._run.candidate.model.response, self._entries
        if response.classes is None or len(response.classes) == 2:
            pairs = entries.pairs()
            plots.predictions(ax, pairs.observed, pairs.predicted, response.name)
        else:
            observed = response.observed(LABEL)[entries.folds.rows]
            plots.confusion(
                ax, observed, response.classes.get_indexer(entries.main()), response.classes
            )

    def _plot_instability(self, ax: "Axes") -> None:
        fitted, instability = self._run.evaluation.loop.fitted, self.instability
        if fitted is None or instability is None:
            raise ValueError("Instability comes from the bootstrap. Pass folds=cvkit.Bootstrap().")
        if fitted.ndim > 1:  # the event's probability, or that of the most probable class
            fitted = fitted[:, 1] if fitted.shape[1] == 2 else fitted.max(axis=1)
        plots.instability(ax, fitted, instability.to_numpy())

    @property
    def _repeat(self) -> int:
        return self._repeats[0]

    @property
    def _index(self) -> pd.Index:
        index, folds = self._run.candidate.model.index, self._entries.folds
        return index if folds.is_partition else index[folds.rows[folds.row_order]]

    def _on_rows(self, values: Array, name: str) -> pd.Series:
        return pd.Series(values[self._entries.folds.row_order], self._index, name=name, copy=False)
