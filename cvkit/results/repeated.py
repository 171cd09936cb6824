"""The result of a repeated cross-validation."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cvkit.results import plots
from cvkit.results.base import Result
from cvkit.results.single import CVResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class RepeatedResult(Result):
    """The result of cross-validating on several partitions.

    `value` and `adjusted` are means over the runs. The standard error and interval come from
    each row's mean loss, so more repeats do not narrow them: there are no more rows.
    """

    _runs: tuple[CVResult, ...]

    @property
    def runs(self) -> tuple[CVResult, ...]:
        """The result of each repeat. Its ``seed`` gives its folds again."""
        return tuple(run[self.criterion] for run in self._runs)

    @property
    def sd(self) -> float:
        """The standard deviation of the runs' values: how much the choice of folds matters."""
        return float(np.std([run.value for run in self.runs], ddof=1))

    @property
    def losses(self) -> pd.Series | None:
        """Each row's mean loss over the repeats, for a casewise criterion."""
        influences = self._run.evaluation.influences[self._at]
        if influences is None or not self._scorer.casewise:
            return None
        index = self._run.candidate.model.index[influences.rows]
        return pd.Series(influences.values, index, name="loss", copy=True)

    def repeat_table(self) -> pd.DataFrame:
        """A row for each repeat: ``value``, ``adjusted``, ``full``, ``se`` and the limits."""
        return pd.DataFrame([run._row() for run in self.runs], dtype=float).rename_axis("repeat")

    def plot(self, kind: str | None = None, *, by: Any = None, ax: "Axes | None" = None) -> "Axes":
        """Draw the result with matplotlib, and return the axes.

        Args:
            kind: ``"repeats"``, the criterion by repeat; or ``"calibration"``, ``"decision"``,
                ``"forest"`` or ``"selection"``, as for one run.
            by: The groups of a forest plot, as for `by`.
            ax: Where to draw; by default a new figure.
        """

        def repeats(ax: "Axes") -> None:
            values = self.repeat_table()["value"].rename(self.criterion)
            plots.by_fold(ax, values, self.value, self.full, self.confint)

        kind = kind or ("repeats" if by is None else "forest")
        return plots.draw(kind, ax, {"repeats": repeats} | self._pictures(by))

    def _row(self) -> dict[str, Any]:
        return super()._row() | {"sd": self.sd}
